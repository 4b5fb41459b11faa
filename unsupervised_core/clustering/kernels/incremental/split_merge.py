"""Let last night's clusters be born, split, merge and retire, where that clearly pays."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from unsupervised_core.clustering.kernels.centroids import Centroids
from unsupervised_core.clustering.kernels.id_matching import STRANGE
from unsupervised_core.clustering.kernels.incremental import gains as bids
from unsupervised_core.clustering.kernels.incremental.gains import Bid, Removals
from unsupervised_core.clustering.kernels.incremental.weighted_sample import Poll, Sharing
from unsupervised_core.clustering.kernels.second_nearest import squared_lengths
from unsupervised_core.clustering.kernels.separation import Shapes
from unsupervised_core.types import Integers

# A move must save this share of a mean cluster's inertia, or of the whole if that is less.
_CLUSTER_GAIN, _WHOLE_GAIN = 0.05, 0.004
_EVEN_GAIN = 8  # times as much where sizes must stay even, which undoes a part of any gain
# An old row that gets another id costs as much as this share of the mean squared distance.
_CHURN_PRICE = 0.1
_EVEN_CHURN = 4  # times as much where sizes must stay even, since its new cluster sheds others
# A stranger in an old cluster blurs what that id means, so taking it out is worth this many.
_HOUSING, _MOSTLY = 6, 0.75
_NEARLY_ALL, _FOREIGN_BUDGET = 0.95, 0.035
# A move that saves this share of the inertia is made however many ids it changes.
_URGENT = 0.025
# A centroid fits its own few polled rows better than those that they stand for, by about so many.
_OVERFIT = 3
_MAX_ROUNDS, _MAX_FAILURES, _CLUSTERS_PER_MOVE = 40, 3, 100
# With a free number: a cluster is added when it saves this many times what a little needed one
# does, and dropped when it saves so many times less than a typical split would.
_WORTH_ADDING, _WORTH_DROPPING = 2, 4
_COLLAPSED = 10  # or when its squared gap, in spreads, is so many times below the typical one
_FEW_ROWS = 5  # fewer are outliers rather than a group
# Competitive learning: a new unit needs this many fair shares, and above that many it needs two.
_LEAST_SHARE, _MOST_SHARE = 0.4, 1.22


@dataclass(frozen=True)
class Rules:
    free: bool  # whether the number of clusters may change
    budget: float  # the share of the old rows that may get another id
    seed: int


def reform(poll: Poll, centroids: Centroids, rules: Rules) -> Centroids:
    """Make moves one round at a time. Centroids that no move touches stay exactly as they are."""
    sharing, random = Sharing.of(poll, centroids), np.random.default_rng([rules.seed, 5])
    start = sharing
    for _ in range(_MAX_ROUNDS + sharing.count - np.count_nonzero(sharing.sizes)):
        after = _Round(sharing, rules, random, first=sharing is start).play()
        if after is None:
            break
        sharing = after
    return sharing.centroids if centroids.bias is None else bids.welcome(sharing)


def has_islands(sharing: Sharing) -> bool:
    """Whether the cluster that would be least missed lies apart from the others."""
    if sharing.count == 1:
        return True
    removals = bids.removals(sharing)
    least = removals.costs.argmin()
    return _apart(sharing.poll, sharing.members[least], sharing.members[removals.heirs[least]])


class _Round:
    """One look at the clusters, and at most one change to them."""

    def __init__(
        self, sharing: Sharing, rules: Rules, random: np.random.Generator, *, first: bool
    ) -> None:
        self.now, self.poll, self.rules = sharing, sharing.poll, rules
        self.inertia, self.fair = sharing.errors.sum(), sharing.sizes.mean()
        self.typical = self.inertia / sharing.sizes.sum()
        self.least = self.inertia * min(_CLUSTER_GAIN / sharing.count, _WHOLE_GAIN)
        self.old = self.poll.weights[self.poll.homes >= 0].sum()
        # With few clusters every move is over the budget, so the night's first needs less.
        self.urgent = self.inertia * (_WHOLE_GAIN if first else _URGENT)
        self.even = sharing.centroids.bias is not None
        self.least *= _EVEN_GAIN if self.even else 1
        splits = (bids.split(sharing, it, even=self.even) for it in range(sharing.count))
        self.splits = [it for it in splits if it]
        self.bids = sorted([*bids.births(sharing, random), *self.splits], key=self._worth)[::-1]

    def play(self) -> Sharing | None:
        now = self.now
        if empty := np.flatnonzero(now.sizes == 0).tolist():
            if self.rules.free:
                return now.without(empty)
            chosen = _disjoint(self.bids, len(empty))
            return _add(now, chosen).without(empty[: len(chosen)]) if chosen else None
        hopeful = [it for it in self.bids if self._is_hopeful(it)]
        if self.rules.free and (resized := self._resize(hopeful)):
            return resized
        if now.count == 1:
            return None
        if self.even and (crowds := [it for it in self.splits if self._is_crowded(it.source)]):
            return self._swap(crowds[:1])
        wanted = now.count // _CLUSTERS_PER_MOVE + 1
        trials = [_disjoint(hopeful, wanted)] * (wanted > 1 and len(hopeful) > 1)
        strange = [it for it in hopeful[_MAX_FAILURES:] if self._strangeness(it.places) > _MOSTLY]
        for chosen in [*trials, *([it] for it in hopeful[:_MAX_FAILURES] + strange[:1])]:
            if (after := self._swap(chosen)) and self._pays(after, chosen):
                return after
        return None

    def _worth(self, bid: Bid) -> float:
        worth = bid.gain - self._overfit(bid) - self._price(self.poll.old_weight(bid.places))
        # Every night has some far rows. They count once a topic has arrived that they may be of.
        if self.now.strangers.any() and self._strangeness(bid.places) > _MOSTLY:
            homeless = bid.places[self.now.homeless[bid.places]]
            worth += _HOUSING * self.typical * self.poll.weights[homeless].sum()
        return float(worth)

    def _overfit(self, bid: Bid) -> float:
        weights, squares = self.poll.weights[bid.places], self.now.squares[bid.places]
        return float(_OVERFIT * (weights * (weights - 1) * squares).sum() / weights.sum())

    def _price(self, old_rows: float) -> float:
        return float(_CHURN_PRICE * self.typical * old_rows)

    def _is_hopeful(self, bid: Bid) -> bool:
        if self.even and self.poll.weights[bid.places].sum() < _LEAST_SHARE * self.fair:
            return False
        return self._worth(bid) > (0 if self.now.strangers[bid.source] else self.least)

    def _is_crowded(self, cluster: int) -> bool:
        """Whether a unit has more strangers than it may keep. They would swamp the old units."""
        strangers = self.now.strangers
        if not strangers[cluster]:
            return False
        # Some of the homeless are of its topic, and would follow if it had room.
        waiting = min(self.poll.weights[self.now.homeless].sum() / strangers.sum(), 1 - _MOSTLY)
        return bool(strangers[cluster] * (1 + waiting) > _MOST_SHARE * self.fair)

    def _strangeness(self, places: Integers) -> float:
        strange = self.poll.homes[places] == STRANGE
        return float(np.average(strange, weights=self.poll.weights[places]))

    def _budget(self, chosen: list[Bid]) -> float:
        """Strangers get more room in a night that brings little else."""
        new = np.flatnonzero(self.poll.homes < 0)
        foreign = len(new) and self._strangeness(new) > _NEARLY_ALL
        if foreign and all(self._strangeness(it.places) > _MOSTLY for it in chosen):
            return max(self.rules.budget, _FOREIGN_BUDGET)
        return self.rules.budget

    def _pays(self, after: Sharing, chosen: list[Bid]) -> bool:
        gain = self.inertia - after.errors.sum() - sum(map(self._overfit, chosen))
        housed = after.strangers.sum() - self.now.strangers.sum()
        price = self._price((after.churn - self.now.churn) * self.old)
        least = sum(0 if self.now.strangers[it.source] else self.least for it in chosen)
        if gain + _HOUSING * self.typical * housed - price <= least:
            return False
        return after.churn <= self._budget(chosen) or gain > len(chosen) * self.urgent

    def _swap(self, chosen: list[Bid]) -> Sharing | None:
        """Add centroids, and then dissolve as many of the others."""
        grown = _add(self.now, chosen)
        removals = bids.removals(grown)
        moved = np.array([self.poll.old_weight(it) for it in grown.members])
        over = moved * len(chosen) > (self._budget(chosen) - grown.churn) * self.old
        if self.even:  # What the heirs have no room for pushes out as many of their own.
            clusters, heirs, rows = removals.flows.T
            spilled = (grown.sizes[heirs] + rows - _MOST_SHARE * self.fair).clip(0, rows)
            moved = _EVEN_CHURN * (moved + np.bincount(clusters, spilled, grown.count))
        costs = removals.costs + self._price(1) * moved + _HOUSING * self.typical * grown.strangers
        cheapest = np.argsort((costs + self.urgent * over)[: self.now.count], kind="stable")
        return self._dissolve(grown, removals, cheapest.tolist(), len(chosen))

    def _dissolve(
        self, sharing: Sharing, removals: Removals, order: list[int], wanted: int
    ) -> Sharing | None:
        gone: list[int] = []
        heirs: list[int] = []
        for cluster in order[: 4 * wanted + 4]:
            heir = int(removals.heirs[cluster])
            if {cluster, heir} & {*gone, *heirs}:
                continue
            if self.rules.free and _apart(
                self.poll, *(sharing.members[it] for it in (cluster, heir))
            ):
                continue
            gone.append(cluster)
            heirs.append(heir)
            if len(gone) == wanted:
                return sharing.placing(heirs, removals.pooled[gone], gone)
        return None

    def _resize(self, hopeful: list[Bid]) -> Sharing | None:
        """Add the groups that are distinct, or drop a cluster that no longer is."""
        now = self.now
        removals = bids.removals(now) if now.count > 1 else None
        going = np.inf
        if removals:
            least = np.argsort(removals.costs, kind="stable")[now.count // 3]
            if not _apart(self.poll, now.members[least], now.members[removals.heirs[least]]):
                going = removals.costs[least]
        wanted = now.count // _CLUSTERS_PER_MOVE + 1
        if chosen := _disjoint([it for it in hopeful if self._is_distinct(it, going)], wanted):
            after = _add(now, chosen)
            if after.churn <= max(self.rules.budget, now.churn) or self._pays(after, chosen):
                return after
        if not removals or not self.splits:
            return None
        spreads = now.errors / now.sizes
        gaps = removals.gaps / np.maximum(spreads + spreads[removals.heirs], 1e-300)
        idle = _WORTH_DROPPING * removals.costs < np.median([it.gain for it in self.splits])
        idle |= _COLLAPSED * gaps < np.quantile(gaps, 0.75)
        order = sorted(np.flatnonzero(idle).tolist(), key=lambda it: now.sizes[it])
        return self._dissolve(now, removals, order, 1)

    def _is_distinct(self, bid: Bid, going: float) -> bool:
        """`going` is what a cluster is worth, or infinite where clusters lie apart."""
        worth = self._worth(bid) / going if np.isfinite(going) and going > 0 else 1
        if worth > _WORTH_ADDING:
            return True
        rest = np.setdiff1d(self.now.members[bid.source], bid.places)
        if len(bid.places) < _FEW_ROWS or not len(rest):
            return False
        if self._strangeness(bid.places) > _MOSTLY and self._strangeness(rest) < 0.5:
            return worth * _WORTH_ADDING > 1
        return worth >= 1 and _apart(self.poll, bid.places, rest)


def _disjoint(ranked: list[Bid], wanted: int) -> list[Bid]:
    """The best bids that come from different clusters."""
    firsts: dict[int, Bid] = {}
    for bid in ranked:
        firsts.setdefault(bid.source, bid)
    return list(firsts.values())[:wanted]


def _add(sharing: Sharing, chosen: list[Bid]) -> Sharing:
    """Give each bid a centroid, and move its source's to the rows that remain."""
    poll = sharing.poll
    groups = {sharing.count + at: bid.places for at, bid in enumerate(chosen)}
    for bid in chosen:
        if len(rest := np.setdiff1d(sharing.members[bid.source], bid.places)):
            groups[bid.source] = rest
    moved = list(groups)
    grown = sharing.placing(moved, np.stack([poll.mean(it) for it in groups.values()]))
    return grown.placing(moved, grown.means[moved])


def _apart(poll: Poll, first: Integers, second: Integers) -> bool:
    if not len(first) or not len(second):
        return False
    shapes = Shapes.of(poll.rows, [first, second])
    gap = squared_lengths(shapes.means[:1] - shapes.means[1:])
    return bool(shapes.apart(np.array([0]), np.array([1]), gap)[0])
