"""Whether empty space lies between two groups of rows.

Each group's spread is measured along its principal axis, found by power iteration. Two groups are
*apart* when the distance between their means is many times that spread.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.clustering.kernels.centroids import squared_lengths
from unsupervised_core.types import Integers, Reals

# Two groups are apart when their means lie this many standard deviations from each other, along
# their longest axes. The two halves of one group reach 2.7 if it is normal, and 3.5 if uniform.
_APART = 5
_AXIS_ROWS, _AXIS_STEPS = 256, 3  # power steps on a few rows find a long axis well enough
# Fewer rows than this can be close by chance, so they count as no tighter than the typical group.
_TRUSTED_ROWS = 12
_MIN_HALVED_ROWS = 6
_FIT_ROWS = 3  # a fit with fewer rows a cluster says nothing of empty space


@dataclass(frozen=True)
class GroupShapes:
    """Some groups of rows. Spreads are mean squared distances from the mean."""

    counts: Integers  # (k,)
    means: Reals  # (k, d) in float64
    spreads: Reals  # (k,)
    lengths: Reals  # (k,) the spread along the longest axis

    @classmethod
    def of(cls, rows: Reals, groups: Sequence[Integers]) -> GroupShapes:
        """Measure groups, none of them empty, each given as positions among the rows."""
        means = np.empty((len(groups), rows.shape[1]))
        spreads, lengths = np.empty((2, len(groups)))
        for at, positions in enumerate(groups):
            means[at] = rows[positions].mean(axis=0, dtype=np.float64)
            few = rows[positions[:: len(positions) // _AXIS_ROWS + 1]] - means[at]
            spreads[at] = squared_lengths(few).sum() / max(len(few) - 1, 1)
            lengths[at] = max(_length(few), spreads[at] / rows.shape[1])
        return cls(np.array([len(it) for it in groups]), means, spreads, lengths)

    def apart(self, first: Integers, second: Integers, gaps: Reals) -> NDArray[np.bool_]:
        """Whether empty space parts these groups, whose means have these squared distances."""
        doubtful = self.counts < _TRUSTED_ROWS
        spreads, lengths = (
            np.where(doubtful, np.maximum(it, np.sort(it)[len(it) // 2]), it)
            for it in (self.spreads, self.lengths)
        )
        # The means of a few rows differ even if they stem from one group.
        chance = np.maximum(spreads[first], spreads[second]) * (
            2 / self.counts[first] + 2 / self.counts[second]
        )
        return gaps - chance > _APART**2 * (lengths[first] + lengths[second]) / 2


def rows_by_label(labels: NDArray[np.integer], count: int) -> list[Integers]:
    """The positions of the rows of each label."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.bincount(labels, minlength=count).cumsum()[:-1])


def long_axis(centred: Reals) -> Reals:
    """A unit vector along which centred rows spread most, or zeros if they are all equal."""
    axis = centred[squared_lengths(centred).argmax()].astype(np.float64)
    for step in range(_AXIS_STEPS + 1):
        if step:
            axis = np.einsum("ij,i->j", centred, np.einsum("ij,j->i", centred, axis))
        axis /= np.sqrt(np.square(axis).sum()) or 1.0
    return axis


def _length(centred: Reals) -> float:
    """Each half of the rows is measured on the other's axis. Its own would fit its noise too."""
    if len(centred) < _MIN_HALVED_ROWS:
        return float(np.einsum("ij,j->i", centred, long_axis(centred)).var())
    halves = [half - half.mean(axis=0) for half in (centred[::2], centred[1::2])]
    along = [np.einsum("ij,j->i", a, long_axis(b)) for a, b in (halves, halves[::-1])]
    return float(np.square(np.concatenate(along)).sum() / (len(centred) - 2))


def stable_groups(rows: Reals, fits: Sequence[Integers]) -> Integers:
    """The most groups that two successive fits both fall into. Chance does not repeat itself."""
    found = [_separated_groups(rows, it) for it in fits if _FIT_ROWS * (it.max() + 1) <= len(rows)]
    lasting = [second for first, second in pairwise(found) if first.max() == second.max()]
    return max(lasting, key=np.max, default=np.zeros(len(rows), np.int64))


def _separated_groups(rows: Reals, labels: NDArray[np.integer]) -> Integers:
    """Join clusters until all that remain are apart, and return the rows' new labels."""
    while True:
        names, joined = np.unique(labels, return_inverse=True)
        if len(names) == 1:
            return joined
        shapes = GroupShapes.of(rows, rows_by_label(joined, len(names)))
        each = np.arange(len(names))
        gaps = np.stack([squared_lengths(shapes.means - mean) for mean in shapes.means])
        touching = ~shapes.apart(each[:, None], each[None, :], gaps)
        if touching.sum() == len(names):
            return joined
        roots = each
        while not np.array_equal(roots, least := np.where(touching, roots, len(each)).min(axis=1)):
            roots = least[least]
        labels = roots[joined]
