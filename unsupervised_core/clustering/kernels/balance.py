"""How evenly the units of competitive learning won in one pass."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.clustering.kernels.centroids import Centroids
from unsupervised_core.clustering.kernels.second_nearest import closest_others
from unsupervised_core.clustering.kernels.statistics import Tally
from unsupervised_core.types import Reals

# The conscience acts outside these multiples of the fair share, and learning may end within the
# slack of them. Forcing equal sizes would cut up true groups for little gain.
_LOW, _HIGH, _SLACK = 0.7, 1.15, 0.07
# On later nights every row that a conscience pushes changes its id, so sizes may stray further.
LATER_SLACK = 0.09
# Early on, a unit leaves its cluster for one so many times larger, if that is crowded.
_FAR_LARGER, _CROWDED = 3, 1.5
# Rows are outliers when they are so few of a fair share, and would add so many times the inertia
# of all rows to any other cluster. Filling up their unit would only tear a true group apart.
_OUTLIER_SHARE, OUTLIER_COST = 0.1, 100


@dataclass(frozen=True)
class Standing:
    """How the units fared in one pass."""

    wins: NDArray[np.int64]  # (k,)
    closest: NDArray[np.int64]  # (k,) each unit's closest rival
    gaps: Reals  # (k,) and the squared distance to it
    excused: NDArray[np.bool_]  # (k,) the units of outliers
    fair: float

    @classmethod
    def of(cls, moved: Centroids, total: Tally) -> Standing:
        wins = total.counts
        closest, gaps = closest_others(moved.vectors)
        gaps = np.nan_to_num(gaps, posinf=0)  # a lone unit has no rival
        few = wins <= max(1, _OUTLIER_SHARE * wins.mean())
        excused = few & (wins * gaps > OUTLIER_COST * total.errors.sum()) & (wins < wins.max())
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

    def overflow(self, bias: Reals) -> Reals:
        """As `excess`, but a unit that is near its bound, on either side, is left in peace."""
        (low, high), (least, most) = self.bounds(-_SLACK), self.bounds(_SLACK)
        floor = np.where(bias < 0, high, least)
        ceiling = np.where(bias > 0, low, most)
        return ((self.wins - self.wins.clip(floor, ceiling)) / self.fair).clip(-1, 1)

    def by_group(self, values: Reals) -> Reals:
        """Average over each group of units that their closest rivals link."""
        roots = self.closest
        for _ in range(len(roots).bit_length()):
            roots = roots[roots]  # every chain of closest rivals ends in a mutual pair
        groups = np.minimum(roots, self.closest[roots])
        return np.bincount(groups, values)[groups] / np.bincount(groups)[groups]

    def leaving_costs(self, bias: Reals, *, early: bool, stuck: bool) -> Reals:
        """How many rows a cluster must exceed to draw each unit away. An idle unit always goes."""
        costs = np.where(early, np.maximum(_FAR_LARGER * self.wins, _CROWDED * self.fair), np.inf)
        if stuck:
            most_favoured = np.lexsort((self.wins, -bias, self.excused))[0]
            costs[most_favoured] = self.bounds(_SLACK)[1]
        return np.select([self.wins == 0, self.excused], [0, np.inf], costs)

    def unevenness(self, slack: float = _SLACK) -> float:
        beyond = self.wins - self.wins.clip(*self.bounds(slack))
        return float(np.square(beyond).sum()) if self.wins.all() else np.inf
