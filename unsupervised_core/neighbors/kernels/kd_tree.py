"""Exact search of a shard in few dimensions, with SciPy's kd-tree."""

import numpy as np

from unsupervised_core.neighbors.kernels import heaps
from unsupervised_core.neighbors.kernels.records import Bearings, Nearest, Queries, Shard
from unsupervised_core.numerics.threads import each, spans
from unsupervised_core.types import Floats, Integers

_MAX_DIMS = 8  # above it, a tree visits so many leaves that probing cells is faster
_TILE = 1 << 17  # candidates fetched at once


def suits(dims: int) -> bool:
    return dims <= _MAX_DIMS


def leaves(rows: Floats, count: int) -> Integers:
    """Label the rows with `count` equal runs of a tree's leaves."""
    from scipy.spatial import KDTree

    labels = np.empty(len(rows), np.int64)
    labels[KDTree(rows, leafsize=64).indices] = np.arange(len(rows)) * count // len(rows)
    return labels


class TreeSearch:
    """Answers the same calls as `scan.CellSearch`, but always exactly."""

    def __init__(self, shard: Shard, k: int) -> None:
        from scipy.spatial import KDTree

        self._shard, self._k = shard, k
        self._places = np.flatnonzero(shard.copies <= k)
        self._tree = KDTree(shard.vectors[self._places], balanced_tree=False)

    def of_rows(self, reach: float) -> tuple[Nearest, Bearings]:
        return self.of_guests(Queries(self._shard.vectors, self._shard.keys), reach)

    def of_guests(self, queries: Queries, reach: float) -> tuple[Nearest, Bearings]:
        bearings = Bearings.blank(len(queries))
        return self.of_visitors(queries, bearings.limits, bearings.limits), bearings

    def of_visitors(self, queries: Queries, limits: Floats, bounds: Floats) -> Nearest:
        nearest = Nearest.within(bounds, self._k)
        parts = spans(len(queries), 1 + _TILE // self._k)
        each(lambda part: self._search(queries[part], nearest[part]), parts)
        return nearest

    def _search(self, queries: Queries, nearest: Nearest) -> None:
        """Ask for more rows until the last one asked for is no tie, since ties go by key."""
        pending, width = np.arange(len(queries)), self._k + 2
        while len(pending):
            width = min(width, len(self._places))
            parts = spans(len(pending), 1 + 2 * _TILE // width)
            pending = np.concatenate(
                [self._ask(queries, nearest, pending[p], width) for p in parts]
            )
            width *= 4

    def _ask(self, queries: Queries, nearest: Nearest, who: Integers, width: int) -> Integers:
        """Settle the queries that `width` rows suffice for, and return the others."""
        distances, found = self._tree.query(queries.vectors[who], np.arange(1, width + 1))
        settled = np.full(len(who), width == len(self._places))
        if not settled.all():
            settled = distances[:, -1] > distances[:, self._k] * (1 + 1e-6)
        heaps.measure(
            self._places[found[settled]],
            who[settled],
            queries.vectors,
            queries.keys,
            self._shard.vectors,
            self._shard.keys,
            nearest.distances,
            nearest.places,
        )
        return who[~settled]
