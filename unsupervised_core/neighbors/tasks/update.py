"""Apply insertions, deletions and renames to a stored index and its lists.

The inserted rows are shuffled to their shards, and each shard then has the three tasks of
`update_shard`. Those also search a fresh sample of all rows exactly. The stored lists are compared
with its true neighbours, which gives the recall that the run reports, and a new probe radius.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow.compute as pc

from unsupervised_core.engine.shuffle import FileShuffle
from unsupervised_core.engine.tasks import Executor, call, share
from unsupervised_core.neighbors.kernels import calibration
from unsupervised_core.neighbors.kernels.calibration import RecallSample
from unsupervised_core.neighbors.kernels.probe_radius import SearchPlan
from unsupervised_core.neighbors.records import StoredGraph
from unsupervised_core.neighbors.tables import IndexFolders, ListsFile, read_quantizer
from unsupervised_core.neighbors.tasks import update_shard
from unsupervised_core.neighbors.tasks.build import (
    IndexRows,
    IndexSpec,
    read_features,
    shuffle_to_shards,
)
from unsupervised_core.neighbors.tasks.calibration import complete_sample, route_sample
from unsupervised_core.neighbors.tasks.diff import IndexDiff
from unsupervised_core.neighbors.tasks.update_shard import ShardUpdate, UpdatePlan
from unsupervised_core.numerics.distances import to_euclidean
from unsupervised_core.store.files import Files
from unsupervised_core.types import Doubles, Integers, Metric, StoredFile

# For the sake of memory, a shard may grow to this many times the planned rows, or to that many
# times the largest that the build made: very many shards come out uneven.
_MAX_OVER_PLANNED, _MAX_OVER_LARGEST = 1.5, 1.1
# Smaller than a build's margin, which is paid for once: this one must hold run after run.
_STANDARD_ERRORS = 1.5
_BUILD_SEEDS = 3  # A build draws its samples with the job's seed and the next two.
_TIE = 1e-6  # two kernels may differ in the last digit of one distance


def apply_diff(
    executor: Executor, spec: IndexSpec, folders: IndexFolders, last: StoredGraph, diff: IndexDiff
) -> StoredGraph | None:
    """Return None if a shard overflows or empties, or if the recall falls short of the target."""
    index, count = last.index, len(last.index.shards)
    shuffle = FileShuffle(folders.files, folders.scratch)
    space, quantizer = read_quantizer(folders.files, index)
    read = partial(_read_insertions, folders.files)
    inserted = shuffle_to_shards(executor, shuffle, diff.insertions, read, space, quantizer)
    most = max(_MAX_OVER_PLANNED * spec.shard_rows, _MAX_OVER_LARGEST * index.largest)
    if any(it.rows.rows + new.rows > most for it, new in zip(index.shards, inserted, strict=True)):
        return None

    search = SearchPlan(space, quantizer, index.neighbors, index.probe_radius)
    # Each update has a sample of its own, and none has the one that the build calibrated on.
    sample_seed = None if search.is_exact else spec.seed + _BUILD_SEEDS + index.updates
    bounds = to_euclidean(np.array(index.radii, np.float32), index.metric)
    plan = share(UpdatePlan(spec, folders, shuffle, search, sample_seed, bounds))
    shared = plan, share(executor.persist([diff.edits])[0])
    lists: Sequence[Any] = [*map(ListsFile, last.tables, index.radii)] or [None] * count
    shards = [ShardUpdate(at, index.shards[at], lists[at]) for at in range(count)]

    tasks = [call(update_shard.edit, *shared, *it) for it in zip(shards, inserted, strict=True)]
    edited = executor.persist(tasks, "Updating the index", unit="shards")
    shards = executor.compute([it[0] for it in edited])
    if not all(shards):
        return None
    routed = None
    if not search.is_exact:
        [routed] = executor.persist([call(route_sample, quantizer, *(it[1] for it in edited))])
    candidates, sample = _search_across_shards(executor, shuffle, shared, shards, routed)

    index = replace(
        index,
        shards=tuple(it.stored for it in shards),
        updates=index.updates + 1,
        growth=index.growth + diff.inserted - diff.deleted,
    )
    graph = StoredGraph(index, (), last.recall)
    if last.tables:
        received = zip(shards, shuffle.route(executor, candidates, count), strict=True)
        tasks = [call(update_shard.rewrite_lists, *shared, *it) for it in received]
        lists = executor.compute(tasks, "Listing neighbours", unit="shards")
        index = replace(index, radii=tuple(it.max_distance for it in lists))
        graph = StoredGraph(index, tuple(it.file for it in lists), last.recall)
    if search.is_exact:
        return graph
    return _with_measured_recall(executor, folders.files, graph, search, sample)


def _search_across_shards(
    executor: Executor,
    shuffle: FileShuffle,
    shared: Sequence[Any],
    shards: Sequence[ShardUpdate],
    routed: Any,
) -> tuple[list[Any], Any]:
    """Return all the candidates that have been written, and a handle of the `RecallSample`."""
    requests = shuffle.route(executor, [it.requests for it in shards], len(shards))
    sources, shared_sample = share([it.queries for it in shards]), share(routed)
    answers: list[Any] = [
        call(update_shard.answer_requests, *shared, *it, sources, shared_sample)
        for it in zip(shards, requests, strict=True)
    ]
    tasks = [it[0] for it in answers]
    if routed is not None:
        tasks.append(complete_sample(shared_sample, [it[1] for it in answers]))
    results = executor.persist(tasks, "Looking across shards", unit="parts")
    candidates = [*(it.candidates for it in shards), *results[: len(shards)]]
    return candidates, None if routed is None else share(results[-1])


def _with_measured_recall(
    executor: Executor, files: Files, graph: StoredGraph, search: SearchPlan, sample: Any
) -> StoredGraph | None:
    """The graph with its new probe radius and recall, or None if it misses the target."""
    target = graph.index.recall
    tasks = [call(calibration.choose_query_radius, sample, search.quantizer, target)]
    tasks += [call(_recalls, files, file, graph.index.metric, sample) for file in graph.tables]
    radius, *by_shard = executor.compute(tasks, "Measuring recall", unit="parts")
    if radius == np.inf:
        return None
    graph = replace(graph, index=replace(graph.index, reach=radius))
    if not by_shard:
        return graph
    recalls = np.concatenate(by_shard)
    is_enough = calibration.recall_lower_bound(recalls, _STANDARD_ERRORS) >= target
    return replace(graph, recall=float(recalls.mean())) if is_enough else None


def _recalls(files: Files, lists: StoredFile, metric: Metric, sample: RecallSample) -> Doubles:
    """The recall of each sampled row whose list is in this file. A tie counts as right."""
    table = files.read_table(lists, ["key", "distances"])
    _, sampled, rows = np.intersect1d(sample.queries.keys, table["key"].to_numpy(), True, True)
    listed = pc.list_flatten(table["distances"].take(rows)).to_numpy()
    distances = to_euclidean(listed.reshape(-1, sample.truth.keys.shape[1]), metric)
    return (distances <= sample.truth.bounds[sampled, None] * (1 + _TIE)).mean(axis=1)


def _read_insertions(files: Files, part: tuple[StoredFile, Integers]) -> IndexRows:
    features, positions = part
    rows = read_features(files, [features])
    return IndexRows(rows.payload.take(positions), rows.vectors[positions])
