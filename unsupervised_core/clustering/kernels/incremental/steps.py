"""The steps of a warm start over chunks of rows: sample them, and let centroids follow them."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from unsupervised_core.clustering.kernels.centroids import Centroids, assign, in_metric, winners
from unsupervised_core.clustering.kernels.id_matching import (
    NEW,
    NOVEL,
    count_overlaps,
    merge_overlaps,
    reassigned_share,
)
from unsupervised_core.clustering.kernels.incremental.weighted_sample import WeightedSample
from unsupervised_core.clustering.kernels.lloyd import (
    ClusterStats,
    RowSet,
    StopRule,
    cluster_stats_of,
    is_settled,
    merge_stats,
    move_to_means,
)
from unsupervised_core.types import Integers, Reals

# The share of the old rows that one run may give another id. Even sizes need more room.
_BUDGET, _EVEN_BUDGET = 0.018, 0.04
_BUDGET_PER_NEW_ROW = 0.15  # so that it grows in a run that adds much
# Centroids this much short of their means, in shares of the inertia, move whatever the budget.
_LAGGING = 0.02
# The share by which the inertia may exceed a fresh fit's. A run that adds more than the second
# share of rows may lag twice as far, and the next ones catch up.
_LAG, _SURGE = 0.022, 0.1
_MAX_PASSES, _SHORTER_STEPS = 12, 2


@dataclass(frozen=True)
class RowCounts:
    """How many rows there are, in each of the last run's clusters, and new."""

    old: Integers  # (k,)
    new: int

    @property
    def growth(self) -> float:
        return self.new / max(int(self.old.sum()), 1)

    @property
    def lag(self) -> float:
        """How much more inertia than a fresh fit's is a fair price for lasting ids."""
        return _LAG * (2 if self.growth > _SURGE else 1)

    def budget(self, *, even: bool) -> float:
        return max(_EVEN_BUDGET if even else _BUDGET, _BUDGET_PER_NEW_ROW * self.growth)


@dataclass(frozen=True)
class PassResult:
    """The stats of one pass, and where each cluster's rows came from."""

    stats: ClusterStats
    overlaps: Integers  # with the last run's centroids; see `id_matching`


class TrackedRowSet(RowSet, Protocol):
    """All the rows, each with the centroid that it had in the last run."""

    def run_pass(self, centroids: Centroids) -> PassResult:
        """Assign the rows, and add up their stats and overlaps."""


def mark_novel(rows: Reals, previous: Integers, last: Centroids, limit: float) -> Reals:
    """Mark in `previous` the new rows beyond `limit`, and return the distances of all new rows."""
    new = np.flatnonzero(previous == NEW)
    distances = assign(rows[new], last).distances
    previous[new[distances > limit]] = NOVEL
    return distances


def sample_chunk(
    rows: Reals,
    previous: Integers,
    distances: Reals,
    last: Centroids,
    counts: RowCounts,
    size: int,
    random: np.random.Generator,
) -> WeightedSample:
    """Draw a chunk's part of about `size` rows, and more of small clusters and far new rows."""
    chances, old = np.ones(len(rows)), previous >= 0
    if (total := counts.old.sum() + counts.new) > size:
        rates = size / np.minimum(total, 2 * len(counts.old) * np.maximum(counts.old, 1))
        chances[old] = rates[previous[old]]
        squares = np.square(distances, dtype=np.float64)
        farness = squares * len(squares) / (squares.sum() or 1)
        chances[~old] = max(size / 2 / max(counts.new, 1), size / total) * np.maximum(farness, 1)
    drawn = np.flatnonzero(random.random(len(rows)) < chances)
    weights = 1 / np.minimum(chances[drawn], 1)
    return WeightedSample(in_metric(rows[drawn], last.metric), weights, previous[drawn])


def join_samples(*parts: WeightedSample) -> WeightedSample:
    columns = zip(*((it.rows, it.weights, it.previous) for it in parts), strict=True)
    return WeightedSample(*map(np.concatenate, columns))


def run_pass(rows: Reals, previous: Integers, centroids: Centroids) -> PassResult:
    labels, squares = winners(rows, centroids)
    stats = cluster_stats_of(rows, centroids, labels, squares)
    return PassResult(stats, count_overlaps(labels, previous))


def merge_passes(*parts: PassResult) -> PassResult:
    stats = merge_stats([it.stats for it in parts])
    return PassResult(stats, merge_overlaps(*(it.overlaps for it in parts)))


def follow_means(
    rows: TrackedRowSet, centroids: Centroids, budget: float, stop: StopRule
) -> tuple[Centroids, ClusterStats]:
    """Move centroids to their means, until that gains little or would change too many ids."""
    count, seen, shortened = len(centroids.vectors), rows.run_pass(centroids), 0
    for _ in range(_MAX_PASSES):
        stats = seen.stats
        moved = move_to_means(centroids, stats)
        if not stats.counts.all() or is_settled(centroids, moved, stats, stop):
            break
        lagging = not is_settled(centroids, moved, stats, replace(stop, tolerance=_LAGGING))
        trial = move_to_means(centroids, stats, stats.counts * (2**shortened - 1))
        after = rows.run_pass(trial)
        allowed = max(budget, reassigned_share(seen.overlaps, count))
        if lagging or reassigned_share(after.overlaps, count) <= allowed:
            centroids, seen = trial, after
        elif (shortened := shortened + 1) > _SHORTER_STEPS:
            break
    return centroids, seen.stats
