"""Sample each cluster's members, and rank the traits that set it apart."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.clustering.names.kernels import Trait
from unsupervised_core.encoders.cleaning import Cleaner
from unsupervised_core.modalities.table import values
from unsupervised_core.modalities.text import terms
from unsupervised_core.store.files import Files
from unsupervised_core.types import Integers, Layout, StoredFile

# The sample of a cluster, and of all of them. That may be overdrawn to give each the least.
MEMBERS = (4, 400)
OVERDRAWN = 4
TEXTS = 12_000
CELLS = 1_000_000
TEXT_LENGTH = 500  # characters
_GOLDEN = 0.6180339887498949  # Its multiples spread evenly, whatever the pattern of the keys.


@dataclass(frozen=True)
class Census:
    files: Files
    layout: Layout
    ids: Integers  # (k,) in order
    sizes: Integers  # (k,)
    cleaner: Cleaner | None  # of texts that were cleaned for the encoder

    @property
    def quota(self) -> float:
        rows = CELLS // len(self.layout.columns) if self.layout.kind == "table" else TEXTS
        each = max(1, min(rows, 4 * TEXTS)) / len(self.ids)
        return min(float(np.clip(each, *MEMBERS)), OVERDRAWN * each)


def can_describe(layout: Layout) -> bool:
    return layout.kind in ("text", "table") or layout.ids == "path"


def sample(census: Census, content: StoredFile, assigned: StoredFile) -> pa.Table | None:
    """A segment's sampled rows. An item's key decides, so the sample lasts from night to night."""
    items = census.files.read_table(assigned, ["key", "cluster"])
    labels = np.searchsorted(census.ids, items["cluster"].to_numpy())
    draws = items["key"].to_numpy() * _GOLDEN % 1
    if not len(rows := np.flatnonzero(draws * census.sizes[labels] < census.quota)):
        return None
    name = "content" if census.layout.kind in ("text", "table") else "id"
    cells = census.files.read_table(content, [name])[name].take(rows)
    if cleaner := census.cleaner:
        cells = pa.array([cleaner.beginning(it.as_py(), TEXT_LENGTH) for it in cells], pa.string())
    elif census.layout.kind == "text":
        cells = pc.utf8_slice_codeunits(cells, 0, TEXT_LENGTH)
    return pa.table({"label": labels[rows], "key": items["key"].take(rows), "cells": cells})


def rank(census: Census, *samples: pa.Table | None) -> list[list[Trait]]:
    """Each cluster's traits, the best first."""
    if not (tables := [it for it in samples if it is not None]):
        return [[] for _ in census.ids]
    rows = pa.concat_tables(tables).sort_by([("label", "ascending"), ("key", "ascending")])
    starts = np.searchsorted(rows["label"].to_numpy(), np.arange(len(census.ids) + 1))
    cells = rows["cells"].combine_chunks()
    if census.layout.kind == "table":
        return _of_rows(census.layout, cells, starts)
    texts = cells.to_pylist()
    if census.layout.kind == "text":
        return terms.distinctive_terms([texts[a:b] for a, b in pairwise(starts)])
    return values.distinctive_categories([posixpath.dirname(it) for it in texts], starts, "")


def _of_rows(layout: Layout, cells: pa.StructArray, starts: Integers) -> list[list[Trait]]:
    found: list[Sequence[list[Trait]]] = [
        values.distinctive_categories(cells.field(it.name).to_pylist(), starts, it.name)
        for it in layout.columns
        if it.role == "category"
    ]
    if numbers := [it for it in layout.columns if it.role != "category"]:
        matrix = np.stack([cells.field(it.name).to_numpy(False) for it in numbers], axis=1)
        columns = [(it.name, it.unit, it.role == "date") for it in numbers]
        found.append(values.distinctive_numbers(matrix, starts, columns))
    return [
        sorted((trait for traits in cluster for trait in traits), key=lambda it: -it.score)
        for cluster in zip(*found, strict=True)
    ]
