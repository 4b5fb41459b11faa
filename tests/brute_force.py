"""Nearest neighbours the slow and plain way, to check the index against."""

import numpy as np
from scipy.spatial.distance import cdist


def distances_to(X, queries, metric="euclidean"):
    X, queries = X.astype(np.float64), queries.astype(np.float64)
    if metric == "euclidean":
        return cdist(queries, X)
    # 1 - cosine, in the form that keeps its digits for small angles.
    X, queries = (a / np.linalg.norm(a, axis=1, keepdims=True) for a in (X, queries))
    return cdist(queries, X, "sqeuclidean") / 2


def check_graph(X, distances, positions, *, metric="euclidean", k=10, rows=300):
    """Check the lists' form and their distances. Return the recall of some rows; ties count."""
    assert distances.shape == positions.shape == (len(X), min(k, len(X) - 1))
    assert distances.dtype == np.float32
    assert ((positions >= 0) & (positions < len(X))).all()
    assert (positions != np.arange(len(X))[:, None]).all()
    assert (np.diff(np.sort(positions, axis=1), axis=1) > 0).all()
    assert (np.diff(distances, axis=1) >= 0).all()
    if len(X) == 1:
        return 1.0
    chosen = np.random.default_rng(1).permutation(len(X))[:rows]
    true = distances_to(X, X[chosen], metric)
    found = np.take_along_axis(true, positions[chosen], axis=1)
    np.testing.assert_allclose(
        distances[chosen], found, rtol=1e-4, atol=1e-13 * (metric == "cosine")
    )
    true[np.arange(len(chosen)), chosen] = np.inf
    last = np.partition(true, found.shape[1] - 1, axis=1)[:, [found.shape[1] - 1]]
    return (found <= last * (1 + 1e-6)).mean()


def mixture(rows, dims, seed=0, groups=30):
    """Overlapping groups in 8 dimensions, mapped linearly to `dims`."""
    rng = np.random.default_rng(seed)
    latent = 2 * rng.normal(size=(groups, 8))[rng.integers(groups, size=rows)]
    latent += rng.normal(size=latent.shape)
    return (latent @ rng.normal(size=(8, dims))).astype(np.float32)
