"""Turns stored items into the values that encoders take."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from unsupervised_core.errors import InputError
from unsupervised_core.job import Job
from unsupervised_core.sources import addresses, selection, streams
from unsupervised_core.sources.items import read
from unsupervised_core.sources.records import InputFile, Part, Piece, Unreadable, hash_of
from unsupervised_core.sources.survey import spread
from unsupervised_core.types import Layout

if TYPE_CHECKING:
    from PIL.Image import Image

_ROWS_AT_ONCE = 1024
_SAMPLED_TABLES = 4


def load(items: pa.Table, layout: Layout) -> Iterator[Any]:
    """Give each row's text, RGB image, dict or vector, in order, or else an `Unreadable`."""
    if layout.kind == "image":
        yield from _images(items)
        return
    for batch in items.select(["content"]).to_batches(_ROWS_AT_ONCE):
        content = batch.column(0)
        if layout.kind == "vector":
            yield from content.flatten().to_numpy(zero_copy_only=False).reshape(-1, layout.dims)
        else:
            yield from content.to_pylist()


def open_image(location: str | os.PathLike[str]) -> Image:
    """Open an image file or URL as the picture that a viewer shows."""
    from unsupervised_core.sources import images

    url = os.fspath(location)
    try:
        place = str(Path(url).expanduser()) if streams.is_local(url) else url
        image = images.decode(addresses.read_file(place))
    except streams.READ_ERRORS as error:
        image = Unreadable(streams.cause_of(error))
    if isinstance(image, Unreadable):
        raise InputError(f"{streams.printable(url)} cannot be read: {image.reason}. Give an image.")
    return image


def sample(files: Sequence[InputFile], layout: Layout, job: Job, rows: int = 200) -> list[Any]:
    """Load a few items from all over the input. An image is cut down to a thumbnail's size."""
    files = selection.chosen(files, selection.family_of(layout))
    is_each_one = layout.ids == "path" and all(file.format != "archive" for file in files)
    parts = [Part(file) for file in spread(files, rows if is_each_one else _SAMPLED_TABLES)]
    groups = [tuple(parts)] if is_each_one else [(part,) for part in parts]
    values = []
    for group in groups:
        with closing(read(Piece(group, 0), layout, job)) as batches:  # type: ignore[type-var]
            items = next((batch.items for batch in batches if len(batch.items)), None)
        if items is None:
            continue
        for value in load(items.take(spread(range(len(items)), -(-rows // len(groups)))), layout):
            if not isinstance(value, Unreadable):
                if layout.kind == "image":
                    value.thumbnail((512, 512))
                values.append(value)
    return values[:rows]


def _images(items: pa.Table) -> Iterator[Image | Unreadable]:
    from unsupervised_core.sources import images

    payloads = items["payload"] if "payload" in items.column_names else pa.nulls(len(items))
    with addresses.Fetcher() as fetcher:
        for place, known, payload in zip(items["content"], items["hash"], payloads, strict=True):
            try:
                data = payload.as_py() or fetcher.fetch(place.as_py())
            except streams.READ_ERRORS as error:
                yield Unreadable(f"the image cannot be read: {streams.cause_of(error)}")
                continue
            if hash_of(data) == known.as_py():
                yield images.decode(data)
            else:
                yield Unreadable("the image has changed since it was first read")
