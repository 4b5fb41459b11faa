"""Group rows around leaders: each joins a near leader that came before it, or becomes one.

A member is near its leader itself, so a chain of small steps does not make one group. Rows that
come later never change what became of the earlier ones.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.numerics.threads import spans
from unsupervised_core.types import Floats, Integers, Metric

Points: TypeAlias = NDArray[np.float64]
Alike: TypeAlias = Callable[[int, int], bool]  # of a leader and another row

_BLOCK = 256  # rows that meet the leaders in one product
TRIES = 8  # leaders that a row is checked against. A copy's original is among its very nearest.
_ROUNDING = 1e-13  # of a float64 product, as a share of the squared lengths


def to_points(vectors: Floats, metric: Metric) -> Points:
    """Rows whose Euclidean distances order them as the metric does."""
    points = vectors.astype(np.float64)
    if metric == "cosine":
        lengths = np.linalg.norm(points, axis=1, keepdims=True)
        points /= np.where(lengths > 0, lengths, 1)
    return points


def to_length(distances: Any, metric: Metric) -> Any:
    """The Euclidean distances between points that lie so far apart in the metric."""
    return np.sqrt(2 * distances) if metric == "cosine" else distances


def to_distance(lengths: Any, metric: Metric) -> Any:
    return lengths**2 / 2 if metric == "cosine" else lengths


def squared_lengths(these: Points, those: Points) -> Points:
    """(a, b) squared distances, through a product."""
    squares = these @ those.T
    squares *= -2
    squares += np.einsum("ij,ij->i", these, these)[:, None]
    squares += np.einsum("ij,ij->i", those, those)
    return squares


def follow(points: Points, radius: float, marks: Integers, alike: Alike) -> Integers:
    """Each row's leader: the nearest earlier one within the radius, else the row itself.

    A leader and its member have the same mark, and `alike(leader, member)` holds.
    """
    leaders = np.arange(len(points))
    for rows in _by_mark(marks):
        # A product would lose small distances beside a large offset.
        _follow(points[rows] - points[rows[0]], radius, alike, rows, leaders)
    return leaders


def _follow(points: Points, radius: float, alike: Alike, names: Integers, out: Integers) -> None:
    """Fill in `out` for the rows `names`, whose points these are."""
    known, known_points = np.empty(0, np.int64), np.empty_like(points)
    for block in spans(len(points), _BLOCK):
        rows, count = np.arange(block.start, block.stop), len(known)
        met = np.concatenate([known, rows])
        known_points[count : len(met)] = points[block]
        squares = squared_lengths(points[block], known_points[: len(met)])
        slack = _ROUNDING * np.einsum("ij,ij->i", points[block], points[block])
        near = squares <= (radius**2 + slack)[:, None]
        near[:, count:] &= np.tri(len(rows), k=-1, dtype=bool)
        for at in np.flatnonzero(near.any(axis=1)).tolist():
            row, places = block.start + at, np.flatnonzero(near[at])
            nearest = places[np.argsort(squares[at, places], kind="stable")[:TRIES]]
            for leader in met[nearest].tolist():
                within = np.linalg.norm(points[row] - points[leader]) <= radius
                if within and alike(int(names[leader]), int(names[row])):
                    out[names[row]] = names[leader]
                    near[:, count + at] = False
                    break
        new = rows[out[names[block]] == names[block]]
        known = np.concatenate([known, new])
        known_points[count : len(known)] = points[new]


def rivals(
    points: Points, radius: float, marks: Integers, groups: Integers, members: NDArray[np.bool_]
) -> tuple[Integers, Integers]:
    """Pair each member with the nearest row of each other group that has its mark and is near."""
    pairs: list[tuple[int, int]] = []
    for rows in _by_mark(marks):
        if not members[rows].any() or not np.ptp(groups[rows]):
            continue
        mine, askers = points[rows] - points[rows[0]], np.flatnonzero(members[rows])
        for block in spans(len(askers), _BLOCK):
            asking = askers[block]
            squares = squared_lengths(mine[asking], mine)
            near = (squares <= radius**2) & (groups[rows[asking], None] != groups[rows])
            for at in np.flatnonzero(near.any(axis=1)):
                others = rows[near[at]][np.argsort(squares[at, near[at]], kind="stable")]
                firsts = np.sort(np.unique(groups[others], return_index=True)[1])[:TRIES]
                pairs += [(rows[asking[at]], other) for other in others[firsts]]
    these, those = np.array(pairs, np.int64).reshape(-1, 2).T
    return these, those


def _by_mark(marks: Integers) -> list[Integers]:
    """The rows of each mark that several have."""
    order = np.argsort(marks, kind="stable")
    return [it for it in np.split(order, np.flatnonzero(np.diff(marks[order])) + 1) if len(it) > 1]
