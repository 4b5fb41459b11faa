"""The k-NN join: find the nearest rows of a sharded index for very many queries.

The queries are divided among the shards as the rows are. They may be the rows themselves, which
makes the k-NN graph. Each step has one task for each shard:

1. Search the shard for the queries that it owns. Also search it exactly for a sample of all
   queries.
2. From the sample's true neighbours, the client learns the probe radius: a query must also probe
   each shard whose gap (see `CoarseQuantizer.shard_gaps`) is below that many times the distance to
   its k-th neighbour so far. Send such queries to those shards, and search within that distance,
   in as many cells as the sample needs.
3. Merge what the other shards found into the lists.

On structureless data a query probes many shards. Step 2 is then taken for a part of the queries at
a time, so that about one copy of them is under way.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unsupervised_core.engine.devices.routing import device_call
from unsupervised_core.engine.shuffle import Shuffle, ShuffledRows
from unsupervised_core.engine.tasks import Executor, call, share, tree_reduce
from unsupervised_core.neighbors.kernels import topk
from unsupervised_core.neighbors.kernels.calibration import OWN_SHARE, TrueNeighbors
from unsupervised_core.neighbors.kernels.coarse_quantizer import (
    CoarseQuantizer,
    IndexSpace,
)
from unsupervised_core.neighbors.kernels.ivf import IVF
from unsupervised_core.neighbors.kernels.routing import shards_within
from unsupervised_core.neighbors.tables import NeighborLists
from unsupervised_core.neighbors.tasks.shards import (
    QuerySample,
    ScratchFolder,
    Shard,
    ShardVectors,
    shuffle_in,
)
from unsupervised_core.store.arrays import from_blobs, read_arrays, to_blobs, write_arrays
from unsupervised_core.types import Arrays, Doubles, Floats, Integers, StoredFile

# Callbacks that run on the workers. Each gets a shard's number, and its final lists or its index.
Finish = Callable[[int, NeighborLists], Any]
Visit = Callable[[int, ShardVectors, IVF], Any]

_REMOTE_BYTES = 64 << 20  # of queries from other shards, which are searched for at once


@dataclass(frozen=True)
class Join:
    """What every task of one join needs to know."""

    space: IndexSpace
    quantizer: CoarseQuantizer
    k: int
    misses: float  # the share of the true neighbours that may be missed
    sample: QuerySample | None  # of the queries; a single shard needs none
    scratch: ScratchFolder | None


class Joined(NamedTuple):
    results: list[Any]  # what `finish` returned, for each shard that had queries
    visits: list[Any]  # what `visit` returned, for each shard
    truth: TrueNeighbors | None
    listed: Floats | None  # (q, k) the distances that the sample's lists got
    recall: float  # within the queries' own shards


def knn_join(
    executor: Executor,
    join: Join,
    shards: Sequence[Any],
    queries: Sequence[Any] | None,
    finish: Finish | None,
    visit: Visit | None = None,
    after_search: Callable[[], None] = lambda: None,
) -> Joined:
    """Call `finish` on the workers with each shard's lists. Without it, only search for the sample.

    `queries` has a shard of queries or None for each shard. Without it, each row is a query and is
    not its own neighbour. `visit` gets each shard's index while that is loaded.
    `after_search` is called on the client once no task needs the shards' vectors any more.
    """
    shared, count, is_graph = share(join), len(shards), queries is None
    queries = shards if queries is None else queries
    asking = {at: it for at, it in enumerate(queries) if finish and it is not None}
    gaps = join.quantizer.shard_gaps(join.sample.vectors) if join.sample else np.empty((0, 1))
    owners = gaps.argmin(axis=1)
    tasks = [
        device_call(
            _search_own, shared, at, shards[at], asking.get(at), is_graph, owners == at, visit
        )
        for at in range(count)
    ]
    own = [share(it) for it in executor.persist(tasks, "Finding neighbours", unit="shards")]
    truth, recalls, visits, saved = executor.compute([tree_reduce(_combine, own)])[0]
    recall = float(np.mean(recalls))
    if finish is None:
        return Joined([], visits, truth, None, recall)

    lists = {at: saved[at] or call(_lists_in_memory, own[at]) for at in asking}
    answers: list[Any] = [None] * count
    if count > 1:
        # In a graph, one of the true neighbours is the row itself, which is never missed.
        share_of_k = join.k / (join.k + is_graph)
        settings = truth.remote_settings(gaps, share_of_k * join.misses, share_of_k * (1 - recall))
        answers = _search_others(executor, join, shards, queries, lists, truth, gaps, *settings)
    after_search()
    others = [None] * count if is_graph else queries
    tasks = [
        call(_merge, shared, at, shards[at], others[at], lists[at], answers[at], finish)
        for at in asking
    ]
    results, listed = zip(
        *executor.compute(tasks, "Listing neighbours", unit="shards"), strict=True
    )
    if not (join.sample and is_graph):
        return Joined(list(results), visits, truth, None, recall)
    sampled, distances = map(np.concatenate, zip(*listed, strict=True))
    return Joined(list(results), visits, truth, distances[np.argsort(sampled)], recall)


class _OwnSearch(NamedTuple):
    """What the first step found, in one shard or in several. The lists are by shard."""

    truth: Any  # TrueNeighbors, if the join has a sample
    recalls: list[float]
    visits: list[Any]
    saved: list[Any]  # what `_save` returned


def _combine(*parts: _OwnSearch) -> _OwnSearch:
    """Lists that are not in files stay with their worker."""
    return _OwnSearch(
        parts[0].truth and TrueNeighbors.merge(*(it.truth for it in parts)),
        [recall for it in parts for recall in it.recalls],
        [visit for it in parts for visit in it.visits],
        [one if isinstance(one, StoredFile) else None for it in parts for one in it.saved],
    )


def _lists_in_memory(found: _OwnSearch) -> Arrays:
    return dict(found.saved[0])


def _search_own(
    join: Join,
    number: int,
    shard: Shard,
    queries: Shard | None,
    is_graph: bool,
    is_own: NDArray[np.bool_],  # which queries of the sample the shard owns
    visit: Visit | None,
) -> _OwnSearch:
    rows, index = shard.load_index()
    misses = join.misses * (OWN_SHARE if join.quantizer.shard_count > 1 else 1)
    saved, recall, truth = None, 1 - misses, None
    if queries is not None:
        if is_graph:
            lists, recall = index.graph(join.k, 1 - misses)
            # Lists of the same cell name the same rows, and compress better side by side.
            order = index.order
        else:
            lists = index.search(queries.load().vectors, join.k, misses)
            order = np.arange(len(lists), dtype=np.int32)
        saved = _save(join.scratch, f"lists-{number}", {"lists": lists, "order": order})
    if join.sample:
        # A row's nearest is the row itself, so the graph's truth has a column to spare.
        vectors = join.sample.vectors
        found = index.search(vectors, join.k + is_graph, 0)
        distances = topk.distances_of(found)
        truth = TrueNeighbors(
            distances,
            np.full(found.shape, number, np.int32),
            index.cell_ranks(vectors, found),
            np.where(is_own, distances[:, -1], np.float32(0)),
        )
    return _OwnSearch(truth, [recall], [visit(number, rows, index) if visit else None], [saved])


def _search_others(
    executor: Executor,
    join: Join,
    shards: Sequence[Any],
    queries: Sequence[Any],
    lists: dict[int, Any],
    truth: TrueNeighbors,
    gaps: Doubles,
    probe_radius: float,
    nprobe: float,
) -> list[Any]:
    """Return each shard's handle of what the other shards found for its queries."""
    probed = np.maximum((gaps < probe_radius * truth.own_radii[:, None]).sum(axis=1) - 1, 0).mean()
    shared, rounds, count = share(join), max(1, ceil(probed)), len(shards)
    back, written = shuffle_in(join.scratch, "answers"), []
    for turn in range(rounds):
        out, which = shuffle_in(join.scratch, f"round-{turn}"), slice(turn, None, rounds)
        tasks = [
            call(_send, shared, out, at, queries[at], saved, which, probe_radius)
            for at, saved in lists.items()
        ]
        sent = executor.persist(tasks, "Choosing further shards", unit="shards")
        tasks = [
            device_call(_answer, shared, out, back, f"{turn}-{at}", shards[at], received, nprobe)
            for at, received in enumerate(out.route(executor, sent, count))
        ]
        written += executor.persist(tasks, "Looking across shards", unit="shards")
        if join.scratch:
            # A lost worker's task would be run again, and would then miss these files.
            written = executor.compute(written)
            join.scratch.files.remove(f"{join.scratch.path}/round-{turn}")
    return back.route(executor, written, count)


def _send(
    join: Join,
    out: Shuffle,
    number: int,
    queries: Shard,
    saved: Any,
    which: slice,
    probe_radius: float,
) -> Any:
    rows, radii = queries.load(), topk.distances_of(_load(join.scratch, saved)["lists"][:, -1])
    limits = (rows.to_centroid + np.float32(probe_radius) * radii) * np.float32(1 + 1e-6)
    asked = np.arange(len(radii), dtype=np.int32)[which]
    asked = asked[(rows.to_others <= limits)[which] & (radii[which] > 0)]  # No row beats a copy.
    limits = limits[asked]
    who, to = shards_within(join.quantizer, rows.vectors, asked, limits, exact=not join.misses)
    who, to = who[to != number], to[to != number]
    columns = {"to": to, "owner": np.full(len(to), number, np.int32), "query": who}
    table = pa.table({**columns, "radius": radii[who], "point": to_blobs(rows.vectors[who])})
    return out.write(f"queries-{number}", table, join.quantizer.shard_count)


def _answer(
    join: Join, out: Shuffle, back: Shuffle, name: str, shard: Shard, received: Any, nprobe: float
) -> Any:
    if isinstance(received, ShuffledRows) and not received.rows:
        return None
    rows, index = shard.load_index()
    none = np.empty(0, np.int32)
    parts = [(none, none, np.empty(0, np.float32), none)]
    for table in _read_in_parts(out, received):
        vectors = np.require(from_blobs(table["point"]), requirements=["W", "A"])
        lists = index.search_cells(vectors, join.k, nprobe, table["radius"].to_numpy())
        who, at = np.nonzero(topk.rows_of(lists) != topk.EMPTY)
        owners, asked = (table[column].to_numpy()[who] for column in ("owner", "query"))
        found = lists[who, at]
        parts.append((owners, asked, topk.distances_of(found), topk.rows_of(found)))
    owners, asked, distances, positions = map(np.concatenate, zip(*parts, strict=True))
    table = rows.payload.take(positions).append_column("to", [owners])
    table = table.append_column("query", [asked]).append_column("distance", [distances])
    return back.write(f"answers-{name}", table, join.quantizer.shard_count)


def _read_in_parts(shuffle: Shuffle, partition: Any) -> Iterator[pa.Table]:
    parts = [partition]
    if isinstance(partition, ShuffledRows):
        count = ceil(sum(block.size for block in partition.blocks) / _REMOTE_BYTES)
        parts = [partition.part(number, count) for number in range(count)]
    yield from (table for table in map(shuffle.read, parts) if table is not None)


def _merge(
    join: Join,
    number: int,
    shard: Shard,
    queries: Shard | None,
    saved: Any,
    answers: Any,
    finish: Finish,
) -> tuple[Any, tuple[Integers, Floats]]:
    """Return what `finish` does, and which of the sample are here, with their lists' distances."""
    arrays, candidates = _load(join.scratch, saved), shard.payload()
    lists, order = arrays["lists"], arrays["order"]
    asking = candidates if queries is None else queries.payload()
    if (found := shuffle_in(join.scratch, "answers").read(answers)) is not None:
        # Entries name rows in the order of their keys, which is how ties are broken.
        own = len(candidates)
        candidates = pa.concat_tables([candidates, found.select(candidates.column_names)])
        by_key = np.argsort(candidates["key"].to_numpy(), kind="stable")
        ranks = np.append(np.argsort(by_key), topk.EMPTY).astype(np.int32)
        lists = topk.entries(topk.distances_of(lists), ranks[topk.rows_of(lists)])
        candidates = candidates.take(by_key)
        who, distances = (found[name].to_numpy().copy() for name in ("query", "distance"))
        topk.offer(lists, who, distances, ranks[own:-1])

    keys = join.sample.keys if join.sample else np.empty(0, np.int64)
    _, sampled, at = np.intersect1d(keys, asking["key"], True, True)
    listed = sampled, topk.distances_of(lists[at])
    lists = lists[order]
    neighbors = candidates.take(topk.rows_of(lists).reshape(-1))
    distances = join.space.to_metric(topk.distances_of(lists))
    return finish(number, NeighborLists(asking.take(order), neighbors, distances)), listed


def _save(scratch: ScratchFolder | None, name: str, arrays: Arrays) -> Any:
    return write_arrays(scratch.files, f"{scratch.path}/{name}", arrays) if scratch else arrays


def _load(scratch: ScratchFolder | None, saved: Any) -> Arrays:
    return read_arrays(scratch.files, saved) if scratch else saved
