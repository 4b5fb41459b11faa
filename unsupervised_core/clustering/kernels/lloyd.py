"""Lloyd's algorithm (Lloyd, 1982) as a map and a reduce over chunks of rows.

In each pass, every chunk returns `ClusterStats`: the counts and sums of the rows that each centroid
wins. They add up, and each centroid moves to its mean. The stats also hold one far row of each
cluster, so that a centroid that is empty or little needed can go to rows that a sample missed.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.clustering.kernels.centroids import (
    Centroids,
    closest_others,
    in_metric,
    safe_squared_distance,
    winners,
)
from unsupervised_core.clustering.kernels.relocation import MoveCosts, relocate
from unsupervised_core.engine.devices import accelerator_for
from unsupervised_core.errors import InputError
from unsupervised_core.numerics.compiled import kernel
from unsupervised_core.types import Reals


@dataclass(frozen=True)
class ClusterStats:
    """Sums over the rows that each centroid wins. All distances are squared."""

    counts: NDArray[np.int64]  # (k,)
    shifts: Reals  # (k, d) sums of row - centroid, in float64
    errors: Reals  # (k,) sums of distances
    nearest: Reals  # (k, d) a cluster's nearest row
    near: Reals  # (k,) and its distance
    farthest: Reals  # (k, d) a far row of each cluster
    far_gains: Reals  # (k,) the inertia that a new centroid on that row would save


def cluster_stats(rows: Reals, centroids: Centroids) -> ClusterStats:
    """Sum and count the rows that each centroid wins."""
    rows = np.asarray(rows, np.result_type(rows.dtype, centroids.vectors.dtype))
    return cluster_stats_of(rows, centroids, *winners(rows, centroids))


def cluster_stats_of(
    rows: Reals, centroids: Centroids, labels: NDArray[np.int32], squares: Reals
) -> ClusterStats:
    """Sum and count rows whose winners are known."""
    vectors = np.array(centroids.vectors, rows.dtype, order="C")
    count = len(vectors)
    stats = ClusterStats(
        counts=np.bincount(labels, minlength=count),
        shifts=np.zeros(vectors.shape),
        errors=np.bincount(labels, squares, minlength=count),
        nearest=vectors.copy(),
        near=np.full(count, np.inf),
        farthest=vectors.copy(),
        far_gains=np.zeros(count),
    )
    rows = in_metric(rows, centroids.metric)
    _find_extremes(rows, labels, squares, stats.nearest, stats.near, stats.farthest)
    terms = rows, labels, squares, vectors, stats.farthest
    if accelerator := accelerator_for(len(rows), rows.dtype):
        stats.shifts[:], stats.far_gains[:] = accelerator.sums(*terms)
    else:
        _add_rows(*terms, stats.shifts, stats.far_gains)
    return stats


def merge_stats(parts: Sequence[ClusterStats]) -> ClusterStats:
    """Add the stats of several chunks, in this order."""
    return reduce(_add, parts)


def move_to_means(
    centroids: Centroids, stats: ClusterStats, weights: Reals | None = None
) -> Centroids:
    """Move each centroid to the mean of its rows, and of `weights` rows that lie where it is."""
    counts = stats.counts if weights is None else stats.counts + weights
    means = centroids.vectors + stats.shifts / np.maximum(counts, 1)[:, None]
    if centroids.metric == "cosine":
        # Opposite rows have no mean direction.
        means = np.where(
            means.any(axis=1, keepdims=True), in_metric(means, "cosine"), centroids.vectors
        )
    return replace(centroids, vectors=means.astype(centroids.vectors.dtype))


def _add(first: ClusterStats, second: ClusterStats) -> ClusterStats:
    nearer, better = second.near < first.near, second.far_gains > first.far_gains
    # Far rows of two chunks that lie together are one outlying group, and a centroid serves both.
    apart = np.square(first.farthest - second.farthest, dtype=np.float64).sum(axis=1)
    centres = first.nearest.astype(np.float64)
    together = 16 * apart < np.square(first.farthest - centres).sum(axis=1)
    return ClusterStats(
        counts=first.counts + second.counts,
        shifts=first.shifts + second.shifts,
        errors=first.errors + second.errors,
        nearest=np.where(nearer[:, None], second.nearest, first.nearest),
        near=np.minimum(first.near, second.near),
        farthest=np.where(better[:, None], second.farthest, first.farthest),
        far_gains=np.where(
            together,
            first.far_gains + second.far_gains,
            np.maximum(first.far_gains, second.far_gains),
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
    far_gains: Reals,
) -> None:
    for i in range(len(rows)):
        label = labels[i]
        row, vector, shift = rows[i], vectors[label], shifts[label]
        for j in range(len(row)):
            shift[j] += np.float64(row[j]) - np.float64(vector[j])
        far_gains[label] += max(squares[i] - safe_squared_distance(row, farthest[label]), 0.0)


class RowSet(Protocol):
    """All the rows, wherever they lie. Each call reads them once."""

    def cluster_stats(self, centroids: Centroids) -> ClusterStats:
        """Sum and count the rows that each centroid wins."""

    def count_distinct(self, limit: int) -> int:
        """How many of them differ under the metric, counting no further than `limit`."""


@dataclass(frozen=True)
class StopRule:
    """When to stop passing over the rows."""

    tolerance: float  # the share of the inertia that a pass must save
    max_passes: int


def refine(rows: RowSet, centroids: Centroids, stop: StopRule, *, is_warm_start: bool) -> Centroids:
    """Move centroids to their means until that gains little. No cluster ends empty.

    Except in a warm start, a centroid that is hardly needed goes to far rows that a sample missed.
    """
    for step in range(stop.max_passes):
        stats = rows.cluster_stats(centroids)
        if step == 0:
            require_distinct(rows, stats)
        moved = move_to_means(centroids, stats)
        costs = np.where(stats.counts > 0, np.inf, 0)
        receivers = np.arange(len(costs))
        if not is_warm_start:
            receivers, gaps = closest_others(moved.vectors)
            costs = stats.counts * gaps
        # A cluster that gives up its far rows stays put, since they dragged its mean.
        halves = np.stack([centroids.vectors, stats.farthest], axis=1)
        vectors, gain = relocate(
            moved.vectors, MoveCosts(stats.far_gains, halves, costs, receivers)
        )
        if not gain and stats.counts.all() and is_settled(centroids, moved, stats, stop):
            # Centroids that fit from the start stay exactly as they are.
            stay = (is_warm_start and step == 0) or not wins_all(moved, stats.nearest)
            return centroids if stay else moved
        centroids = replace(moved, vectors=vectors)
    return fill_empty(rows, centroids)


def is_settled(centroids: Centroids, moved: Centroids, stats: ClusterStats, stop: StopRule) -> bool:
    """Whether a move saves too little to go on."""
    squares = np.square(moved.vectors - centroids.vectors, dtype=np.float64).sum(axis=1)
    return bool((stats.counts * squares).sum() <= stop.tolerance * stats.errors.sum())


def wins_all(centroids: Centroids, nearest_rows: Reals) -> bool:
    """Whether these few rows prove that no cluster is empty."""
    return len(np.unique(winners(nearest_rows, centroids)[0])) == len(centroids.vectors)


def fill_empty(rows: RowSet, centroids: Centroids) -> Centroids:
    """Put the centroids that win nothing on far rows, and leave the others where they are."""
    while not (stats := rows.cluster_stats(centroids)).counts.all():
        sources = np.argsort(-stats.far_gains, kind="stable")[: np.count_nonzero(stats.far_gains)]
        empty = np.flatnonzero(stats.counts == 0)[: len(sources)]
        if not len(empty) and centroids.bias is None:
            raise too_few_rows(len(stats.counts), int(np.count_nonzero(stats.counts)))
        vectors, bias = centroids.vectors.copy(), centroids.bias
        vectors[empty] = stats.farthest[sources[: len(empty)]]
        if bias is not None:
            bias = bias.copy()
            bias[empty] = bias.max()  # so that it wins the row that it lies on
        centroids = replace(centroids, vectors=vectors, bias=bias if len(empty) else None)
    return centroids


def require_distinct(rows: RowSet, stats: ClusterStats) -> None:
    """Refuse rows that cannot fill the clusters."""
    wanted = len(stats.counts)
    if not stats.counts.all() and (found := rows.count_distinct(wanted)) < wanted:
        raise too_few_rows(wanted, found)


def too_few_rows(n_clusters: int, n_distinct: int) -> InputError:
    """The error for more clusters than distinct rows."""
    return InputError(
        f"{n_clusters} clusters were asked for, but the data has only {n_distinct} distinct "
        f"row{'s' * (n_distinct != 1)}. Lower --clusters (n_clusters) to at most {n_distinct}."
    )
