"""Search a stored index from the calling process.

A few queries read just the cells that they probe, and measure every row of those with NumPy. That
needs neither Dask nor a compiled kernel, so it starts at once. More queries take the same tasks as
a run's own search, and load each probed shard in turn.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from unsupervised_core.errors import InputError
from unsupervised_core.neighbors.kernels.coarse_quantizer import GAP_PER_DISTANCE
from unsupervised_core.neighbors.kernels.probe_radius import SAFETY_FACTOR, SearchPlan, max_gap
from unsupervised_core.neighbors.records import StoredIndex, StoredShard
from unsupervised_core.neighbors.tables import ITEM_PAYLOAD, FileShard, read_quantizer
from unsupervised_core.numerics.threads import spans, threads
from unsupervised_core.store.arrays import from_blobs, read_arrays
from unsupervised_core.store.files import Files
from unsupervised_core.types import Floats, Integers

_FEW_QUERIES = 16  # Up to here, searching one by one takes less time than loading the kernels.


@dataclass(frozen=True)
class Hits:
    """For each query its min(top, rows) nearest items, nearest first."""

    keys: Integers  # (q, m)
    ids: list[list[str]]
    distances: Floats  # (q, m)


def search(files: Files, index: StoredIndex, queries: Floats, top: int) -> Hits:
    """Find the items nearest to each of the (q, dims) queries."""
    _check_queries(index, queries)
    top = min(top, index.rows)
    if not len(queries):
        return Hits(np.empty((0, top), np.int64), [], np.empty((0, top), np.float32))
    # The probe radius holds only for as many neighbours as it was calibrated for, so no fewer are
    # sought. More of them lie in cells of a higher rank, and those need a larger radius.
    k = max(top, index.neighbors)
    radius = index.probe_radius * (k / max(1, index.neighbors)) ** 0.25
    plan = SearchPlan(*read_quantizer(files, index), k, radius)
    if len(queries) <= _FEW_QUERIES:
        rows = plan.space.transform(queries)
        found = pa.concat_tables(_search_one(files, index, plan, row) for row in rows)
        distances = plan.space.to_metric(found["distance"].to_numpy().reshape(-1, k))
    else:
        found, distances = _search_many(files, index, plan, queries)
    keys, ids = (found[name].to_numpy().reshape(-1, k)[:, :top] for name in ("key", "id"))
    return Hits(keys, ids.tolist(), distances[:, :top])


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


def _search_many(
    files: Files, index: StoredIndex, plan: SearchPlan, queries: Floats
) -> tuple[pa.Table, Floats]:
    from unsupervised_core.engine.arrays import thread_count
    from unsupervised_core.engine.tasks import Executor
    from unsupervised_core.neighbors.tasks.search import search_array

    shards = [FileShard(files, shard) for shard in index.shards]
    with threads(thread_count()):
        return search_array(Executor(scheduler="sync"), shards, plan, queries, index.recall)


def _search_one(files: Files, index: StoredIndex, plan: SearchPlan, query: Floats) -> pa.Table:
    """Probe by the rule of `kernels.probe_radius`: the owning shard first, then the others."""
    shard_gaps = plan.quantizer.shard_gaps(query[None])[0]
    owner, *others = np.argsort(shard_gaps, kind="stable")
    best = _NearestRows(files, query, plan.k)

    cells = _CellDistances.of(files, index.shards[owner], query)
    order = np.argsort(cells.distances, kind="stable")
    first = order[: 1 + np.searchsorted(np.cumsum(np.diff(cells.starts)[order]), plan.k)]
    best.scan(cells, first)  # the nearest cells, until they hold k rows
    closest = cells.distances.min()
    gap = max_gap(cells.distances[order] - closest, best.bound, SAFETY_FACTOR * plan.probe_radius)
    best.scan(cells, np.setdiff1d(cells.within(closest + gap, best.bound), first))

    for number in others:
        if shard_gaps[number] >= min(gap, GAP_PER_DISTANCE * best.bound):
            break
        cells = _CellDistances.of(files, index.shards[number], query)
        best.scan(cells, cells.within(closest + gap, best.bound))
    return best.table


@dataclass(frozen=True)
class _CellDistances:
    """A shard's cells, with the distance from one query to each centroid."""

    shard: StoredShard
    starts: Integers
    radii: Floats
    distances: Floats

    @classmethod
    def of(cls, files: Files, shard: StoredShard, query: Floats) -> _CellDistances:
        arrays = read_arrays(files, shard.cells)
        return cls(shard, arrays["starts"], arrays["radii"], _distances(arrays["centroids"], query))

    def within(self, limit: float, bound: float) -> Integers:
        """The cells whose centroids lie within `limit`, and that may have rows within `bound`."""
        touching = self.distances <= (self.radii.astype(np.float64) + bound) * 1.0001
        return np.flatnonzero((self.distances <= limit) & touching)


class _NearestRows:
    """The k nearest rows that one query has found so far."""

    def __init__(self, files: Files, query: Floats, k: int) -> None:
        self._files, self._query, self._k = files, query, k
        self.table = ITEM_PAYLOAD.append(pa.field("distance", pa.float32())).empty_table()

    @property
    def bound(self) -> float:
        return self.table["distance"][-1].as_py() if len(self.table) == self._k else np.inf

    def scan(self, cells: _CellDistances, which: Integers) -> None:
        if not len(which):
            return
        positions = np.concatenate([np.arange(*cells.starts[cell : cell + 2]) for cell in which])
        rows = self._files.read_rows(cells.shard.rows, positions, ["key", "id", "point"])
        distances = pa.array(_distances(from_blobs(rows["point"]), self._query))
        rows = rows.drop_columns("point").append_column("distance", distances)
        rows = pa.concat_tables([self.table, rows])
        self.table = rows.take(np.lexsort((rows["key"], rows["distance"]))[: self._k])


def _distances(rows: Floats, query: Floats) -> Floats:
    tiles = spans(len(rows), 1 + (1 << 16) // len(query))
    lengths = [np.linalg.norm(rows[tile] - query.astype(np.float64), axis=1) for tile in tiles]
    return np.concatenate(lengths).astype(np.float32)
