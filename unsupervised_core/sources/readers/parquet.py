"""Reads a Parquet file, a bounded number of rows at a time."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from unsupervised_core.errors import InputError
from unsupervised_core.job import Job
from unsupervised_core.limits import MAX_COLUMNS, MAX_NESTING, MAX_ROW_BYTES
from unsupervised_core.sources import packing, streams
from unsupervised_core.sources.columns import cells, numbers
from unsupervised_core.sources.records import (
    BATCH_ROWS,
    CHUNK_BYTES,
    Expected,
    InputFile,
    Part,
    Rows,
)

# Nested values may decode to far more than the file says, so a few rows are measured.
_PROBE_ROWS = 64
_WORST_BYTES = 8 * CHUNK_BYTES  # of a batch in which each row has its dictionary's longest text
_LONG_ROW_BYTES = 1024  # Shorter rows may repeat without limit, as those of sorted tables do.

# With a buffer and no read-ahead, a row group is decoded page by page.
_open = partial(
    pq.ParquetFile,
    buffer_size=1 << 20,
    pre_buffer=False,
    page_checksum_verification=True,
    coerce_int96_timestamp_unit="us",  # nanoseconds wrap around after the year 2262
)


def read_footer(stream: IO[bytes]) -> pq.FileMetaData:
    return _open(stream).metadata


def row_groups(metadata: pq.FileMetaData) -> list[pq.RowGroupMetaData]:
    """Ask these for no column's details: Arrow aborts the process where those are damaged."""
    return list(map(metadata.row_group, range(metadata.num_row_groups)))


def scan(part: Part, job: Job, _: Expected) -> Iterator[Rows]:
    with packing.open_seekable(part.file) as stream:
        streams.check_unchanged(part)
        _check_types(file := _open(stream), part.file)
        _check_sizes(row_groups(file.metadata), part.file)
        stretch, unpacked = slice(part.start, part.stop), 0
        for rows in chunks(stream, file.metadata, stretch, part.first_row, part.rows):
            columns = rows.table.columns
            size = sum(
                it.nbytes for it in columns if it.type == pa.string() or cells.is_binary(it.type)
            )
            unpacked += size if size > _LONG_ROW_BYTES * len(rows.table) else 0
            packing.check_expansion(part.file, unpacked)
            yield rows


def chunks(
    stream: IO[bytes],
    footer: pq.FileMetaData,
    stretch: slice,
    first: int,
    only: range | None = None,
) -> Iterator[Rows]:
    """The rows of a stretch of row groups, numbered from `first`."""
    only, file = only or range(sys.maxsize), _open(stream, metadata=footer)
    groups = range(file.num_row_groups)[stretch]
    filled = [group for group in groups if file.metadata.row_group(group).num_rows > 0]
    if not filled:
        yield Rows(_plain_table(file.schema_arrow.empty_table()), np.arange(0))
        return
    for batch in _batches(stream, file, filled):
        start, stop = max(first, only.start), min(first + len(batch), only.stop)
        if start < stop:
            yield Rows(_plain_table(batch[start - first : stop - first]), np.arange(start, stop))
        first += len(batch)
        if first >= only.stop:
            return


def _check_types(parquet: pq.ParquetFile, file: InputFile) -> None:
    if parquet.metadata.num_columns > MAX_COLUMNS:
        raise InputError(f"{file.source} has more than {MAX_COLUMNS:,} columns. Put items in rows.")
    level = parquet.schema_arrow.types
    for _ in range(MAX_NESTING):
        level = [kind.field(i).type for kind in level for i in range(kind.num_fields)]
    if level:
        raise InputError(
            f"{file.source} has a column that is nested more than {MAX_NESTING} deep. "
            "Save the table without it."
        )


def _check_sizes(groups: list[pq.RowGroupMetaData], file: InputFile) -> None:
    if any(group.total_byte_size > MAX_ROW_BYTES * max(1, group.num_rows) for group in groups):
        raise InputError(
            f"{file.source} has rows of more than {MAX_ROW_BYTES >> 20} MiB. "
            "Check that each row is one item."
        )
    packing.check_expansion(file, sum(group.total_byte_size for group in groups))


def _batches(
    stream: IO[bytes], file: pq.ParquetFile, groups: list[int]
) -> Iterator[pa.RecordBatch]:
    """Small row groups are read together, and a batch that turns out large is cut."""
    leaves = map(file.schema.column, range(len(file.schema)))
    texts = [it.path for it in leaves if it.physical_type == "BYTE_ARRAY" and it.path == it.name]
    coded = _open(stream, metadata=file.metadata, read_dictionary=texts)
    ends = np.cumsum([file.metadata.row_group(group).total_byte_size for group in groups])
    for run in np.split(np.array(groups), np.flatnonzero(np.diff(ends // CHUNK_BYTES)) + 1):
        longest = max(_longest_row(coded, group, texts) for group in run.tolist())
        rows = _chunk_rows(file, run.tolist(), _WORST_BYTES // max(1, longest))
        for batch in file.iter_batches(rows, run.tolist(), use_threads=False):
            pieces = max(1, batch.nbytes // CHUNK_BYTES)
            step = max(1, len(batch) // pieces)
            yield from (batch[start : start + step] for start in range(0, len(batch), step))


def _longest_row(coded: pq.ParquetFile, group: int, texts: list[str]) -> int:
    """A row group's dictionaries come whole with its first row."""
    with suppress(OSError):  # Some encodings give none. Damage shows when the rows are read.
        for first in coded.iter_batches(1, [group], texts, use_threads=False) if texts else ():
            found = (it.dictionary for it in first.columns if pa.types.is_dictionary(it.type))
            return sum(pc.max(pc.binary_length(it)).as_py() or 0 for it in found)
    return 0


def _chunk_rows(file: pq.ParquetFile, groups: list[int], most: int) -> int:
    stored = map(file.metadata.row_group, groups)
    row_bytes = max(1, *(group.total_byte_size / group.num_rows for group in stored))
    rows = max(1, min(_PROBE_ROWS, most, int(CHUNK_BYTES / row_bytes)))
    if not (probe := next(file.iter_batches(rows, groups[:1], use_threads=False), None)):
        raise OSError("it has fewer rows than it says")
    row_bytes = max(row_bytes, probe.nbytes / len(probe))
    return max(1, min(BATCH_ROWS, most, int(CHUNK_BYTES / row_bytes)))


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
