"""The quality of themes, and how they and edits last: `python -m benchmarks.themes DATA`.

A store starts with 70% of some shuffled rows, and gets the rest in ten nights. In
banking77's, the two largest clusters are then merged and the third is split, before five more
nights and a refit.
"""

import argparse
import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np
from sklearn.metrics import normalized_mutual_info_score

import unsupervised_core as uc
from benchmarks.clusters import items_of, labelled, ours, run_on
from unsupervised_core.engine.cluster.connection import start_local_cluster
from unsupervised_core.types import Floats

AG_NEWS = {"clusters": 100, "themes": 4}


def grow(X: Floats, folder: str, **job) -> str:
    """The shares of the items that keep their theme and their cluster: the mean, and the least."""
    sizes = (len(X) * np.linspace(0.7, 1, 11)).astype(int)
    nights = [run_on(X[:size], folder, **job)[["theme", "cluster"]] for size in sizes]
    kept = np.array([(old == new[: len(old)]).mean() for old, new in pairwise(nights)])
    return "; ".join(
        f"{name} kept a night {own.mean():.1%}, at least {own.min():.1%}"
        for name, own in zip(("themes", "clusters"), kept.T, strict=True)
    )


def reshape(X: Floats, later: Floats, folder: str, **job) -> str:
    """The share of the merged and split items that stay where they were put."""
    largest = items_of(folder).cluster.value_counts().index[:3].tolist()
    edits = [
        uc.merge_clusters(f"{folder}/store", largest[:2]),
        uc.split_cluster(f"{folder}/store", largest[2]),
    ]
    edited = items_of(folder).cluster
    edited = edited[edited.isin([it["cluster"] for edit in edits for it in edit.clusters])]
    for size in np.linspace(0, len(later), 6).astype(int)[1:]:
        run_on(np.concatenate([X, later[:size]]), folder, **job)
    last = run_on(np.concatenate([X, later]), folder, refit=True, seed=1, **job).cluster
    return f"{(last[edited.index] == edited).mean():.1%} of {len(edited)} items"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data, random = parser.parse_args().data, np.random.default_rng(0)
    with start_local_cluster(uc.Job(inputs="-", out="-"), locked=False) as cluster:
        X, classes = labelled(data, "ag-news")
        runs = (ours(X, scheduler=cluster.address, seed=seed, **AG_NEWS) for seed in range(3))
        scores = (f"{normalized_mutual_info_score(classes, it.theme):.3f}" for it in runs)
        print("AG News, the themes' NMI:", *scores, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            kept = grow(random.permutation(X), folder, scheduler=cluster.address, **AG_NEWS)
            print("AG News:", kept, flush=True)
        X, later = np.split(random.permutation(labelled(data, "banking77")[0]), [8500])
        with tempfile.TemporaryDirectory() as folder:
            print("banking77:", grow(X, folder, scheduler=cluster.address), flush=True)
            print(
                "A merge and a split hold for", reshape(X, later, folder, scheduler=cluster.address)
            )


if __name__ == "__main__":
    main()
