"""Turns stored items into the values that encoders take."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from unsupervised_core.job import Job
from unsupervised_core.sources import selection
from unsupervised_core.sources.columns.survey import at_even_steps
from unsupervised_core.sources.items import row_batch
from unsupervised_core.sources.readers import tables
from unsupervised_core.sources.readers.whole_files import file_batches
from unsupervised_core.sources.records import InputFile, Part, Piece, Rows, Unreadable
from unsupervised_core.types import Integers, Layout

if TYPE_CHECKING:
    from PIL.Image import Image

UNFETCHED = "the image cannot be read"  # which another attempt may mend
_ROWS_AT_ONCE = 1024
_SAMPLED_FILES = 4
_THUMBNAIL = (512, 512)


def load(items: pa.Table, layout: Layout) -> Iterator[Any]:  # TEMPORARY
    from unsupervised_core.modalities import modality_of

    if len(items):
        yield from modality_of(layout).load(items)


def share_out(images: pa.Table, shares: int) -> list[Integers]:  # TEMPORARY
    from unsupervised_core.modalities import modality_of

    return modality_of(Layout("image", "path")).divide(images, shares)


def open_image(location: str | os.PathLike[str]) -> Image:  # TEMPORARY
    from unsupervised_core.modalities import image

    return image.open_image(location)


@dataclass
class Sample(Sequence[Any]):
    """A few items from all over the input, loaded when first used: a later night may need none."""

    files: Sequence[InputFile]
    layout: Layout
    job: Job
    rows: int = 200

    @cached_property
    def _values(self) -> list[Any]:
        return _load_sample(self.files, self.layout, self.job, self.rows)

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, which: Any) -> Any:
        return self._values[which]


def _load_sample(files: Sequence[InputFile], layout: Layout, job: Job, rows: int) -> list[Any]:
    files = selection.chosen(files, selection.family_of(layout))
    is_each_one = layout.ids == "path" and all(file.format != "archive" for file in files)
    picked = at_even_steps(
        [file for file in files if file.size] or files, rows if is_each_one else _SAMPLED_FILES
    )
    values = []
    for file in picked:
        for value in load(_some_items(file, layout, job, -(-rows // len(picked))), layout):
            if not isinstance(value, Unreadable):
                if layout.kind == "image":
                    value.thumbnail(_THUMBNAIL)
                    value.info.pop("original", None)  # It may hold the whole file.
                values.append(value)
    return values[:rows]


def _some_items(file: InputFile, layout: Layout, job: Job, count: int) -> pa.Table:
    """Items at even steps through the file's first chunk."""
    if layout.ids == "path" and layout.kind != "vector":
        for batch in file_batches(Piece((Part(file),), file.size), layout, job):
            return batch.items.take(_steps(len(batch.items), count))
    else:
        for rows in tables.scan(Part(file), job, tables.expected_by(job, layout)):
            if len(steps := _steps(len(rows.table), count)):
                some = Rows(rows.table.take(steps), rows.numbers[steps])
                return row_batch(some, Part(file), layout).items
    return pa.table({"content": [], "hash": []})


def _steps(length: int, count: int) -> Integers:
    return np.array(at_even_steps(range(length), count), np.int64)
