"""The three tasks of one shard in an update. They follow the three steps of `search`.

1. `edit` deletes and inserts the shard's rows. Its *queries* are the rows whose lists are
   incomplete: those that are new, and those that have lost a neighbour. They search their own
   shard, and send requests to others.
2. `answer_requests` searches the shard for the queries of other shards.
3. `rewrite_lists` merges the candidates that were found into the last run's lists.

An inserted row may also belong in the lists of old rows, which do not search again. So it is sent
as a candidate to every row that it comes near enough to. For that it probes its whole own shard,
and the others with a wider radius. In an exact index it probes wherever a list might take it.

A request has the columns of one in `search`, and `position` (of its row in the owning shard),
`key`, `id` and `new`. A candidate's `query` is the position of the row whose list it may enter.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from unsupervised_core.engine.shuffle import FileShuffle, ShuffledRows, ShuffleFile
from unsupervised_core.neighbors.kernels.calibration import RecallSample, TrueNeighbors
from unsupervised_core.neighbors.kernels.cells import edit_shard
from unsupervised_core.neighbors.kernels.heaps import EMPTY, NeighborHeaps
from unsupervised_core.neighbors.kernels.ivf import IVFSearch
from unsupervised_core.neighbors.kernels.probe_radius import SAFETY_FACTOR, SearchPlan
from unsupervised_core.neighbors.kernels.routing import shards_to_probe, useful_gaps
from unsupervised_core.neighbors.kernels.shard import QueryBatch, Shard
from unsupervised_core.neighbors.records import StoredShard
from unsupervised_core.neighbors.tables import (
    FileShard,
    IndexFolders,
    ListsFile,
    NeighborLists,
    VectorFile,
    write_lists,
    write_vectors,
)
from unsupervised_core.neighbors.tasks import calibration
from unsupervised_core.neighbors.tasks.build import IndexSpec
from unsupervised_core.neighbors.tasks.diff import ItemEdits
from unsupervised_core.neighbors.tasks.search import (
    as_candidates,
    fetch_vectors,
    merge_candidates,
    with_payload,
)
from unsupervised_core.numerics.distances import to_euclidean
from unsupervised_core.numerics.threads import spans
from unsupervised_core.store.arrays import from_blobs, to_blobs
from unsupervised_core.types import Floats, Integers

_INSERTED_AT_ONCE = 4096  # each has a distance to every centroid


@dataclass(frozen=True)
class UpdatePlan:
    """What all tasks of an update share."""

    spec: IndexSpec
    folders: IndexFolders
    shuffle: FileShuffle
    search: SearchPlan
    sample_seed: int | None  # of the sample that measures the recall; None for an exact index
    shard_bounds: Floats  # (shards,) the greatest distance in each shard's lists

    def write(self, name: str, table: pa.Table) -> ShuffleFile:
        return self.shuffle.write(name, table, self.search.quantizer.shard_count)

    def open_search(self, load: Callable[[], Shard]) -> calibration.OpenSearch:
        return cache(lambda: IVFSearch(load(), self.search.k, self.search.is_exact))


@dataclass(frozen=True)
class ShardUpdate:
    """One shard's files, and what `edit` has written for it."""

    number: int
    stored: StoredShard
    lists: ListsFile | None  # the last run's; None in an index without lists
    is_rewritten: bool = False
    # Its queries' vectors, which in the shard's own file are scattered over many row groups.
    queries: VectorFile | None = None
    requests: ShuffleFile | None = None
    candidates: ShuffleFile | None = None


def edit(
    plan: UpdatePlan, edits: ItemEdits, update: ShardUpdate, inserted: ShuffledRows
) -> tuple[ShardUpdate | None, RecallSample | None]:
    """Task 1. The update is None if the shard is left empty."""
    number, file = update.number, FileShard(plan.folders.files, update.stored)
    payload, load = file.payload(), file.load
    stays, is_new = ~edits.is_deleted(payload["key"].to_numpy()), np.zeros(len(payload), np.bool_)
    if not (stays.any() or inserted.rows):
        return None, None
    if inserted.rows or not stays.all() or edits.renames_any(payload["key"]):
        payload = edits.with_new_ids(payload).filter(stays)
        shard, payload, is_new = _insert_rows(plan, file, stays, payload, inserted)
        stored, load = FileShard.write(plan.folders, number, shard, payload).stored, lambda: shard
        update = replace(update, stored=stored, is_rewritten=True)

    open_search, keys, sample = plan.open_search(load), payload["key"].to_numpy(), None
    if (seed := plan.sample_seed) is not None:
        sample = calibration.sample_own_shard(open_search, number, keys, plan.spec.rows, seed)
    if not update.lists:
        return update, sample
    old_lists = _OldLists(plan, edits, update.lists, keys)
    if not len(positions := np.flatnonzero(old_lists.is_incomplete())):
        return update, sample

    search = _ShardSearch(open_search(), number, payload, old_lists.bounds())
    requests, candidates = search.for_own_queries(plan, positions, is_new)
    update = replace(update, candidates=plan.write(f"own-candidates-{number}", candidates))
    if len(requests):
        vectors = pa.table({"point": to_blobs(open_search().shard.vectors[positions])})
        queries = write_vectors(file.files, f"{plan.folders.scratch}/queries-{number}", vectors)
        update = replace(
            update, queries=queries, requests=plan.write(f"requests-{number}", requests)
        )
    return update, sample


def answer_requests(
    plan: UpdatePlan,
    edits: ItemEdits,
    update: ShardUpdate,
    received: ShuffledRows,
    sources: Sequence[VectorFile | None],
    routed: calibration.RoutedSample | None,
) -> tuple[ShuffleFile | None, TrueNeighbors | None]:
    """Task 2. It also searches the shard for the other shards' sampled rows."""
    number, file = update.number, FileShard(plan.folders.files, update.stored)
    open_search, written = plan.open_search(file.load), None
    if (requests := plan.shuffle.read(received)) is not None:
        assert update.lists
        bounds = _OldLists(plan, edits, update.lists, open_search().shard.keys).bounds()
        search = _ShardSearch(open_search(), number, file.payload(), bounds)
        owners, queries = (requests[name].to_numpy() for name in ("owner", "query"))
        candidates = [
            search.for_requests(requests[part], vectors)
            for part, vectors in fetch_vectors(owners, queries, sources, plan.search)
        ]
        written = plan.write(f"candidates-{number}", pa.concat_tables(candidates))
    return written, calibration.search_for_sample(open_search, number, routed) if routed else None


def rewrite_lists(
    plan: UpdatePlan, edits: ItemEdits, update: ShardUpdate, received: ShuffledRows
) -> ListsFile:
    """Task 3. If none of the shard's lists changes, the last run's file is kept."""
    assert update.lists
    payload = FileShard(plan.folders.files, update.stored).payload()
    old_lists = _OldLists(plan, edits, update.lists, payload["key"].to_numpy())
    if not (update.is_rewritten or received.rows or old_lists.name_a_renamed_item()):
        return update.lists
    heaps, listed = old_lists.as_heaps()
    merged = merge_candidates(heaps, listed, plan.shuffle.read(received), plan.search, repeats=True)
    return write_lists(plan.folders, update.number, NeighborLists(payload, *merged))


def _insert_rows(
    plan: UpdatePlan,
    file: FileShard,
    stays: NDArray[np.bool_],
    payload: pa.Table,
    inserted: ShuffledRows,
) -> tuple[Shard, pa.Table, NDArray[np.bool_]]:
    """`payload` is of the rows that stay. Return the new shard, its payload, and what is new."""
    kept, vectors = len(payload), np.empty((0, plan.spec.dims), np.float32)
    if (rows := plan.shuffle.read(inserted)) is not None:
        payload = pa.concat_tables(
            [payload, rows.select(payload.column_names).cast(payload.schema)]
        )
        vectors = from_blobs(rows["point"])
    new = QueryBatch(vectors, payload["key"].to_numpy()[kept:])
    shard, order = edit_shard(file.load(), stays, new, plan.search.k, plan.spec.seed)
    return shard, payload.take(order), order >= kept


@dataclass(frozen=True)
class _ShardSearch:
    """Finds candidates in one shard, for the queries' lists and for those of the shard's rows."""

    search: IVFSearch
    number: int
    payload: pa.Table
    row_bounds: Floats  # how near an inserted row must be to enter each row's list

    def for_own_queries(
        self, plan: UpdatePlan, positions: Integers, is_new: NDArray[np.bool_]
    ) -> tuple[pa.Table, pa.Table]:
        """Search for the rows at these positions. Return their requests, and the candidates."""
        queries, new = self.search.shard.as_queries(positions), is_new[positions]
        radius, quantizer = plan.search.probe_radius, plan.search.quantizer
        heaps, ranges = self.search.search(queries, radius)
        limits, max_gaps = ranges.limits, np.minimum(ranges.max_gaps, useful_gaps(heaps.bounds))
        shard_max_gaps: Any = 0.0
        if plan.search.is_exact:
            shard_max_gaps = useful_gaps(plan.shard_bounds)
        elif new.any():
            # An inserted row probes farther than it needs to, for the rows that need it. Those may
            # be much farther off than its own neighbours, as when it came with near copies.
            usual = np.median(self.row_bounds[~is_new]) if not is_new.all() else 0
            scales = np.maximum(heaps.bounds[new], usual)
            wide = self.search.ranges_for(queries[new], scales, SAFETY_FACTOR * radius)
            limits[new] = np.maximum(limits[new], wide.limits)
            max_gaps[new] = np.maximum(max_gaps[new], wide.max_gaps)

        own, owners = self.payload.take(positions), np.full(len(positions), self.number, np.int32)
        senders = pa.table(
            {
                "owner": owners,
                "position": positions.astype(np.int32),
                "query": np.arange(len(positions), dtype=np.int32),
                "key": own["key"],
                "id": own["id"],
                "new": new,
                "bound": heaps.bounds,
            }
        )
        requests = []
        for group, floors in ((np.flatnonzero(new), shard_max_gaps), (np.flatnonzero(~new), 0.0)):
            vectors = queries.vectors[group]
            which, to = shards_to_probe(quantizer, vectors, self.number, max_gaps[group], floors)
            asking = senders.take(group[which]).append_column("limit", [limits[group[which]]])
            requests.append(asking.append_column("to", [to]))

        unlimited = senders.filter(new).append_column("limit", [np.full(new.sum(), np.inf, "f4")])
        found = _candidates(heaps, owners, positions, self.payload)
        reverse = self.for_requests(unlimited, queries.vectors[new])
        return pa.concat_tables(requests), pa.concat_tables([found, reverse])

    def for_requests(self, requests: pa.Table, vectors: Floats) -> pa.Table:
        """The shard's rows that are near the queries, and the inserted queries near those rows."""
        names = "owner", "position", "key", "limit", "bound", "new"
        owners, positions, keys, limits, bounds, new = (requests[it].to_numpy() for it in names)
        queries, old = QueryBatch(vectors, keys), np.flatnonzero(~new)
        heaps = self.search.search_within(queries[old], limits[old], bounds[old])
        found = [_candidates(heaps, owners[old], positions[old], self.payload)]
        row_bounds = self.row_bounds
        own_rows = np.full(len(row_bounds), self.number), np.arange(len(row_bounds))
        for part in spans(int(new.sum()), _INSERTED_AT_ONCE):
            which = np.flatnonzero(new)[part]
            ranges = limits[which], bounds[which], row_bounds
            heaps, row_heaps = self.search.search_both_ways(queries[which], *ranges)
            found.append(_candidates(heaps, owners[which], positions[which], self.payload))
            found.append(_candidates(row_heaps, *own_rows, requests.take(which)))
            row_bounds = row_heaps.bounds
        return pa.concat_tables(found)


def _candidates(heaps: NeighborHeaps, owners: Any, positions: Any, rows: pa.Table) -> pa.Table:
    """`heaps` hold positions in `rows`."""
    return with_payload(as_candidates(heaps, owners, positions), rows.select(["key", "id"]).take)


@dataclass
class _OldLists:
    """The last run's lists, in the order of a shard's present rows. Columns are read on demand."""

    plan: UpdatePlan
    edits: ItemEdits
    lists: ListsFile
    keys: Integers  # of the present rows

    def bounds(self) -> Floats:
        """How near a row must be to enter each list. It is 0 for new rows, which search anyway."""
        return np.where(self._rows >= 0, self._distances[self._rows, -1], np.float32(0))

    def is_incomplete(self) -> NDArray[np.bool_]:
        """Which rows have no list, or have lost a neighbour."""
        return np.asarray(self._empty.any(axis=1)) if len(self.edits.deleted) else self._rows < 0

    def name_a_renamed_item(self) -> bool:
        return bool(len(self.edits.renamed)) and self.edits.renames_any(self._neighbor_keys)

    def as_heaps(self) -> tuple[NeighborHeaps, pa.Table]:
        """The lists without the deleted items, as heaps of positions in a table of payloads."""
        k = self.plan.search.k
        # A list in reverse is a heap, once its empty entries stand first.
        positions = (self._rows[:, None] * k + np.arange(k - 1, -1, -1)).astype(np.int32)
        positions[self._empty[:, ::-1]] = EMPTY
        short = np.flatnonzero(self.is_incomplete())
        order = np.argsort(positions[short] != EMPTY, axis=1, kind="stable")
        positions[short] = np.take_along_axis(positions[short], order, axis=1)
        distances = self._distances.reshape(-1)[positions]
        distances[positions == EMPTY] = np.inf
        listed = pa.table({"key": self._neighbor_keys, "id": self._flat("neighbor_ids")})
        return NeighborHeaps(distances, positions), self.edits.with_new_ids(listed)

    @cached_property
    def _rows(self) -> Integers:
        """Each present row's position in the file, or -1."""
        rows = pc.index_in(self.keys, self._column("key")).fill_null(-1).to_numpy()
        return np.where(self.edits.is_deleted(self.keys), -1, rows.astype(np.int64))

    @cached_property
    def _empty(self) -> NDArray[np.bool_]:
        keys = self._neighbor_keys.to_numpy().reshape(-1, self.plan.search.k)
        return self.edits.is_deleted(keys)[self._rows] | (self._rows < 0)[:, None]

    @cached_property
    def _distances(self) -> Floats:
        reported = self._flat("distances").to_numpy().reshape(-1, self.plan.search.k)
        return to_euclidean(reported, self.plan.spec.metric)

    @cached_property
    def _neighbor_keys(self) -> Any:
        return self._flat("neighbor_keys")

    def _flat(self, column: str) -> Any:
        return pc.list_flatten(self._column(column))

    def _column(self, name: str) -> Any:
        return self.plan.folders.files.read_table(self.lists.file, [name])[name]
