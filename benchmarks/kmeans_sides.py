"""One side of the k-means benchmark, in a process of its own, since each may bring an OpenMP.

It imports only the library under test, so it also runs in an environment made for the peers. It
reads one JSON request a line, and answers each with the seconds and the mean squared distance.
"""

import json
import os
import sys
import time

import numpy as np

THREADS = int(os.environ["OMP_NUM_THREADS"])


def ours(X, k, *, chunks=None):
    import dask
    import dask.array as da

    from unsupervised_core.clustering.estimator import KMeans

    with dask.config.set(num_workers=THREADS):
        model = KMeans(k, random_state=0).fit(da.from_array(X, (chunks, -1)) if chunks else X)
        return model.cluster_centers_, np.asarray(model.labels_)


def faiss(X, k, *, kind="Kmeans", **settings):
    import faiss

    model = getattr(faiss, kind)(X.shape[1], k, **settings)
    model.train(X)
    return model.centroids, model.assign(X)[1]


def superkmeans(X, k, **settings):
    from superkmeans import SuperKMeans

    model = SuperKMeans(k, X.shape[1], n_threads=THREADS, **settings)
    centres = model.train(X)
    return centres, model.assign_training_points(X, centres)


def sklearn(X, k, *, kind, **settings):
    from sklearn import cluster

    model = getattr(cluster, kind)(k, random_state=0, **settings).fit(X)
    return model.cluster_centers_, model.labels_


def dask_ml(X, k, *, chunks):
    import dask
    import dask.array as da
    from dask_ml.cluster import KMeans

    with dask.config.set(num_workers=THREADS):
        model = KMeans(k, random_state=0).fit(da.from_array(X, (chunks, -1)))
        return model.cluster_centers_, np.asarray(model.labels_)


def mean_squared_distance(X, centres, labels):
    parts = [slice(start, start + 4096) for start in range(0, len(X), 4096)]
    total = sum(np.square(X[p] - centres[labels[p]], dtype=np.float64).sum() for p in parts)
    return float(total / len(X))


def main():
    side = {f.__name__: f for f in (ours, faiss, superkmeans, sklearn, dask_ml)}[sys.argv[1]]
    X, k = np.load(sys.argv[2]), int(sys.argv[3])
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # some libraries print
    for line in sys.stdin:
        request = json.loads(line)
        rows = X[: request["rows"]]
        start = time.perf_counter()
        centres, labels = side(rows, min(k, request["k"] or k), **request["settings"])
        seconds = time.perf_counter() - start
        print(json.dumps([seconds, mean_squared_distance(rows, centres, labels)]), file=answers)


if __name__ == "__main__":
    main()
