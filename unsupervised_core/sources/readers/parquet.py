"""Reads a Parquet file, a bounded number of rows at a time."""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from unsupervised_core.errors import InputError
from unsupervised_core.limits import MAX_ROW_BYTES
from unsupervised_core.sizes import SIZES
from unsupervised_core.sources import streams
from unsupervised_core.sources.columns.arrow import (
    CHUNK_BYTES,
    bounded_slices,
    check_schema,
    row_batch,
)
from unsupervised_core.sources.columns.cells import is_binary
from unsupervised_core.sources.files import opening
from unsupervised_core.sources.files.opening import FileRange, InputFile
from unsupervised_core.sources.protocol import ReadOptions, RowBatch

# Nested values may decode to far more than the file says, so a few rows are measured.
_PROBE_ROWS = 64
_WORST_BYTES = 8 * CHUNK_BYTES  # of a batch in which each row has its dictionary's longest text
_LONG_ROW_BYTES = 1024  # Shorter rows may repeat without limit, as those of sorted tables do.
# Of one huge row group. No more, since each task must decode the rows ahead of its own, which is
# about a fifth of the work on them.
_MAX_SHARING_TASKS = 4

Projection = Callable[[pa.RecordBatch], pa.RecordBatch]  # from the stored columns to the wanted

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


def read(file: InputFile, part: FileRange, options: ReadOptions) -> Iterator[RowBatch]:
    with opening.open_seekable(file) as stream:
        opening.check_unchanged(file, part)
        yield from read_stream(stream, file, part)


def read_stream(
    stream: IO[bytes], file: InputFile, part: FileRange, project: Projection | None = None
) -> Iterator[RowBatch]:
    parquet = _open(stream)
    check_schema(parquet.schema_arrow, file.source, parquet.metadata.num_columns)
    _check_sizes(row_groups(parquet.metadata), file)
    unpacked = 0
    for rows in read_range(stream, parquet.metadata, part, project):
        texts = (c for c in rows.table.columns if c.type == pa.string() or is_binary(c.type))
        size = sum(column.nbytes for column in texts)
        unpacked += size if size > _LONG_ROW_BYTES * len(rows.table) else 0
        opening.check_expansion(file, unpacked)
        yield rows


def split(file: InputFile, options: ReadOptions, target_bytes: int) -> Iterator[FileRange]:
    with streams.open_raw(file.url) as stream:
        yield from split_stream(stream, file.size, target_bytes)


def split_stream(stream: IO[bytes], size: int, target_bytes: int) -> Iterator[FileRange]:
    """Cut between row groups, and within those that are far larger than the target."""
    groups = row_groups(read_footer(stream))
    total = max(1, sum(group.total_byte_size for group in groups))
    units = [(it.total_byte_size * size // total, it.num_rows) for it in groups]
    ranges = opening.group_into_ranges(units, target_bytes)
    for part in ranges:
        count = sum(rows for _, rows in units[part.start : part.stop])
        ways = min(_MAX_SHARING_TASKS // len(ranges), part.size // (2 * target_bytes), count)
        if ways < 2:
            yield part
            continue
        for cuts in pairwise(part.first_row + count * way // ways for way in range(ways + 1)):
            yield replace(part, rows=range(*cuts), size=part.size // ways)


def read_range(
    stream: IO[bytes], footer: pq.FileMetaData, part: FileRange, project: Projection | None = None
) -> Iterator[RowBatch]:
    file = _open(stream, metadata=footer)
    first, only = part.first_row, part.rows or range(sys.maxsize)
    groups = range(file.num_row_groups)[part.start : part.stop]
    filled = [group for group in groups if file.metadata.row_group(group).num_rows > 0]
    if not filled:
        yield row_batch(file.schema_arrow.empty_table(), 0)
        return
    for batch in _batches(stream, file, filled):
        start, stop = max(first, only.start), min(first + len(batch), only.stop)
        if start < stop:
            rows = batch[start - first : stop - first]
            yield row_batch(project(rows) if project else rows, start)
        first += len(batch)
        if first >= only.stop:
            return


def _check_sizes(groups: list[pq.RowGroupMetaData], file: InputFile) -> None:
    if any(group.total_byte_size > MAX_ROW_BYTES * max(1, group.num_rows) for group in groups):
        raise InputError(
            f"{file.source} has rows of more than {MAX_ROW_BYTES >> 20} MiB. "
            "Check that each row is one item."
        )
    opening.check_expansion(file, sum(group.total_byte_size for group in groups))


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
            yield from bounded_slices(batch)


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
    return max(1, min(SIZES.batch_rows, most, int(CHUNK_BYTES / row_bytes)))
