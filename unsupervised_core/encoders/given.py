"""Numbers as they are given."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from unsupervised_core.encoders.base import Embedded, Reporting, fingerprint, rows_a_task
from unsupervised_core.errors import InputError
from unsupervised_core.types import EncoderSpec, Floats, Layout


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
        task_rows=rows_a_task(dims),
        settings=settings,
    )


def numeric_columns(layout: Layout, features: str) -> list[str]:
    """A table's columns, which must all hold numbers. A vector has none."""
    if layout.kind == "vector":
        return []
    for column in layout.columns:
        if column.role == "category":
            raise InputError(
                f'--features {features} takes numbers, but the column "{column.name}" holds '
                "categories. Leave it out with --exclude, or use --features table."
            )
    return [column.name for column in layout.columns]


def as_matrix(batch: Sequence[Any], columns: Sequence[str]) -> Floats:
    """Stack vectors or table rows. A gap becomes NaN."""
    rows = [[row[name] for name in columns] for row in batch] if columns else batch
    with np.errstate(over="ignore"):
        return np.array(rows, np.float32)


class Given(Reporting):
    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._columns = settings["columns"]

    def embed(self, batch: Sequence[Any]) -> Embedded:
        return Embedded(as_matrix(batch, self._columns))
