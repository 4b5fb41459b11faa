"""Read a segment's labels, and count those of all segments without reading a vector."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from unsupervised_core.engine.executor import Crew
from unsupervised_core.engine.tasks import call, merged, share
from unsupervised_core.labels.counts import MAX_CLASSES, add_up
from unsupervised_core.store.files import Files
from unsupervised_core.types import Integers, Metric, StoredFile


@dataclass(frozen=True)
class Sheet:
    """One segment's files."""

    number: int
    features: StoredFile
    labels: StoredFile
    splits: StoredFile | None  # row for row with the features


@dataclass(frozen=True)
class Course:
    """What every task of a prediction is told."""

    files: Files
    scratch: str
    metric: Metric
    dims: int
    seed: int
    held: Integers  # the keys of the audit, which no model learns from
    next_key: int  # at the audit's draw


@dataclass(frozen=True)
class Count:
    """Of one segment."""

    lessons: str  # a digest of the labels to learn from and their vectors; empty if there are none
    whole: str  # a digest of its items and all their labels
    taught: int  # labels to learn from
    held: Integers  # the audit's items in it
    old: int  # items from before the audit's draw
    old_labelled: int


@dataclass(frozen=True)
class Census:
    segments: Sequence[Count]
    labels: pa.Table  # label, given, taught; by label, and cut off just past MAX_CLASSES

    @property
    def has_lessons(self) -> bool:
        return any(it.lessons for it in self.segments)


def read_labels(course: Course, sheet: Sheet) -> pa.Table:
    """Row for row with the segment: key, label or null, held, and taught: whether to learn it."""
    keys = course.files.read_table(sheet.features, ["key"])["key"].combine_chunks()
    given = course.files.read_table(sheet.labels, ["key", "label"])
    labels = given["label"].take(pc.index_in(keys, given["key"].combine_chunks()))
    held = np.isin(keys, course.held)
    taught = np.asarray(labels.is_valid()) & ~held
    if sheet.splits:
        taught &= read_among(course.files, sheet.splits, "train")
    return pa.table({"key": keys, "label": labels, "held": held, "taught": taught})


def read_among(files: Files, splits: StoredFile, *sides: str) -> NDArray[np.bool_]:
    """Whether each item of a segment is on one of these sides, and leaks into no other."""
    rows = files.read_table(splits, ["split", "leaks"])
    return np.asarray(pc.is_in(rows["split"], pa.array(sides))) & ~np.asarray(rows["leaks"])


def take_census(crew: Crew, course: Course, sheets: Sequence[Sheet]) -> Census:
    shared = share(course)
    both: list[Any] = [call(_count, shared, sheet) for sheet in sheets]
    labels, *counts = crew.fetch([merged(_add, [it[1] for it in both]), *(it[0] for it in both)])
    return Census(counts, labels)


def digest(*parts: object) -> str:
    return blake2b(repr(parts).encode(), digest_size=12).hexdigest()


def _count(course: Course, sheet: Sheet) -> tuple[Count, pa.Table]:
    rows = read_labels(course, sheet)
    given = rows.filter(rows["label"].is_valid())
    taught, held = given.filter(given["taught"]), rows["key"].filter(rows["held"]).to_numpy()
    count = Count(
        lessons=_digest(sheet, taught) if len(taught) else "",
        whole=digest(_digest(sheet, given), held.tolist()),
        taught=len(taught),
        held=held,
        old=int((rows["key"].to_numpy() < course.next_key).sum()),
        old_labelled=int((given["key"].to_numpy() < course.next_key).sum()),
    )
    ones = np.ones(len(given), np.int64)
    tally = {"label": given["label"], "given": ones, "taught": given["taught"].cast(pa.int64())}
    return count, _add(pa.table(tally))


def _digest(sheet: Sheet, rows: pa.Table) -> str:
    return digest(sheet.features.path, rows["key"].to_pylist(), rows["label"].to_pylist())


def _add(*tallies: pa.Table) -> pa.Table:
    total = add_up(*tallies)
    return total.take(pc.sort_indices(total["label"])[: MAX_CLASSES + 1])
