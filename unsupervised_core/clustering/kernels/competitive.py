"""Competitive learning with a conscience (after DeSieno, 1988), for clusters of even size.

Centroids, here called *units*, compete for rows, and each unit's *conscience* is a bias in that
competition. The units start from k-means. In each pass over the rows a unit moves part of the way
to its mean. Its conscience falls if it won too many rows, and rises if it won too few. Learning
ends once all sizes are near the *fair share*, the mean size, and the units are at rest.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.clustering.kernels.centroids import Centroids, closest_others, in_metric
from unsupervised_core.clustering.kernels.lloyd import (
    ClusterStats,
    RowSet,
    StopRule,
    fill_empty,
    is_settled,
    move_to_means,
    require_distinct,
)
from unsupervised_core.clustering.kernels.relocation import MoveCosts, relocate
from unsupervised_core.types import Reals

# The conscience acts outside these multiples of the fair share, and learning may end within the
# slack of them. Forcing equal sizes would cut up true groups for little gain.
_LOW, _HIGH, _SLACK = 0.7, 1.15, 0.07
# In later runs every row that a conscience pushes out changes its id, so sizes may differ more.
_LATER_SLACK = 0.09
# Early on, a unit leaves its cluster for one so many times larger, if that is crowded.
_FAR_LARGER, _CROWDED = 3, 1.5
# Rows are outliers when they are so few of a fair share, and would add so many times the inertia
# of all rows to any other cluster. Filling up their unit would only tear a true group apart.
_OUTLIER_SHARE, _OUTLIER_COST = 0.1, 100
# A row at a centroid prefers it to the next by their squared distance. A fair share of wins too
# many lowers the conscience by this much of that: for its own wins, and for its group's.
_RATE, _GROUP_RATE = 0.3, 0.1
# A unit's step grows while it errs on one side, and shrinks when it overshoots, as in Rprop.
_STEP_GROWTH, _STEP_SHRINKAGE, _MAX_STEP_SCALE = 1.15, 0.5, 1e6
# A unit goes this share of the way to its mean, and half of it after so many passes. Going all the
# way, it would outrun the consciences.
_STEP, _SLOWING = 0.2, 50
_EARLY_PASSES = 20  # in which units are free to leave small clusters for large ones
# After so many passes that bring no more even state, a unit moves to a crowded cluster. After
# the second number of them, learning ends.
_STUCK, _PATIENCE = 15, 75
_GENTLE_PASSES = 40  # in which `even_out` changes only the consciences


@dataclass(frozen=True)
class UnitLoads:
    """How many rows each unit won in one pass, beside its fair share."""

    wins: NDArray[np.int64]  # (k,)
    closest: NDArray[np.int64]  # (k,) each unit's closest other unit
    gaps: Reals  # (k,) and the squared distance to it
    has_outliers: NDArray[np.bool_]  # (k,) the units of outliers, which may stay small
    fair: float  # the mean wins of the other units

    @classmethod
    def of(cls, moved: Centroids, stats: ClusterStats) -> UnitLoads:
        wins = stats.counts
        closest, gaps = closest_others(moved.vectors)
        gaps = np.nan_to_num(gaps, posinf=0)  # a lone unit has no other
        few = wins <= max(1, _OUTLIER_SHARE * wins.mean())
        is_far = wins * gaps > _OUTLIER_COST * stats.errors.sum()
        has_outliers = few & is_far & (wins < wins.max())
        return cls(wins, closest, gaps, has_outliers, float(wins[~has_outliers].mean()))

    def bounds(self, slack: float) -> tuple[Reals, float]:
        """The fewest wins that each unit should have, and the most."""
        low = min((_LOW - slack) * self.fair, np.floor(self.fair))
        high = max((_HIGH + slack) * self.fair, np.ceil(self.fair))
        return np.where(self.has_outliers, 0, low), high

    def excess(self, bias: Reals) -> Reals:
        """Wins beyond the bound that holds each unit, in fair shares."""
        low, high = self.bounds(0)
        target = np.select([bias < 0, bias > 0], [high, low], self.wins.clip(low, high))
        return ((self.wins - target) / self.fair).clip(-1, 1)

    def overflow(self, bias: Reals) -> Reals:
        """As `excess`, but a unit that is near its bound, on either side, counts as within it."""
        (low, high), (least, most) = self.bounds(-_SLACK), self.bounds(_SLACK)
        floor = np.where(bias < 0, high, least)
        ceiling = np.where(bias > 0, low, most)
        return ((self.wins - self.wins.clip(floor, ceiling)) / self.fair).clip(-1, 1)

    def by_group(self, values: Reals) -> Reals:
        """Average over each group of units that are linked through `closest`."""
        roots = self.closest
        for _ in range(len(roots).bit_length()):
            roots = roots[roots]  # every chain of closest units ends in a mutual pair
        groups = np.minimum(roots, self.closest[roots])
        return np.bincount(groups, values)[groups] / np.bincount(groups)[groups]

    def leaving_costs(self, bias: Reals, *, early: bool, stuck: bool) -> Reals:
        """How many rows a cluster must exceed to draw each unit away. An idle unit always goes."""
        costs = np.where(early, np.maximum(_FAR_LARGER * self.wins, _CROWDED * self.fair), np.inf)
        if stuck:
            most_favoured = np.lexsort((self.wins, -bias, self.has_outliers))[0]
            costs[most_favoured] = self.bounds(_SLACK)[1]
        return np.select([self.wins == 0, self.has_outliers], [0, np.inf], costs)

    def unevenness(self, slack: float = _SLACK) -> float:
        beyond = self.wins - self.wins.clip(*self.bounds(slack))
        return float(np.square(beyond).sum()) if self.wins.all() else np.inf


def balance(
    rows: RowSet, centroids: Centroids, stop: StopRule, *, is_warm_start: bool
) -> Centroids:
    """Move units and their consciences until the clusters are even. No cluster ends empty.

    Equal rows cannot be parted, so this returns the most even state that it met.
    """
    count = len(centroids.vectors)
    if centroids.bias is None:
        centroids = replace(centroids, bias=np.zeros(count, centroids.vectors.dtype))
    best, least, waited = centroids, np.inf, 0
    # (2, k): each unit alone, and with its group, whose members would only pass rows to each other.
    scales, last = np.ones((2, count)), np.zeros((2, count))
    for step in range(stop.max_passes):
        stats = rows.cluster_stats(centroids)
        if step == 0:
            require_distinct(rows, stats)
        moved = move_to_means(centroids, stats)
        loads = UnitLoads.of(moved, stats)
        early = not is_warm_start and step < _EARLY_PASSES
        if early and (covering := _cover_outliers(centroids, stats)):
            centroids = best = covering
            least = np.inf
            continue
        unevenness = loads.unevenness()
        waited = 0 if unevenness < 0.99 * least else waited + 1
        if unevenness <= least:
            best, least = centroids, unevenness
        if waited > _PATIENCE or (not unevenness and is_settled(centroids, moved, stats, stop)):
            break
        stuck = not is_warm_start and waited > 0 and waited % _STUCK == 0
        costs = loads.leaving_costs(_bias(moved), early=early, stuck=stuck)
        if spread := _split_largest(moved, stats, loads, costs):
            centroids = spread
            continue
        own = loads.excess(_bias(centroids))
        excess = np.stack([own, loads.by_group(own)])
        scales *= np.select(
            [excess * last > 0, excess * last < 0], [_STEP_GROWTH, _STEP_SHRINKAGE], 1
        )
        scales, last = scales.clip(max=_MAX_STEP_SCALE), excess
        nudged = move_to_means(centroids, stats, stats.counts * ((1 + step / _SLOWING) / _STEP - 1))
        rates = _RATE * scales[0] * loads.gaps
        group_rates = _GROUP_RATE * loads.by_group(scales[1] * loads.gaps)
        centroids = _lower_consciences(nudged, rates * excess[0] + group_rates * excess[1])
    return best if np.isfinite(least) else fill_empty(rows, best)


def even_out(rows: RowSet, centroids: Centroids, stop: StopRule) -> Centroids:
    """Even out the sizes by the consciences alone, which moves few rows, or else `balance` them."""
    scales, last = np.ones(len(centroids.vectors)), np.zeros(len(centroids.vectors))
    for _ in range(_GENTLE_PASSES):
        loads = UnitLoads.of(centroids, rows.cluster_stats(centroids))
        if not loads.unevenness(_LATER_SLACK):
            return centroids
        excess = loads.overflow(_bias(centroids))
        scales *= np.select(
            [excess * last > 0, excess * last < 0], [2 - _STEP_SHRINKAGE, _STEP_SHRINKAGE], 1
        )
        centroids = _lower_consciences(centroids, _RATE * scales * loads.gaps * excess)
        last = excess
    return balance(rows, centroids, stop, is_warm_start=False)


def adjust_consciences(moved: Centroids, stats: ClusterStats, scales: float) -> Centroids:
    """Lower each conscience in proportion to the wins above its share, or raise it if below."""
    loads = UnitLoads.of(moved, stats)
    return _lower_consciences(moved, _RATE * scales * loads.gaps * loads.excess(_bias(moved)))


def _lower_consciences(moved: Centroids, pressure: Reals) -> Centroids:
    before = _bias(moved)
    bias = before - pressure
    bias[np.sign(bias) * np.sign(before) < 0] = 0  # between the bounds a conscience is at rest
    limit = np.finfo(before.dtype).max
    return replace(moved, bias=bias.clip(-limit, limit).astype(before.dtype))


def _bias(centroids: Centroids) -> Reals:
    assert centroids.bias is not None
    return centroids.bias


def _split_largest(
    moved: Centroids, stats: ClusterStats, loads: UnitLoads, costs: Reals
) -> Centroids | None:
    """Send units to clusters with more rows than their `costs`, which they would reach slowly."""
    nudge = (stats.farthest - moved.vectors) / 20
    halves = np.stack([moved.vectors - nudge, moved.vectors + nudge], axis=1)
    gains = np.where(stats.far_gains > 0, stats.counts, 0)
    return _relocated(moved, MoveCosts(gains, halves, costs, loads.closest))


def _cover_outliers(centroids: Centroids, stats: ClusterStats) -> Centroids | None:
    """Give a unit to far rows that a sample missed, if they hold nearly all of the error."""
    rest = max(stats.errors.sum() - stats.far_gains.sum(), 0)
    gains = np.where(stats.far_gains > _OUTLIER_COST * rest, stats.far_gains, 0)
    if not gains.any():
        return None
    closest, gaps = closest_others(centroids.vectors)
    halves = np.stack([centroids.vectors, stats.farthest], axis=1)
    costs = _OUTLIER_COST * stats.counts * gaps
    return _relocated(centroids, MoveCosts(gains, halves, costs, closest))


def _relocated(centroids: Centroids, moves: MoveCosts) -> Centroids | None:
    vectors, gain = relocate(centroids.vectors, moves)
    if not gain:
        return None
    bias = np.where((vectors != centroids.vectors).any(axis=1), 0, _bias(centroids))
    return Centroids(np.array(in_metric(vectors, centroids.metric)), centroids.metric, bias)
