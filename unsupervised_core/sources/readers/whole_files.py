"""Reads items that are whole files, or members of an archive: images and documents."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from unsupervised_core.job import Job, without_secrets
from unsupervised_core.limits import MAX_DOCUMENT_BYTES, MAX_IMAGE_BYTES
from unsupervised_core.sources import addresses, decoding, packing, streams
from unsupervised_core.sources.batches import assemble
from unsupervised_core.sources.columns import contents
from unsupervised_core.sources.formats import format_of, is_about
from unsupervised_core.sources.readers import archives, tables
from unsupervised_core.sources.records import (
    CHUNK_BYTES,
    Batch,
    Contents,
    InputFile,
    Part,
    Piece,
    hash_of,
)
from unsupervised_core.types import Layout

_FILES_PER_CHUNK = 4096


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
    unread: bool = False  # which another attempt may mend


def file_batches(piece: Piece, layout: Layout, job: Job) -> Iterator[Batch]:
    size = count = 0

    def chunk_of(whole: _Whole) -> tuple[int, int]:
        nonlocal size, count
        size, count = size + len(whole.payload or whole.content or ""), count + 1
        return size // CHUNK_BYTES, count // _FILES_PER_CHUNK

    wholes = (whole for part in piece.parts for whole in _wholes(part, layout, job))
    for _, group in groupby(wholes, chunk_of):
        chunk = list(group)
        payloads = pa.array([whole.payload for whole in chunk], pa.large_binary())
        found = Contents(
            pa.array([whole.content for whole in chunk], contents.content_type(layout)),
            [whole.hash for whole in chunk],
            {row: whole.fault for row, whole in enumerate(chunk) if whole.fault},
            payloads if payloads.null_count < len(chunk) else None,
            lasting=not any(whole.unread for whole in chunk),
        )
        values = [tables.partitions(whole.file) for whole in chunk]
        names = dict.fromkeys(name for partition in values for name in partition)
        yield assemble(
            pa.array([whole.file.source for whole in chunk]),
            np.array([whole.row for whole in chunk]),
            pa.array([whole.id for whole in chunk]),
            found,
            {name: pa.array([v.get(name) for v in values], pa.string()) for name in names},
            layout,
        )


def _wholes(part: Part, layout: Layout, job: Job) -> Iterator[_Whole]:
    # The store keeps an address for good. Where that must lack a secret, the bytes come along.
    file, url = part.file, without_secrets(part.file.url)
    most = MAX_IMAGE_BYTES if layout.kind == "image" else MAX_DOCUMENT_BYTES

    def whole(row: int, name: str, data: bytes, place: Any, *, stage: bool = False) -> _Whole:
        if layout.kind == "image":
            fault = None if data else "the file is empty"
            payload = data if stage or url != file.url else None
            return _Whole(file, row, name, place, hash_of(data), payload, fault)
        try:
            text = contents.plain_text(decoding.decode(data, job.encoding))
        except UnicodeError:
            fault = f"the text is not in the expected encoding. {streams.ENCODING_ADVICE}"
            return _Whole(file, row, name, hash=hash_of(data), fault=fault)
        fault = contents.text_fault(text)
        return _Whole(file, row, name, "" if fault else text, hash_of(text.encode()), None, fault)

    def failed(row: int, name: str, error: Exception) -> _Whole:
        fault = f"the file cannot be read: {streams.cause_of(error)}"
        return _Whole(file, row, name, hash=hash_of(name.encode()), fault=fault, unread=True)

    if file.hash and url == file.url:
        yield _Whole(file, 0, part.id, addresses.address(url), file.hash)
        return
    if file.format != "archive":
        try:
            yield whole(0, part.id, _bytes_of(file, most), addresses.address(url))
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
                url, member=member.name, position=row, offset=member.offset, size=member.size
            )
            try:
                addresses.check_size(member.size, most)
                stage = member.offset is None and not archives.is_zip(file.name)
                yield whole(row, name, member.read(), place, stage=stage)
            except streams.READ_ERRORS as error:
                yield failed(row, name, error)


def _bytes_of(file: InputFile, most: int) -> bytes:
    if not packing.compression_of(file.name):
        return addresses.read_file(file.url, most)
    with packing.open_bytes(file) as stream:
        data = stream.read(most + 1)
    addresses.check_size(len(data), most)
    return data
