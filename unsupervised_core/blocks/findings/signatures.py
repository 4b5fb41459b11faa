"""Make the signatures of a segment's texts or images. Later runs list the same file again."""

from collections.abc import Sequence
from math import ceil
from operator import getitem

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed
from PIL import Image

from unsupervised_core import sources
from unsupervised_core.blocks.findings.scene import places_in
from unsupervised_core.blocks.tasks import call
from unsupervised_core.numerics.findings import thumbnails, wording
from unsupervised_core.sources.records import HASH, hash_of
from unsupervised_core.store.files import Files
from unsupervised_core.store.findings import Signatures
from unsupervised_core.store.manifest import Segment
from unsupervised_core.types import Layout, StoredFile

_SHARE_IMAGES = 256  # about a second's work
_NAMES = ["hash", "signature"]
_THUMBNAIL = pa.binary(thumbnails.BYTES)


def sign(
    files: Files, layout: Layout, segment: Segment, donors: Sequence[StoredFile], path: str
) -> Delayed:
    """The task that writes them. An image that one of the `donors` knows is not read again."""
    if layout.kind == "text":
        return call(_sign_texts, files, segment.content, path)
    rows = call(_with_known, files, segment.content, donors)
    count = ceil(segment.content.rows / _SHARE_IMAGES)
    pending = call(_pending, rows, count)
    shares = [call(_signed, call(getitem, pending, number), layout) for number in range(count)]
    return call(_write_thumbnails, files, path, rows, *shares)


def thumbnail(image: Image.Image) -> bytes:
    small = image.convert("L").resize((thumbnails.SIDE,) * 2, Image.Resampling.BOX)
    return small.tobytes() + bytes([min(255, max(image.size))])


def of_payloads(rows: pa.Table, layout: Layout) -> pa.ChunkedArray:
    """The signatures of images whose bytes are at hand, and would be costly to fetch again."""
    return _looked_up(rows, [_signed(rows.filter(rows["payload"].is_valid()), layout)])


def _sign_texts(files: Files, content: StoredFile, path: str) -> Signatures:
    rows = files.read_table(content, ["hash", "content"])
    forms = (wording.plain_form(text.as_py()) for text in rows["content"])
    hashes = pa.array([hash_of(form.encode()) for form in forms], HASH)
    return Signatures(files.write_table(path, pa.table([rows["hash"], hashes], _NAMES)))


def _with_known(files: Files, content: StoredFile, donors: Sequence[StoredFile]) -> pa.Table:
    rows = files.read_table(content, ["hash", "content", "signature"])  # the last, if it has one
    known = [pa.table([pa.array([], HASH), pa.array([], _THUMBNAIL)], _NAMES)]
    if "signature" in rows.column_names:
        known.append(rows.select(_NAMES).drop_null())
        rows = rows.drop_columns("signature")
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
        None if isinstance(image, sources.Unreadable) else thumbnail(image)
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
