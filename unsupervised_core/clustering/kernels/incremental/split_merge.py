"""Let the last run's clusters be born, split, merge and retire, where that clearly pays.

This is a greedy local search on the weighted sample, in the manner of ISODATA (Ball and Hall,
1965). A *move* adds a centroid, for a group of badly served rows or for half of a cluster, and
dissolves the cluster that is least missed. It must save a share of the inertia, and more for each
old row that gets another id. What does not fit the budget waits for a later run. Where k is free,
a centroid may also be added or dropped alone, and clusters that lie apart never merge.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unsupervised_core.clustering.kernels.centroids import (
    Centroids,
    closest_others,
    in_metric,
    robust_centre,
    second_nearest,
    squared_lengths,
    winners,
)
from unsupervised_core.clustering.kernels.id_matching import NOVEL, count_overlaps
from unsupervised_core.clustering.kernels.incremental.weighted_sample import (
    SampleClusters,
    WeightedSample,
    pooling_cost,
)
from unsupervised_core.clustering.kernels.separation import GroupShapes, long_axis
from unsupervised_core.numerics.int8 import multiply
from unsupervised_core.types import Integers, Reals

# A move must save this share of a mean cluster's inertia, or of the whole if that is less.
_CLUSTER_GAIN, _WHOLE_GAIN = 0.05, 0.004
_EVEN_GAIN = 8  # times as much where sizes must stay even, which undoes a part of any gain
# An old row that gets another id costs as much as this share of the mean squared distance.
_CHURN_PRICE = 0.1
_EVEN_CHURN = 4  # times as much where sizes must stay even, since its new cluster sheds others
# A novel row in an old cluster blurs what that id means. Taking it out is worth this many times the
# mean squared distance.
_NOVEL_BONUS = 6
_MOSTLY = 0.75  # the share of novel rows from which a group counts as novel
# Where this share of the new rows is novel, their moves get that larger budget.
_NEARLY_ALL, _NOVEL_BUDGET = 0.95, 0.035
# A move that saves this share of the inertia is made however many ids it changes.
_URGENT = 0.025
# A centroid fits its own few sampled rows better than those that they stand for, by about so many.
_OVERFIT = 3
_MAX_ROUNDS, _MAX_FAILURES, _CLUSTERS_PER_MOVE = 40, 3, 100
# With a free number: a cluster is added when it saves this many times what a little needed one
# does, and dropped when it saves so many times less than a typical split would.
_WORTH_ADDING, _WORTH_DROPPING = 2, 4
_COLLAPSED = 10  # or when its squared gap, in spreads, is so many times below the typical one
_FEW_ROWS = 5  # fewer are outliers rather than a group
# Competitive learning: a new unit needs this many fair shares, and above that many it needs two.
_LEAST_SHARE, _MOST_SHARE = 0.4, 1.22
# A new cluster is sought among the worst served rows, from several seeds, in a few steps each.
_POOL_ROWS, _SEEDS, _STEPS = 2048, 24, 6
_AXIS_ROWS = 128
_FAVOURED_SHARE = 0.77  # of the fair share; above it, a raised conscience would be lowered again


@dataclass(frozen=True)
class MoveRules:
    is_k_free: bool  # whether the number of clusters may change
    budget: float  # the share of the old rows that may get another id
    seed: int


def split_and_merge(sample: WeightedSample, centroids: Centroids, rules: MoveRules) -> Centroids:
    """Make moves one round at a time. Centroids that no move touches stay exactly as they are."""
    current, random = SampleClusters.of(sample, centroids), np.random.default_rng([rules.seed, 5])
    start = current
    for _ in range(_MAX_ROUNDS + current.count - np.count_nonzero(current.sizes)):
        after = _Round(current, rules, random, first=current is start).best_move()
        if after is None:
            break
        current = after
    return current.centroids if centroids.bias is None else _favour_novel_units(current)


def has_separated_clusters(current: SampleClusters) -> bool:
    """Whether the cluster that would be least missed lies apart from the others."""
    if current.count == 1:
        return True
    removals = _removal_costs(current)
    least = removals.costs.argmin()
    return _are_apart(current, least, removals.receivers[least])


class _Round:
    """One look at the clusters, and at most one change to them."""

    def __init__(
        self, current: SampleClusters, rules: MoveRules, random: np.random.Generator, *, first: bool
    ) -> None:
        self.now, self.sample, self.rules = current, current.sample, rules
        self.inertia, self.fair = current.errors.sum(), current.sizes.mean()
        self.typical = self.inertia / current.sizes.sum()
        self.least = self.inertia * min(_CLUSTER_GAIN / current.count, _WHOLE_GAIN)
        self.old = self.sample.weights[self.sample.previous >= 0].sum()
        # With few clusters every move is over the budget, so a run's first needs less.
        self.urgent = self.inertia * (_WHOLE_GAIN if first else _URGENT)
        self.even = current.centroids.bias is not None
        self.least *= _EVEN_GAIN if self.even else 1
        splits = (_propose_split(current, it, even=self.even) for it in range(current.count))
        self.splits = [it for it in splits if it]
        new_clusters = _propose_new_clusters(current, random)
        self.proposals = sorted([*new_clusters, *self.splits], key=self._worth)[::-1]

    def best_move(self) -> SampleClusters | None:
        now = self.now
        if empty := np.flatnonzero(now.sizes == 0).tolist():
            if self.rules.is_k_free:
                return now.without(empty)
            chosen = _disjoint(self.proposals, len(empty))
            return _add(now, chosen).without(empty[: len(chosen)]) if chosen else None
        promising = [it for it in self.proposals if self._is_promising(it)]
        if self.rules.is_k_free and (resized := self._resize(promising)):
            return resized
        if now.count == 1:
            return None
        if self.even and (crowds := [it for it in self.splits if self._is_crowded(it.source)]):
            return self._swap(crowds[:1])
        wanted = now.count // _CLUSTERS_PER_MOVE + 1
        trials = [_disjoint(promising, wanted)] * (wanted > 1 and len(promising) > 1)
        novel = [it for it in promising[_MAX_FAILURES:] if self._is_novel(it)]
        for chosen in [*trials, *([it] for it in promising[:_MAX_FAILURES] + novel[:1])]:
            if (after := self._swap(chosen)) and self._pays(after, chosen):
                return after
        return None

    def _worth(self, proposal: _Proposal) -> float:
        churn_cost = self._churn_cost(self.sample.old_weight(proposal.positions))
        worth = proposal.gain - self._overfit(proposal) - churn_cost
        # Every run has some novel rows. They count once a topic has arrived that they may be of.
        if self.now.novel_sizes.any() and self._is_novel(proposal):
            unclaimed = proposal.positions[self.now.unclaimed[proposal.positions]]
            worth += _NOVEL_BONUS * self.typical * self.sample.weights[unclaimed].sum()
        return float(worth)

    def _overfit(self, proposal: _Proposal) -> float:
        weights = self.sample.weights[proposal.positions]
        squares = self.now.squares[proposal.positions]
        return float(_OVERFIT * (weights * (weights - 1) * squares).sum() / weights.sum())

    def _churn_cost(self, old_rows: float) -> float:
        return float(_CHURN_PRICE * self.typical * old_rows)

    def _is_promising(self, proposal: _Proposal) -> bool:
        if self.even and self.sample.weights[proposal.positions].sum() < _LEAST_SHARE * self.fair:
            return False
        return self._worth(proposal) > (0 if self.now.novel_sizes[proposal.source] else self.least)

    def _is_crowded(self, cluster: int) -> bool:
        """Whether a unit has more novel rows than it may keep. They would swamp the old units."""
        novel_sizes = self.now.novel_sizes
        if not novel_sizes[cluster]:
            return False
        # Some of the unclaimed rows are of its topic, and would follow if it had room.
        unclaimed = self.sample.weights[self.now.unclaimed].sum()
        waiting = min(unclaimed / novel_sizes.sum(), 1 - _MOSTLY)
        return bool(novel_sizes[cluster] * (1 + waiting) > _MOST_SHARE * self.fair)

    def _is_novel(self, proposal: _Proposal) -> bool:
        return self._novel_share(proposal.positions) > _MOSTLY

    def _novel_share(self, positions: Integers) -> float:
        novel = self.sample.previous[positions] == NOVEL
        return float(np.average(novel, weights=self.sample.weights[positions]))

    def _budget(self, chosen: list[_Proposal]) -> float:
        """Novel rows get a larger budget in a run that brings little else."""
        new = np.flatnonzero(self.sample.previous < 0)
        all_novel = len(new) and self._novel_share(new) > _NEARLY_ALL
        if all_novel and all(self._is_novel(it) for it in chosen):
            return max(self.rules.budget, _NOVEL_BUDGET)
        return self.rules.budget

    def _pays(self, after: SampleClusters, chosen: list[_Proposal]) -> bool:
        gain = self.inertia - after.errors.sum() - sum(map(self._overfit, chosen))
        claimed = after.novel_sizes.sum() - self.now.novel_sizes.sum()
        cost = self._churn_cost((after.churn - self.now.churn) * self.old)
        least = sum(0 if self.now.novel_sizes[it.source] else self.least for it in chosen)
        if gain + _NOVEL_BONUS * self.typical * claimed - cost <= least:
            return False
        return after.churn <= self._budget(chosen) or gain > len(chosen) * self.urgent

    def _swap(self, chosen: list[_Proposal]) -> SampleClusters | None:
        """Add centroids, and then dissolve as many of the others."""
        grown = _add(self.now, chosen)
        removals = _removal_costs(grown)
        moved = np.array([self.sample.old_weight(it) for it in grown.members])
        over = moved * len(chosen) > (self._budget(chosen) - grown.churn) * self.old
        if self.even:  # Rows that a receiver has no room for push out as many of its own.
            clusters, receivers, rows = removals.flows.T
            spilled = (grown.sizes[receivers] + rows - _MOST_SHARE * self.fair).clip(0, rows)
            moved = _EVEN_CHURN * (moved + np.bincount(clusters, spilled, grown.count))
        novel_costs = _NOVEL_BONUS * self.typical * grown.novel_sizes
        costs = removals.costs + self._churn_cost(1) * moved + novel_costs
        cheapest = np.argsort((costs + self.urgent * over)[: self.now.count], kind="stable")
        return self._dissolve(grown, removals, cheapest.tolist(), len(chosen))

    def _dissolve(
        self, current: SampleClusters, removals: _RemovalCosts, order: list[int], wanted: int
    ) -> SampleClusters | None:
        gone: list[int] = []
        receivers: list[int] = []
        for cluster in order[: 4 * wanted + 4]:
            receiver = int(removals.receivers[cluster])
            if {cluster, receiver} & {*gone, *receivers}:
                continue
            if self.rules.is_k_free and _are_apart(current, cluster, receiver):
                continue
            gone.append(cluster)
            receivers.append(receiver)
            if len(gone) == wanted:
                return current.with_centroids(receivers, removals.pooled[gone], gone)
        return None

    def _resize(self, promising: list[_Proposal]) -> SampleClusters | None:
        """Add the groups that are distinct, or drop a cluster that no longer is."""
        now = self.now
        removals = _removal_costs(now) if now.count > 1 else None
        usual_worth = np.inf
        if removals:
            least = np.argsort(removals.costs, kind="stable")[now.count // 3]
            if not _are_apart(now, least, removals.receivers[least]):
                usual_worth = removals.costs[least]
        wanted = now.count // _CLUSTERS_PER_MOVE + 1
        distinct = [it for it in promising if self._is_distinct(it, usual_worth)]
        if chosen := _disjoint(distinct, wanted):
            after = _add(now, chosen)
            if after.churn <= max(self.rules.budget, now.churn) or self._pays(after, chosen):
                return after
        if not removals or not self.splits:
            return None
        spreads = now.errors / now.sizes
        gaps = removals.gaps / np.maximum(spreads + spreads[removals.receivers], 1e-300)
        idle = _WORTH_DROPPING * removals.costs < np.median([it.gain for it in self.splits])
        idle |= _COLLAPSED * gaps < np.quantile(gaps, 0.75)
        order = sorted(np.flatnonzero(idle).tolist(), key=lambda it: now.sizes[it])
        return self._dissolve(now, removals, order, 1)

    def _is_distinct(self, proposal: _Proposal, usual_worth: float) -> bool:
        """`usual_worth` is what a cluster is worth, or infinite where clusters lie apart."""
        worth = self._worth(proposal) / usual_worth if 0 < usual_worth < np.inf else 1
        if worth > _WORTH_ADDING:
            return True
        rest = np.setdiff1d(self.now.members[proposal.source], proposal.positions)
        if len(proposal.positions) < _FEW_ROWS or not len(rest):
            return False
        if self._is_novel(proposal) and self._novel_share(rest) < 0.5:
            return worth * _WORTH_ADDING > 1
        return worth >= 1 and _apart(self.sample, proposal.positions, rest)


def _disjoint(ranked: list[_Proposal], wanted: int) -> list[_Proposal]:
    """The best proposals that come from different clusters."""
    firsts: dict[int, _Proposal] = {}
    for proposal in ranked:
        firsts.setdefault(proposal.source, proposal)
    return list(firsts.values())[:wanted]


def _add(current: SampleClusters, chosen: list[_Proposal]) -> SampleClusters:
    """Give each proposal a centroid, and move its source's to the rows that remain."""
    sample = current.sample
    groups = {current.count + at: proposal.positions for at, proposal in enumerate(chosen)}
    for proposal in chosen:
        if len(rest := np.setdiff1d(current.members[proposal.source], proposal.positions)):
            groups[proposal.source] = rest
    moved = list(groups)
    grown = current.with_centroids(moved, np.stack([sample.mean(it) for it in groups.values()]))
    return grown.with_centroids(moved, grown.means[moved])


def _are_apart(clusters: SampleClusters, first: Any, second: Any) -> bool:
    return _apart(clusters.sample, clusters.members[first], clusters.members[second])


def _apart(sample: WeightedSample, first: Integers, second: Integers) -> bool:
    if not len(first) or not len(second):
        return False
    shapes = GroupShapes.of(sample.rows, [first, second])
    gap = squared_lengths(shapes.means[:1] - shapes.means[1:])
    return bool(shapes.apart(np.array([0]), np.array([1]), gap)[0])


@dataclass(frozen=True)
class _Proposal:
    """Rows of the sample that could have a centroid of their own."""

    positions: Integers
    source: int  # the cluster that has most of them now
    gain: float


@dataclass(frozen=True)
class _RemovalCosts:
    """What it would cost to dissolve each cluster."""

    costs: Reals  # (k,)
    receivers: Integers  # (k,) the closest other cluster
    gaps: Reals  # (k,) and the squared distance between their means
    pooled: Reals  # (k, d) where that receiver should then stand
    flows: Integers  # rows of a cluster, a second choice, and how many rows have both


def _propose_new_clusters(clusters: SampleClusters, random: np.random.Generator) -> list[_Proposal]:
    """Groups of badly served rows, from whichever clusters. No two share a row."""
    seeds = _seeds(clusters, random)
    if not len(seeds):
        return []
    labels, squares = winners(clusters.sample.rows, Centroids(seeds, clusters.centroids.metric))
    won = squares < _scores(clusters)
    groups = (np.flatnonzero(won & (labels == seed)) for seed in range(len(seeds)))
    return [_proposal(clusters, positions) for positions in groups if len(positions)]


def _propose_split(
    clusters: SampleClusters, cluster: int, *, even: bool = False
) -> _Proposal | None:
    """Cut a cluster across its long axis, where that saves most or else into even halves."""
    sample, positions = clusters.sample, clusters.members[cluster]
    if len(positions) < 2:
        return None
    centred = sample.rows[positions] - clusters.means[cluster].astype(sample.rows.dtype)
    axis = long_axis(centred[:: len(positions) // _AXIS_ROWS + 1]).astype(centred.dtype)
    along = np.einsum("ij,j->i", centred, axis).astype(np.float64)
    order = np.argsort(along, kind="stable")
    weights = sample.weights[positions[order]]
    below, moment = weights.cumsum()[:-1], (weights * along[order]).cumsum()[:-1]
    balance = below * (weights.sum() - below)
    merits = np.where(np.diff(along[order]) > 0, balance if even else moment**2 / balance, 0)
    if not merits.any():
        return None
    halves = np.split(positions[order], [merits.argmax() + 1])
    return _proposal(clusters, min(halves, key=sample.old_weight))


def _removal_costs(clusters: SampleClusters) -> _RemovalCosts:
    """Each cluster either joins its receiver whole, or lets every row go to its second choice."""
    sample, centroids, means = clusters.sample, clusters.centroids, clusters.means
    receivers, gaps = closest_others(np.array(in_metric(means, centroids.metric)))
    sizes = np.stack([clusters.sizes, clusters.sizes[receivers]])
    pairs = np.stack([means, means[receivers]])
    joined = pooling_cost(sizes, pairs, centroids.metric)
    choices, seconds = second_nearest(
        sample.rows, centroids.vectors, clusters.labels, centroids.bias
    )
    scattered = (
        np.bincount(clusters.labels, sample.weights * seconds, clusters.count) - clusters.errors
    )
    pooled = (sizes[..., None] * pairs).sum(axis=0) / np.maximum(sizes.sum(axis=0), 1)[:, None]
    pooled = np.where((joined < scattered)[:, None], pooled, centroids.vectors[receivers])
    flows = count_overlaps(clusters.labels, choices, sample.weights)
    if centroids.bias is not None:  # A receiver has no room for a whole cluster.
        return _RemovalCosts(scattered, receivers, gaps, centroids.vectors[receivers], flows)
    return _RemovalCosts(np.minimum(joined, scattered), receivers, gaps, pooled, flows)


def _favour_novel_units(clusters: SampleClusters) -> Centroids:
    """Raise the conscience of each small unit of novel rows, so that it wins the unclaimed."""
    sample, centroids = clusters.sample, clusters.centroids
    assert centroids.bias is not None
    bias = centroids.bias.copy()
    for unit in np.flatnonzero(clusters.novel_sizes):
        outside = np.flatnonzero(clusters.novel_sizes[clusters.labels] == 0)
        margins = (squared_lengths(sample.rows - centroids.vectors[unit]) - _scores(clusters))[
            outside
        ]
        order = np.argsort(margins, kind="stable")
        weights, unclaimed = sample.weights[outside[order]], clusters.unclaimed[outside[order]]
        fits = clusters.sizes[unit] + weights.cumsum() <= _FAVOURED_SHARE * clusters.sizes.mean()
        merits = np.where(unclaimed, weights, -weights).cumsum() * fits
        if merits.max(initial=0) > 0:
            bias[unit] = margins[order[merits.argmax() :][:2]].mean()
    return replace(centroids, bias=bias)


def _proposal(clusters: SampleClusters, positions: Integers) -> _Proposal:
    """Leaving each cluster saves inertia, and giving the parts one centroid costs some."""
    sample, metric, labels = clusters.sample, clusters.centroids.metric, clusters.labels[positions]
    sources = np.unique(labels)
    sizes = np.bincount(labels, sample.weights[positions])[sources]
    means = np.stack([sample.mean(positions[labels == source]) for source in sources])
    rest = np.maximum(clusters.sizes[sources] - sizes, 0).round(6)
    pull = np.divide(sizes, rest, out=np.zeros(len(rest)), where=rest > 0)[:, None]
    rest_means = clusters.means[sources] + pull * (clusters.means[sources] - means)
    saved = pooling_cost(np.stack([sizes, rest]), np.stack([means, rest_means]), metric).sum()
    gain = float(saved - pooling_cost(sizes, means, metric))
    return _Proposal(positions, int(sources[sizes.argmax()]), gain)


def _scores(clusters: SampleClusters) -> Reals:
    """The squared distance under which a new centroid, which has no conscience yet, wins a row."""
    bias = clusters.centroids.bias
    return clusters.squares if bias is None else clusters.squares - bias[clusters.labels]


def _seeds(clusters: SampleClusters, random: np.random.Generator) -> Reals:
    """Move seeds to the means of the rows that each would win, and keep the best that differ."""
    sample, metric = clusters.sample, clusters.centroids.metric
    pool = np.argsort(-clusters.squares, kind="stable")[:_POOL_ROWS]
    weights, scores = sample.weights[pool], _scores(clusters)[pool]
    centre = robust_centre(sample.rows[pool]).astype(np.float64)
    rows = sample.rows[pool] - centre
    chances = weights * clusters.squares[pool] ** 2 / random.exponential(size=len(pool))
    picks = np.argsort(-chances, kind="stable")[:_SEEDS]
    # A loose topic has no row that is close to many others, but its mean is.
    won = np.vstack([np.arange(len(pool)) == picks[:, None], clusters.unclaimed[pool]])
    for _ in range(_STEPS):
        shares = won * weights
        means = multiply(shares, rows) / np.maximum(shares.sum(axis=1, keepdims=True), 1e-300)
        seeds = in_metric(means + centre, metric) - centre
        squares = squared_lengths(rows) - 2 * multiply(rows, np.ascontiguousarray(seeds.T)).T
        savings = np.maximum(scores - squares - squared_lengths(seeds)[:, None], 0)
        won = savings > 0
    kept, free = [], np.ones(len(pool), bool)
    for seed in np.argsort(-(savings * weights).sum(axis=1), kind="stable"):
        if 2 * (won[seed] & free).sum() > won[seed].sum():
            kept.append(seed)
            free &= ~won[seed]
    return (seeds[kept] + centre).astype(sample.rows.dtype)
