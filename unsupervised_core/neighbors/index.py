"""Build an index of any rows, and search it in bulk.

The pipeline's index, the index of labelled items and `NeighborIndex` are all an `IVFIndex`. Its
shards lie in a store's files or in memory, and the same tasks build and search either kind.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import ceil
from typing import Any

import numpy as np
import pyarrow as pa

from unsupervised_core.engine.arrays import thread_count
from unsupervised_core.engine.shuffle import FileShuffle, ShuffledRows
from unsupervised_core.engine.tasks import Executor, call
from unsupervised_core.neighbors.kernels.calibration import RecallCalibration
from unsupervised_core.neighbors.kernels.coarse_quantizer import CoarseQuantizer, IndexSpace
from unsupervised_core.neighbors.kernels.probe_radius import SAFETY_FACTOR, SearchPlan
from unsupervised_core.neighbors.tables import (
    IndexFolders,
    NeighborLists,
    VectorFile,
    write_vectors,
)
from unsupervised_core.neighbors.tasks.build import (
    IndexRows,
    IndexSpec,
    ReadPart,
    build_shards,
    shuffle_in,
    shuffle_to_shards,
)
from unsupervised_core.neighbors.tasks.calibration import calibrate
from unsupervised_core.neighbors.tasks.search import Finish, keep_lists, search_array, search_shards
from unsupervised_core.numerics.threads import threads
from unsupervised_core.sizes import SIZES
from unsupervised_core.store.files import Files
from unsupervised_core.types import Floats, Integers, Metric, StoredFile

__all__ = ["IVFIndex", "IndexFolders", "IndexRows", "IndexSpec", "NeighborLists", "knn_graph"]

# A NumPy array is in memory already, and threads share one shard's work without any requests
# between shards. So its shards are this many times larger.
_NUMPY_SHARD_FACTOR = 4


@dataclass(frozen=True)
class IVFIndex:
    """The client's handle of a built index. The shards stay in their files or on their workers."""

    spec: IndexSpec
    folders: IndexFolders | None  # None for shards in memory
    space: IndexSpace
    quantizer: CoarseQuantizer
    shards: Sequence[Any]
    _calibrations: dict[int, RecallCalibration] = field(default_factory=dict)  # by k

    @classmethod
    def build(
        cls,
        executor: Executor,
        spec: IndexSpec,
        parts: Sequence[Any],
        read: ReadPart,
        folders: IndexFolders | None = None,
    ) -> IVFIndex:
        """Index the rows that `read` gives for each part, and calibrate it for `spec.k`."""
        index = cls(spec, folders, *build_shards(executor, spec, parts, read, folders))
        index.calibration(executor, spec.k)
        return index

    @classmethod
    def of_array(cls, X: Any, metric: Metric, k: int, recall: float, seed: int) -> IVFIndex:
        """Index a NumPy array, or a Dask array with known chunks of whole rows, in memory.

        A row's key is its position in the array.
        """
        spec = IndexSpec(len(X), X.shape[1], metric, k, recall, seed)
        if isinstance(X, np.ndarray):
            spec = replace(spec, shard_bytes=_NUMPY_SHARD_FACTOR * SIZES.shard_bytes)
            blocks, starts = [X], [0]
        else:
            blocks, starts = X.to_delayed().ravel(), np.cumsum([0, *X.chunks[0][:-1]]).tolist()
        parts = [call(_numbered, *it) for it in zip(blocks, starts, strict=True)]
        return cls.build(executor_for(X), spec, parts, _as_given)

    @property
    def shard_count(self) -> int:
        return len(self.shards)

    def calibration(self, executor: Executor, k: int) -> RecallCalibration:
        """The probe radii for k neighbours, measured on first use."""
        if k not in self._calibrations:
            self._calibrations[k] = calibrate(executor, self.spec, self.quantizer, self.shards, k)
        return self._calibrations[k]

    def gathered(self, executor: Executor) -> IVFIndex:
        """The same index without any Dask future, so that a task can be given it to search."""
        return replace(self, shards=executor.compute(self.shards))

    def search_own_rows(
        self, executor: Executor, finish: Finish, k: int | None = None
    ) -> list[Any]:
        """Find each row's nearest other rows. Return handles of what `finish` makes of them.

        `finish(number, lists)` runs on the workers, once for each shard.
        """
        k = self.spec.k if k is None else k
        plan = SearchPlan(self.space, self.quantizer, k, self.calibration(executor, k).row_radius)
        shuffle = shuffle_in(self.folders, "own")
        return search_shards(executor, shuffle, self.shards, None, plan, finish)

    def knn_graph(self, executor: Executor, k: int) -> tuple[Floats, Integers]:
        """For the index of an array, the (n, min(k, n - 1)) distances and positions."""
        shape = self.spec.rows, min(k, self.spec.rows - 1)
        distances, positions = np.empty(shape, np.float32), np.empty(shape, np.int64)
        for lists in executor.compute(self.search_own_rows(executor, keep_lists, shape[1])):
            rows = lists.queries["key"].to_numpy()
            distances[rows] = lists.distances
            positions[rows] = lists.neighbors["key"].to_numpy().reshape(lists.distances.shape)
        return distances, positions

    def search(self, executor: Executor, queries: Any, k: int) -> tuple[pa.Table, Floats]:
        """The (q * k) payloads and (q, k) distances of the rows nearest to an array's rows."""
        plan = self._query_plan(executor, k)
        return search_array(executor, self.shards, plan, queries, self.spec.recall)

    def search_parts(
        self, executor: Executor, parts: Sequence[Any], read: ReadPart, k: int, finish: Finish
    ) -> list[Any]:
        """Search an index in files for queries that never come to the client.

        Return the results of `finish(number, lists)`, which is called with distinct numbers.
        """
        assert self.folders, "the queries wait in scratch files"
        files, scratch = self.folders.files, self.folders.scratch
        shuffle = FileShuffle(files, f"{scratch}/queries")
        by_shard = shuffle_to_shards(executor, shuffle, parts, read, self.space, self.quantizer)
        plan = self._query_plan(executor, k).widened(SAFETY_FACTOR**0.5)
        # The queries may outnumber a shard's rows many times over, so they come in rounds.
        rounds, results = ceil(max(it.rows for it in by_shard) / self.spec.shard_rows), []
        for turn in range(rounds):
            here = FileShuffle(files, f"{scratch}/round-{turn}")
            shares = [it.part(turn, rounds) for it in by_shard]
            saves = [call(_save_queries, files, here, *it) for it in enumerate(shares)]
            queries = executor.compute(saves)
            step = partial(_renumbered, finish, turn * self.shard_count)
            done = search_shards(executor, here, self.shards, queries, plan, step)
            results += executor.compute(done)
        return [it for it in results if it is not None]

    def _query_plan(self, executor: Executor, k: int) -> SearchPlan:
        radius = self.calibration(executor, k).query_radius
        return SearchPlan(self.space, self.quantizer, k, radius)


def executor_for(X: Any) -> Executor:
    """A NumPy array is indexed in this process, where the kernels' own threads share the work."""
    return Executor(scheduler="sync" if isinstance(X, np.ndarray) else None)


def knn_graph(
    vectors: Floats, metric: Metric, k: int, recall: float, seed: int
) -> tuple[Floats, Integers]:
    """The (n, min(k, n - 1)) distances and positions of each row's nearest other rows."""
    with threads(thread_count()):
        index = IVFIndex.of_array(vectors, metric, k, recall, seed)
        return index.knn_graph(executor_for(vectors), k)


def _numbered(block: Any, start: int) -> IndexRows:
    return IndexRows(pa.table({"key": np.arange(start, start + len(block))}), block)


def _as_given(rows: IndexRows) -> IndexRows:
    return rows


def _save_queries(
    files: Files, shuffle: FileShuffle, number: int, rows: ShuffledRows
) -> VectorFile:
    path = f"{shuffle.folder}/queries-{number}.parquet"
    if (table := shuffle.read(rows)) is None:
        return VectorFile(files, StoredFile(path, 0, 0))
    return write_vectors(files, path, table.drop_columns("to"))


def _renumbered(finish: Finish, first: int, number: int, lists: NeighborLists) -> Any:
    return finish(first + number, lists)
