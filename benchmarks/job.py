"""Time the whole command beside a script, and then its nights: `python -m benchmarks.job`.

The input is a million rows of `datasets.mixture` in Parquet, and k is 1,000. The script reads them
with pyarrow, clusters them with faiss and finds their neighbours with pynndescent. It writes
nothing, and its start and warm-up are not timed. Each night adds a file of 0.1% new rows, and the
last two change and delete as many rows, scattered over the first file.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import unsupervised_core as uc
from benchmarks.kmeans import environment
from benchmarks.neighbors import WARM_UP_ROWS, alone, descent_graph, timed
from benchmarks.scale import add_rows, run_job, size_of, true_recall, write_input
from unsupervised_core.store.arrays import to_column, to_matrix

FLAGS = ("--workers", "2", "--no-report")


def script(file, width):
    import faiss

    def work(rows):
        X = np.array(to_matrix(pq.read_table(file)["vector"][:rows]))
        kmeans = faiss.Kmeans(X.shape[1], min(1000, len(X) // 100))
        kmeans.train(X)
        return kmeans.assign(X), descent_graph(X, width)

    work(WARM_UP_ROWS)
    return timed(lambda: work(None))[0]


def change_rows(file, count, delete):
    X = np.array(to_matrix(pq.read_table(file)["vector"]))
    rows = np.random.default_rng(len(X) + delete).permutation(len(X))[:count]
    X[rows] += 1
    X = np.delete(X, rows, axis=0) if delete else X
    pq.write_table(pa.table({"vector": to_column(X)}), file, use_dictionary=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--nights", type=int, default=20)
    parser.add_argument("--width", type=int, default=11, help="pynndescent's n_neighbors")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        warm, folder = Path(name, "warm"), Path(name, "timed")
        write_input(warm / "input", WARM_UP_ROWS * 20, 1)
        run_job(warm, *FLAGS)
        write_input(folder / "input", options.rows, 1)
        file, store = folder / "input/part-0.parquet", folder / "store"
        first, size = run_job(folder, *FLAGS).seconds, size_of(store)
        print(f"The command: {first:.1f} s, a store of {size / size_of(file.parent):.2f} inputs")
        print(f"Its stages: {uc.open(store).manifest.seconds}", flush=True)

        print("| Night | Seconds | Share of the first | MB added | Reported recall |")
        for night in [*range(options.nights), "edits", "deletions"]:
            if isinstance(night, int):
                add_rows(file.parent, options.rows // 1000, night)
            else:
                change_rows(file, options.rows // 1000, delete=night == "deletions")
            seconds, before, size = run_job(folder, *FLAGS).seconds, size, size_of(store)
            recall = uc.open(store).manifest.counts.recall
            cells = f"{seconds:.1f} | {seconds / first:.0%} | {(size - before) / 1e6:.1f}"
            print(f"| {night} | {cells} | {recall:.3f} |", flush=True)
        print(f"True recall after the last: {true_recall(uc.open(store)):.3f}")

        os.environ |= environment("faiss", argparse.Namespace(threads=2))
        os.environ["NUMBA_NUM_THREADS"] = "2"
        seconds = alone(script, file, options.width)
        print(f"The script: {seconds:.1f} s, {seconds / first:.2f} times the command")


if __name__ == "__main__":
    main()
