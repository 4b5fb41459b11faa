"""The rows that a fit passes over: an array, or chunks that the workers load from a store."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from math import ceil
from typing import Any, Protocol, TypeVar

import numpy as np
from dask.delayed import Delayed

from unsupervised_core.clustering.kernels.centroids import Centroids, in_metric
from unsupervised_core.clustering.kernels.lloyd import ClusterStats, cluster_stats, merge_stats
from unsupervised_core.clustering.kernels.repeated_rows import distinct_rows
from unsupervised_core.engine.arrays import (
    Array,
    map_reduce,
    on_sample,
    stratified_sample,
    thread_count,
)
from unsupervised_core.engine.devices.routing import device_call
from unsupervised_core.engine.tasks import call, share, tree_reduce
from unsupervised_core.numerics.threads import spans, threads
from unsupervised_core.types import Integers, Metric, Progress, Reals, no_progress

Result = TypeVar("Result")
Merge = Callable[[Sequence[Result]], Result]

# A task takes several chunks in turn, once there would be more tasks than this.
_TASKS, _MAX_CHUNKS_PER_TASK = 32, 16


class Rows(ABC):
    """The kernels' `RowSet`, which can also be sampled."""

    def __init__(self, shape: tuple[int, int], dtype: Any, metric: Metric, progress: Progress):
        self.shape, self.dtype, self.metric = shape, np.dtype(dtype), metric
        self._progress, self._passes = progress, 0

    @abstractmethod
    def map_reduce(self, step: Callable[[Reals], Result], merge: Merge[Result]) -> Result:
        """Run a step on every chunk, and merge the results in an order that the chunks decide."""

    @abstractmethod
    def on_sample(self, size: int, seed: int, step: Callable[[Reals], Result]) -> Result:
        """Run a step on `size` rows drawn from all chunks, where the data is."""

    def cluster_stats(self, centroids: Centroids) -> ClusterStats:
        stats = self.map_reduce(partial(cluster_stats, centroids=centroids), merge_stats)
        self._passes += 1
        self._progress("Clustering", self._passes, None, "passes")
        return stats

    def count_distinct(self, limit: int) -> int:
        metric = self.metric
        found = self.map_reduce(
            lambda rows: distinct_rows(in_metric(rows, metric), limit),
            lambda parts: distinct_rows(np.concatenate(parts), limit),
        )
        return len(found)


class ArrayRows(Rows):
    def __init__(self, X: Array, metric: Metric, progress: Progress = no_progress):
        super().__init__(X.shape, X.dtype, metric, progress)
        self._array = X

    def map_reduce(self, step: Callable[[Reals], Result], merge: Merge[Result]) -> Result:
        return map_reduce(self._array, step, merge)

    def on_sample(self, size: int, seed: int, step: Callable[[Reals], Result]) -> Result:
        return on_sample(self._array, size, seed, step)


class RowChunk(Protocol):
    """Some of a run's rows, which a worker can load."""

    def rows(self) -> Reals:
        """(n, d) in float32"""

    def old_ids(self) -> Integers:
        """(n,) the cluster id that each row had in the last run, or NEW."""


class StoredRows(Rows):
    """A task loads its own chunks, one at a time, so none stays in memory between passes."""

    def __init__(
        self,
        chunks: Sequence[RowChunk],
        lengths: Sequence[int],
        dims: int,
        metric: Metric,
        progress: Progress = no_progress,
    ):
        super().__init__((sum(lengths), dims), np.float32, metric, progress)
        self._chunks, self._starts = chunks, np.cumsum([0, *lengths])

    def map_reduce(self, step: Callable[[Reals], Result], merge: Merge[Result]) -> Result:
        result: Result = self.reduction(share(partial(step)), merge).compute()
        return result

    def reduction(self, step: Delayed, merge: Merge[Any]) -> Delayed:
        """The task of `map_reduce`, for a step that is itself a task's result."""
        parts = [self._chunks[it] for it in batches(len(self._chunks))]
        tasks = [device_call(_reduce, step, merge, it) for it in parts]
        return tree_reduce(lambda *parts: merge(parts), tasks, fan_in=4)

    def on_sample(self, size: int, seed: int, step: Callable[[Reals], Result]) -> Result:
        parts = self.sampled(size, seed, _take_rows)
        result: Result = device_call(_on_joined, partial(step), *parts).compute()
        return result

    def sampled(self, size: int, seed: int, take: Callable[..., Any]) -> list[Delayed]:
        """Tasks that each return a list of `take(chunk, positions)`, for a uniform sample."""
        picks = stratified_sample(self.shape[0], min(size, self.shape[0]), seed)
        by_chunk = np.split(picks, np.searchsorted(picks, self._starts[1:-1]))
        positions = [(it - self._starts[at]).astype(np.uint32) for at, it in enumerate(by_chunk)]
        return [
            call(_take_each, take, self._chunks[it], positions[it])
            for it in batches(len(self._chunks))
        ]


def batches(chunks: int) -> list[slice]:
    """The chunks of each task. They depend on the number of chunks, and not on the workers."""
    return spans(chunks, min(ceil(chunks / _TASKS), _MAX_CHUNKS_PER_TASK) or 1)


def _reduce(step: Callable[[Reals], Any], merge: Merge[Any], chunks: Sequence[RowChunk]) -> Any:
    result = step(chunks[0].rows())
    for chunk in chunks[1:]:
        result = merge([result, step(chunk.rows())])
    return result


def _take_each(take: Callable[..., Any], chunks: list[RowChunk], positions: list[Integers]) -> Any:
    return list(map(take, chunks, positions))


def _take_rows(chunk: RowChunk, positions: Integers) -> Reals:
    return chunk.rows()[positions]


def _on_joined(step: Callable[[Reals], Result], *parts: list[Reals]) -> Result:
    with threads(thread_count()):
        return step(np.concatenate([rows for part in parts for rows in part]))
