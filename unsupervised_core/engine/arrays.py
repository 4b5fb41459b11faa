"""Map a step over the rows of a Dask or NumPy array, chunk by chunk, and reduce the results."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar
from uuid import uuid4

import dask
import numpy as np
from dask.delayed import Delayed, delayed
from dask.system import CPU_COUNT
from numpy.typing import NDArray

from unsupervised_core.numerics.threads import each, spans, threads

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
    """Run a step on every chunk, and merge the results in a tree that the chunks alone shape."""
    if isinstance(X, np.ndarray):
        return _reduce_here(X, _spans(X), step, merge)
    shared = _task("step", partial, step)  # one copy of the step's arrays for each worker
    level = [_task("map", _call, shared, chunk) for chunk, _ in _chunks(X)]
    while len(level) > 1:
        level = [_task("merge", merge, level[group]) for group in spans(len(level), _FAN_IN)]
    return level[0].compute()


def fold(X: Array, step: Callable[[Result, NDArray[Any]], Result], state: Result) -> Result:
    """Pass a state through the chunks in their order, with one chunk in memory at a time."""
    if isinstance(X, np.ndarray):
        return step(state, X)
    for chunk, _ in _chunks(X):
        state = _task("fold", partial(step, state), chunk).compute()
    return state


def map_rows(X: Array, step: Callable[[NDArray[Any]], NDArray[Any]], like: NDArray[Any]) -> Array:
    """Map each row to one shaped and typed as those of `like`. A Dask array stays lazy."""
    if isinstance(X, np.ndarray):
        with threads(thread_count()):
            return np.concatenate(each(lambda rows: step(X[rows]), _spans(X)))
    chunks = (X.chunks[0], *((length,) for length in like.shape[1:]))
    dropped = [1] * (like.ndim == 1)
    name = f"map-{uuid4().hex}"
    return X.map_blocks(step, chunks=chunks, drop_axis=dropped, meta=like[:0], name=name)


def on_sample(X: Array, size: int, seed: int, step: Callable[[NDArray[Any]], Result]) -> Result:
    """Run a step on `size` rows drawn from all chunks, in their order, where the data is.

    The rows depend on the seed and the array's length alone, and never visit a cluster's client.
    """
    whole = size >= len(X)
    picks = np.arange(len(X)) if whole else _draw(len(X), size, seed)
    if isinstance(X, np.ndarray):
        return step(X if whole else X[picks])
    parts = []
    for chunk, rows in _chunks(X):
        first, last = np.searchsorted(picks, [rows.start, rows.stop])
        if first < last:
            places = (picks[first:last] - rows.start).astype(np.uint32)
            parts.append(chunk if whole else _task("sample", np.take, chunk, places, 0))
    return _task("train", _on_joined, partial(step), parts).compute()


def _draw(n_rows: int, size: int, seed: int) -> NDArray[np.int64]:
    """One row from each of `size` even stretches, in memory that does not grow with the array."""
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


def _task(name: str, function: Callable[..., Any], *arguments: Any) -> Delayed:
    return delayed(function, name=name)(*arguments, dask_key_name=f"{name}-{uuid4().hex}")


def _call(step: Callable[[NDArray[Any]], Result], chunk: NDArray[Any]) -> Result:
    return step(chunk)


def _on_joined(step: Callable[[NDArray[Any]], Result], parts: list[NDArray[Any]]) -> Result:
    with threads(thread_count()):
        return step(parts[0] if len(parts) == 1 else np.concatenate(parts))


def _reduce_here(
    X: NDArray[Any],
    chunks: list[slice],
    step: Callable[[NDArray[Any]], Result],
    merge: Callable[[Sequence[Result]], Result],
) -> Result:
    """Merge after each wave of chunks, so that few results are held at once."""
    done: list[Result] = []
    for wave in spans(len(chunks), 4 * _FAN_IN):
        done = [merge(done + each(lambda rows: step(X[rows]), chunks[wave]))]
    return done[0]
