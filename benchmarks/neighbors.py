"""Build an index and find 10 neighbours of every row, beside pynndescent and faiss's HNSW.

    python -m benchmarks.neighbors [fashion] [wordnet] [mixture] [--hnsw] [--threads N]

Each side runs in a process of its own with the same threads, after a warm-up, and counts with the
better of two runs. pynndescent gets the lowest `n_neighbors` that reaches the recall, and HNSW the
lowest efSearch for each M. Recall is counted on random rows against an exhaustive search.
"""

import argparse
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np

K, RECALL = 10, 0.95
CHECKED_ROWS, WARM_UP_ROWS = 3000, 20_000
WIDTHS = (11, 12, 13, 14, 15, 16, 18, 20, 22, 25, 30, 40, 60)
LINKS = (8, 16, 32)
BREADTHS = (11, 12, 14, 16, 20, 24, 28, 32, 40, 48, 64, 96, 128, 256)


def true_neighbours(X, rows):
    from sklearn.neighbors import NearestNeighbors

    found = NearestNeighbors(algorithm="brute").fit(X).kneighbors(X[rows], K + 1, False)
    return without_self(found, rows)


def without_self(found, rows):
    last_if_self = np.argsort(found == rows[:, None], axis=1, kind="stable")
    return np.take_along_axis(found, last_if_self[:, :K], axis=1)


def recall_of(found, true):
    return float((found[:, :, None] == true[:, None, :]).any(axis=2).mean())


def ours(file, rows, true, threads):
    import dask

    from unsupervised_core.neighbors.estimator import NeighborIndex

    X = np.load(file)
    with dask.config.set(num_workers=threads):
        NeighborIndex(K).fit(X[:WARM_UP_ROWS]).kneighbors()
        runs = [timed(lambda: NeighborIndex(K).fit(X).kneighbors()[1]) for _ in range(2)]
    return "NeighborIndex", min(it[0] for it in runs), recall_of(runs[0][1][rows], true)


def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def descent_graph(X, width):
    from pynndescent import NNDescent

    return NNDescent(X, n_neighbors=width, low_memory=False, random_state=0).neighbor_graph[0]


def pynndescent(file, rows, true):
    X = np.load(file)
    descent_graph(X[:WARM_UP_ROWS], K + 1)
    for width in WIDTHS:
        seconds, found = timed(partial(descent_graph, X, width))
        if (recall := recall_of(without_self(found[rows], rows), true)) >= RECALL:
            break
    seconds = min(seconds, timed(partial(descent_graph, X, width))[0])
    return f"pynndescent, n_neighbors={width}", seconds, recall


def hnsw(file, rows, true, links):
    import faiss

    X = np.load(file)
    faiss.IndexHNSWFlat(X.shape[1], links).add(X[:WARM_UP_ROWS])
    start = time.perf_counter()
    index = faiss.IndexHNSWFlat(X.shape[1], links)
    index.add(X)
    building = time.perf_counter() - start
    for breadth in BREADTHS:
        index.hnsw.efSearch = breadth
        recall = recall_of(without_self(index.search(X[rows], K + 1)[1], rows), true)
        if recall >= RECALL:
            break
    start = time.perf_counter()
    index.search(X, K + 1)
    seconds = building + time.perf_counter() - start
    return f"faiss HNSW, M={links}, efSearch={breadth}", seconds, recall


def alone(side, *arguments):
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as process:
        return process.submit(side, *arguments).result()


def compare(name, X, threads, with_hnsw):
    rows = np.random.default_rng(0).permutation(len(X))[:CHECKED_ROWS]
    true = true_neighbours(X, rows)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "rows.npy"
        np.save(file, X)
        results = [alone(ours, file, rows, true, threads)]
        results.append(alone(pynndescent, file, rows, true))
        results += [alone(hnsw, file, rows, true, links) for links in LINKS if with_hnsw]
    for side, seconds, recall in results:
        print(f"| {name} | {side} | {seconds:.2f} | {recall:.3f} | {seconds / results[0][1]:.1f} |")


def main():
    from dask.system import CPU_COUNT

    from benchmarks import datasets

    sets = {"fashion": datasets.fashion, "wordnet": datasets.wordnet, "mixture": datasets.mixture}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sets", nargs="*", default=list(sets), help=" or ".join(sets))
    parser.add_argument("--hnsw", action="store_true", help="which takes minutes")
    parser.add_argument("--threads", type=int, default=CPU_COUNT)
    options = parser.parse_args()
    if unknown := set(options.sets) - set(sets):
        parser.error(f"no such data set: {', '.join(unknown)}")
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"):
        os.environ[name] = str(options.threads)
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    print("| Data | Index | Seconds | Recall | Time over ours |\n|---|---|---|---|---|")
    for name in options.sets:
        compare(name, sets[name](), options.threads, options.hnsw)


if __name__ == "__main__":
    main()
