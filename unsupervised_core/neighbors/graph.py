"""Build a run's stored index and k-NN graph, or update the last run's where that is better."""

from collections.abc import Sequence
from functools import partial
from math import inf

from unsupervised_core.engine.tasks import Executor
from unsupervised_core.neighbors.index import IVFIndex
from unsupervised_core.neighbors.records import StoredGraph, StoredIndex
from unsupervised_core.neighbors.tables import IndexFolders, write_lists, write_quantizer
from unsupervised_core.neighbors.tasks.build import IndexSpec, read_features
from unsupervised_core.neighbors.tasks.calibration import is_small
from unsupervised_core.neighbors.tasks.diff import IndexDiff, diff_segments
from unsupervised_core.neighbors.tasks.update import apply_diff
from unsupervised_core.sizes import SIZES
from unsupervised_core.store.manifest import Segment
from unsupervised_core.types import StoredFile

# What an update spends, in units of what a build spends on a row: on an inserted row, and on every
# row whatever changed. Each list that has lost a neighbour costs about one.
_INSERTION_COST, _FIXED_COST = 5, 0.25
_MAX_EDIT_BYTES = 128 << 20  # of deleted keys and new ids, which every task of an update holds
_MAX_RESIZE = 2  # The coarse centroids and shards suit an index within this factor of its size.


def build_graph(
    executor: Executor, spec: IndexSpec, folders: IndexFolders, features: Sequence[StoredFile]
) -> StoredGraph:
    """Index the features (`key`, `id`, `vector`), and list every item's neighbours."""
    parts, read = _group_files(features, spec.dims), partial(read_features, folders.files)
    index = IVFIndex.build(executor, spec, parts, read, folders)
    calibration, lists = index.calibration(executor, spec.k), []
    if spec.neighbors:
        lists = executor.compute(index.search_own_rows(executor, partial(write_lists, folders)))
    shards = tuple(shard.stored for shard in executor.compute(index.shards))
    stored = StoredIndex(
        dims=spec.dims,
        metric=spec.metric,
        neighbors=spec.k,
        recall=spec.recall,
        reach=None if calibration.query_radius == inf else calibration.query_radius,
        districts=write_quantizer(folders, index.space, index.quantizer),
        shards=shards,
        radii=tuple(it.max_distance for it in lists),
        largest=max(shard.rows.rows for shard in shards),
    )
    return StoredGraph(
        stored, tuple(it.file for it in lists), calibration.recall if lists else None
    )


def update_graph(
    executor: Executor,
    spec: IndexSpec,
    folders: IndexFolders,
    last: StoredGraph,
    before: Sequence[Segment],
    after: Sequence[Segment],
) -> StoredGraph:
    """Turn the graph of the segments `before` into that of `after`, under the same settings."""
    diff = diff_segments(executor, folders.files, before, after)
    if diff is None:
        return last
    if _is_worth_updating(last.index, diff, spec):
        if graph := apply_diff(executor, spec, folders, last, diff):
            return graph
        for folder in (folders.shards, folders.lists, folders.scratch):
            folders.files.remove(folder)
    return build_graph(executor, spec, folders, [segment.features for segment in after])


def _is_worth_updating(index: StoredIndex, diff: IndexDiff, spec: IndexSpec) -> bool:
    cost = _INSERTION_COST * diff.inserted + spec.neighbors * diff.deleted
    return (
        not is_small(spec.rows, spec.k)
        and spec.k == index.neighbors
        and cost <= (1 - _FIXED_COST) * spec.rows
        and 1 / _MAX_RESIZE <= spec.rows / (index.rows - index.growth) <= _MAX_RESIZE
        and diff.edit_bytes <= _MAX_EDIT_BYTES
    )


def _group_files(features: Sequence[StoredFile], dims: int) -> list[list[StoredFile]]:
    """Small files are read together, so that they don't make small tasks."""
    parts: list[list[StoredFile]] = []
    room = 0
    for file in features:
        size = file.rows * (4 * dims + 64)
        if not parts or size > room:
            parts.append([])
            room = SIZES.index_task_bytes
        parts[-1].append(file)
        room -= size
    return parts
