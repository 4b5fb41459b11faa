"""Make the signatures of a segment's texts or images. Later runs list the same file again."""

from collections.abc import Iterable, Iterator, Sequence
from math import ceil
from operator import getitem
from typing import Any

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from unsupervised_core import sources
from unsupervised_core.duplicates.records import Signatures
from unsupervised_core.duplicates.tasks.inputs import places_in
from unsupervised_core.engine.tasks import call
from unsupervised_core.modalities.image import copies as pictures
from unsupervised_core.modalities.text import near_duplicates as wording
from unsupervised_core.modalities.text import normal_form as text_forms
from unsupervised_core.sources.records import HASH, hash_of
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Segment
from unsupervised_core.store.workspace import Workspace
from unsupervised_core.types import Layout, StoredFile

_SHARE_IMAGES = 256  # about a second's work
_NAMES = ["hash", "signature"]
_THUMBNAIL = pa.binary(pictures.SIGNATURE.itemsize)


def sign(
    space: Workspace, layout: Layout, segment: Segment, donors: Sequence[StoredFile], path: str
) -> Delayed:
    """The task that writes them. An image that `note` or a donor has is not read again."""
    files = space.files
    if layout.kind == "text":
        return call(_sign_texts, files, segment.content, path)
    rows = call(_with_known, files, segment.content, donors, _noted_path(space, segment))
    count = ceil(segment.content.rows / _SHARE_IMAGES)
    pending = call(_pending, rows, count)
    shares = [call(_signed, call(getitem, pending, number), layout) for number in range(count)]
    return call(_write_thumbnails, files, path, rows, *shares)


def signing(images: Iterable[Any], signatures: list[bytes | None]) -> Iterator[Any]:
    """Pass decoded images on to an encoder, and append their signatures to the list meanwhile."""
    for image in images:
        is_unreadable = isinstance(image, sources.Unreadable)
        signatures.append(None if is_unreadable else pictures.signature(image))
        yield image


def note(
    space: Workspace, segment: Segment, hashes: pa.ChunkedArray, signatures: Sequence[bytes | None]
) -> None:
    """Keep the signatures that were made while embedding, for `sign` to find."""
    table = pa.table([hashes, pa.array(signatures, _THUMBNAIL)], _NAMES)
    space.files.write_table(_noted_path(space, segment), table)


def _noted_path(space: Workspace, segment: Segment) -> str:
    return space.scratch_path(f"signatures-{hash_of(segment.content.path.encode()).hex()}.parquet")


def _sign_texts(files: Files, content: StoredFile, path: str) -> Signatures:
    rows = files.read_table(content, ["hash", "content"])
    copies, near = [], []
    for text in rows["content"]:
        form = text_forms.normal_form(text.as_py())
        copies.append(hash_of(form.encode()))
        near.append(hash_of(wording.plain_form(form).encode()))
    columns = [rows["hash"], pa.array(copies, HASH), pa.array(near, HASH)]
    return Signatures(files.write_table(path, pa.table(columns, [*_NAMES, "near_form"])))


def _with_known(
    files: Files, content: StoredFile, donors: Sequence[StoredFile], noted: str
) -> pa.Table:
    rows = files.read_table(content, ["hash", "content"])
    known = [pa.table([pa.array([], HASH), pa.array([], _THUMBNAIL)], _NAMES)]
    if files.exists(noted):
        donors = [files.describe(noted), *donors]
    for donor in donors:
        table = files.read_table(donor).drop_null()
        known.append(table.filter(places_in(rows, "hash", table["hash"]) >= 0))
    return rows.append_column("signature", _looked_up(rows, known))


def _pending(rows: pa.Table, shares: int) -> list[pa.Table]:
    firsts = places_in(rows, "hash", rows["hash"]) == np.arange(len(rows))
    rows = rows.select(["hash", "content"]).filter(firsts & rows["signature"].is_null().to_numpy())
    return [rows.take(it) for it in sources.share_out(rows, shares)]


def _signed(rows: pa.Table, layout: Layout) -> pa.Table:
    small = [
        None if isinstance(image, sources.Unreadable) else pictures.signature(image)
        for image in sources.load(rows, layout)
    ]
    return pa.table([rows["hash"], pa.array(small, _THUMBNAIL)], _NAMES)


def _write_thumbnails(files: Files, path: str, rows: pa.Table, *shares: pa.Table) -> Signatures:
    found = _looked_up(rows, [rows.select(_NAMES).drop_null(), *shares])
    written = files.write_table(path, pa.table([rows["hash"], found], _NAMES))
    return Signatures(written, found.null_count)


def _looked_up(rows: pa.Table, known: Sequence[pa.Table]) -> pa.ChunkedArray:
    table = pa.concat_tables(known)
    places = places_in(table, "hash", rows["hash"])
    return table["signature"].take(pa.array(places, mask=places < 0))
