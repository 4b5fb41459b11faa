"""Reads Arrow's IPC formats, a record batch at a time: files, which Feather is too, and streams."""

import os
from collections.abc import Iterator
from typing import IO

import pyarrow as pa

from unsupervised_core.sources.columns.arrow import bounded_slices, check_schema, row_batch
from unsupervised_core.sources.files import opening
from unsupervised_core.sources.files.opening import FileRange, InputFile
from unsupervised_core.sources.protocol import ReadOptions, RowBatch

FILE_START, STREAM_START = b"ARROW1", b"\xff" * 4
_STREAM_END = bytes(4)


def read(file: InputFile, part: FileRange, options: ReadOptions) -> Iterator[RowBatch]:
    with opening.open_seekable(file) as stream:
        yield from read_stream(stream, file)


def read_stream(stream: IO[bytes], file: InputFile | None = None) -> Iterator[RowBatch]:
    """With `file`, it is checked against the limits of an input."""
    first = unpacked = 0
    for batch in _batches(stream):
        batch.validate(full=True)  # Arrow trusts the offsets, and crashes on wrong ones.
        if file:
            check_schema(batch.schema, file.source)
            opening.check_expansion(file, unpacked := unpacked + batch.nbytes)
        for rows in bounded_slices(batch):
            yield row_batch(rows, first)
            first += len(rows)


def _batches(stream: IO[bytes]) -> Iterator[pa.RecordBatch]:
    options = pa.ipc.IpcReadOptions(use_threads=False)
    stream.seek(0)
    if stream.read(len(FILE_START)) == FILE_START:
        reader = pa.ipc.open_file(stream, options=options)
        return map(reader.get_batch, range(reader.num_record_batches))
    # Arrow takes a stream that was cut off between two batches for a whole one.
    stream.seek(max(0, stream.seek(0, os.SEEK_END) - 2 * len(_STREAM_END)))
    if stream.read() != STREAM_START + _STREAM_END:
        raise OSError("it is cut off, or is no Arrow file")
    stream.seek(0)
    return iter(pa.ipc.open_stream(stream, options=options))
