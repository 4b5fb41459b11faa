"""The encoder `none`: vectors or numeric columns, as they are given."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unsupervised_core.encoders.base import BatchEncoder, ItemEncoder, fingerprint, task_rows_for
from unsupervised_core.errors import InputError
from unsupervised_core.modalities import modality_of
from unsupervised_core.modalities.vector import VectorModality
from unsupervised_core.types import Arrays, EncoderSpec, Floats, Layout


def describe(layout: Layout, sample: Sequence[Any]) -> EncoderSpec:
    columns = numeric_columns(layout, "none")
    dims = len(columns) or layout.dims or len(sample[0])
    settings = {"family": "given", "columns": columns}
    return EncoderSpec(
        name="none",
        description="the numbers as given",
        metric="euclidean",
        fingerprint=fingerprint(settings, dims),
        dims=dims,
        task_rows=task_rows_for(dims),
        settings=settings,
    )


def numeric_columns(layout: Layout, features: str) -> list[str]:
    """A table's columns, which must all hold numbers. A vector has none."""
    if isinstance(modality_of(layout), VectorModality):
        return []
    for column in layout.columns:
        if column.role == "category":
            raise InputError(
                f'--features {features} takes numbers, but the column "{column.name}" holds '
                "categories. Leave it out with --exclude, or use --features table."
            )
    return [column.name for column in layout.columns]


def numbers_of(item: Any, columns: Sequence[str]) -> Floats:
    """A vector, or these columns of a table's row. A gap becomes NaN."""
    return np.asarray([item[name] for name in columns] if columns else item, np.float32)


def load(spec: EncoderSpec, arrays: Arrays) -> BatchEncoder:
    return ItemEncoder(lambda it: numbers_of(it, spec.settings["columns"]), BatchEncoder.batch_size)
