"""Draw the map of banking77, beside openTSNE with its defaults.

    python -m benchmarks.map banking77/train.csv

Both sides get the same vectors and one thread, after a warm-up, and both times include the search
for neighbours. A .npy file of vectors may stand for the texts. Trustworthiness is scikit-learn's.
"""

import argparse
import csv
import time
from pathlib import Path

import dask
import numpy as np
from openTSNE import TSNE
from sklearn.manifold import trustworthiness
from threadpoolctl import threadpool_limits

from benchmarks.datasets import embedded
from unsupervised_core.projection.tasks import lay_out

NEIGHBORS, WARM_UP_ROWS = 10, 1200


def ours(X):
    return lay_out(X, "cosine", np.full((len(X), 2), np.nan, np.float32), seed=0).points


def defaults(X):
    return np.asarray(TSNE(random_state=0).fit(X))


def vectors(file):
    if file.suffix == ".npy":
        return np.load(file)
    with file.open(encoding="utf-8", newline="") as stream:
        return embedded([row["text"] for row in csv.DictReader(stream)])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path, help='a CSV file with the column "text", or vectors')
    X = vectors(parser.parse_args().file)
    X /= np.linalg.norm(X, axis=1, keepdims=True)  # so that both metrics agree
    results = {}
    for name, side in {"The report's map": ours, "openTSNE, defaults": defaults}.items():
        with threadpool_limits(1), dask.config.set(num_workers=1):
            side(X[:WARM_UP_ROWS])
            start = time.process_time()
            points = side(X)
            seconds = time.process_time() - start
        results[name] = seconds, trustworthiness(X, points, n_neighbors=NEIGHBORS)
    print("| Map | CPU seconds | Share of the defaults' time | Trustworthiness |")
    print("|---|---|---|---|")
    for name, (seconds, trust) in results.items():
        share = seconds / results["openTSNE, defaults"][0]
        print(f"| {name} | {seconds:.1f} | {share:.2f} | {trust:.4f} |")


if __name__ == "__main__":
    main()
