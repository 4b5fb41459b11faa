"""Competitive learning in batches: a unit that wins too often is handicapped until it doesn't."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.numerics.centroids import Centroids, in_metric
from unsupervised_core.numerics.moves import Offers, relocate
from unsupervised_core.numerics.passes import (
    Rows,
    Stop,
    closest_others,
    fill_empty,
    is_settled,
    require_distinct,
)
from unsupervised_core.numerics.screen import Reals
from unsupervised_core.numerics.tally import Tally, move

# The conscience acts outside these multiples of the fair share, and learning may end within the
# slack of them. Forcing equal sizes would cut up true groups for little gain.
_LOW, _HIGH, _SLACK = 0.7, 1.15, 0.07
# A row at a centroid prefers it to the next by their squared distance. A fair share of wins too
# many lowers the conscience by this much of that.
_RATE = 0.3
# A unit's rate grows while it errs on one side, and shrinks when it overshoots.
_BOLDER, _MEEKER, _MAX_BOLDNESS = 1.3, 0.5, 1e6
_PATIENCE = 30  # passes that may bring no more even state
# In the first passes, a unit leaves its cluster for one so many times larger.
_EARLY_PASSES, _FAR_LARGER = 20, 3
# Rows are outliers when they are so few of a fair share, and would add so many times the inertia
# of all rows to any other cluster. Filling up their unit would only tear a true group apart.
_OUTLIER_SHARE, _OUTLIER_COST = 0.1, 100


@dataclass(frozen=True)
class _Standing:
    """How the units fared in one pass."""

    wins: NDArray[np.int64]  # (k,)
    closest: NDArray[np.int64]  # (k,) each unit's closest rival
    gaps: Reals  # (k,) and the squared distance to it
    excused: NDArray[np.bool_]  # (k,) the units of outliers
    fair: float

    @classmethod
    def of(cls, moved: Centroids, total: Tally) -> _Standing:
        wins = total.counts
        closest, gaps = closest_others(moved.vectors)
        gaps = np.nan_to_num(gaps, posinf=0)  # a lone unit has no rival
        few = wins <= max(1, _OUTLIER_SHARE * wins.mean())
        excused = few & (wins * gaps > _OUTLIER_COST * total.errors.sum()) & (wins < wins.max())
        return cls(wins, closest, gaps, excused, float(wins[~excused].mean()))

    def bounds(self, slack: float) -> tuple[Reals, float]:
        low = min((_LOW - slack) * self.fair, np.floor(self.fair))
        high = max((_HIGH + slack) * self.fair, np.ceil(self.fair))
        return np.where(self.excused, 0, low), high

    def excess(self, bias: Reals) -> Reals:
        """Wins beyond the bound that holds each unit, in fair shares."""
        low, high = self.bounds(0)
        target = np.select([bias < 0, bias > 0], [high, low], self.wins.clip(low, high))
        return ((self.wins - target) / self.fair).clip(-1, 1)

    def unevenness(self) -> float:
        beyond = self.wins - self.wins.clip(*self.bounds(_SLACK))
        return float(np.square(beyond).sum()) if self.wins.all() else np.inf


def balance(rows: Rows, centroids: Centroids, stop: Stop, *, keep_places: bool) -> Centroids:
    """Move units and their consciences until the clusters are even. No cluster ends empty.

    Equal rows cannot be parted, so this returns the most even state that it met.
    """
    count = len(centroids.vectors)
    if centroids.bias is None:
        centroids = replace(centroids, bias=np.zeros(count, centroids.vectors.dtype))
    best, least, waited = centroids, np.inf, 0
    boldness, last = np.ones(count), np.zeros(count)
    for step in range(stop.max_passes):
        total = rows.tally(centroids)
        if step == 0:
            require_distinct(rows, total)
        moved = move(centroids, total)
        standing = _Standing.of(moved, total)
        early = not keep_places and step < _EARLY_PASSES
        if early and (rescued := _reach_outliers(centroids, total)):
            centroids = best = rescued
            least = np.inf
            continue
        unevenness = standing.unevenness()
        waited = 0 if unevenness < 0.99 * least else waited + 1
        if unevenness <= least:
            best, least = centroids, unevenness
        if waited > _PATIENCE or (not unevenness and is_settled(centroids, moved, total, stop)):
            break
        if early and (spread := _split_largest(moved, total, standing)):
            centroids = spread
            continue
        excess = standing.excess(_bias(centroids))
        boldness *= np.select([excess * last > 0, excess * last < 0], [_BOLDER, _MEEKER], 1)
        boldness, last = boldness.clip(max=_MAX_BOLDNESS), excess
        centroids = _press(moved, standing, boldness)
    return best if np.isfinite(least) else fill_empty(rows, best)


def press(moved: Centroids, total: Tally, boldness: float) -> Centroids:
    """Lower each conscience in proportion to the wins above its share, or raise it if below."""
    return _press(moved, _Standing.of(moved, total), boldness)


def _press(moved: Centroids, standing: _Standing, boldness: Reals | float) -> Centroids:
    before = _bias(moved)
    bias = before - _RATE * boldness * standing.gaps * standing.excess(before)
    bias[np.sign(bias) * np.sign(before) < 0] = 0  # between the bounds a conscience is at rest
    limit = np.finfo(before.dtype).max
    return replace(moved, bias=bias.clip(-limit, limit).astype(before.dtype))


def _bias(centroids: Centroids) -> Reals:
    assert centroids.bias is not None
    return centroids.bias


def _split_largest(moved: Centroids, total: Tally, standing: _Standing) -> Centroids | None:
    """Send the units of small clusters to far larger ones, which they would reach only slowly."""
    nudge = (total.farthest - moved.vectors) / 20
    halves = np.stack([moved.vectors - nudge, moved.vectors + nudge], axis=1)
    gains = np.where(total.relief > 0, total.counts, 0)
    costs = np.maximum(_FAR_LARGER * total.counts, 1.5 * standing.fair)
    costs[standing.excused] = np.inf
    return _relocated(moved, Offers(gains, halves, costs, standing.closest))


def _reach_outliers(centroids: Centroids, total: Tally) -> Centroids | None:
    """Give a unit to far rows that a sample missed, if they hold nearly all of the error."""
    rest = max(total.errors.sum() - total.relief.sum(), 0)
    gains = np.where(total.relief > _OUTLIER_COST * rest, total.relief, 0)
    if not gains.any():
        return None
    closest, gaps = closest_others(centroids.vectors)
    halves = np.stack([centroids.vectors, total.farthest], axis=1)
    costs = _OUTLIER_COST * total.counts * gaps
    return _relocated(centroids, Offers(gains, halves, costs, closest))


def _relocated(centroids: Centroids, offers: Offers) -> Centroids | None:
    vectors, gain = relocate(centroids.vectors, offers)
    if not gain:
        return None
    bias = np.where((vectors != centroids.vectors).any(axis=1), 0, _bias(centroids))
    return Centroids(np.array(in_metric(vectors, centroids.metric)), centroids.metric, bias)
