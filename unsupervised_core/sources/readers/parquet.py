"""Reads a Parquet file, a bounded number of rows at a time."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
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
from unsupervised_core.types import Integers

# Nested values may decode to far more than the file says, so a few rows are measured.
_PROBE_ROWS = 64
# Writers give up a dictionary at 1 MiB, so a larger column of a row group holds plain values.
_CODED_BYTES = 4 << 20
_VALUE_BYTES = 4  # at least, once decoded

# With a buffer and no read-ahead, a row group is decoded page by page.
_open = partial(
    pq.ParquetFile,
    buffer_size=1 << 20,
    pre_buffer=False,
    page_checksum_verification=True,
    coerce_int96_timestamp_unit="us",  # nanoseconds wrap around after the year 2262
)


def row_groups(stream: IO[bytes]) -> list[pq.RowGroupMetaData]:
    return _groups(_open(stream).metadata)


def scan(part: Part, job: Job, _: Expected) -> Iterator[Rows]:
    with packing.open_seekable(part.file) as stream:
        streams.check_unchanged(part)
        stretch = slice(part.start, part.stop)
        _check_limits(_open(stream), stretch, part.file)
        watch = partial(packing.check_expansion, part.file)
        yield from chunks(stream, stretch, part.first_row, part.rows, watch)


def chunks(
    stream: IO[bytes],
    stretch: slice,
    first: int,
    only: range | None = None,
    watch: Callable[[int], object] = int,
) -> Iterator[Rows]:
    """The rows of a stretch of row groups, numbered from `first`.

    `watch` is told how many bytes of repeated text will have been written out.
    """
    only, metadata = only or range(sys.maxsize), _open(stream).metadata
    numbered = list(enumerate(_groups(metadata)))[stretch]
    filled = {number: group for number, group in numbered if group.num_rows > 0}
    coded = _coded_columns(metadata.schema, list(filled.values()))
    file = _open(stream, metadata=metadata, read_dictionary=coded)
    if not filled:
        yield Rows(_plain_table(file.schema_arrow.empty_table()), np.arange(0))
        return
    total = 0
    for batch in file.iter_batches(_chunk_rows(file, filled), list(filled), use_threads=False):
        ends = _coded_bytes(batch).cumsum()
        watch(total := total + int(ends[-1]))
        cuts = np.flatnonzero(np.diff(ends // CHUNK_BYTES)) + 1
        for low, high in pairwise([0, *cuts.tolist(), len(batch)]):
            start, stop = max(first + low, only.start), min(first + high, only.stop)
            if start < stop:
                table = _plain_table(batch[start - first : stop - first])
                yield Rows(table, np.arange(start, stop))
        first += len(batch)
        if first >= only.stop:
            return


def _groups(metadata: pq.FileMetaData) -> list[pq.RowGroupMetaData]:
    return list(map(metadata.row_group, range(metadata.num_row_groups)))


def _check_limits(parquet: pq.ParquetFile, stretch: slice, file: InputFile) -> None:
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
    groups = [group for group in _groups(parquet.metadata)[stretch] if group.num_rows > 0]
    if groups and _row_bytes(parquet.schema, groups) > MAX_ROW_BYTES:
        raise InputError(
            f"{file.source} has rows of more than {MAX_ROW_BYTES >> 20} MiB. "
            "Check that each row is one item."
        )
    packing.check_expansion(file, sum(group.total_byte_size for group in groups))


def _row_bytes(schema: pq.ParquetSchema, groups: list[pq.RowGroupMetaData]) -> float:
    """The most that a row takes, on a group's average. A run of equal values is stored as one."""
    lists = [i for i in range(len(schema)) if schema.column(i).max_repetition_level]

    def size(group: pq.RowGroupMetaData) -> int:
        values = sum(group.column(i).num_values for i in lists) + group.num_rows * len(schema)
        return max(group.total_byte_size, _VALUE_BYTES * values)

    return max(1, *(size(group) / group.num_rows for group in groups))


def _coded_columns(schema: pq.ParquetSchema, groups: list[pq.RowGroupMetaData]) -> list[int]:
    """The texts that are stored as a dictionary. They stay so until their size is known."""

    def is_coded(chunk: pq.ColumnChunkMetaData) -> bool:
        if not chunk.has_dictionary_page:
            return False
        dictionary = chunk.data_page_offset - chunk.dictionary_page_offset
        is_small = chunk.total_uncompressed_size <= _CODED_BYTES
        return is_small or 2 * dictionary > chunk.total_compressed_size

    return [
        i
        for i, column in enumerate(map(schema.column, range(len(schema))))
        if column.physical_type == "BYTE_ARRAY" and column.path == column.name
        if not column.max_repetition_level and column.logical_type.type in ("STRING", "NONE")
        if any(is_coded(group.column(i)) for group in groups)
    ]


def _coded_bytes(batch: pa.RecordBatch) -> Integers:
    """What each row's texts will take once they are looked up in their dictionaries."""
    sizes = np.zeros(len(batch), np.int64)
    for column in batch.columns:
        if pa.types.is_dictionary(column.type):
            lengths = pc.binary_length(column.dictionary).take(column.indices)
            sizes += lengths.fill_null(0).to_numpy()
    return sizes


def _chunk_rows(file: pq.ParquetFile, groups: dict[int, pq.RowGroupMetaData]) -> int:
    rows = max(1, min(BATCH_ROWS, int(CHUNK_BYTES / _row_bytes(file.schema, [*groups.values()]))))
    for probe in file.iter_batches(min(rows, _PROBE_ROWS), [min(groups)], use_threads=False):
        size = sum(it.nbytes for it in probe.columns if not pa.types.is_dictionary(it.type))
        return max(1, min(rows, CHUNK_BYTES * len(probe) // max(1, size)))
    raise OSError("it has fewer rows than it says")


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
