"""Map and reduce over the rows of a Dask or NumPy array, chunk by chunk.

An algorithm that is written with these functions has one implementation for both kinds of array.
A Dask array's chunks become tasks, and a NumPy array's are spread over this process's threads.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar
from uuid import uuid4

import dask
import numpy as np
from dask.delayed import Delayed
from dask.system import CPU_COUNT
from numpy.typing import NDArray

from unsupervised_core.engine.devices.routing import device_call, on_device, routed
from unsupervised_core.engine.tasks import call, share, tree_reduce
from unsupervised_core.numerics.threads import parallel_map, spans, threads

Array: TypeAlias = Any  # (n, d): a numpy.ndarray, or a dask.array.Array chunked by rows alone
Result = TypeVar("Result")

_CHUNK_ROWS, _CHUNK_VALUES = 65_536, 2**23
_FAN_IN = 4  # results that one task merges; more would hold more of them in memory


def chunk_rows(dims: int) -> int:
    """The rows of a chunk of about 32 MB."""
    return min(_CHUNK_ROWS, _CHUNK_VALUES // dims + 1)


def thread_count() -> int:
    """The threads that this process may use: its Dask worker's, or Dask's `num_workers`."""
    if "distributed" in sys.modules:
        try:
            return int(sys.modules["distributed"].get_worker().state.nthreads)
        except ValueError:
            pass  # not inside a task
    return int(dask.config.get("num_workers", None) or CPU_COUNT)


def map_reduce(
    X: Array, step: Callable[[NDArray[Any]], Result], merge: Callable[[Sequence[Result]], Result]
) -> Result:
    """Run a step on every chunk, and merge the results in an order that the chunks alone decide."""
    if isinstance(X, np.ndarray):
        chunks, merged = _spans(X), list[Result]()
        for batch in spans(len(chunks), 4 * _FAN_IN):  # so that few results are held at once
            merged = [merge(merged + parallel_map(lambda rows: step(X[rows]), chunks[batch]))]
        return merged[0]
    shared = share(partial(step))  # one copy of the step's arrays for each worker
    results = [device_call(operator.call, shared, chunk) for chunk, _ in _chunks(X)]
    return tree_reduce(partial(_merge, merge), results, _FAN_IN).compute()


def fold(X: Array, step: Callable[[Result, NDArray[Any]], Result], state: Result) -> Result:
    """Pass a state through the chunks in their order, with one chunk in memory at a time."""
    if isinstance(X, np.ndarray):
        return step(state, X)
    for chunk, _ in _chunks(X):
        state = call(operator.call, partial(step, state), chunk).compute()
    return state


def map_rows(X: Array, step: Callable[[NDArray[Any]], NDArray[Any]], like: NDArray[Any]) -> Array:
    """Map each row to one shaped and typed as those of `like`. A Dask array stays lazy."""
    if isinstance(X, np.ndarray):
        with threads(thread_count()):
            return np.concatenate(parallel_map(lambda rows: step(X[rows]), _spans(X)))
    chunks = (X.chunks[0], *((length,) for length in like.shape[1:]))
    dropped = [1] * (like.ndim == 1)
    name = f"map-{uuid4().hex}"
    with routed():
        step = on_device(step)
        return X.map_blocks(step, chunks=chunks, drop_axis=dropped, meta=like[:0], name=name)


def on_sample(X: Array, size: int, seed: int, step: Callable[[NDArray[Any]], Result]) -> Result:
    """Run a step on `size` rows drawn from all chunks, in their order, where the data is.

    The rows depend on the seed and the array's length alone, and never visit a cluster's client.
    """
    whole = size >= len(X)
    picks = np.arange(len(X)) if whole else stratified_sample(len(X), size, seed)
    if isinstance(X, np.ndarray):
        return step(X if whole else X[picks])
    parts = []
    for chunk, rows in _chunks(X):
        first, last = np.searchsorted(picks, [rows.start, rows.stop])
        if first < last:
            positions = (picks[first:last] - rows.start).astype(np.uint32)
            parts.append(chunk if whole else call(np.take, chunk, positions, 0))
    return device_call(_train, partial(step), *parts).compute()


def stratified_sample(n_rows: int, size: int, seed: int) -> NDArray[np.int64]:
    """One row from each of `size` equal strata, in memory that does not grow with the array."""
    edges = (np.arange(size + 1) * (n_rows / size)).astype(np.int64)
    edges[-1] = n_rows
    return np.random.default_rng([seed, 0]).integers(edges[:-1], edges[1:])


def _spans(X: NDArray[Any]) -> list[slice]:
    # Smaller than Dask's chunks, since they cost nothing to schedule and threads end more evenly.
    return spans(len(X), chunk_rows(X.shape[1]) // 2 + 1)


def _chunks(X: Array) -> list[tuple[Delayed, slice]]:
    ends = np.cumsum(X.chunks[0]).tolist()
    return [
        (chunk, slice(end - length, end))
        for chunk, length, end in zip(X.to_delayed().ravel(), X.chunks[0], ends, strict=True)
        if length
    ]


def _merge(merge: Callable[[Sequence[Result]], Result], *results: Result) -> Result:
    return merge(results)


def _train(step: Callable[[NDArray[Any]], Result], *parts: NDArray[Any]) -> Result:
    with threads(thread_count()):
        return step(parts[0] if len(parts) == 1 else np.concatenate(parts))
