"""The silhouette (Rousseeuw, 1987): how much nearer rows are to their own cluster than the next."""

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.clustering.kernels.centroids import second_nearest
from unsupervised_core.numerics.compiled import kernel
from unsupervised_core.types import Doubles, Integers, Reals

_SCORED_ROWS = 4096  # they give a mean silhouette to about a hundredth of its spread


def silhouette(rows: Reals, labels: NDArray[np.integer]) -> float:
    """The mean silhouette, by root mean squared distances, which need no pairs of rows."""
    _, labels, counts = np.unique(labels, return_inverse=True, return_counts=True)
    if len(counts) == 1:
        return 0.0
    means = group_means(rows, labels)
    squares = _squares(rows, labels, means)
    spreads = np.bincount(labels, squares) / counts
    few = slice(None, None, len(rows) // _SCORED_ROWS + 1)
    own, size = labels[few], counts[labels[few]]
    others, gaps = second_nearest(rows[few], means, own, -spreads)
    inside = np.sqrt((squares[few] + spreads[own]) * size / np.maximum(size - 1, 1))
    outside = np.sqrt(gaps + spreads[others])
    scores = (outside - inside) / np.maximum(np.maximum(inside, outside), np.finfo(float).tiny)
    return float(np.where(size > 1, scores, 0).mean())


def group_means(rows: Reals, labels: Integers) -> Reals:
    """The mean row of each label. Every label up to the greatest must occur."""
    counts = np.bincount(labels)
    return (group_sums(rows, labels, len(counts)) / counts[:, None]).astype(rows.dtype)


@kernel
def group_sums(rows: Reals, labels: Integers, count: int) -> Doubles:
    sums = np.zeros((count, rows.shape[1]))
    for i in range(len(rows)):
        total = sums[labels[i]]
        for j in range(rows.shape[1]):
            total[j] += rows[i, j]
    return sums


@kernel
def _squares(rows: Reals, labels: Integers, means: Reals) -> Doubles:
    squares = np.empty(len(rows))
    for i in range(len(rows)):
        mean, total = means[labels[i]], 0.0
        for j in range(rows.shape[1]):
            total += np.float64(rows[i, j] - mean[j]) ** 2
        squares[i] = total
    return squares
