"""Search a stored index from the calling process.

The 8-bit codes of the probed cells give each row a lower bound on its distance. The rows with the
lowest bounds are the candidates, and their float32 vectors are read from the table `features`. A
query is settled when no row outside its candidates can beat its results, and is otherwise searched
again with more. That also makes up for candidates that have been deleted since the index was built.

Only NumPy is used, so a single query starts at once, and reads little more than what it probes.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from math import ceil, inf

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unsupervised_core.errors import InputError, StoreError
from unsupervised_core.neighbors.kernels.coarse_quantizer import (
    GAP_PER_DISTANCE,
    CoarseQuantizer,
    IndexSpace,
)
from unsupervised_core.neighbors.records import StoredIndex, StoredShard
from unsupervised_core.neighbors.tables import (
    CellTable,
    IndexRows,
    ItemVectors,
    NeighborLists,
    ShardRows,
    read_quantizer,
)
from unsupervised_core.numerics.distances import row_norms
from unsupervised_core.numerics.pairwise import PairwiseDistances
from unsupervised_core.numerics.threads import spans
from unsupervised_core.store.files import Files
from unsupervised_core.types import Doubles, Floats, Integers

# The index is calibrated on its own rows. Later items may be a little unlike those, and a person's
# queries very unlike them, so they probe this many times as far.
ITEM_EFFORT, QUERY_EFFORT = 1.5, 3.0
_SPARE = 6  # candidates beyond the results
# Candidates that identical rows leave to others, so that a flood of them cannot hide the next
# bound.
_OTHER_ROWS = 2
_BATCH_BYTES = 96 << 20  # of candidates' vectors, and of distances to centroids
_NO_KEY = -1


@dataclass(frozen=True)
class Hits:
    """For each query its min(top, items) nearest items, nearest first."""

    keys: Integers  # (q, m)
    ids: NDArray[np.object_]  # (q, m)
    distances: Floats  # (q, m) in the metric


def search(
    items: ItemVectors,
    index: StoredIndex,
    queries: Floats,
    top: int,
    effort: float = QUERY_EFFORT,
    new_candidates: Callable[[Files, int, int], Candidates] | None = None,
) -> Hits:
    """Find the items nearest to each of the (q, dims) queries."""
    _check_queries(index, queries)
    shape = len(queries), min(top, len(items))
    hits = Hits(np.empty(shape, np.int64), np.empty(shape, object), np.empty(shape, np.float32))
    indexes = [index, index.delta] if index.delta else [index]
    indexed = sum(shard.rows.rows for it in indexes for shard in it.shards)
    pending, width = np.arange(len(queries)), shape[1] + _SPARE
    while len(pending) and shape[1]:
        if width > 16 * (indexed + _SPARE):
            raise StoreError("The index lacks items of its run. Run again with --refit.")
        unsettled = []
        for batch in spans(len(pending), batch_size(index.dims, width)):
            who = pending[batch]
            candidates = (new_candidates or Candidates)(items.files, len(who), width)
            for it in indexes:
                candidates.probe_index(it, queries[who], effort)
            unsettled.append(who[~_rerank(items, index, queries[who], candidates, hits, who)])
        pending, width = np.concatenate(unsettled), 4 * width
    return hits


def neighbors_of_items(
    items: ItemVectors, index: StoredIndex, rows: IndexRows, k: int
) -> NeighborLists:
    """Search for some of the items themselves. None is its own neighbour."""
    hits = search(items, index, np.asarray(rows.vectors, np.float32), k + 1, ITEM_EFFORT)
    others = np.argsort(hits.keys == rows.keys[:, None], axis=1, kind="stable")[:, :-1]
    keys, ids, distances = (np.take_along_axis(it, others, axis=1) for it in vars(hits).values())
    neighbors = pa.table({"key": keys.reshape(-1), "id": pa.array(ids.reshape(-1), pa.string())})
    return NeighborLists(rows.payload, neighbors, distances)


def batch_size(dims: int, results: int) -> int:
    """How many queries are searched for at once."""
    return 1 + _BATCH_BYTES // (4 * dims * results + 8 * 1024)


def _check_queries(index: StoredIndex, queries: Floats) -> None:
    if queries.ndim != 2 or queries.shape[1] != index.dims:
        raise InputError(
            f"A query has {queries.shape[-1]:,} dimensions, but the store's items have "
            f"{index.dims:,}. Give queries of the same kind as the items."
        )
    faults = {"holds NaN or infinity": ~np.isfinite(queries).all(axis=1)}
    if index.metric == "cosine":
        faults["is all zeros, so it has no cosine distance"] = ~queries.any(axis=1)
    for fault, rows in faults.items():
        if rows.any():
            raise InputError(f"Query {rows.argmax() + 1:,} {fault}. Correct it or leave it out.")


class Candidates:
    """For each query, the `width` rows with the lowest bounds so far, lowest first."""

    def __init__(self, files: Files, count: int, width: int) -> None:
        self.keys, self.bounds = np.full((count, width), _NO_KEY), np.full((count, width), inf)
        self._files, self._width = files, width

    def probe_index(self, index: StoredIndex, queries: Floats, effort: float) -> None:
        """Probe each query's own shard, and then the others that lie within its probe radius."""
        space, quantizer = self._read_quantizer(index)
        points, probe_radius, nprobe = space.transform(queries), GAP_PER_DISTANCE, None
        if index.nprobe and index.probe_radius:
            # More candidates than the index was calibrated for lie in cells of a higher rank.
            effort *= max(1, self._width / (index.neighbors + 1 + _SPARE)) ** 0.5
            probe_radius = min(probe_radius, index.probe_radius * effort**0.5)
            nprobe = ceil(index.nprobe * effort)
        gaps = np.vstack([quantizer.shard_gaps(points[it]) for it in quantizer.tiles(len(points))])
        owners = gaps.argmin(axis=1)
        for number in np.unique(owners):
            self._probe_shard(
                index.shards[number], points, np.flatnonzero(owners == number), nprobe
            )
        for number, shard in enumerate(index.shards):
            is_near = gaps[:, number] <= probe_radius * self.bounds[:, -1]
            self._probe_shard(shard, points, np.flatnonzero(is_near & (owners != number)), nprobe)

    def _read_quantizer(self, index: StoredIndex) -> tuple[IndexSpace, CoarseQuantizer]:
        return read_quantizer(self._files, index)

    def _read_cells(self, shard: StoredShard) -> tuple[CellTable, PairwiseDistances]:
        cells = CellTable.read(self._files, shard)
        return cells, PairwiseDistances(cells.centroids)

    def _is_eligible(self, rows: ShardRows) -> NDArray[np.bool_]:
        return rows.copies < self._width - _OTHER_ROWS

    def _probe_shard(
        self, shard: StoredShard, points: Floats, who: Integers, nprobe: int | None
    ) -> None:
        if not (len(who) and shard.rows.rows):
            return
        cells, to_cells = self._read_cells(shard)
        distances = np.sqrt(np.maximum(to_cells.squares(points[who]), 0))
        is_filled = np.diff(cells.starts) > 0
        distances[:, ~is_filled] = inf
        if nprobe and nprobe < len(cells.centroids):
            limits = np.partition(distances, nprobe - 1, axis=1)[:, [nprobe - 1]]
            rounds = [is_filled & (distances <= limits)]
        else:
            # The nearest cell goes first. Its bounds rule out others by the triangle inequality.
            nearest = distances == distances.min(axis=1, keepdims=True)
            rounds = [nearest, ~nearest & is_filled]
        for wanted in rounds:
            wanted &= distances / 1.0001 - cells.radii <= self.bounds[who, -1:]
            self._probe_cells(shard, cells, points, who, wanted, exact=nprobe is None)

    def _probe_cells(
        self,
        shard: StoredShard,
        cells: CellTable,
        points: Floats,
        who: Integers,
        wanted: NDArray[np.bool_],
        exact: bool,
    ) -> None:
        which = np.flatnonzero(wanted.any(axis=0))
        if not len(which):
            return
        rows = ShardRows.read(self._files, shard, cells, which)
        starts = np.cumsum([0, *np.diff(cells.starts)[which]]).tolist()
        is_eligible, asks = self._is_eligible(rows), wanted.T.copy()
        found: list[tuple[Integers, Doubles, Integers]] = []
        waiting = 0
        for cell, (start, stop) in zip(which, pairwise(starts), strict=True):
            asking, at = who[asks[cell]], start + np.flatnonzero(is_eligible[start:stop])
            offsets = points[asking] - cells.centroids[cell].astype(np.float64)
            bounds, limits = rows.codes[at].lower_bounds(offsets, exact), self.bounds[asking, -1:]
            if len(at) > self._width and np.isinf(limits).any():
                limits = np.minimum(limits, np.partition(bounds, self._width)[:, [self._width]])
            i, j = np.nonzero(bounds <= limits)
            found.append((asking[i], bounds[i, j], rows.keys[at[j]]))
            waiting += len(i)
            if waiting > 4 * self.keys.size or cell == which[-1]:
                self._keep_lowest(*map(np.concatenate, zip(*found, strict=True)))
                found, waiting = [], 0

    def _keep_lowest(self, who: Integers, bounds: Doubles, keys: Integers) -> None:
        changed = np.unique(who)
        who = np.concatenate([np.repeat(changed, self._width), who])
        bounds = np.concatenate([self.bounds[changed].reshape(-1), np.maximum(bounds, 0)])
        keys = np.concatenate([self.keys[changed].reshape(-1), keys])
        order = np.lexsort((keys, bounds, who))
        best = order[np.searchsorted(who[order], changed)[:, None] + np.arange(self._width)]
        self.keys[changed], self.bounds[changed] = keys[best], bounds[best]


def _rerank(
    items: ItemVectors,
    index: StoredIndex,
    queries: Floats,
    candidates: Candidates,
    hits: Hits,
    who: Integers,
) -> NDArray[np.bool_]:
    """Measure the candidates, fill in `hits` for the queries that are settled, and return which."""
    keys, top = np.sort(candidates.keys, axis=1), hits.keys.shape[1]
    live = items.read(np.unique(keys), index.dims)
    if not len(live.keys):
        return np.zeros(len(queries), np.bool_)
    space, _ = read_quantizer(items.files, index)
    points, vectors = space.transform(queries), space.transform(live.vectors)
    at = np.minimum(np.searchsorted(live.keys, keys), len(live.keys) - 1)
    # An edited item is both in the index and in its delta.
    is_live = (live.keys[at] == keys) & (np.diff(keys, axis=1, prepend=_NO_KEY) > 0)
    distances, (i, j) = np.full(keys.shape, np.nan, np.float32), np.nonzero(is_live)
    for tile in spans(len(i), 1 + (1 << 17) // index.dims):
        differences = points[i[tile]].astype(np.float64) - vectors[at[i[tile], j[tile]]]
        distances[i[tile], j[tile]] = row_norms(differences)

    best = np.argsort(distances, axis=1, kind="stable")[:, :top]
    distances, at = (np.take_along_axis(it, best, axis=1) for it in (distances, at))
    gone = (keys != _NO_KEY).sum(axis=1) - is_live.sum(axis=1)
    has_room = gone <= keys.shape[1] - top - _OTHER_ROWS
    settled = has_room & (distances[:, -1] <= candidates.bounds[:, -1])
    who, at = who[settled], at[settled]
    hits.keys[who], hits.distances[who] = live.keys[at], space.to_metric(distances[settled])
    hits.ids[who] = live.payload["id"].to_numpy()[at]
    return settled
