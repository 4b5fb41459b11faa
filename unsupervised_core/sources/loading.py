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
from unsupervised_core.sources.columns.arrow import read_rows
from unsupervised_core.sources.columns.profiles import evenly_spaced
from unsupervised_core.sources.dataset import Dataset, sample_partitions
from unsupervised_core.sources.items import row_batch
from unsupervised_core.sources.protocol import Partition, ReadOptions, RowBatch
from unsupervised_core.sources.readers.whole_files import file_batches
from unsupervised_core.sources.records import Unreadable
from unsupervised_core.types import Integers, Layout

if TYPE_CHECKING:
    from PIL.Image import Image

UNFETCHED = "the image cannot be read"  # which another attempt may mend
_ROWS_AT_ONCE = 1024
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

    files: Dataset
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


def _load_sample(files: Dataset, layout: Layout, job: Job, rows: int) -> list[Any]:
    from unsupervised_core.sources.temporary import _dataset  # TEMPORARY

    picked = sample_partitions(_dataset(files), layout, rows)
    values = []
    for file in picked:
        for value in load(_some_items(file, layout, job, -(-rows // len(picked))), layout):
            if not isinstance(value, Unreadable):
                if layout.kind == "image":
                    value.thumbnail(_THUMBNAIL)
                    value.info.pop("original", None)  # It may hold the whole file.
                values.append(value)
    return values[:rows]


def _some_items(file: Partition, layout: Layout, job: Job, count: int) -> pa.Table:
    """Items at even steps through the file's first chunk."""
    if layout.ids == "path" and layout.kind != "vector":
        for batch in file_batches([file], layout, job):
            return batch.items.take(_steps(len(batch.items), count))
    else:
        for rows in read_rows(file, ReadOptions.of(job, layout)):
            if len(steps := _steps(len(rows.table), count)):
                some = RowBatch(rows.table.take(steps), rows.numbers[steps])
                return row_batch(some, file, layout).items
    return pa.table({"content": [], "hash": []})


def _steps(length: int, count: int) -> Integers:
    return np.array(evenly_spaced(range(length), count), np.int64)
