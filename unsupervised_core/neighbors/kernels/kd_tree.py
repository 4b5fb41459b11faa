"""Search a shard exactly with SciPy's k-d tree (Bentley, 1975), which is faster in few dimensions.

The tree only proposes candidates. They are measured as in `ivf`, so that distances and ties come
out the same whichever search found them.
"""

import numpy as np

from unsupervised_core.neighbors.kernels.heaps import NeighborHeaps, distance, push
from unsupervised_core.neighbors.kernels.probe_radius import ProbeRanges
from unsupervised_core.neighbors.kernels.shard import Positions, QueryBatch, Shard
from unsupervised_core.numerics.compiled import kernel
from unsupervised_core.numerics.threads import parallel_map, spans
from unsupervised_core.types import Floats, Integers

MAX_DIMS = 8  # above it, a tree visits so many leaves that probing cells is faster
_TILE = 1 << 17  # candidates fetched at once


def cells_from_leaves(rows: Floats, count: int) -> Integers:
    """Label the rows with `count` cells, which are equal runs of a tree's leaves."""
    from scipy.spatial import KDTree

    labels = np.empty(len(rows), np.int64)
    labels[KDTree(rows, leafsize=64).indices] = np.arange(len(rows)) * count // len(rows)
    return labels


class KDTreeSearch:
    """Has the three searches of `IVFSearch` that a query needs, but ignores how far to probe."""

    def __init__(self, shard: Shard, k: int) -> None:
        from scipy.spatial import KDTree

        self._shard, self._k = shard, k
        self._positions = np.flatnonzero(shard.copies <= k)
        self._tree = KDTree(shard.vectors[self._positions], balanced_tree=False)

    def search_own_rows(self, probe_radius: float) -> tuple[NeighborHeaps, ProbeRanges]:
        return self.search(self._shard.as_queries(), probe_radius)

    def search(self, queries: QueryBatch, probe_radius: float) -> tuple[NeighborHeaps, ProbeRanges]:
        ranges = ProbeRanges.unlimited(len(queries))
        return self.search_within(queries, ranges.limits, ranges.limits), ranges

    def search_within(self, queries: QueryBatch, limits: Floats, bounds: Floats) -> NeighborHeaps:
        heaps = NeighborHeaps.within(bounds, self._k)
        parts = spans(len(queries), 1 + _TILE // self._k)
        parallel_map(lambda part: self._fill(queries[part], heaps[part]), parts)
        return heaps

    def _fill(self, queries: QueryBatch, heaps: NeighborHeaps) -> None:
        """Ask for more candidates until the last is no tie with the kth, since ties go by key."""
        pending, width = np.arange(len(queries)), self._k + 2
        while len(pending):
            width = min(width, len(self._positions))
            parts = spans(len(pending), 1 + 2 * _TILE // width)
            pending = np.concatenate(
                [self._ask(queries, heaps, pending[it], width) for it in parts]
            )
            width *= 4

    def _ask(
        self, queries: QueryBatch, heaps: NeighborHeaps, which: Integers, width: int
    ) -> Integers:
        """Answer the queries for which `width` candidates suffice, and return the others."""
        distances, found = self._tree.query(queries.vectors[which], np.arange(1, width + 1))
        done = np.full(len(which), width == len(self._positions))
        if not done.all():
            done = distances[:, -1] > distances[:, self._k] * (1 + 1e-6)
        _rerank(
            self._positions[found[done]],
            which[done],
            queries.vectors,
            queries.keys,
            self._shard.vectors,
            self._shard.keys,
            heaps.distances,
            heaps.positions,
        )
        return which[~done]


@kernel
def _rerank(
    candidates: Integers,
    which: Integers,
    queries: Floats,
    query_keys: Integers,
    rows: Floats,
    keys: Integers,
    distances: Floats,
    positions: Positions,
) -> None:
    """Measure the rows `candidates[i]` from the query `which[i]`, and keep the nearest."""
    for i, query in enumerate(which):
        for row in candidates[i]:
            if keys[row] != query_keys[query]:
                push(distances, positions, query, distance(queries, query, rows, row), row, keys)
