"""Search a stored index from the calling process.

A few queries read just the cells that they probe and measure every row of them, which needs neither
Dask nor a compiled kernel and so starts at once. Many queries go shard by shard, like the graph.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from unsupervised_core.errors import InputError
from unsupervised_core.neighbors.kernels.probe_radius import AMPLE, Plan, leeway
from unsupervised_core.neighbors.tasks.layout import Layout
from unsupervised_core.numerics.threads import spans, threads
from unsupervised_core.store.arrays import read_arrays
from unsupervised_core.store.files import Files
from unsupervised_core.store.shards import StoredIndex, StoredShard, from_points
from unsupervised_core.types import Floats, Integers

_FEW = 16  # up to here, queries one by one take less time than loading the kernels does


@dataclass(frozen=True)
class Hits:
    """For each query its min(top, rows) nearest items, nearest first."""

    keys: Integers  # (q, m)
    ids: list[list[str]]
    distances: Floats  # (q, m)


def search(files: Files, index: StoredIndex, queries: Floats, top: int) -> Hits:
    """Find the items nearest to each of the (q, dims) queries."""
    _check(index, queries)
    top = min(top, index.rows)
    if not len(queries):
        return Hits(np.empty((0, top), np.int64), [], np.empty((0, top), np.float32))
    layout = Layout.read(files, index)
    # The reach holds for no fewer neighbours than it was measured for. More of them lie in cells
    # of a higher rank, which the rule of `leeway.py` holds back.
    k = max(top, index.neighbors)
    reach = (index.reach or np.inf) * (k / max(1, index.neighbors)) ** 0.25
    plan = Plan(layout.space, layout.districts, k, reach)
    if len(queries) <= _FEW:
        points = plan.space.embed(queries)
        names = pa.concat_tables(_search_one(files, index, plan, point) for point in points)
        distances = plan.space.report(names["distance"].to_numpy().reshape(-1, k))
    else:
        names, distances = _search_many(files, index, plan, queries)
    keys, ids = (names[name].to_numpy().reshape(-1, k)[:, :top] for name in ("key", "id"))
    return Hits(keys, ids.tolist(), distances[:, :top])


def _check(index: StoredIndex, queries: Floats) -> None:
    if queries.ndim != 2 or queries.shape[1] != index.dims:
        raise InputError(
            f"A query has {queries.shape[-1]:,} numbers, but the store's items have "
            f"{index.dims:,}. Give queries of the same kind as the items."
        )
    faults = {"holds NaN or infinity": ~np.isfinite(queries).all(axis=1)}
    if index.metric == "cosine":
        faults["is all zeros, so it has no cosine distance"] = ~queries.any(axis=1)
    for fault, rows in faults.items():
        if rows.any():
            raise InputError(f"Query {rows.argmax() + 1:,} {fault}. Correct it or leave it out.")


def _search_many(
    files: Files, index: StoredIndex, plan: Plan, queries: Floats
) -> tuple[pa.Table, Floats]:
    from unsupervised_core.engine.arrays import thread_count
    from unsupervised_core.engine.executor import Crew
    from unsupervised_core.neighbors.tasks.queries import answer_guests
    from unsupervised_core.neighbors.tasks.shards import FiledShard

    shards = [FiledShard(files, shard) for shard in index.shards]
    with threads(thread_count()):
        return answer_guests(Crew("sync"), shards, plan, queries, index.recall)


def _search_one(files: Files, index: StoredIndex, plan: Plan, query: Floats) -> pa.Table:
    gaps, k = plan.districts.gaps(query[None])[0], plan.k
    home, *others = np.argsort(gaps, kind="stable")
    best = _Best(files, query, k)

    cells = _Cells.of(files, index.shards[home], query)
    by_distance = np.argsort(cells.distances, kind="stable")
    first = by_distance[: 1 + np.searchsorted(np.cumsum(np.diff(cells.starts)[by_distance]), k)]
    best.probe(cells, first)
    closest, reach = cells.distances.min(), AMPLE * plan.reach
    widest = leeway(cells.distances[by_distance] - closest, best.radius, reach)
    limit = closest + widest
    best.probe(cells, np.setdiff1d(cells.within(limit, best.radius), first))

    for number in others:
        if gaps[number] >= min(widest, 2.0001 * best.radius):
            break
        cells = _Cells.of(files, index.shards[number], query)
        best.probe(cells, cells.within(limit, best.radius))
    return best.table


@dataclass(frozen=True)
class _Cells:
    """A shard's cells, seen from one query."""

    shard: StoredShard
    starts: Integers
    radii: Floats
    distances: Floats

    @classmethod
    def of(cls, files: Files, shard: StoredShard, query: Floats) -> _Cells:
        arrays = read_arrays(files, shard.cells)
        return cls(shard, arrays["starts"], arrays["radii"], _distances(arrays["centroids"], query))

    def within(self, limit: float, radius: float) -> Integers:
        """The cells in reach, less those that lie wholly beyond the radius."""
        touching = self.distances <= (self.radii.astype(np.float64) + radius) * 1.0001
        return np.flatnonzero((self.distances <= limit) & touching)


class _Best:
    """The k nearest rows that one query has met."""

    def __init__(self, files: Files, query: Floats, k: int) -> None:
        self._files, self._query, self._k = files, query, k
        schema = pa.schema({"key": pa.int64(), "id": pa.string(), "distance": pa.float32()})
        self.table = schema.empty_table()

    @property
    def radius(self) -> float:
        return self.table["distance"][-1].as_py() if len(self.table) == self._k else np.inf

    def probe(self, cells: _Cells, which: Integers) -> None:
        if not len(which):
            return
        places = np.concatenate([np.arange(*cells.starts[cell : cell + 2]) for cell in which])
        rows = self._files.read_rows(cells.shard.rows, places, ["key", "id", "point"])
        distances = pa.array(_distances(from_points(rows["point"]), self._query))
        rows = rows.drop_columns("point").append_column("distance", distances)
        rows = pa.concat_tables([self.table, rows])
        self.table = rows.take(np.lexsort((rows["key"], rows["distance"]))[: self._k])


def _distances(rows: Floats, query: Floats) -> Floats:
    tiles = spans(len(rows), 1 + (1 << 16) // len(query))
    lengths = [np.linalg.norm(rows[tile] - query.astype(np.float64), axis=1) for tile in tiles]
    return np.concatenate(lengths).astype(np.float32)
