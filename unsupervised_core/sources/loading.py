"""Turns stored items into the values that encoders take."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from unsupervised_core.types import Integers, Layout

if TYPE_CHECKING:
    from PIL.Image import Image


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


def Sample(files, *more, **options):  # type: ignore[no-untyped-def]  # TEMPORARY
    from unsupervised_core.modalities.items import ItemSample
    from unsupervised_core.sources.temporary import _dataset

    return ItemSample(_dataset(files), *more, **options)
