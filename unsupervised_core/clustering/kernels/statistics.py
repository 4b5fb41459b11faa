"""What a chunk of rows says about some centroids, and how chunks add up."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.clustering.kernels.centroids import Centroids, in_metric, measure, winners
from unsupervised_core.numerics.compiled import kernel
from unsupervised_core.types import Reals


@dataclass(frozen=True)
class Tally:
    """Sums over the rows that each centroid wins. Distances are squared."""

    counts: NDArray[np.int64]  # (k,)
    shifts: Reals  # (k, d) sums of row - centroid, in float64
    errors: Reals  # (k,) sums of distances
    nearest: Reals  # (k, d) a cluster's nearest row
    near: Reals  # (k,) and its distance
    farthest: Reals  # (k, d) a far row of each cluster
    relief: Reals  # (k,) the error that a new centroid on that row would save


def tally(rows: Reals, centroids: Centroids) -> Tally:
    """Sum and count the rows that each centroid wins."""
    rows = np.asarray(rows, np.result_type(rows.dtype, centroids.vectors.dtype))
    return tally_of(rows, centroids, *winners(rows, centroids))


def tally_of(rows: Reals, centroids: Centroids, labels: NDArray[np.int32], squares: Reals) -> Tally:
    """Sum and count rows whose winners are known."""
    vectors = np.array(centroids.vectors, rows.dtype, order="C")
    count = len(vectors)
    total = Tally(
        counts=np.bincount(labels, minlength=count),
        shifts=np.zeros(vectors.shape),
        errors=np.bincount(labels, squares, minlength=count),
        nearest=vectors.copy(),
        near=np.full(count, np.inf),
        farthest=vectors.copy(),
        relief=np.zeros(count),
    )
    rows = in_metric(rows, centroids.metric)
    _find_extremes(rows, labels, squares, total.nearest, total.near, total.farthest)
    _add_rows(rows, labels, squares, vectors, total.farthest, total.shifts, total.relief)
    return total


def merge(tallies: Sequence[Tally]) -> Tally:
    """Add tallies, in this order."""
    return reduce(_add, tallies)


def move(centroids: Centroids, total: Tally, weights: Reals | None = None) -> Centroids:
    """Move each centroid to the mean of its rows, and of `weights` rows that lie where it is."""
    counts = total.counts if weights is None else total.counts + weights
    means = centroids.vectors + total.shifts / np.maximum(counts, 1)[:, None]
    if centroids.metric == "cosine":
        # Opposite rows have no mean direction.
        means = np.where(
            means.any(axis=1, keepdims=True), in_metric(means, "cosine"), centroids.vectors
        )
    return replace(centroids, vectors=means.astype(centroids.vectors.dtype))


def distinct(rows: Reals, limit: int) -> Reals:
    """Up to `limit` different rows."""
    found = dict.fromkeys(row.tobytes() for row in rows + 0)  # adding 0 makes -0 plain
    return np.frombuffer(b"".join(list(found)[:limit]), rows.dtype).reshape(-1, rows.shape[1])


def _add(first: Tally, second: Tally) -> Tally:
    nearer, better = second.near < first.near, second.relief > first.relief
    # Far rows of two chunks that lie together are one stray group, and a centroid serves both.
    apart = np.square(first.farthest - second.farthest, dtype=np.float64).sum(axis=1)
    centres = first.nearest.astype(np.float64)
    together = 16 * apart < np.square(first.farthest - centres).sum(axis=1)
    return Tally(
        counts=first.counts + second.counts,
        shifts=first.shifts + second.shifts,
        errors=first.errors + second.errors,
        nearest=np.where(nearer[:, None], second.nearest, first.nearest),
        near=np.minimum(first.near, second.near),
        farthest=np.where(better[:, None], second.farthest, first.farthest),
        relief=np.where(
            together, first.relief + second.relief, np.maximum(first.relief, second.relief)
        ),
    )


@kernel
def _find_extremes(
    rows: Reals,
    labels: NDArray[np.int32],
    squares: Reals,
    nearest: Reals,
    near: Reals,
    farthest: Reals,
) -> None:
    far = np.zeros(len(near))
    for i in range(len(rows)):
        label = labels[i]
        if squares[i] < near[label]:
            near[label] = squares[i]
            for j in range(rows.shape[1]):
                nearest[label, j] = rows[i, j]
        if squares[i] > far[label]:
            far[label] = squares[i]
            for j in range(rows.shape[1]):
                farthest[label, j] = rows[i, j]


@kernel
def _add_rows(
    rows: Reals,
    labels: NDArray[np.int32],
    squares: Reals,
    vectors: Reals,
    farthest: Reals,
    shifts: Reals,
    relief: Reals,
) -> None:
    for i in range(len(rows)):
        label = labels[i]
        row, vector, shift = rows[i], vectors[label], shifts[label]
        for j in range(len(row)):
            shift[j] += np.float64(row[j]) - np.float64(vector[j])
        relief[label] += max(squares[i] - measure(row, farthest[label]), 0.0)
