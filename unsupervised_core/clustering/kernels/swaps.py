"""Bring the last run's centroids up to date on a sample, and change the ids of few old rows.

A fresh fit to the sample is the baseline, and the source of new centroids. A *swap* adds those of
its centroids that serve some rows far better than the old ones do, and then removes as many, those
whose removal adds the least inertia, as breathing k-means does (Fritzke, 2020). The others stay.

The *churn* is the share of the old rows that get another id. As in evolutionary clustering
(Chakrabarti, Kumar and Tomkins, 2006), it has a price, which a swap must earn in inertia. It also
has a budget. Both are waived while the inertia lags too far behind the fresh fit's, and if swaps
and Lloyd's steps cannot close that gap, the fresh fit is taken.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.clustering.kernels.centroids import (
    Centroids,
    closest_others,
    in_metric,
    second_nearest,
    winners,
)
from unsupervised_core.clustering.kernels.competitive import even_out
from unsupervised_core.clustering.kernels.id_matching import NOVEL, count_overlaps, reassigned_share
from unsupervised_core.clustering.kernels.kmeans import train
from unsupervised_core.clustering.kernels.lloyd import (
    ClusterStats,
    StopRule,
    cluster_stats,
    cluster_stats_of,
    is_settled,
    move_to_means,
    wins_all,
)
from unsupervised_core.clustering.kernels.repeated_rows import distinct_rows
from unsupervised_core.types import Integers, Reals

# The price of giving one old row another id, in mean squared distances. Halving a cluster that is
# one topic saves less than that, and parting two topics saves more.
_PRICE = 0.2
# Only a group that lies apart from the others saves this much.
_APART_PRICE = 1.0
_FEW_ROWS = 5  # By chance, any centroid saves as much as the inertia of so many of its rows.
# A centroid follows its mean once a swap has changed its cluster's size by this share.
_TOUCHED = 0.1
_MAX_ROUNDS = 30
_MAX_TOPICS, _OUTNUMBER = 8, 2  # that are tried in one run; by which factor their rows must


@dataclass(frozen=True)
class Sample:
    """A uniform sample of this run's rows. It is a `RowSet`."""

    rows: Reals  # (n, d) of unit length under cosine
    old_ids: Integers  # (n,) each row's cluster id in the last run, or NEW or NOVEL

    def cluster_stats(self, centroids: Centroids) -> ClusterStats:
        return cluster_stats(self.rows, centroids)

    def count_distinct(self, limit: int) -> int:
        return len(distinct_rows(self.rows, limit))


@dataclass(frozen=True)
class Solution:
    """The clusters of the sample under some centroids."""

    sample: Sample
    centroids: Centroids
    labels: NDArray[np.int32]  # (n,)
    squares: Reals  # (n,) squared distances to the centroids

    @classmethod
    def of(cls, sample: Sample, centroids: Centroids) -> Solution:
        return cls(sample, centroids, *winners(sample.rows, centroids))

    @property
    def count(self) -> int:
        return len(self.centroids.vectors)

    @property
    def sizes(self) -> Integers:
        return np.bincount(self.labels, minlength=self.count)

    @property
    def inertia(self) -> float:
        return float(self.squares.sum())

    @cached_property
    def churn(self) -> float:
        return reassigned_share(count_overlaps(self.labels, self.sample.old_ids), self.count)

    def gains(self, fresh: Solution, prices: Reals) -> Reals:
        """What adding each fresh centroid would save, less the prices of the rows that it takes."""
        saved = self.squares - fresh.squares
        return np.bincount(fresh.labels, np.where(saved > 0, saved - prices, 0), fresh.count)

    def costs(self, prices: Reals) -> Reals:
        """What removing each centroid would add to the inertia, plus the prices of its rows."""
        if self.count == 1:
            return np.array([np.inf])
        seconds = second_nearest(self.sample.rows, self.centroids.vectors, self.labels)[1]
        return np.bincount(self.labels, seconds - self.squares + prices, self.count)

    def adding(self, fresh: Solution, chosen: Integers) -> Solution:
        old, new = self.centroids, fresh.centroids.take(chosen)
        bias = None if old.bias is None else np.pad(old.bias, (0, len(chosen)))
        grown = Centroids(np.concatenate([old.vectors, new.vectors]), old.metric, bias)
        return Solution.of(self.sample, grown)._recentred(np.pad(self.sizes, (0, len(chosen))))

    def removing(self, costs: Reals, count: int) -> Solution:
        """Remove the cheapest centroids, but not also the closest one, which takes over."""
        closest, spared = closest_others(self.centroids.vectors)[0], set[int]()
        kept = np.ones(self.count, bool)
        for cluster in np.argsort(costs, kind="stable"):
            if count and cluster not in spared:
                kept[cluster], count = False, count - 1
                spared.add(closest[cluster])
        return Solution.of(self.sample, self.centroids.take(kept))._recentred(self.sizes[kept])

    def at_means(self, moving: NDArray[np.bool_]) -> Solution:
        """Lloyd's step, for these centroids."""
        stats = cluster_stats_of(self.sample.rows, self.centroids, self.labels, self.squares)
        means = move_to_means(self.centroids, stats).vectors
        vectors = np.where(moving[:, None], means, self.centroids.vectors)
        return Solution.of(self.sample, replace(self.centroids, vectors=vectors))

    def evened(self, stop: StopRule) -> Solution:
        if self.centroids.bias is None:
            return self
        return Solution.of(self.sample, even_out(self.sample, self.centroids, stop))

    def _recentred(self, sizes_before: Integers) -> Solution:
        return self.at_means(np.abs(self.sizes - sizes_before) > _TOUCHED * sizes_before)


def resize(now: Solution, fresh: Solution, budget: float, *, only_clear: bool) -> Solution:
    """Move the number of clusters towards that of the fresh fit, the most useful changes first.

    With `only_clear`, a cluster is only added if it lies apart, and only removed if its rows hardly
    prefer it to another.
    """
    is_old, typical = now.sample.old_ids >= 0, fresh.squares.mean()
    if (missing := fresh.count - now.count) > 0:
        gains = now.gains(fresh, (_APART_PRICE if only_clear else 0) * typical * is_old)
        best = np.argsort(-gains, kind="stable")[:missing]
        count = int((gains[best] > _FEW_ROWS * typical).sum())
    else:
        costs = now.costs(np.full(len(is_old), -_PRICE * typical if only_clear else 0))
        count = min(-missing, now.count // 2, int((costs < 0).sum()) if only_clear else now.count)
    while count:
        after = now.adding(fresh, best[:count]) if missing > 0 else now.removing(costs, count)
        if after.churn <= now.churn + budget:
            return after
        count //= 2
    return now


def serve_novel_rows(now: Solution, budget: float, stop: StopRule, seed: int) -> Solution:
    """Swap in centroids that are fitted to the novel rows alone, in clusters of the usual size.

    A fresh fit gives a loose topic fewer, and leaves many of its rows to blur the old clusters.
    """
    novel = now.sample.rows[now.sample.old_ids == NOVEL]
    if not len(novel):
        return now
    count = ceil(len(novel) / now.sizes.mean())
    source = Solution.of(now.sample, train(novel, count, now.centroids.metric, seed, 1)[0])
    return _swap(now, source, budget, stop, least=count) or now


def add_new_topics(now: Solution, novel: Reals, weight: float, seed: int) -> Solution:
    """Add a centroid for each group of novel rows that outnumbers the old rows around it.

    The novel rows need not be in the sample, each row of which stands for `weight` rows.
    """
    count, metric = min(len(novel) // _FEW_ROWS, _MAX_TOPICS), now.centroids.metric
    if not count:
        return now
    found, typical = train(novel, count, metric, seed, 1)[0], now.squares.mean()
    for label in np.argsort(-np.bincount(winners(novel, found)[0]), kind="stable"):
        squares = winners(novel, now.centroids)[1]
        is_taken = winners(novel, found.take(np.array([label])))[1] < squares
        if is_taken.sum() < _FEW_ROWS:
            continue
        topic = Centroids(in_metric(novel[is_taken].mean(axis=0, keepdims=True), metric), metric)
        saved = (squares - winners(novel, topic)[1])[is_taken] - _PRICE * typical
        trial = Solution.of(now.sample, topic)
        old_rows = weight * ((trial.squares < now.squares) & (now.sample.old_ids >= 0)).sum()
        if saved.sum() > _FEW_ROWS * typical and is_taken.sum() > _OUTNUMBER * old_rows:
            now = now.adding(trial, np.array([0]))
    return now


def catch_up(now: Solution, fresh: Solution, budget: float, lag: float, stop: StopRule) -> Solution:
    """Swap centroids while that pays, and end with at most `lag` more inertia than `fresh`."""
    ceiling = (1 + lag) * fresh.inertia
    for _ in range(_MAX_ROUNDS):
        after = _swap(now, fresh, budget, stop)
        if after is None and (now.inertia > ceiling or not now.sizes.all()):
            after = _swap(now, fresh, None, stop) or now.at_means(now.sizes > 0).evened(stop)
        if after is None or after.inertia >= now.inertia:
            break
        now = after
    return now if now.inertia <= ceiling else fresh


def _swap(
    now: Solution, source: Solution, budget: float | None, stop: StopRule, least: int = 1
) -> Solution | None:
    """Try all the swaps that promise to pay, and then half as many, until a trial does pay."""
    prices = _PRICE * now.squares.mean() * (now.sample.old_ids >= 0)
    gains = now.gains(source, prices)
    best = np.argsort(-gains, kind="stable")[: now.count]
    count = max(int((gains[best] > np.sort(now.costs(prices))[: len(best)]).sum()), least)
    while count:
        grown = now.adding(source, best[:count])
        costs = grown.costs(prices)
        costs[now.count :] = np.inf
        after = grown.removing(costs, count).evened(stop)
        saved = now.inertia - after.inertia - _FEW_ROWS * count * after.squares.mean()
        if budget is None:
            if saved > 0:
                return after
        elif after.churn <= budget and saved > prices.sum() * max(after.churn - now.churn, 0):
            return after
        count //= 2
    return None


def follow_means(now: Solution, stats: ClusterStats, budget: float, stop: StopRule) -> Centroids:
    """Take as much of Lloyd's step as the budget allows. `stats` cover all rows, not the sample."""
    if not is_settled(now.centroids, move_to_means(now.centroids, stats), stats, stop):
        # A run that had to exceed its budget may add a tenth to that.
        allowed = max(budget, 1.1 * now.churn)
        for share in (1, 1 / 2, 1 / 4):
            moved = move_to_means(now.centroids, stats, stats.counts * (1 / share - 1))
            if Solution.of(now.sample, moved).churn <= allowed and wins_all(moved, stats.nearest):
                return moved
    return now.centroids
