"""The default clusters beside EVoC's, by their NMI with the published classes.

    python -m benchmarks.clusters DATA [--seeds 3] [--only snips]

Each set is embedded once, as a run does by default. Both sides then get those vectors, and ours is
a whole run. The rows that EVoC calls noise get the vote of their five nearest clustered rows.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from sklearn.metrics import normalized_mutual_info_score
from sklearn.neighbors import KNeighborsClassifier

import unsupervised_core as uc
from benchmarks import datasets
from unsupervised_core import encoders
from unsupervised_core.engine.cluster.connection import start_local_cluster
from unsupervised_core.store.arrays import to_column
from unsupervised_core.types import Floats, Layout

SETS = ("banking77", "ag-news", "snips", "caltech50")


def labelled(data: Path, name: str) -> tuple[Floats, np.ndarray]:
    """A set's vectors and classes."""
    if name == "caltech50":
        items = sorted(data.glob("caltech50/*/*"))
        classes = [file.parent.name for file in items]
    else:
        items, classes = labelled_texts(data, name)
    embed = _embedded_photos if name == "caltech50" else datasets.embedded
    return datasets.cached(name, lambda: embed(items)), np.unique(classes, return_inverse=True)[1]


def labelled_texts(data: Path, name: str) -> tuple[list[str], pd.Series]:
    if name == "ag-news":
        rows = pd.read_csv(data / "ag-news/test.csv", header=None)
        return list(rows[1] + "\n" + rows[2]), rows[0]
    [file] = (data / name).glob("train.?sv")
    rows = pd.read_csv(file, sep="\t" if file.suffix == ".tsv" else ",")
    return list(rows["text"]), rows.iloc[:, 1]


def _embedded_photos(files: list[Path]) -> Floats:
    photos = [Image.open(file).convert("RGB") for file in files]
    job = uc.Job(inputs="photos", out="unused")
    spec = encoders.choose(job, Layout("image", "content"), photos[:1])
    return encoders.embed(encoders.load(spec), photos).vectors


def run_on(X: Floats, folder: str | Path, **job) -> pd.DataFrame:
    """Run a job on these vectors into the folder's store. Return `items`, in the rows' order."""
    table = pa.table({"id": [f"item-{it}" for it in range(len(X))], "vector": to_column(X)})
    pq.write_table(table, file := f"{folder}/vectors.parquet")
    uc.run(uc.Job(inputs=file, out=f"{folder}/store", metric="cosine", report=False, **job))
    return items_of(folder)


def items_of(folder: str | Path) -> pd.DataFrame:
    return uc.open(f"{folder}/store").table("items").to_pandas().set_index("row").sort_index()


def ours(X: Floats, **job) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as folder:
        return run_on(X, folder, **job)


def evoc(X: Floats, seed: int) -> np.ndarray:
    from evoc import EVoC

    labels = EVoC(random_state=seed).fit_predict(X)
    if (noise := labels < 0).any():
        voters = KNeighborsClassifier(5, metric="cosine").fit(X[~noise], labels[~noise])
        labels[noise] = voters.predict(X[noise])
    return labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    print("| Data | Classes | Our k | Our NMI | EVoC's k | EVoC's NMI |\n|---|--:|--:|--:|--:|--:|")
    with start_local_cluster(uc.Job(inputs="-", out="-"), locked=False) as cluster:
        for name in options.only:
            X, classes = labelled(options.data, name)
            seeds = range(options.seeds)
            runs = [ours(X, scheduler=cluster.address, seed=seed).cluster for seed in seeds]
            cells = [_scores(classes, runs)]
            if not options.no_peer:
                cells.append(_scores(classes, [evoc(X, seed) for seed in seeds]))
            print(f"| {name} | {classes.max() + 1} | {' | '.join(cells)} |", flush=True)


def _scores(classes: np.ndarray, runs: list[np.ndarray]) -> str:
    counts = ", ".join(str(len(np.unique(it))) for it in runs)
    return f"{counts} | {np.mean([normalized_mutual_info_score(classes, it) for it in runs]):.3f}"


if __name__ == "__main__":
    main()
