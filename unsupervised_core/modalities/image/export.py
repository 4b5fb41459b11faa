"""An export's column `image`: each image in a form that opens from any folder."""

import io
import json
import posixpath
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
from PIL import Image

from unsupervised_core.errors import InputError
from unsupervised_core.modalities.base import ExportColumn
from unsupervised_core.sources import addresses, streams
from unsupervised_core.sources.readers import pillow_formats
from unsupervised_core.sources.records import hash_of
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Segment
from unsupervised_core.store.output_files import replacing

# How Hugging Face's `datasets` stores an image, and the note by which it knows to decode one.
IMAGE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
DECODED = {"huggingface": json.dumps({"info": {"features": {"image": {"_type": "Image"}}}})}
FETCHED_ROWS = 100  # images whose bytes are in memory at once
LINKED_ROWS = 8192  # images that are given by their paths
_JPEG = (".jpg", ".jpeg")
_ENDINGS = {"JPEG": _JPEG, "MPO": _JPEG, "TIFF": (".tif", ".tiff"), "HEIF": (".heic", ".heif")}


class ImageColumn(ExportColumn):
    """An image that is a file of its own is given by its path or URL.

    One inside an archive or a table goes into a Parquet file itself, and for any other format into
    a folder beside the export.
    """

    def __init__(self, files: Files, target: Path, *, may_unpack: bool) -> None:
        self._embeds = target.suffix.lower() == ".parquet"
        field = pa.field("image", IMAGE if self._embeds else pa.string())
        super().__init__(field, DECODED if self._embeds else None)
        self._files, self._fetcher = files, addresses.Fetcher()
        self._folder = target.with_name(f"{target.stem}-images")
        self._may_unpack, self._unpacked = may_unpack, 0

    def batches(self, segment: Segment, kept: pa.BooleanArray) -> Iterator[pa.Array]:
        rows = self._files.read_table(segment.content, ["content", "hash"]).filter(kept).to_pylist()
        step = LINKED_ROWS if all(_is_own_file(it["content"]) for it in rows) else FETCHED_ROWS
        for start in range(0, len(rows), step):
            cells = [self._cell(it["content"], it["hash"]) for it in rows[start : start + step]]
            yield pa.array(cells, self.field.type)

    def notes(self) -> list[str]:
        note = f"Unpacked {self._unpacked:,} of the images into {self._folder}."
        return [note] if self._unpacked else []

    def __exit__(self, *error: Any) -> None:
        self._fetcher.close()

    def _cell(self, address: dict[str, Any], known_hash: bytes) -> Any:
        if _is_own_file(address):
            path = address["url"]
            if streams.is_local(path) and not Path(path).is_file():
                return None
            return {"bytes": None, "path": path} if self._embeds else path
        if (data := _fetch(self._fetcher, address, known_hash)) is None:
            return None
        if self._embeds:
            return {"bytes": data, "path": None}
        name = address["member"] or ("" if address["column"] else address["url"])
        suffix = re.fullmatch(r"\.\w{1,5}", posixpath.splitext(name)[1])
        return self._unpack(known_hash.hex() + (suffix[0] if suffix else ""), data)

    def _unpack(self, name: str, data: bytes) -> str:
        if not self._may_unpack:
            raise InputError(
                f"The pictures would be unpacked into {self._folder}, where the next run would "
                "read them. Choose another --to."
            )
        with replacing(self._folder / name) as partial:
            partial.write_bytes(data)
        self._unpacked += 1
        return str(self._folder / name)


class ImageFiles(ExportColumn):
    """Each image's bytes, and the endings that its file's name may have, the usual one first."""

    def __init__(self, files: Files) -> None:
        kind = pa.struct({"bytes": pa.large_binary(), "endings": pa.list_(pa.string())})
        super().__init__(pa.field("image", kind))
        self._files, self._fetcher = files, addresses.Fetcher()

    def batches(self, segment: Segment, kept: pa.BooleanArray) -> Iterator[pa.Array]:
        rows = self._files.read_table(segment.content, ["content", "hash"]).filter(kept)
        for row in rows.to_pylist():
            data = _fetch(self._fetcher, row["content"], row["hash"])
            yield pa.array([(data, _endings(data)) if data else None], self.field.type)

    def __exit__(self, *error: Any) -> None:
        self._fetcher.close()


def _fetch(fetcher: addresses.Fetcher, address: dict[str, Any], known_hash: bytes) -> bytes | None:
    """An image's bytes, unless it is gone or has changed."""
    with suppress(*streams.READ_ERRORS):
        if hash_of(data := fetcher.fetch(address)) == known_hash:
            return data
    return None


def _endings(data: bytes) -> tuple[str, ...]:
    kind = "TIFF"  # which is the only format that may be read without Pillow
    with suppress(OSError), warnings.catch_warnings(action="ignore"):
        kind = Image.open(io.BytesIO(data), formats=pillow_formats()).format or kind
    return _ENDINGS.get(kind, (f".{kind.lower()}",))


def _is_own_file(address: dict[str, Any]) -> bool:
    """A file: URL stands for a path that is not UTF-8, which no table can hold."""
    return address["position"] is None and not address["url"].startswith("file://")
