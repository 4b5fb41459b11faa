"""Images: files, members of an archive, or a table's column of paths, URLs or bytes.

The store keeps only an image's *address* and the hash of its bytes, and fetches the file whenever
it needs the pixels. `decoding` turns the bytes into the RGB picture that a viewer shows, with
`rasters` for scientific data. `matching` confirms duplicates, with the comparisons in `kernels`.
`defects` finds blurry, dark, blank and tiny pictures.
"""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from io import BytesIO
from math import inf
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import pyarrow as pa
from PIL import Image, ImageOps

from unsupervised_core.errors import InputError
from unsupervised_core.limits import MAX_IMAGE_BYTES
from unsupervised_core.modalities.base import ExportColumn, NonTextModality, Unreadable
from unsupervised_core.modalities.content import Contents, FileContent, StoredHashes
from unsupervised_core.modalities.image import decoding
from unsupervised_core.modalities.image.export import ImageColumn, ImageFiles
from unsupervised_core.modalities.matching import Matcher
from unsupervised_core.sources import Partition, RowBatch, WholeFile, addresses, streams
from unsupervised_core.sources.columns.cells import quoted
from unsupervised_core.sources.records import hash_of
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Segment
from unsupervised_core.types import Encoder, Integers
from unsupervised_core.urls import without_secrets

# Among the settings of every image encoder. A store without it saw 16-bit and float images at the
# full range of their type: its queries are decoded that way, and its next run embeds again.
AUTO_CONTRAST = {"auto_contrast": True}
_PROBES = 6
# Each outage costs all the retries, so a host with so many in a row is left alone for the batch.
_OUTAGES = 3


class ImageModality(NonTextModality):
    name = noun = query_option = "image"
    is_visual = True
    file_family = "image", MAX_IMAGE_BYTES
    content_type = addresses.ADDRESS
    task_rows = 64

    def parse(
        self, rows: RowBatch, partition: Partition, stored_hashes: StoredHashes | None = None
    ) -> Contents:
        """An image whose server is down or denies access stays as stored. A new one is a reject."""
        [array], column = self._feature_cells(rows, partition), self.layout.columns[0]
        payloads, paths = addresses.image_cells(array)
        found, hashes, faults, is_repeatable = [], [], {}, True
        outages, unreached = Counter[str](), {}
        for row, (payload, path) in enumerate(zip(payloads, paths.to_pylist(), strict=True)):
            data, address = payload.as_py(), None
            if data:
                url, position = without_secrets(partition.url), int(rows.numbers[row])
                address = addresses.address(url, column=column.name, position=position)
            elif not (path and path.strip()):
                faults[row] = "the row has no image"
            else:
                is_repeatable = False  # The image can change while the table stays the same.
                try:
                    url = addresses.locate(path, partition, is_named=column.named)
                    address = addresses.address(url)
                    if (data := _read_unless_down(url, outages)) is None:
                        unreached[row] = url, "its server is down or out of reach"
                except streams.DeniedError as error:
                    unreached[row] = url, streams.cause_of(error)
                except (*streams.READ_ERRORS, ValueError) as error:
                    faults[row] = _read_error(path, streams.cause_of(error))
            found.append(address)
            hashes.append(hash_of(data or b""))
        urls = [url for url, _ in unreached.values()]
        stored = stored_hashes(urls) if stored_hashes and urls else {}
        for row, (url, cause) in unreached.items():
            if url in stored:
                hashes[row] = stored[url]
            else:
                faults[row] = _read_error(url, cause)
        kept = payloads.cast(pa.large_binary()) if payloads.null_count < len(payloads) else None
        return Contents(pa.array(found, addresses.ADDRESS), hashes, faults, kept, is_repeatable)

    def cells_of(self, items: Sequence[Any]) -> pa.Array:
        def cell(item: Any) -> dict[str, Any]:
            if isinstance(item, Image.Image):
                file = BytesIO()  # TIFF holds any mode.
                ImageOps.exif_transpose(item).save(file, "TIFF", compression="raw")
                return {"bytes": file.getvalue()}
            if isinstance(item, str | os.PathLike):
                return {"path": os.path.expanduser(item)}  # noqa: PTH111
            if not isinstance(item, bytes | None):
                raise self._no_item(item, "a path, a file's bytes or a Pillow image")
            return {"bytes": item}

        kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
        return pa.array(map(cell, items), kind)

    def parse_file(self, file: WholeFile, encoding: str | None) -> FileContent:
        fault = None if file.data else "the file is empty"
        payload = None if file.is_fetchable else file.data
        return FileContent(file.address, hash_of(file.data), fault, payload)

    @property
    def content_in_inputs(self) -> bool:
        return not self.layout.columns

    def default_encoder(self) -> str:
        return "dinov2"

    def load(self, items: pa.Table) -> Iterator[Image.Image | Unreadable]:
        """Fetch and decode each image. The column `payload` may hold its bytes already."""
        payloads = items["payload"] if "payload" in items.column_names else pa.nulls(len(items))
        rows = zip(items["content"], items["hash"], payloads, strict=True)
        with addresses.Fetcher() as fetcher:
            for address, known_hash, payload in rows:
                try:
                    data = payload.as_py() or fetcher.fetch(address.as_py())
                except streams.READ_ERRORS as error:
                    reason = f"the image cannot be read: {streams.cause_of(error)}"
                    yield Unreadable(reason, is_transient=True)
                    continue
                if hash_of(data) == known_hash.as_py():
                    yield decoding.decode(data)
                else:
                    yield Unreadable("the image has changed since it was first read")

    def divide(self, items: pa.Table, parts: int) -> list[Integers]:
        """Give one task all the images of a file that can only be read from its start."""
        part = np.arange(len(items)) * parts // max(1, len(items))
        readers: dict[str, int] = {}
        for row, address in enumerate(items["content"].to_pylist()):
            if addresses.is_in_sequence(address):
                part[row] = readers.setdefault(address["url"], part[row])
        return [np.flatnonzero(part == number) for number in range(parts)]

    def load_query(self, query: str | os.PathLike[str]) -> Image.Image:
        return open_image(query)

    def probes(self) -> list[Image.Image]:
        """Coloured noise, from coarse to fine."""
        random = np.random.RandomState(0)  # Its stream is frozen across NumPy's versions.
        noise = [random.randint(0, 256, (2 << it, 2 << it, 3), np.uint8) for it in range(_PROBES)]
        return [Image.fromarray(pixels).resize((256, 256)) for pixels in noise]

    def loading_settings(self, encoder: Encoder) -> dict[str, bool]:
        return AUTO_CONTRAST

    def for_encoder(self, values: Iterable[Any], settings: Mapping[str, Any]) -> Iterable[Any]:
        """A draft will do for an encoder that shrinks it, unless that must run as published."""
        side = max(settings.get("crop") or [settings.get("side", inf)])
        auto_contrast = settings.get("auto_contrast", False)
        is_exact = settings.get("precision") == "float32"
        if auto_contrast and 3 * side <= decoding.DRAFT_SIDE and not is_exact:
            return values
        return (decoding.in_full(value, auto_contrast) for value in values)

    def preview_columns(self, stored: Sequence[str]) -> list[str]:
        return ["content", *super().preview_columns(stored)]

    def full_texts(self, rows: pa.Table) -> pa.Array:
        """Where to find each image."""
        return pa.array(map(_spell_address, rows["content"].to_pylist()), pa.string())

    def file_urls(self, items: pa.Table) -> list[str | None]:
        places = items["content"].to_pylist()
        return [it["url"] if it["position"] is None else None for it in places]

    def labelling_columns(self, stored: Sequence[str]) -> list[str]:
        return []

    def matcher(self, files: Files, **options: Any) -> Matcher:
        from unsupervised_core.modalities.image.matching import ImageMatcher  # It imports Numba.

        return ImageMatcher(self, files, **options)

    def export_column(
        self, files: Files, segments: Sequence[Segment], target: Path, *, may_unpack: bool
    ) -> ExportColumn:
        return ImageColumn(files, target, may_unpack=may_unpack)

    def image_files(self, files: Files) -> ExportColumn:
        return ImageFiles(files)


def open_image(location: str | os.PathLike[str]) -> Image.Image:
    """Open an image file or URL as the picture that a viewer shows."""
    url = os.fspath(location)
    try:
        path = str(Path(url).expanduser()) if streams.is_local(url) else url
        image = decoding.decode(addresses.read_file(path))
    except streams.READ_ERRORS as error:
        image = Unreadable(streams.cause_of(error))
    if isinstance(image, Unreadable):
        shown = streams.printable(without_secrets(url))
        raise InputError(f"{shown} cannot be read: {image.reason}. Give an image.")
    return image


def _read_unless_down(url: str, outages: Counter[str]) -> bytes | None:
    """A circuit breaker, since some hosts are always down in a list of scraped addresses.

    It gives None if a web server fails. Other storage fails the run.
    """
    if not streams.is_web(url):
        return addresses.read_file(url)
    if (before := outages[host := urlsplit(url).netloc]) >= _OUTAGES:
        return None
    outages[host] = 0
    try:
        return addresses.read_file(url)
    except streams.OutageError:
        outages[host] = before + 1
        return None


def _read_error(path: str, cause: str) -> str:
    return f"{quoted(without_secrets(path))} cannot be read: {cause}"


def _spell_address(address: Mapping[str, Any]) -> str:
    url = without_secrets(address["url"] or "")
    if address["position"] is None:
        return url
    return f"{url}: {address['member'] or 'row ' + str(address['position'])}"
