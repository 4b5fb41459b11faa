"""Keep each query's k nearest rows in a max-heap, ordered by true distance and then by key."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from unsupervised_core.neighbors.kernels.shard import Positions
from unsupervised_core.numerics.compiled import kernel, row_kernel
from unsupervised_core.types import Floats, Integers

EMPTY = -1  # in place of the position of a neighbour that has not been found yet


@dataclass(frozen=True)
class NeighborHeaps:
    """The nearest rows found so far, changed in place. Each query's worst is in column 0."""

    distances: Floats  # (q, k)
    positions: Positions  # (q, k)

    @classmethod
    def within(cls, bounds: Floats, k: int) -> NeighborHeaps:
        """Empty heaps that take only rows no farther than each query's bound."""
        distances = np.repeat(bounds.astype(np.float32)[:, None], k, axis=1)
        return cls(distances, np.full(distances.shape, EMPTY, np.int32))

    @classmethod
    def unbounded(cls, queries: int, k: int) -> NeighborHeaps:
        return cls.within(np.full(queries, np.inf, np.float32), k)

    @property
    def bounds(self) -> Floats:
        """The distance that a row must beat to enter each heap: the kth nearest so far."""
        return self.distances[:, 0]

    def __getitem__(self, which: slice) -> NeighborHeaps:
        return NeighborHeaps(self.distances[which], self.positions[which])

    def entries(self) -> tuple[Integers, Positions, Floats]:
        """The query, the row's position and the distance of every neighbour found."""
        found = self.positions != EMPTY
        return np.nonzero(found)[0], self.positions[found], self.distances[found]

    def push_all(self, queries: Positions, found: Floats, keys: Integers, repeats: bool) -> None:
        """Push the last rows of `keys`, each at the distance `found[i]` from `queries[i]`.

        With `repeats`, a heap may already hold a row's key, and then does not take it again.
        """
        _push_all(self.distances, self.positions, queries, found, keys, repeats)

    def sort(self, keys: Integers) -> None:
        """Turn the heaps into lists, nearest first."""
        _sort(self.distances, self.positions, keys)


@row_kernel
def distance(left: Floats, i: int, right: Floats, j: int) -> np.float32:
    """Sum the differences themselves, which stays accurate for near copies and large offsets."""
    total = np.float32(0)
    for column in range(left.shape[1]):
        gap = left[i, column] - right[j, column]
        total += gap * gap
    if 1e-30 < total < 1e37:
        return np.sqrt(total)
    wide = 0.0  # the squares may have left the range of float32
    for column in range(left.shape[1]):
        wide += (np.float64(left[i, column]) - np.float64(right[j, column])) ** 2
    return np.float32(np.sqrt(wide))


@row_kernel
def push(
    distances: Floats, positions: Positions, query: int, found: Any, row: int, keys: Integers
) -> bool:
    """Put a row, at the distance `found`, into a query's heap if it beats the worst there."""
    better = _is_worse(distances[query, 0], positions[query, 0], found, np.int32(row), keys)
    if better:
        _sift_down(distances, positions, query, distances.shape[1], found, np.int32(row), keys)
    return better


@row_kernel
def holds(positions: Positions, query: int, row: int) -> bool:
    held, wanted = False, np.int32(row)
    for at in range(positions.shape[1]):
        held |= positions[query, at] == wanted
    return held


@row_kernel
def _is_worse(found: Any, row: Any, other: Any, other_row: Any, keys: Integers) -> bool:
    if found != other:
        return found > other
    return other_row != EMPTY and (row == EMPTY or keys[row] > keys[other_row])


@row_kernel
def _sift_down(
    distances: Floats, rows: Positions, query: int, size: int, found: Any, row: Any, keys: Integers
) -> None:
    """Replace the worst of a heap's first `size` entries."""
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and _is_worse(
            distances[query, child + 1],
            rows[query, child + 1],
            distances[query, child],
            rows[query, child],
            keys,
        ):
            child += 1
        if not _is_worse(distances[query, child], rows[query, child], found, row, keys):
            break
        distances[query, at], rows[query, at] = distances[query, child], rows[query, child]
        at = child
    distances[query, at], rows[query, at] = found, row


@kernel
def _push_all(
    distances: Floats,
    positions: Positions,
    queries: Positions,
    found: Floats,
    keys: Integers,
    repeats: bool,
) -> None:
    first = len(keys) - len(queries)
    for i in range(len(queries)):
        query: Any = np.int64(queries[i])
        held = False
        for at in range(positions.shape[1] if repeats else 0):
            if positions[query, at] != EMPTY:
                held |= keys[positions[query, at]] == keys[first + i]
        if not held:
            push(distances, positions, query, found[i], first + i, keys)


@kernel
def _sort(distances: Floats, rows: Positions, keys: Integers) -> None:
    for query in range(distances.shape[0]):
        for last in range(distances.shape[1] - 1, 0, -1):
            found, row = distances[query, last], rows[query, last]
            distances[query, last], rows[query, last] = distances[query, 0], rows[query, 0]
            _sift_down(distances, rows, query, last, found, row, keys)
