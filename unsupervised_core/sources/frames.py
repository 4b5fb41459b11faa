"""Data frames and arrays that a program gives as `Job(inputs=...)`.

One in memory is read in the client's process, so it never passes through the scheduler.
Each chunk of a Dask collection is a partition, which a worker computes and reads. Neither has a
version, so each run reads all the rows, and embeds those that have changed.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from unsupervised_core.errors import InputError
from unsupervised_core.job import InMemory, Job
from unsupervised_core.limits import MAX_DIMS
from unsupervised_core.sizes import SIZES
from unsupervised_core.sources.columns import cells
from unsupervised_core.sources.columns.arrow import CHUNK_BYTES
from unsupervised_core.sources.protocol import Listed, Partition, ReadOptions
from unsupervised_core.store.arrays import to_column

_FIRST_ROWS = 1024  # by whose size the later batches are cut


@dataclass(frozen=True)
class Frame(Partition):
    """A pandas or Polars frame, an Arrow table or an array."""

    data: Any = field(repr=False, compare=False)

    def read(self, options: ReadOptions) -> Iterator[pa.Table]:
        start, step = 0, _FIRST_ROWS
        while start < len(self.data):
            rows = getattr(self.data, "iloc", self.data)[start : start + step]
            yield (table := _as_arrow(rows, options))
            start += step
            step = max(1, min(SIZES.batch_rows, len(table) * CHUNK_BYTES // max(1, table.nbytes)))

    def estimate_rows(self, options: ReadOptions) -> int:
        return len(self.data)


@dataclass(frozen=True)
class Chunk(Partition):
    """A chunk of a Dask collection."""

    def read(self, options: ReadOptions) -> Iterator[pa.Table]:
        if not _is_lazy(self.lazy):
            yield from Frame(self.name, None, 0, self.lazy).read(options)
            return
        # The client takes a sample, so it fetches little more than it goes on to ask for.
        start, stop, lazy = 0, _FIRST_ROWS, self.lazy if self.is_matrix else self.lazy.iloc
        while len(rows := lazy[start:stop].compute()):
            yield _as_arrow(rows, options)
            if len(rows) < stop - start:
                return
            start, stop = stop, 8 * stop


def open_frame(location: str, job: Job) -> Listed | None:
    if not isinstance(location, InMemory):
        return None
    data, name = location.data, str(location)
    if hasattr(type(data), "collect"):  # a lazy frame of Polars
        data = data.collect()
    is_matrix = not hasattr(type(data), "columns")
    if is_matrix and not _is_lazy(data):
        data = np.asarray(data)
    if is_matrix:
        _check_array(data, name)
    # A relative path in a cell starts at the working directory.
    facts: dict[str, Any] = {"url": f"{Path.cwd()}/{name}", "is_matrix": is_matrix}
    size = SIZES.read_task_bytes  # a task each
    if not _is_lazy(data):
        if not (is_matrix or hasattr(data, "iloc") or hasattr(data, "slice")):
            data = pa.table(data)  # such as a DuckDB relation
        return Listed([Frame(name, None, size, data, is_on_client=True, **facts)])
    if is_matrix:
        data = data.rechunk(dict.fromkeys(range(1, data.ndim), -1))
    chunks = enumerate(data.to_delayed().ravel() if is_matrix else data.to_delayed())
    return Listed([Chunk(f"{name}[{at}]", None, size, lazy=it, **facts) for at, it in chunks])


def _is_lazy(data: Any) -> bool:
    return hasattr(type(data), "__dask_graph__")


def _check_array(array: Any, name: str) -> None:
    dims = prod(array.shape[1:])
    if array.dtype.kind not in "fiub" or not 1 <= dims <= MAX_DIMS:
        raise InputError(
            f"{name} holds {array.dtype} values in the shape {array.shape}. Give a data frame, or "
            f"a dense array with a row of up to {MAX_DIMS:,} numbers for each item."
        )


def _as_arrow(rows: Any, options: ReadOptions) -> pa.Table:
    if isinstance(rows, np.ndarray):
        wide: Any = np.float64 if rows.dtype.itemsize > 4 else np.float32
        return pa.table({"vector": to_column(np.asarray(rows, wide).reshape(len(rows), -1))})
    if not hasattr(rows, "iloc"):
        return rows.to_arrow() if hasattr(rows, "to_arrow") else pa.table(rows)
    if any(rows.index.names) or rows.index.dtype.kind not in "iu":  # else it only numbers the rows
        rows = rows.reset_index(allow_duplicates=True)
    names = list(map(str, rows.columns))
    are_labels = (cells.name_key(name) == options.label_column for name in names)
    return pa.table(list(map(_from_pandas, (it for _, it in rows.items()), are_labels)), names)


def _from_pandas(series: Any, are_labels: bool) -> pa.Array:
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):  # cells of several types
        values = series.astype(object).where(series.notna(), None).tolist()
        return cells.column_of(values, are_labels=are_labels)
