"""Reads items that are whole files, or members of an archive: images and documents."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from unsupervised_core.job import Job
from unsupervised_core.limits import MAX_DOCUMENT_BYTES, MAX_IMAGE_BYTES
from unsupervised_core.sources import streams
from unsupervised_core.sources.batches import assemble
from unsupervised_core.sources.columns import contents
from unsupervised_core.sources.files.partitions import WholeFile, read_files
from unsupervised_core.sources.files.text import decode
from unsupervised_core.sources.protocol import CHUNK_BYTES, Partition
from unsupervised_core.sources.records import Batch, Contents, hash_of
from unsupervised_core.types import Layout

_FILES_PER_CHUNK = 4096


@dataclass(frozen=True)
class _Whole:
    """An item that is a whole file, or a member of an archive."""

    file: WholeFile
    content: Any = None
    hash: bytes = hash_of(b"")
    payload: bytes | None = None
    fault: str | None = None


def file_batches(piece: Iterable[Partition], layout: Layout, job: Job) -> Iterator[Batch]:
    size = count = 0

    def chunk_of(whole: _Whole) -> tuple[int, int]:
        nonlocal size, count
        size, count = size + len(whole.payload or whole.content or ""), count + 1
        return size // CHUNK_BYTES, count // _FILES_PER_CHUNK

    is_image = layout.kind == "image"
    family, most = ("image", MAX_IMAGE_BYTES) if is_image else ("document", MAX_DOCUMENT_BYTES)
    wholes = (_whole(it, is_image, job) for part in piece for it in read_files(part, family, most))
    for _, group in groupby(wholes, chunk_of):
        chunk = list(group)
        payloads = pa.array([whole.payload for whole in chunk], pa.large_binary())
        found = Contents(
            pa.array([whole.content for whole in chunk], contents.content_type(layout)),
            [whole.hash for whole in chunk],
            {row: whole.fault for row, whole in enumerate(chunk) if whole.fault},
            payloads if payloads.null_count < len(chunk) else None,
            lasting=not any(whole.file.error for whole in chunk),
        )
        values = [whole.file.columns for whole in chunk]
        names = dict.fromkeys(name for partition in values for name in partition)
        yield assemble(
            pa.array([whole.file.partition.name for whole in chunk]),
            np.array([whole.file.row for whole in chunk]),
            pa.array([whole.file.id for whole in chunk]),
            found,
            {name: pa.array([v.get(name) for v in values], pa.string()) for name in names},
            layout,
        )


def _whole(file: WholeFile, is_image: bool, job: Job) -> _Whole:
    data = file.data
    if file.error:
        return _Whole(file, hash=hash_of(file.id.encode()), fault=file.error)
    if file.known_hash:
        return _Whole(file, file.address, file.known_hash)
    if is_image:
        fault = None if data else "the file is empty"
        return _Whole(file, file.address, hash_of(data), None if file.is_fetchable else data, fault)
    try:
        text = contents.plain_text(decode(data, job.encoding))
    except UnicodeError:
        fault = f"the text is not in the expected encoding. {streams.ENCODING_ADVICE}"
        return _Whole(file, hash=hash_of(data), fault=fault)
    fault = contents.text_fault(text)
    return _Whole(file, "" if fault else text, hash_of(text.encode()), None, fault)
