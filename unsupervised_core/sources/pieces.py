"""Cuts the input into units of work. The cuts depend on the data alone."""

import io
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from unsupervised_core.job import Job
from unsupervised_core.sources import decoding, packing, selection, streams
from unsupervised_core.sources.readers import (
    archives,
    arrays,
    delimited,
    json_records,
    parquet,
    tables,
)
from unsupervised_core.sources.records import InputFile, Part, Piece
from unsupervised_core.types import Layout

PIECE_BYTES = 32 << 20
PIECE_FILES = 256
# A file of a few huge row groups is read by up to so many tasks. No more, since each must decode
# the rows ahead of its own, which is about a fifth of the work on them.
SHARERS = 4

Sized = tuple[Part, int]


def split(files: Sequence[InputFile], layout: Layout, job: Job) -> list[Piece]:
    """Group small files and cut big ones, in input order."""
    files = selection.chosen(files, selection.family_of(layout))
    ids = selection.path_ids(files, layout) if layout.ids == "path" else [""] * len(files)
    pieces: list[Piece] = []
    parts: list[Part] = []
    total = 0
    for file, name in zip(files, ids, strict=True):
        with streams.reading(file):
            stretches = list(_stretches(Part(file, name), layout, job))
        for part, size in stretches if len(stretches) > 1 else [(Part(file, name), file.size)]:
            if parts and (total + size > PIECE_BYTES or len(parts) >= PIECE_FILES):
                pieces.append(Piece(tuple(parts), total))
                parts, total = [], 0
            parts.append(part)
            total += size
    return [*pieces, Piece(tuple(parts), total)] if parts else pieces


def _stretches(whole: Part, layout: Layout, job: Job) -> Iterable[Sized]:
    """The stretches that a file can be read in; none where it must be read from its start."""
    file = whole.file
    if file.size <= PIECE_BYTES or file.zipped or streams.is_web(file.url):
        return ()
    if file.format == "parquet":
        with streams.open_raw(file.url) as stream:
            groups = parquet.row_groups(parquet.read_footer(stream))
        total = max(1, sum(group.total_byte_size for group in groups))
        units = [(g.total_byte_size * file.size // total, g.num_rows) for g in groups]
        runs = _runs(whole, units)
        ends = [*(part.first_row for part, _ in runs[1:]), sum(rows for _, rows in units)]
        ways = max(1, SHARERS // len(runs))
        return [it for run, end in zip(runs, ends, strict=True) for it in _shares(*run, end, ways)]
    if file.format == "archive" and archives.is_zip(file.name):
        with streams.open_raw(file.url) as stream, packing.open_zip(stream) as archive:
            return _runs(whole, [(info.compress_size, 1) for info in archive.infolist()])
    if file.format == "array" and layout.ids != "path":
        with streams.open_raw(file.url) as stream:
            array = arrays.open_array(stream, file)
        step, rows = max(1, PIECE_BYTES // array.row_bytes), array.shape[0]
        ranges = ((start, min(start + step, rows)) for start in range(0, rows, step))
        return [(Part(file, "", a, b), (b - a) * array.row_bytes) for a, b in ranges]
    # Numbering the rows takes a pass over the bytes, which is cheap only on a local disk.
    is_plain = streams.is_local(file.url) and not packing.compression_of(file.name)
    if not is_plain or layout.ids == "path" or decoding.codec(job.encoding) != decoding.UTF8:
        return ()
    if file.format == "json":
        return _lines(file, None, 0) if json_records.has_lines(file, job) else ()
    if file.format in ("delimited", "document"):
        found = delimited.inspect(file, job, tables.expected_by(job, layout))
        if found and not found[0].escape and found[0].separator.isascii():
            return _lines(file, found[0], found[1].skip)
    return ()


def _runs(whole: Part, units: Sequence[tuple[int, int]]) -> list[Sized]:
    """Join units, each with its bytes and rows, into runs of about a piece's size."""
    runs, start, first, size, rows = [], 0, 0, 0, 0
    for position, (unit_size, unit_rows) in enumerate(units):
        if size and size + unit_size > PIECE_BYTES:
            runs.append((Part(whole.file, whole.id, start, position, first), size))
            start, first, size = position, rows, 0
        size, rows = size + unit_size, rows + unit_rows
    return [*runs, (Part(whole.file, whole.id, start, len(units), first), size)]


def _shares(part: Part, size: int, end: int, most: int) -> list[Sized]:
    """Cut a run of row groups that is far larger than a piece."""
    rows = range(part.first_row, end)
    ways = min(most, size // (2 * PIECE_BYTES), len(rows))
    if ways < 2:
        return [(part, size)]
    cuts = pairwise(len(rows) * way // ways for way in range(ways + 1))
    return [(replace(part, rows=rows[start:stop]), size // ways) for start, stop in cuts]


def _lines(file: InputFile, dialect: delimited.Dialect | None, skip: int) -> Iterator[Sized]:
    """Cut between records while their ends are certain. The rest of the file is one stretch."""
    start = first = 0
    with streams.open_raw(file.url) as stream:
        while file.size - start > PIECE_BYTES * 1.25:
            stream.seek(start)
            block = stream.read(PIECE_BYTES)
            ends = _record_ends(block, dialect)
            if len(ends) <= skip:
                break
            size = int(ends[-1]) + 1
            checksum = zlib.crc32(memoryview(block)[:size])
            yield Part(file, "", start, start + size, first, checksum), size
            first += _count_filled(block, ends, dialect, skip)
            start, skip = start + size, 0
    yield Part(file, start=start, first_row=first), file.size - start


def _record_ends(block: bytes, dialect: delimited.Dialect | None) -> np.ndarray:
    """The line feeds that end a record; none if a lone CR or a stray quote leaves a doubt."""
    data = np.frombuffer(block, np.uint8, block.rfind(b"\n") + 1)
    feeds = np.flatnonzero(data == ord("\n"))
    if b"\r" in block and (data[np.flatnonzero(data == ord("\r")) + 1] != ord("\n")).any():
        return feeds[:0]
    if dialect is None or not dialect.quoted or b'"' not in block:
        return feeds
    quotes = np.flatnonzero(data == ord('"'))
    borders = list(f'{dialect.separator}"\r\n'.encode())
    opening = quotes[0::2][quotes[0::2] > (3 if block.startswith(b"\xef\xbb\xbf") else 0)]
    if np.isin(data[opening - 1], borders).all() and np.isin(data[quotes[1::2] + 1], borders).all():
        return feeds[np.searchsorted(quotes, feeds) % 2 == 0]
    return feeds[:0]


def _count_filled(
    block: bytes, ends: np.ndarray, dialect: delimited.Dialect | None, skip: int
) -> int:
    """Count the data rows. Only a record without a letter or digit near its start may be empty."""
    starts, ends = np.concatenate([[0], ends[:-1] + 1])[skip:], ends[skip:]
    data = np.frombuffer(block, np.uint8)
    is_visible = np.array([chr(byte).isalnum() and byte < 128 for byte in range(256)])
    near = data[np.minimum(starts[:, None] + np.arange(4), ends[:, None])]
    count = len(starts)
    for row in np.flatnonzero(~is_visible[near].any(axis=1)):
        text = block[starts[row] : ends[row] + 1].decode("utf-8-sig", "replace")
        if dialect:
            count -= dialect.is_blank(next(delimited.records(io.StringIO(text, ""), dialect)))
        else:
            count -= not text.strip()
    return count
