"""Time the neighbour stage of later runs beside the first's: `python -m benchmarks.updates`.

The input is WordNet's embedded glosses in random order, as vectors under cosine. The runs share one
local cluster of two workers, which a small job has warmed up.
"""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import unsupervised_core as uc
from benchmarks import datasets
from benchmarks.neighbors import CHECKED_ROWS, WARM_UP_ROWS, K, recall_of, true_neighbours
from unsupervised_core.engine.cluster.connection import start_local_cluster
from unsupervised_core.store.arrays import to_column


def night(folder, X, rows, scheduler):
    """Run a job on a range of the rows, whose ids are their positions."""
    folder.mkdir(exist_ok=True)
    table = pa.table({"id": np.arange(len(X))[rows], "vector": to_column(X[rows])})
    pq.write_table(table, folder / "in.parquet", use_dictionary=False, compression=None)
    job = {"id_column": "id", "metric": "cosine", "clusters": 10, "report": False}
    places = {"inputs": folder / "in.parquet", "out": folder / "store"}
    return uc.run(uc.Job(**places, **job, scheduler=scheduler))


def true_recall(results, X, first):
    table = results.table("neighbors")
    found = table["neighbor_ids"].combine_chunks().flatten().cast("int64").to_numpy()
    found = found.reshape(-1, K)[np.argsort(table["id"].cast("int64"))] - first
    rows = np.random.default_rng(0).permutation(len(X))[:CHECKED_ROWS]
    return recall_of(found[rows], true_neighbours(X, rows))


def main():
    X = np.random.default_rng(0).permutation(datasets.wordnet())
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    step = len(X) // 100
    nights = {
        "First": slice(0, -2 * step),
        "1% new": slice(0, -step),
        "1% new, 1% deleted": slice(step, None),
    }
    cluster = start_local_cluster(uc.Job(inputs="-", out="-", clusters=1, workers=2), locked=False)
    with tempfile.TemporaryDirectory() as folder, cluster:
        for rows in (WARM_UP_ROWS, WARM_UP_ROWS + 80):
            night(Path(folder, "warm"), X, slice(rows), cluster.address)
        print("| Run | Seconds | Share of the first | Reported recall |\n|---|--:|--:|--:|")
        first = None
        for title, rows in nights.items():
            results = night(Path(folder, "timed"), X, rows, cluster.address)
            took, recall = results.manifest.seconds["neighbors"], results.manifest.counts.recall
            first = first or took
            print(f"| {title} | {took:.1f} | {took / first:.0%} | {recall:.3f} |", flush=True)
        print(f"\nTrue recall after the last: {true_recall(results, X[rows], rows.start):.3f}")


if __name__ == "__main__":
    main()
