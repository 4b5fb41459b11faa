"""An export's column `image`: each picture in a form that opens from any folder."""

import json
import posixpath
import re
from pathlib import Path
from typing import Any

import pyarrow as pa

from unsupervised_core.errors import InputError
from unsupervised_core.sources import addresses, streams
from unsupervised_core.sources.records import hash_of
from unsupervised_core.store.outfile import replacing

# How Hugging Face's `datasets` stores an image, and the note by which it knows to decode one.
IMAGE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
DECODED = {"huggingface": json.dumps({"info": {"features": {"image": {"_type": "Image"}}}})}
FETCHED_ROWS = 100  # pictures whose bytes are in memory at once


class Pictures(addresses.Fetcher):
    """A picture that is a file of its own is given by its address.

    One inside an archive or a table goes into a Parquet file itself, and else into a folder
    beside the export.
    """

    def __init__(self, target: Path, *, may_unpack: bool) -> None:
        super().__init__()
        self.type = IMAGE if target.suffix.lower() == ".parquet" else pa.string()
        self.folder = target.with_name(f"{target.stem}-images")
        self._may_unpack = may_unpack
        self.unpacked = self.lost = 0

    def column(self, rows: pa.Table) -> pa.Array:
        """For rows of `content` and `hash`. Null where a picture is gone or has changed."""
        found = [self._cell(it["content"], it["hash"]) for it in rows.to_pylist()]
        self.lost += found.count(None)
        return pa.array(found, self.type)

    def _cell(self, place: dict[str, Any], known: bytes) -> Any:
        if _is_own_file(place):
            path = place["url"]
            if streams.is_local(path) and not Path(path).is_file():
                return None
            return {"bytes": None, "path": path} if self.type == IMAGE else path
        try:
            data = self.fetch(place)
        except streams.READ_ERRORS:
            return None
        if hash_of(data) != known:
            return None
        if self.type == IMAGE:
            return {"bytes": data, "path": None}
        ending = posixpath.splitext(place["member"] or place["url"] * (not place["column"]))[1]
        return self._unpack(known.hex() + ending * bool(re.fullmatch(r"\.\w{1,5}", ending)), data)

    def _unpack(self, name: str, data: bytes) -> str:
        if not self._may_unpack:
            raise InputError(
                f"The pictures would be unpacked into {self.folder}, where the next run would "
                "read them. Choose another --to."
            )
        with replacing(self.folder / name) as partial:
            partial.write_bytes(data)
        self.unpacked += 1
        return str(self.folder / name)


def are_own_files(places: pa.ChunkedArray) -> bool:
    return all(map(_is_own_file, places.to_pylist()))


def _is_own_file(place: dict[str, Any]) -> bool:
    """A file: URL stands for a path that is not UTF-8, which no table can hold."""
    return place["position"] is None and not place["url"].startswith("file://")
