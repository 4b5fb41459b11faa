"""Index any rows, and search them in bulk.

The pipeline's graph, the index of labelled items and `NeighborIndex` all use a `ShardedIndex`. Its
shards lie in scratch files or in memory, and the same tasks search either kind.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from typing import Any

import numpy as np
import pyarrow as pa

from unsupervised_core.engine.arrays import thread_count
from unsupervised_core.engine.shuffle import FileShuffle
from unsupervised_core.engine.tasks import Executor, call, share
from unsupervised_core.neighbors.kernels.coarse_quantizer import CoarseQuantizer, IndexSpace
from unsupervised_core.neighbors.kernels.recall import recall_of
from unsupervised_core.neighbors.tables import IndexRows, NeighborLists
from unsupervised_core.neighbors.tasks.join import Finish, Join, Joined, Visit, knn_join
from unsupervised_core.neighbors.tasks.shards import (
    SAMPLE_ROWS,
    FileShard,
    IndexSpec,
    MemoryShard,
    QuerySample,
    ReadPart,
    Router,
    ScratchFolder,
    Shard,
    ShardVectors,
    fit_quantizer,
    shuffle_in,
    shuffle_to_shards,
)
from unsupervised_core.numerics.hash_sampling import hash_uniform
from unsupervised_core.numerics.threads import spans, threads
from unsupervised_core.types import Floats, Integers, Metric

__all__ = ["IndexRows", "IndexSpec", "NeighborLists", "ScratchFolder", "ShardedIndex", "knn_graph"]

# A NumPy array is in memory already, and threads share one shard's work. Its shards are limited
# only because each row is compared with all the centroids of its shard.
_NUMPY_SHARD_ROWS = 1 << 20
_QUERY_BYTES = 256 << 20  # of an array of queries and their lists, which are searched for at once


@dataclass(frozen=True)
class ShardedIndex:
    """The client's handle of an index. The shards stay in their files or on their workers."""

    spec: IndexSpec
    scratch: ScratchFolder | None  # None for shards in memory
    space: IndexSpace
    quantizer: CoarseQuantizer
    sample: QuerySample  # of its rows
    shards: Sequence[Any]

    @classmethod
    def build(
        cls,
        executor: Executor,
        spec: IndexSpec,
        parts: Sequence[Any],
        read: ReadPart,
        scratch: ScratchFolder | None = None,
        space: IndexSpace | None = None,
    ) -> ShardedIndex:
        """Divide the rows that `read` gives for each part among shards."""
        space, quantizer, sample = fit_quantizer(executor, spec, parts, read, space)
        shuffle = shuffle_in(scratch, "rows")
        router = Router(space, quantizer, exact=not spec.misses)
        by_shard = enumerate(shuffle_to_shards(executor, shuffle, parts, read, router))
        shards: list[Any]
        if scratch and isinstance(shuffle, FileShuffle):
            shards = [
                FileShard(shuffle, rows, scratch.below(f"shard-{at}"), spec.seed)
                for at, rows in by_shard
            ]
        else:
            shards = executor.persist([call(_in_memory, rows, spec.seed) for _, rows in by_shard])
        return cls(spec, scratch, space, quantizer, sample, shards)

    @classmethod
    def of_array(cls, X: Any, metric: Metric, k: int, recall: float, seed: int) -> ShardedIndex:
        """Index a NumPy array, or a Dask array with known chunks of whole rows, in memory.

        A row's key is its position in the array.
        """
        spec = IndexSpec(len(X), X.shape[1], metric, k, recall, seed)
        if isinstance(X, np.ndarray):
            spec = replace(spec, min_shard_rows=_NUMPY_SHARD_ROWS)
            blocks, starts = [X], [0]
        else:
            blocks, starts = X.to_delayed().ravel(), np.cumsum([0, *X.chunks[0][:-1]]).tolist()
        parts = [call(_numbered, *it) for it in zip(blocks, starts, strict=True)]
        return cls.build(executor_for(X), spec, parts, _as_given)

    @property
    def shard_count(self) -> int:
        return len(self.shards)

    def self_join(
        self,
        executor: Executor,
        finish: Finish | None,
        k: int,
        visit: Visit | None = None,
        *,
        uses_up: bool = False,
    ) -> Joined:
        """Find each row's k nearest other rows. See `knn_join`.

        If it `uses_up` an index in files, the vectors are removed to make room for the lists.
        """
        misses = replace(self.spec, neighbors=k).misses
        sample = self.sample if visit or self.shard_count > 1 else None
        scratch = self.scratch.below("graph") if self.scratch else None
        join = Join(self.space, self.quantizer, k, misses, sample, scratch)
        after_search = self._remove_vectors if uses_up else lambda: None
        return knn_join(executor, join, self.shards, None, finish, visit, after_search)

    def knn_graph(self, executor: Executor, k: int) -> tuple[Floats, Integers, float]:
        """For the index of an array: (n, min(k, n - 1)) distances and positions, and the recall."""
        shape = self.spec.rows, min(k, self.spec.rows - 1)
        distances, positions = np.empty(shape, np.float32), np.empty(shape, np.int64)
        if not shape[1]:
            return distances, positions, 1.0
        joined = self.self_join(executor, _keep_lists, shape[1])
        for lists in joined.results:
            rows = lists.queries["key"].to_numpy()
            distances[rows] = lists.distances
            positions[rows] = lists.neighbors["key"].to_numpy().reshape(lists.distances.shape)
        if joined.truth is None or joined.listed is None:
            return distances, positions, joined.recall
        return distances, positions, float(recall_of(joined.listed, joined.truth.distances).mean())

    def search(self, executor: Executor, queries: Any, k: int) -> tuple[pa.Table, Floats]:
        """The (q * k) payloads and (q, k) distances of the rows nearest to an array's rows."""
        neighbors, distances = [], []
        for part in spans(len(queries), 1 + _QUERY_BYTES // (4 * self.spec.dims + 24 * k)):
            table = self._router.with_owners(_numbered(np.asarray(queries[part]), 0))
            groups: list[Any] = [None] * self.shard_count
            for shard in table["to"].unique().to_pylist():
                owned = table.filter(table["to"].to_numpy() == shard)
                groups[shard] = _in_memory(owned, self.spec.seed)
            sample = _join_samples(*(_draw(it, len(table)) for it in groups if it))
            join = Join(
                self.space, self.quantizer, k, self.spec.misses, self._if_sharded(sample), None
            )
            shared = [it and share(it) for it in groups]
            found = knn_join(executor, join, self.shards, shared, _keep_lists).results
            back = np.argsort(np.concatenate([it.queries["key"] for it in found]))
            entries = (back[:, None] * k + np.arange(k)).reshape(-1)
            neighbors.append(pa.concat_tables(it.neighbors for it in found).take(entries))
            distances.append(np.concatenate([it.distances for it in found])[back])
        return pa.concat_tables(neighbors), np.concatenate(distances)

    def search_parts(
        self, executor: Executor, parts: Sequence[Any], read: ReadPart, k: int, finish: Finish
    ) -> list[Any]:
        """Search an index in files for queries that never come to the client.

        Return the results of `finish(number, lists)`, which is called with distinct numbers.
        """
        assert self.scratch, "the queries wait in scratch files"
        shuffle, results = FileShuffle(self.scratch.files, f"{self.scratch.path}/queries"), []
        by_shard = shuffle_to_shards(executor, shuffle, parts, read, self._router)
        # The queries may outnumber a shard's rows many times over, so they come in batches.
        batches = ceil(max(it.rows for it in by_shard) / self.spec.shard_rows)
        for batch in range(batches):
            shares = [it.part(batch, batches) for it in by_shard]
            groups = [FileShard(shuffle, it, self.scratch, 0) if it.rows else None for it in shares]
            draws = [call(_draw, it, sum(it.rows for it in shares)) for it in groups if it]
            if not draws:
                continue
            sample = self._if_sharded(_join_samples(*executor.compute(draws)))
            scratch = self.scratch.below(f"batch-{batch}")
            join = Join(self.space, self.quantizer, k, self.spec.misses, sample, scratch)
            step = partial(_renumbered, finish, batch * self.shard_count)
            results += knn_join(executor, join, self.shards, groups, step).results
        return results

    @property
    def _router(self) -> Router:
        return Router(self.space, self.quantizer, exact=not self.spec.misses)

    def _remove_vectors(self) -> None:
        if self.scratch:
            self.scratch.files.remove(f"{self.scratch.path}/rows")

    def _if_sharded(self, sample: QuerySample) -> QuerySample | None:
        return sample if self.shard_count > 1 else None


def executor_for(X: Any) -> Executor:
    """A NumPy array is indexed in this process, where the kernels' own threads share the work."""
    return Executor(scheduler="sync" if isinstance(X, np.ndarray) else None)


def knn_graph(
    vectors: Floats, metric: Metric, k: int, recall: float, seed: int
) -> tuple[Floats, Integers]:
    """The (n, min(k, n - 1)) distances and positions of each row's nearest other rows."""
    with threads(thread_count()):
        index = ShardedIndex.of_array(vectors, metric, k, recall, seed)
        return index.knn_graph(executor_for(vectors), k)[:2]


def _numbered(block: Any, start: int) -> IndexRows:
    return IndexRows(pa.table({"key": np.arange(start, start + len(block))}), block)


def _as_given(rows: IndexRows) -> IndexRows:
    return rows


def _in_memory(table: pa.Table, seed: int) -> MemoryShard:
    return MemoryShard(ShardVectors.of(table), seed)


def _draw(queries: Shard, total: int) -> QuerySample:
    """One shard's part of a sample of all `total` queries."""
    rows = queries.load()
    keys = rows.payload["key"].to_numpy()
    drawn = hash_uniform(keys, 0) <= SAMPLE_ROWS / total
    return QuerySample(keys[drawn], rows.vectors[drawn])


def _join_samples(*samples: QuerySample) -> QuerySample:
    keys = np.concatenate([it.keys for it in samples])
    order = np.argsort(keys)
    return QuerySample(keys[order], np.concatenate([it.vectors for it in samples])[order])


def _keep_lists(number: int, lists: NeighborLists) -> NeighborLists:
    return lists


def _renumbered(finish: Finish, first: int, number: int, lists: NeighborLists) -> Any:
    return finish(first + number, lists)
