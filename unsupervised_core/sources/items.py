"""Reads a piece into batches of items and rejects."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.job import Job
from unsupervised_core.sources import addresses, archives, cells, contents, streams, tables
from unsupervised_core.sources.listing import format_of
from unsupervised_core.sources.records import (
    BATCH_BYTES,
    BATCH_ROWS,
    CHUNK_BYTES,
    HASH,
    INPUT,
    Batch,
    InputFile,
    Part,
    Piece,
    Rows,
    concat,
    hash_of,
    rejects_table,
)
from unsupervised_core.sources.selection import is_about
from unsupervised_core.types import Layout

# A list of numbers that is longer, on average, is a vector and no cell for people to read.
_BULKY_LIST = 32
_BULKY_BYTES = 1024
_FILES_PER_CHUNK = 4096


def read(piece: Piece, layout: Layout, job: Job) -> Iterator[Batch]:
    """Read a piece. Each of its data rows becomes an item or a reject."""
    if layout.ids == "path":
        return _coalesced(_file_batches(piece, layout, job))
    expected = tables.expected_by(job, layout)
    return _coalesced(
        _row_batch(rows, part.file, layout, job)
        for part in piece.parts
        for rows in tables.scan(part, job, expected)
        if len(rows.table) or rows.broken
    )


def _coalesced(batches: Iterable[Batch]) -> Iterator[Batch]:
    held: list[Batch] = []
    rows = size = 0

    def joined() -> Batch:
        items = concat(batch.items for batch in held)
        rejects = pa.concat_tables(batch.rejects for batch in held)
        return Batch(items.combine_chunks(), rejects.combine_chunks())

    for batch in batches:
        count, weight = len(batch.items) + len(batch.rejects), batch.items.nbytes
        if held and (rows + count > BATCH_ROWS or size + weight > BATCH_BYTES):
            yield joined()
            held, rows, size = [], 0, 0
        held.append(batch)
        rows, size = rows + count, size + weight
    if held:
        yield joined()


def _hash_column(hashes: Sequence[bytes]) -> pa.Array:
    return pa.Array.from_buffers(HASH, len(hashes), [None, pa.py_buffer(b"".join(hashes))])


def _batch(
    sources: pa.Array,
    numbers: np.ndarray,
    ids: pa.Array,
    found: contents.Contents,
    inputs: dict[str, pa.Array],
    layout: Layout,
) -> Batch:
    stored = dict(inputs)
    if layout.kind == "image":
        stored |= {f"\0{i}": field for i, field in enumerate(found.values.flatten())}
    digests = contents.hash_rows(stored, len(numbers), found.hashes)
    columns = {
        "source": sources,
        "row": pa.array(numbers, pa.int64()),
        "id": ids,
        "hash": _hash_column(found.hashes),
        "digest": _hash_column(digests),
        "content": found.values,
    }
    if found.payloads is not None:
        columns["payload"] = found.payloads
    items = pa.table(columns | {INPUT + name: array for name, array in inputs.items()})
    rejects = rejects_table(
        (
            sources[row].as_py(),
            numbers[row],
            ids[row].as_py() or None,
            why,
            hash_of(digests[row] + why.encode()),
        )
        for row, why in sorted(found.faults.items())
    )
    if found.faults:
        keep = np.ones(len(items), bool)
        keep[list(found.faults)] = False
        items = items.filter(keep)
    return Batch(items, rejects)


def _row_batch(rows: Rows, file: InputFile, layout: Layout, job: Job) -> Batch:
    count = len(rows.table)
    found = contents.of_rows(rows, file, layout, job)
    ids = pa.nulls(count, pa.string())
    if layout.id_column:
        (given,) = cells.find_column(rows.table, [layout.id_column])
        if given is None and file.format != "json":
            raise contents.missing_columns(file.source, [layout.id_column], rows.table.column_names)
        ids = ids if given is None else _ids(given)
        empty = pc.equal(pc.utf8_trim_whitespace(ids), "").fill_null(True)
        found.faults.update(dict.fromkeys(pc.indices_nonzero(empty).to_pylist(), "the id is empty"))
    sources = pa.repeat(file.source, count)
    batch = _batch(sources, rows.numbers, ids, found, _inputs(rows.table, layout), layout)
    broken = rejects_table(
        (file.source, line.row, None, line.reason, hash_of(line.text.encode(errors="replace")))
        for line in rows.broken
    )
    return Batch(batch.items, pa.concat_tables([batch.rejects, broken]).sort_by("row"))


def _ids(given: pa.Array) -> pa.Array:
    if not pa.types.is_floating(given.type):
        return cells.as_text(given)
    # Whole numbers become floats where a column has a gap, and Arrow would write them as 1e+10.
    values = (None if value != value else value for value in given.to_pylist())
    texts = (v if v is None else str(int(v)) if v.is_integer() else repr(v) for v in values)
    return pa.array(texts, pa.string())


def _inputs(table: pa.Table, layout: Layout) -> dict[str, pa.Array]:
    """The original columns in types that any export can hold, without the bulky ones."""
    roles = {cells.name_key(column.name): column.role for column in layout.columns}
    inputs = {}
    for name, chunked in zip(table.column_names, table.columns, strict=True):
        array, role = chunked.combine_chunks(), roles.get(cells.name_key(name))
        kind, count = array.type, max(1, len(array) - array.null_count)
        if cells.is_image_struct(kind):
            inputs[name] = cells.as_text(addresses.image_cells(array)[1])
        elif role == "vector" or (cells.is_number_list(kind) and not layout.columns):
            continue
        elif cells.is_number_list(kind):
            if len(array.flatten()) <= _BULKY_LIST * count:
                inputs[name] = cells.as_text(array)
        elif cells.is_binary(kind):
            if role == "text" or (role != "image" and array.nbytes <= _BULKY_BYTES * count):
                inputs[name] = cells.as_text(array)
        else:
            inputs[name] = cells.as_text(array) if pa.types.is_nested(kind) else array
    return inputs


@dataclass(frozen=True)
class _Whole:
    """An item that is a whole file, or a member of an archive."""

    file: InputFile
    row: int
    id: str
    content: Any = None
    hash: bytes = hash_of(b"")
    payload: bytes | None = None
    fault: str | None = None


def _file_batches(piece: Piece, layout: Layout, job: Job) -> Iterator[Batch]:
    size = count = 0

    def chunk_of(whole: _Whole) -> tuple[int, int]:
        nonlocal size, count
        size, count = size + len(whole.payload or whole.content or ""), count + 1
        return size // CHUNK_BYTES, count // _FILES_PER_CHUNK

    wholes = (whole for part in piece.parts for whole in _wholes(part, layout, job))
    for _, group in groupby(wholes, chunk_of):
        chunk = list(group)
        payloads = pa.array([whole.payload for whole in chunk], pa.large_binary())
        found = contents.Contents(
            pa.array([whole.content for whole in chunk], contents.content_type(layout)),
            [whole.hash for whole in chunk],
            {row: whole.fault for row, whole in enumerate(chunk) if whole.fault},
            payloads if payloads.null_count < len(chunk) else None,
        )
        values = [tables.partitions(whole.file) for whole in chunk]
        names = dict.fromkeys(name for partition in values for name in partition)
        yield _batch(
            pa.array([whole.file.source for whole in chunk]),
            np.array([whole.row for whole in chunk]),
            pa.array([whole.id for whole in chunk]),
            found,
            {name: pa.array([v.get(name) for v in values], pa.string()) for name in names},
            layout,
        )


def _wholes(part: Part, layout: Layout, job: Job) -> Iterator[_Whole]:
    file = part.file

    def whole(row: int, name: str, data: bytes, place: Any, *, stage: bool = False) -> _Whole:
        if layout.kind == "image":
            fault = None if data else "the file is empty"
            return _Whole(file, row, name, place, hash_of(data), data if stage else None, fault)
        try:
            text = contents.plain_text(data.decode(streams.codec(job.encoding)))
        except UnicodeError:
            fault = f"the text is not in the expected encoding. {streams.ENCODING_ADVICE}"
            return _Whole(file, row, name, hash=hash_of(data), fault=fault)
        return _Whole(
            file, row, name, text, hash_of(text.encode()), None, contents.text_fault(text)
        )

    def failed(row: int, name: str, error: Exception) -> _Whole:
        fault = f"the file cannot be read: {streams.cause_of(error)}"
        return _Whole(file, row, name, hash=hash_of(name.encode()), fault=fault)

    if file.format != "archive":
        try:
            yield whole(0, part.id, _bytes_of(file), addresses.address(file.url))
        except streams.READ_ERRORS as error:
            yield failed(0, part.id, error)
        return
    wanted = "image" if layout.kind == "image" else "document"
    with streams.reading(file):
        for member in archives.members(part):
            if format_of(member.name) != wanted or (wanted == "document" and is_about(member.name)):
                continue
            name, row = f"{part.id}/{member.name}", member.position
            place = addresses.address(
                file.url, member=member.name, position=row, offset=member.offset, size=member.size
            )
            try:
                addresses.check_size(member.size)
                stage = member.offset is None and not archives.is_zip(file.name)
                yield whole(row, name, member.read(), place, stage=stage)
            except streams.READ_ERRORS as error:
                yield failed(row, name, error)


def _bytes_of(file: InputFile) -> bytes:
    if not streams.compression_of(file.name):
        return addresses.read_file(file.url)
    with streams.open_bytes(file) as stream:
        data = stream.read(addresses.MAX_FILE_BYTES + 1)
    addresses.check_size(len(data))
    return data
