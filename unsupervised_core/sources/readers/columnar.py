"""Reads Parquet files and NumPy arrays, a bounded number of rows at a time."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from tokenize import TokenError
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from unsupervised_core.errors import InputError
from unsupervised_core.job import Job
from unsupervised_core.sources import streams
from unsupervised_core.sources.columns import cells, numbers, vectors
from unsupervised_core.sources.records import (
    BATCH_ROWS,
    CHUNK_BYTES,
    Expected,
    InputFile,
    Part,
    Rows,
)

# A dictionary of long values decodes to far more than the file says, so a few rows are measured.
_PROBE_ROWS = 64


@contextmanager
def open_parquet(url: str) -> Iterator[pq.ParquetFile]:
    with streams.open_raw(url) as stream:
        # With a buffer and no read-ahead, a row group is decoded page by page.
        yield pq.ParquetFile(
            stream,
            buffer_size=1 << 20,
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",  # nanoseconds wrap around after the year 2262
        )


def scan_parquet(part: Part, job: Job, _: Expected) -> Iterator[Rows]:
    with open_parquet(part.file.url) as parquet:
        streams.check_unchanged(part)
        yield from chunks(parquet, slice(part.start, part.stop), part.first_row, part.rows)


def chunks(
    parquet: pq.ParquetFile, stretch: slice, first: int, only: range | None = None
) -> Iterator[Rows]:
    """The rows of a stretch of row groups, numbered from `first`."""
    only = only or range(sys.maxsize)
    groups = range(parquet.num_row_groups)[stretch]
    filled = [group for group in groups if parquet.metadata.row_group(group).num_rows]
    if not filled:
        yield Rows(_plain_table(parquet.schema_arrow.empty_table()), np.arange(0))
        return
    for batch in parquet.iter_batches(_chunk_rows(parquet, filled), filled, use_threads=False):
        start, stop = max(first, only.start), min(first + len(batch), only.stop)
        if start < stop:
            yield Rows(_plain_table(batch[start - first : stop - first]), np.arange(start, stop))
        first += len(batch)
        if first >= only.stop:
            return


def _chunk_rows(parquet: pq.ParquetFile, groups: list[int]) -> int:
    probe = next(parquet.iter_batches(_PROBE_ROWS, groups[:1], use_threads=False))
    stored = (parquet.metadata.row_group(group) for group in groups)
    row_bytes = max(probe.nbytes / len(probe), *(g.total_byte_size / g.num_rows for g in stored))
    return max(1, min(BATCH_ROWS, int(CHUNK_BYTES / max(1, row_bytes))))


def _plain_table(batch: pa.RecordBatch | pa.Table) -> pa.Table:
    pairs = [
        pair
        for name, column in zip(batch.column_names, batch.columns, strict=True)
        for pair in _plain(
            name, column if isinstance(column, pa.Array) else column.combine_chunks()
        )
    ]
    return pa.table([array for _, array in pairs], cells.unique_names(name for name, _ in pairs))


def _plain(name: str, array: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    """Undo the ways in which writers wrap a column. A struct gives a column for each field."""
    kind = array.type
    if isinstance(kind, pa.UuidType):
        yield name, pa.array(map(cells.cell_text, array.to_pylist()), pa.string())
    elif isinstance(kind, pa.BaseExtensionType):
        yield from _plain(name, array.storage)
    elif pa.types.is_dictionary(kind):
        yield from _plain(name, array.dictionary_decode())
    elif pa.types.is_struct(kind) and not cells.is_image_struct(kind):
        for field, child in zip(kind, array.flatten(), strict=True):
            yield from _plain(f"{name}.{field.name}", child)
    elif kind in (pa.string(), pa.large_string(), pa.string_view()):
        # Through bytes, since Parquet does not check that its text is UTF-8.
        yield name, cells.as_text(array.cast(pa.large_binary()))
    elif pa.types.is_duration(kind):  # in seconds, which every export can hold
        yield name, pa.array(numbers.seconds(array), from_pandas=True)
    elif pa.types.is_binary_view(kind):
        yield name, array.cast(pa.large_binary())
    else:
        yield name, array.cast(pa.float32()) if pa.types.is_float16(kind) else array


@dataclass(frozen=True)
class ArrayHeader:
    """What a .npy file says of itself. Each entry of its first axis is a vector."""

    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype
    offset: int

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize


def array_header(stream: IO[bytes], file: InputFile) -> ArrayHeader:
    npy = np.lib.format
    try:
        is_first = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
        shape, fortran, dtype = read_header(stream)
    except (ValueError, SyntaxError, TypeError, TokenError) as error:
        raise OSError("it is not a NumPy array") from error
    if dtype.kind not in "fiub" or not shape:
        raise InputError(
            f"{file.source} holds {dtype} values in the shape {shape}, and not rows of numbers. "
            "Save an array of numbers with a row for each item."
        )
    if not 1 <= (dims := math.prod(shape[1:])) <= vectors.MAX_DIMS:
        raise InputError(
            f"{file.source} has {dims:,} numbers in a row, and a vector may have from 1 to "
            f"{vectors.MAX_DIMS:,}. Check that each row is one item."
        )
    header = ArrayHeader(shape, fortran, dtype, stream.tell())
    if stream.seek(0, 2) != header.offset + shape[0] * header.row_bytes:
        raise OSError("it is cut off, or holds more than one array")
    return header


def scan_array(part: Part, job: Job, _: Expected) -> Iterator[Rows]:
    with streams.open_raw(part.file.url) as stream:
        streams.check_unchanged(part)
        header = array_header(stream, part.file)
        total, *inner = header.shape
        dims, item = math.prod(inner), header.dtype.itemsize
        size = max(1, min(BATCH_ROWS, CHUNK_BYTES // (dims * max(4, item))))
        stop = total if part.stop is None else part.stop

        def values(position: int, count: int) -> np.ndarray:
            stream.seek(header.offset + position * item)
            if len(data := stream.read(count * item)) < count * item:
                raise streams.changed(part.file)
            return np.frombuffer(data, header.dtype)

        for first in range(part.start, stop, size):
            count = min(size, stop - first)
            if header.fortran:
                columns = np.stack([values(i * total + first, count) for i in range(dims)])
                block = columns.T.reshape((count, *inner), order="F")
            else:
                block = values(first * dims, count * dims)
            wide = np.float64 if item > 4 else np.float32
            matrix = np.ascontiguousarray(block.reshape(count, dims), wide)
            table = pa.table({"vector": vectors.as_column(matrix)})
            yield Rows(table, np.arange(first, first + count))
