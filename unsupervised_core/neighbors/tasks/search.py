"""Search all shards for many queries, in three steps of one task for each shard.

1. Each query searches the shard that owns it. That gives it its first k neighbours, and tells it
   how far to probe. It sends a *request* to every other shard within that range.
2. Each shard searches for the requests that it got, and sends back as *candidates* the rows that
   beat a query's kth neighbour.
3. Each owning shard merges the candidates into its queries' lists.

A request carries no vector: the shard that gets it fetches that from the owner's queries.
A candidate has the columns `to` (the owner), `query`, `distance`, and the payload of the row found.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pyarrow as pa

from unsupervised_core.engine.shuffle import FileShuffle, MemoryShuffle, Shuffle
from unsupervised_core.engine.tasks import Executor, call, share
from unsupervised_core.neighbors.kernels import kd_tree
from unsupervised_core.neighbors.kernels.heaps import NeighborHeaps
from unsupervised_core.neighbors.kernels.ivf import IVFSearch
from unsupervised_core.neighbors.kernels.probe_radius import SAFETY_FACTOR, SearchPlan
from unsupervised_core.neighbors.kernels.routing import owning_shards, shards_to_probe, useful_gaps
from unsupervised_core.neighbors.kernels.shard import QueryBatch, Shard
from unsupervised_core.neighbors.tables import NeighborLists, writable
from unsupervised_core.numerics.threads import spans
from unsupervised_core.store.arrays import read_arrays, write_arrays
from unsupervised_core.store.files import Files
from unsupervised_core.types import Floats, Integers

_REQUEST_BYTES = 24 << 20  # of the requests that a shard searches for at once, with their vectors
_ROUND_BYTES = 256 << 20  # of the queries of an array that are searched for at once, with lists
_PILOT_QUERIES = 256
_REQUESTS = pa.schema(
    {
        "to": pa.int32(),  # the shard to search
        "owner": pa.int32(),
        "query": pa.int32(),  # the position among the owner's queries
        "limit": pa.float32(),  # the distance up to which centroids are probed
        "bound": pa.float32(),  # the distance to the query's kth neighbour so far
    }
)

Finish = Callable[[int, NeighborLists], Any]  # is given a shard's number and its queries' lists


@dataclass(frozen=True)
class _MemoryQueries:
    """The queries that one shard owns. `tables.VectorFile` is the same in a file."""

    rows: Floats

    def __len__(self) -> int:
        return len(self.rows)

    def vectors(self, positions: Integers | None = None) -> Floats:
        return self.rows if positions is None else self.rows[positions]

    def payload(self) -> pa.Table:
        return pa.table({})


def search_shards(
    executor: Executor,
    shuffle: Shuffle,
    shards: Sequence[Any],
    queries: Sequence[Any] | None,
    plan: SearchPlan,
    finish: Finish,
) -> list[Any]:
    """Return what `finish` makes of each shard's lists, as `persist` does; None without queries.

    `queries` has those that each shard owns. If it is None, the queries are the shards' own rows.
    """
    count, shared = len(shards), (share(shuffle), share(plan))
    owned = list(zip(range(count), shards, queries or [None] * count, strict=True))
    tasks = [call(_search_own_shard, *shared, *it) for it in owned]
    first = executor.persist(tasks, "Finding neighbours", unit="shards")
    candidates: list[Any] = [None] * count
    if count > 1:
        requests = shuffle.route(executor, [it[1] for it in first], count)
        sources = _vector_sources(shuffle, queries or shards, requests)
        tasks = [
            call(_answer_requests, *shared, number, *it)
            for number, it in enumerate(zip(shards, requests, sources, strict=True))
        ]
        written = executor.persist(tasks, "Looking across shards", unit="shards")
        candidates = shuffle.route(executor, written, count)
    tasks = [
        call(_finish_lists, *shared, *owned[at], first[at][0], candidates[at], finish)
        for at in range(count)
    ]
    return executor.persist(tasks, "Listing neighbours", unit="shards")


def _open_search(shard: Shard, plan: SearchPlan) -> IVFSearch | kd_tree.KDTreeSearch:
    if shard.vectors.shape[1] <= kd_tree.MAX_DIMS:
        return kd_tree.KDTreeSearch(shard, max(1, plan.k))
    return IVFSearch(shard, max(1, plan.k), plan.is_exact)


def _search_own_shard(
    shuffle: Shuffle, plan: SearchPlan, number: int, handle: Any, queries: Any
) -> tuple[Any, Any]:
    """Step 1. Return the queries' heaps, saved for step 3, and their requests."""
    name, shard_count = f"requests-{number}", plan.quantizer.shard_count
    if queries is not None and not len(queries):  # The shard need not even be read.
        return None, shuffle.write(name, _REQUESTS.empty_table(), shard_count)
    shard = handle.load()
    if queries is None:
        vectors = shard.vectors
        heaps, ranges = _open_search(shard, plan).search_own_rows(plan.probe_radius)
    else:
        vectors = writable(queries.vectors())
        batch = QueryBatch.external(vectors)
        heaps, ranges = _open_search(shard, plan).search(batch, plan.probe_radius)
    saved: Any = vars(heaps)
    if isinstance(shuffle, FileShuffle):
        saved = write_arrays(cast(Files, shuffle.files), f"{shuffle.folder}/heaps-{number}", saved)
    if shard_count == 1:
        return saved, None
    max_gaps = np.minimum(ranges.max_gaps, useful_gaps(heaps.bounds))
    query, to = np.ascontiguousarray(shards_to_probe(plan.quantizer, vectors, number, max_gaps))
    owner = np.full(len(to), number, np.int32)
    requests = pa.table(
        [to, owner, query, ranges.limits[query], heaps.bounds[query]], schema=_REQUESTS
    )
    return saved, shuffle.write(name, requests, shard_count)


def _answer_requests(
    shuffle: Shuffle, plan: SearchPlan, number: int, handle: Any, received: Any, sources: Any
) -> Any:
    """Step 2. Return the candidates."""
    nobody = np.empty(0, np.int32)
    found = [as_candidates(NeighborHeaps.unbounded(0, 1), nobody, nobody)]  # for the schema
    if (requests := shuffle.read(received)) is not None:
        search = _open_search(handle.load(), plan)
        owners, queries, limits, bounds = (
            requests[name].to_numpy() for name in ("owner", "query", "limit", "bound")
        )
        for part, vectors in fetch_vectors(owners, queries, sources, plan):
            heaps = search.search_within(QueryBatch.external(vectors), limits[part], bounds[part])
            found.append(as_candidates(heaps, owners[part], queries[part]))
    candidates = with_payload(pa.concat_tables(found), handle.payload)
    return shuffle.write(f"candidates-{number}", candidates, plan.quantizer.shard_count)


def _finish_lists(
    shuffle: Shuffle,
    plan: SearchPlan,
    number: int,
    handle: Any,
    queries: Any,
    saved: Any,
    received: Any,
    finish: Finish,
) -> Any:
    """Step 3."""
    if saved is None:
        return None
    if isinstance(shuffle, FileShuffle):
        saved = read_arrays(cast(Files, shuffle.files), saved)
    # Heaps change in place, and a task may be run again.
    heaps = NeighborHeaps(saved["distances"].copy(), saved["positions"].copy())
    payload = handle.payload()
    merged = merge_candidates(heaps, payload, shuffle.read(received), plan, repeats=False)
    return finish(number, NeighborLists(payload if queries is None else queries.payload(), *merged))


def as_candidates(heaps: NeighborHeaps, owners: Any, queries: Any) -> pa.Table:
    """Address the rows in heap i to `queries[i]` of `owners[i]`. They still lack their payload."""
    heap, positions, distances = heaps.entries()
    address = {"to": owners[heap].astype(np.int32), "query": queries[heap].astype(np.int32)}
    return pa.table({**address, "distance": distances, "position": positions})


def with_payload(candidates: pa.Table, payload_at: Callable[[Integers], pa.Table]) -> pa.Table:
    payload = payload_at(candidates["position"].to_numpy())
    for name in payload.column_names:
        candidates = candidates.append_column(name, payload[name])
    return candidates.drop_columns("position")


def merge_candidates(
    heaps: NeighborHeaps,
    payload: pa.Table,
    candidates: pa.Table | None,
    plan: SearchPlan,
    *,
    repeats: bool,
) -> tuple[pa.Table, Floats]:
    """Push candidates into heaps of positions in `payload`. Return the neighbours and distances."""
    if candidates is not None:
        payload = pa.concat_tables([payload, candidates.select(payload.column_names)])
    keys = payload["key"].to_numpy().copy()
    if candidates is not None:
        queries, distances = (candidates[name].to_numpy().copy() for name in ("query", "distance"))
        heaps.push_all(queries, distances, keys, repeats)
    heaps.sort(keys)
    neighbors = payload.take(heaps.positions[:, : plan.k].reshape(-1))
    return neighbors, plan.space.to_metric(heaps.distances[:, : plan.k])


def _vector_sources(shuffle: Shuffle, queries: Sequence[Any], requests: Sequence[Any]) -> list[Any]:
    """For each shard, a task that lists by owner where its requests' vectors are to be had.

    Queries in files can be read by any task. Of queries in memory, a task beside them picks out
    the requested vectors, so that only those leave their worker.
    """
    if isinstance(shuffle, FileShuffle):
        return [call(_as_list, *queries)] * len(requests)
    owners = [(number, share(it)) for number, it in enumerate(queries)]
    return [call(_as_list, *(call(_pick_vectors, *it, got) for it in owners)) for got in requests]


def _as_list(*values: Any) -> list[Any]:
    return list(values)


def _pick_vectors(owner: int, queries: Any, requests: pa.Table) -> Floats:
    return queries.vectors(requests["query"].to_numpy()[requests["owner"].to_numpy() == owner])


def fetch_vectors(
    owners: Integers, queries: Integers, sources: Sequence[Any], plan: SearchPlan
) -> Iterator[tuple[slice, Floats]]:
    """Yield runs of requests, which come owner by owner, each with its queries' vectors."""
    enough = _REQUEST_BYTES // (4 * len(plan.space.origin) + 8 * plan.k)
    first, start, fetched = 0, 0, []
    for stop in [*(np.flatnonzero(np.diff(owners)) + 1), len(owners)]:
        source = sources[owners[start]]
        is_picked = isinstance(source, np.ndarray)
        fetched.append(source if is_picked else source.vectors(queries[start:stop]))
        start = stop
        if stop - first >= enough or stop == len(owners):
            vectors, fetched = np.concatenate(fetched), []
            yield slice(first, stop), vectors
            first = stop


def search_array(
    executor: Executor, shards: Sequence[Any], plan: SearchPlan, queries: Any, recall: float
) -> tuple[pa.Table, Floats]:
    """The (q * k) payloads and (q, k) distances of the neighbours of a NumPy or Dask array's rows.

    Such queries may be unlike the rows on which the probe radius was calibrated, so it is widened:
    by `SAFETY_FACTOR` for a few, and for many by as much as a pilot sample of them needs.
    """
    if plan.is_exact or len(queries) <= 4 * _PILOT_QUERIES:
        return _search_in_rounds(executor, shards, plan.widened(SAFETY_FACTOR), queries)
    pilot = np.asarray(queries[np.linspace(0, len(queries) - 1, _PILOT_QUERIES).astype(int)])
    chosen = plan.widened(2 * SAFETY_FACTOR)
    best_bounds = _search_in_rounds(executor, shards, chosen, pilot)[1][:, -1:]
    for factor in (1, SAFETY_FACTOR**0.5, SAFETY_FACTOR):
        missed = _search_in_rounds(executor, shards, plan.widened(factor), pilot)[1] > best_bounds
        if missed.mean() <= (1 - recall) / 2:
            chosen = plan.widened(factor)
            break
    return _search_in_rounds(executor, shards, chosen, queries)


def _search_in_rounds(
    executor: Executor, shards: Sequence[Any], plan: SearchPlan, queries: Any
) -> tuple[pa.Table, Floats]:
    neighbors, distances = [], []
    for part in spans(len(queries), 1 + _ROUND_BYTES // (4 * queries.shape[1] + 24 * plan.k)):
        vectors = plan.space.transform(np.asarray(queries[part]))
        owners = owning_shards(plan.quantizer, vectors)
        order = np.argsort(owners, kind="stable")
        by_owner = np.split(order, np.searchsorted(owners[order], range(1, len(shards))))
        owned = [share(_MemoryQueries(vectors[rows])) for rows in by_owner]
        results = search_shards(executor, MemoryShuffle(), shards, owned, plan, keep_lists)
        lists = [it for it in executor.compute(results) if it is not None]
        unsort = np.argsort(order)
        entries = (unsort[:, None] * plan.k + np.arange(plan.k)).reshape(-1)
        neighbors.append(pa.concat_tables(it.neighbors for it in lists).take(entries))
        distances.append(np.concatenate([it.distances for it in lists])[unsort])
    return pa.concat_tables(neighbors), np.concatenate(distances)


def keep_lists(number: int, lists: NeighborLists) -> NeighborLists:
    """The `Finish` that returns the lists as they are."""
    return lists
