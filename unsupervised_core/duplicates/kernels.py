"""Leader clustering (Hartigan, "Clustering Algorithms", 1975), with blocking and a confirming test.

Rows are taken in order. Each joins the nearest earlier leader that lies within a radius and passes
a test, or else becomes a leader. So every member is near its leader itself, and later rows never
change the groups of earlier ones. As in record linkage, only rows with the same blocking key are
compared.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.numerics.distances import squared_distances
from unsupervised_core.numerics.threads import spans
from unsupervised_core.types import Doubles, Integers

PairTest: TypeAlias = Callable[[int, int], bool]  # takes the rows of a leader and a possible member

_BATCH_ROWS = 256  # that are compared with the leaders in one matrix product
_MAX_TRIES = 8  # leaders that a row is tested against. A copy's original is among its very nearest.
_ROUNDING = 1e-13  # of a float64 product, as a share of the squared norms


def find_leaders(points: Doubles, radius: float, blocks: Integers, test: PairTest) -> Integers:
    """Each row's leader, which for a leader is the row itself. `blocks` holds the blocking keys."""
    leaders = np.arange(len(points))
    for rows in _split_into_blocks(blocks):
        # A matrix product would lose small distances beside a large offset.
        _cluster_block(points[rows] - points[rows[0]], rows, radius, test, leaders)
    return leaders


def _cluster_block(
    points: Doubles, rows: Integers, radius: float, test: PairTest, out: Integers
) -> None:
    """Set `out[rows]`. Within this function a point's index counts from the start of its block."""
    leaders, compared_points = np.empty(0, np.int64), np.empty_like(points)
    for batch in spans(len(points), _BATCH_ROWS):
        indices, count = np.arange(batch.start, batch.stop), len(leaders)
        compared = np.concatenate([leaders, indices])  # Any point of the batch may become a leader.
        compared_points[count : len(compared)] = points[batch]
        squares = squared_distances(points[batch], compared_points[: len(compared)])
        slack = _ROUNDING * np.einsum("ij,ij->i", points[batch], points[batch])
        near = squares <= (radius**2 + slack)[:, None]
        near[:, count:] &= np.tri(len(indices), k=-1, dtype=bool)
        for at in np.flatnonzero(near.any(axis=1)).tolist():
            index, columns = batch.start + at, np.flatnonzero(near[at])
            nearest = columns[np.argsort(squares[at, columns], kind="stable")[:_MAX_TRIES]]
            for leader in compared[nearest].tolist():
                is_within = np.linalg.norm(points[index] - points[leader]) <= radius
                if is_within and test(int(rows[leader]), int(rows[index])):
                    out[rows[index]] = rows[leader]
                    near[:, count + at] = False  # A member leads nobody.
                    break
        new = indices[out[rows[batch]] == rows[batch]]
        leaders = np.concatenate([leaders, new])
        compared_points[count : len(leaders)] = points[new]


def cross_group_pairs(
    points: Doubles, radius: float, blocks: Integers, groups: Integers, is_member: NDArray[np.bool_]
) -> tuple[Integers, Integers]:
    """Pair each member with the nearest row of each other group within its block and the radius."""
    pairs: list[tuple[int, int]] = []
    for rows in _split_into_blocks(blocks):
        if not is_member[rows].any() or not np.ptp(groups[rows]):
            continue
        centred, members = points[rows] - points[rows[0]], np.flatnonzero(is_member[rows])
        for batch in spans(len(members), _BATCH_ROWS):
            queries = members[batch]
            squares = squared_distances(centred[queries], centred)
            near = (squares <= radius**2) & (groups[rows[queries], None] != groups[rows])
            for at in np.flatnonzero(near.any(axis=1)):
                others = rows[near[at]][np.argsort(squares[at, near[at]], kind="stable")]
                firsts = np.sort(np.unique(groups[others], return_index=True)[1])[:_MAX_TRIES]
                pairs += [(rows[queries[at]], other) for other in others[firsts]]
    these, those = np.array(pairs, np.int64).reshape(-1, 2).T
    return these, those


def _split_into_blocks(blocks: Integers) -> list[Integers]:
    """The rows of each blocking key that several rows have."""
    order = np.argsort(blocks, kind="stable")
    return [it for it in np.split(order, np.flatnonzero(np.diff(blocks[order])) + 1) if len(it) > 1]
