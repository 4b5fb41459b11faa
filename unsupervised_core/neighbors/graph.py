"""Build a run's stored index and k-NN graph, or update the last run's.

A build aims above the job's recall. An update uses up that margin: it gives the new items their
lists, and searches again for any item that listed a deleted one, but it does not enter the new
items in older lists. The new items go into a second, small index, the *delta*. The build keeps a
sample of items with their true neighbours, and each update compares only the new items with that
sample. So it measures the lists' recall at a cost that follows the change, and everything is built
again once that recall would fall to the job's.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import ceil, inf

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from unsupervised_core.engine.tasks import Executor, call, share, tree_reduce
from unsupervised_core.neighbors.index import IndexSpec, ScratchFolder, ShardedIndex
from unsupervised_core.neighbors.kernels.coarse_quantizer import IndexSpace
from unsupervised_core.neighbors.kernels.ivf import IVF
from unsupervised_core.neighbors.kernels.recall import least_setting, lower_bound, recall_of
from unsupervised_core.neighbors.kernels.residuals import encode_cells
from unsupervised_core.neighbors.records import StoredGraph, StoredIndex, StoredShard
from unsupervised_core.neighbors.search import batch_size, neighbors_of_items
from unsupervised_core.neighbors.tables import (
    IndexRows,
    ItemVectors,
    NeighborLists,
    RecallSample,
    ShardRows,
    indexed_keys,
    lists_naming,
    lists_table,
    read_quantizer,
    write_quantizer,
    write_shard,
)
from unsupervised_core.neighbors.tasks.diff import changed_keys
from unsupervised_core.neighbors.tasks.shards import SAMPLE_ROWS, ReadPart, ShardVectors
from unsupervised_core.numerics.distances import to_euclidean
from unsupervised_core.numerics.hash_sampling import hash_uniform
from unsupervised_core.numerics.pairwise import PairwiseDistances
from unsupervised_core.numerics.threads import batches_by_size, spans
from unsupervised_core.sizes import SIZES
from unsupervised_core.store.arrays import to_matrix
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Segment
from unsupervised_core.types import Floats, Integers, StoredFile

# The share of the allowed misses that a build may use. The rest is for updates.
_BUILD_MISSES = 0.5
# An update's search for one item costs about as much as 20 rows of a build. The same share of the
# items bounds all changes since the build, and so the delta and the deleted rows in the index.
_MAX_CHANGE_SHARE = 0.05
# The queries of one task share what it reads, so they are divided among only a few.
_SEARCHES_PER_FILE, _MIN_SEARCH_ROWS = 4, 600
_MAX_CHANGES = 16 << 20  # The client holds their keys.


@dataclass(frozen=True)
class GraphFolders:
    """Where one build or update writes. The folders hold nothing else."""

    files: Files
    index: str
    lists: str
    scratch: str


def build_graph(
    executor: Executor, spec: IndexSpec, folders: GraphFolders, segments: Sequence[Segment]
) -> StoredGraph:
    """Index the segments' features, and list every item's neighbours."""
    features, row_bytes = [it.features for it in segments], 4 * spec.dims + 64
    parts = batches_by_size(features, lambda it: it.rows * row_bytes, SIZES.index_task_bytes)
    return _build(executor, spec, folders, parts, partial(_read_features, folders.files))


def update_graph(
    executor: Executor,
    spec: IndexSpec,
    folders: GraphFolders,
    last: StoredGraph,
    before: Sequence[Segment],
    after: Sequence[Segment],
) -> StoredGraph:
    """Turn the graph of the segments `before` into that of `after`, under the same settings."""
    index, files = last.index, folders.files
    allowed = min(int(_MAX_CHANGE_SHARE * spec.rows), _MAX_CHANGES)
    if spec.recall == 1 or spec.is_small or spec.k != index.neighbors:
        allowed = 0  # An exact graph has no margin.
    changed = None
    if index.sample:  # An index of format 1 has none.
        changed = changed_keys(executor, files, before, after, max(0, allowed - index.changes))
    if changed is None:
        return build_graph(executor, spec, folders, after)
    inserted, deleted = changed
    if not (len(inserted) or len(deleted)):
        return last
    if len(inserted) + spec.neighbors * len(deleted) > allowed:
        return build_graph(executor, spec, folders, after)

    items, shared = ItemVectors(files, after), share(deleted)
    incomplete = executor.compute(
        [call(_listing_deleted, files, it, shared) for it in last.tables if len(deleted)]
    )
    searched = np.union1d(inserted, np.concatenate([inserted[:0], *incomplete]))
    sample = _updated_sample(executor, items, index, inserted, np.union1d(searched, deleted))
    recalls = recall_of(sample.listed, sample.true)
    if spec.neighbors and (not len(recalls) or lower_bound(recalls) < spec.recall):
        return build_graph(executor, spec, folders, after)

    index = replace(
        index,
        delta=_updated_delta(executor, spec, folders, items, index, inserted, deleted),
        updates=index.updates + 1,
        changes=index.changes + len(inserted) + len(deleted),
    )
    if not spec.neighbors:
        return StoredGraph(index, (), None)
    tables = _updated_lists(executor, folders, items, index, last.tables, searched, deleted)
    # The new lists join the sample as they are, so that later nights see them go stale too.
    drawn = searched[hash_uniform(searched, spec.seed) < SAMPLE_ROWS / spec.rows]
    if len(drawn):
        [sample] = executor.compute([call(_with_items, items, index, sample, drawn)])
    index = replace(index, sample=sample.write(files, folders.index))
    return StoredGraph(index, tables, float(recalls.mean()))


def _build(
    executor: Executor,
    spec: IndexSpec,
    folders: GraphFolders,
    parts: Sequence[object],
    read: ReadPart,
    space: IndexSpace | None = None,
) -> StoredGraph:
    files, target = folders.files, replace(spec, recall=1 - _BUILD_MISSES * (1 - spec.recall))
    scratch = ScratchFolder(files, folders.scratch)
    index = ShardedIndex.build(executor, target, parts, read, scratch, space)
    # While a shard is loaded, the join has it write its codes, and at the end its lists.
    finish = partial(_write_lists, folders) if spec.neighbors else None
    joined = index.self_join(executor, finish, spec.k, partial(_write_codes, folders), uses_up=True)
    tables = tuple(joined.results)
    files.remove(folders.scratch)

    assert joined.truth
    true = joined.truth.distances[:, 1:]  # The first is the item itself.
    sample = RecallSample(index.sample.keys, true, true if joined.listed is None else joined.listed)
    # A search of the stored index may miss half of its share in other shards, and half in cells.
    misses = target.misses / 2
    nprobe = least_setting(joined.truth.cell_ranks[:, 1:], misses) if misses else inf
    gaps = index.quantizer.shard_gaps(index.sample.vectors)
    stored = StoredIndex(
        dims=spec.dims,
        metric=spec.metric,
        neighbors=spec.k,
        recall=spec.recall,
        probe_radius=None if nprobe == inf else joined.truth.probe_radius(gaps, misses),
        quantizer=write_quantizer(files, folders.index, index.space, index.quantizer),
        shards=tuple(joined.visits),
        nprobe=None if nprobe == inf else max(2, int(nprobe)),
        sample=sample.write(files, folders.index),
    )
    recall = float(recall_of(sample.listed, true).mean()) if spec.k else 1.0
    return StoredGraph(stored, tables, recall if spec.neighbors else None)


def _read_features(files: Files, features: Sequence[StoredFile]) -> IndexRows:
    table = pa.concat_tables(files.read_table(file, ["key", "id", "vector"]) for file in features)
    return IndexRows(table.select(["key", "id"]), to_matrix(table["vector"]))


def _write_codes(folders: GraphFolders, number: int, rows: ShardVectors, index: IVF) -> StoredShard:
    labels, order = index.labels, index.order
    starts = np.searchsorted(labels[order], np.arange(len(index.centroids) + 1))
    codes = encode_cells(rows.vectors, order, index.centroids, starts)
    stored = ShardRows(rows.payload["key"].to_numpy()[order], index.copies.ranks[order], codes)
    paths = (
        f"{folders.index}/shard-{number:05}.parquet",
        f"{folders.index}/cells-{number:05}.safetensors",
    )
    return write_shard(folders.files, paths, stored, index.centroids, starts)


def _write_lists(folders: GraphFolders, number: int, lists: NeighborLists) -> StoredFile:
    return folders.files.write_table(
        f"{folders.lists}/part-{number:05}.parquet", lists_table(lists)
    )


def _listing_deleted(files: Files, file: StoredFile, deleted: Integers) -> Integers:
    """The keys of the items that stay, but list a deleted one."""
    table = files.read_table(file, ["key", "neighbor_keys"])
    return np.setdiff1d(table["key"].to_numpy()[lists_naming(table, deleted)], deleted)


def _updated_sample(
    executor: Executor, items: ItemVectors, index: StoredIndex, inserted: Integers, stale: Integers
) -> RecallSample:
    """Count the inserted items among the true neighbours. Drop the `stale` items."""
    assert index.sample
    old = RecallSample.read(items.files, index.sample, index.neighbors)
    stays = ~np.isin(old.keys, stale)
    keys, true = old.keys[stays], old.true[stays]
    if len(inserted) and len(keys):
        shared, batches = share(items), spans(len(inserted), batch_size(index.dims, 1))
        sampled = call(ItemVectors.read, shared, keys, index.dims)
        tasks = [call(_nearest_distances, shared, index, sampled, inserted[it]) for it in batches]
        [true] = executor.compute([tree_reduce(_smallest, [share(true), *tasks])])
    return RecallSample(keys, true, old.listed[stays])


def _with_items(
    items: ItemVectors, index: StoredIndex, sample: RecallSample, keys: Integers
) -> RecallSample:
    lists = neighbors_of_items(items, index, items.read(keys, index.dims), index.neighbors)
    distances = to_euclidean(lists.distances, index.metric)
    keys = np.concatenate([sample.keys, keys])
    true, listed = (
        np.vstack([it, distances])[np.argsort(keys)] for it in (sample.true, sample.listed)
    )
    return RecallSample(np.sort(keys), true, listed)


def _nearest_distances(
    items: ItemVectors, index: StoredIndex, sampled: IndexRows, keys: Integers
) -> Floats:
    space, _ = read_quantizer(items.files, index)
    targets = PairwiseDistances(space.transform(items.read(keys, index.dims).vectors))
    squares = targets.squares(space.transform(sampled.vectors))
    if len(keys) > index.neighbors:
        squares = np.partition(squares, index.neighbors, axis=1)[:, : index.neighbors]
    none = np.full((len(squares), index.neighbors), np.inf, np.float32)
    return _smallest(none, np.sqrt(np.maximum(squares, 0)).astype(np.float32))


def _smallest(*distances: Floats) -> Floats:
    return np.sort(np.hstack(distances), axis=1)[:, : distances[0].shape[1]]


def _updated_delta(
    executor: Executor,
    spec: IndexSpec,
    folders: GraphFolders,
    items: ItemVectors,
    index: StoredIndex,
    inserted: Integers,
    deleted: Integers,
) -> StoredIndex | None:
    """Index all the items that have come since the build."""
    before = indexed_keys(items.files, index.delta)
    keys = np.union1d(np.setdiff1d(before, deleted), inserted)
    if not len(keys):
        return None
    if not len(inserted) and len(keys) == len(before):
        return index.delta
    parts = [keys[it] for it in spans(len(keys), 1 + SIZES.index_task_bytes // (4 * spec.dims))]
    spec, quiet = replace(spec, rows=len(keys), neighbors=0), Executor(scheduler=executor.scheduler)
    folders = replace(folders, index=f"{folders.index}/delta")
    # An origin that was fitted to one new item would be that item, and would outlast its erasure.
    space, _ = read_quantizer(items.files, index)
    built = _build(quiet, spec, folders, parts, partial(items.read, dims=spec.dims), space).index
    assert built.sample
    items.files.remove(built.sample.path)
    return replace(built, sample=None)


def _updated_lists(
    executor: Executor,
    folders: GraphFolders,
    items: ItemVectors,
    index: StoredIndex,
    tables: Sequence[StoredFile],
    searched: Integers,
    deleted: Integers,
) -> tuple[StoredFile, ...]:
    """Take the old lists of these items out of their files, and write new ones for `searched`."""
    paths = (f"{folders.lists}/part-{number:05}.parquet" for number in range(1 << 30))
    kept = list(tables)
    if len(deleted):
        stale = share(np.union1d(searched, deleted))
        kept = executor.compute(
            [call(_drop_lists, items.files, it, stale, next(paths)) for it in kept]
        )
        kept = [file for file in kept if file.rows]
    size = batch_size(index.dims, index.neighbors)
    # Last night's small file is written again with the first batch, or they would pile up.
    small = (
        kept.pop()
        if len(searched) and index.updates > 1 and kept and kept[-1].rows < size
        else None
    )
    shared = share(items), share(index)
    tasks: list[Delayed] = []
    for batch in spans(len(searched), size):
        keys = searched[batch]
        parts = np.array_split(keys, min(_SEARCHES_PER_FILE, ceil(len(keys) / _MIN_SEARCH_ROWS)))
        found = [call(_search_items, *shared, it) for it in parts]
        tasks.append(call(_write_found, items.files, next(paths), None if tasks else small, *found))
    return *kept, *executor.compute(tasks, "Finding neighbours", unit="parts")


def _drop_lists(files: Files, file: StoredFile, keys: Integers, path: str) -> StoredFile:
    stays = ~np.isin(files.read_table(file, ["key"])["key"].to_numpy(), keys)
    if stays.all():
        return file
    return (
        files.write_table(path, files.read_table(file).filter(stays))
        if stays.any()
        else StoredFile(path, 0, 0)
    )


def _search_items(items: ItemVectors, index: StoredIndex, keys: Integers) -> pa.Table:
    rows = items.read(keys, index.dims)
    return lists_table(neighbors_of_items(items, index, rows, index.neighbors))


def _write_found(
    files: Files, path: str, earlier: StoredFile | None, *found: pa.Table
) -> StoredFile:
    before = [files.read_table(earlier).cast(found[0].schema)] if earlier else []
    return files.write_table(path, pa.concat_tables([*before, *found]))
