"""Choose sides: train, validation or test. Near duplicates share one, and the rest are dealt."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from unsupervised_core.numerics.compiled import kernel
from unsupervised_core.types import Integers

Shares: TypeAlias = NDArray[np.float64]  # (..., SIDES)

SIDES = 3  # 0 to 2, in rising order of how much it costs to lose an item of theirs
TRAIN, EXCLUDED = 0, 3
OPEN = -1  # no side yet

# How far what is owed overall may outweigh what is owed within the cluster, in items. Half an item
# is enough to round small clusters in turn. Labels are few, and other items make up for them.
_OVERALL_PULL = 0.5
_LABELLED_PULL = 2.0


@dataclass(frozen=True)
class Settled:
    sides: Integers  # OPEN where a new node is free to be dealt
    roots: Integers  # the first of the open nodes that each must be dealt with
    leaks: NDArray[np.bool_]  # old nodes that give way to a near duplicate on another side


def settle(sides: Integers, new: NDArray[np.bool_], links: Integers) -> Settled:
    """Give the new nodes of a graph the sides that their links leave them. Older nodes come first.

    `links` is (m, 2). A new node starts with its group's side, if that has one. One that is drawn
    to two sides is excluded, and from then on draws nobody.
    """
    one, other = np.concatenate([links, links[:, ::-1]]).T
    leaks = np.zeros(len(sides), bool)
    leaks[one[~new[one] & ~new[other] & _is_side(sides[other]) & (sides[one] < sides[other])]] = (
        True
    )

    drawn = _bits(sides)
    from_old = new[one] & ~new[other] & ~leaks[other]
    np.bitwise_or.at(drawn, one[from_old], _bits(sides[other[from_old]]))
    sides = np.where(new & (sides != EXCLUDED), _side_of(drawn), sides)
    apart = _is_side(sides[one]) & _is_side(sides[other]) & (sides[one] != sides[other])
    sides[one[apart & new[one] & new[other] & (one > other)]] = EXCLUDED

    free = (sides[one] == OPEN) & (sides[other] == OPEN)
    graph = coo_array((np.ones(free.sum()), (one[free], other[free])), shape=(len(sides),) * 2)
    parts = connected_components(graph, directed=False)[1]
    drawn, touching = np.zeros(len(sides), np.int64), (sides[one] == OPEN) & new[other]
    np.bitwise_or.at(drawn, parts[one[touching]], _bits(sides[other[touching]]))
    sides = np.where(sides == OPEN, _side_of(drawn)[parts], sides)
    return Settled(sides, np.unique(parts, return_index=True)[1][parts], leaks)


def _is_side(sides: Integers) -> NDArray[np.bool_]:
    return (sides >= 0) & (sides < SIDES)


def _bits(sides: Integers) -> Integers:
    return np.where(_is_side(sides), 1 << np.maximum(sides, 0), 0)


def _side_of(bits: Integers) -> Integers:
    return np.array([OPEN, 0, 1, EXCLUDED, 2, EXCLUDED, EXCLUDED, EXCLUDED])[bits]


def owed(counts: Integers, ratios: Shares) -> Shares:
    """How many items each side is short of its share. `counts` is (..., SIDES)."""
    return counts.sum(axis=-1, keepdims=True) * ratios - counts


@kernel
def deal(
    clusters: Integers,
    sizes: Integers,
    labelled: Integers,
    pinned: NDArray[np.bool_],
    ratios: Shares,
    unpinned: Shares,
    within: Shares,
    overall: Shares,
) -> Integers:
    """Give each unit in turn to the side that is owed most, and keep the accounts in place.

    A unit has `sizes` items, of which some are `labelled`, and may be `pinned` to train. `within`
    is what each cluster owes the sides; `overall` is (2, SIDES): what all items owe them, and what
    the labelled ones do. The free labels make up for the pinned ones, by the ratios `unpinned`.
    """
    sides = np.full(len(sizes), TRAIN, np.int64)
    # Free labels keep their own account in each cluster. The unlabelled items even that out.
    among_free = within.copy()
    for unit in range(len(sizes)):
        cluster, size, best = clusters[unit], sizes[unit], -np.inf
        is_free_label = labelled[unit] > 0 and not pinned[unit]
        local, total, pull = within[cluster], overall[0], _OVERALL_PULL
        for side in range(SIDES):
            local[side] += size * ratios[side]
            total[side] += size * ratios[side]
        if is_free_label:
            local, total, pull = among_free[cluster], overall[1], _LABELLED_PULL
            for side in range(SIDES):
                local[side] += size * unpinned[side]
                total[side] += labelled[unit] * unpinned[side]
        for side in range(0 if pinned[unit] else SIDES):
            claim = local[side] + min(max(total[side], -pull), pull)
            if ratios[side] > 0 and claim > best:
                sides[unit], best = side, claim
        within[cluster, sides[unit]] -= size
        overall[0, sides[unit]] -= size
        if is_free_label:
            local[sides[unit]] -= size
            total[sides[unit]] -= labelled[unit]
    return sides
