"""The labelled items to learn from, copied to scratch with their vectors, and fits to them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed
from numpy.typing import NDArray

from unsupervised_core.engine.executor import Crew
from unsupervised_core.engine.tasks import call, merged, share
from unsupervised_core.errors import InputError
from unsupervised_core.labels.predict.encoding import Codebook
from unsupervised_core.labels.predict.kernels import linear
from unsupervised_core.labels.predict.kernels.softmax import Sample
from unsupervised_core.labels.predict.tasks.label_counts import Course, Sheet, read_labels
from unsupervised_core.neighbors.kernels.space import Space
from unsupervised_core.numerics.hash_sampling import lots
from unsupervised_core.store.vectors import to_matrix
from unsupervised_core.types import Floats, StoredFile

_SAMPLE_TURN = 71  # added to the seed, so that this sample is unlike the index's


@dataclass(frozen=True)
class Lessons:
    course: Course
    book: Codebook
    files: tuple[StoredFile, ...]  # key, id, vector, target; none is empty
    low: float  # of the targets
    high: float

    def __len__(self) -> int:
        return sum(file.rows for file in self.files)


def read_targets(course: Course, sheet: Sheet, book: Codebook) -> NDArray[np.float64]:
    """Row for row with the segment; NaN where there is nothing to learn."""
    rows = read_labels(course, sheet)
    taught, targets = np.asarray(rows["taught"]), np.full(len(rows), np.nan)
    targets[taught] = book.targets(rows["label"].filter(taught).combine_chunks())
    return targets


def gather(crew: Crew, course: Course, sheets: Sequence[Sheet], book: Codebook) -> Lessons:
    shared = share(course), share(book)
    tasks = [call(_copy, *shared, sheet) for sheet in sheets if sheet.labels.rows]
    results = crew.fetch(crew.run(tasks, "Reading the labels", "parts"))
    for fault in (it for it in results if isinstance(it, str)):
        raise InputError(fault)
    if not (parts := [it for it in results if it is not None]):
        raise InputError("No label to learn from is a number. Give --task classes.")
    files, lows, highs = zip(*parts, strict=True)
    return Lessons(course, book, files, min(lows), max(highs))


def fit_line(lessons: Lessons) -> Delayed:
    course = share(lessons.course)
    sums = [call(_sum, course, file) for file in lessons.files]
    return call(linear.fit, merged(linear.merge, sums, fan_in=2))  # Each is d² numbers.


def sample(lessons: Lessons, rates: NDArray[np.float64] | float) -> Delayed:
    """Draw this share of the labels, or of each class. Under cosine, rows get unit length."""
    shared = share(lessons.course), share(rates)
    return call(_join, *(call(_draw, *shared, file) for file in lessons.files))


def directed(course: Course, vectors: Floats) -> Floats:
    return Space(course.metric, np.zeros(course.dims, np.float32)).embed(vectors)


def _copy(
    course: Course, book: Codebook, sheet: Sheet
) -> tuple[StoredFile, float, float] | str | None:
    """The file and the range of its targets, or what is wrong with a label."""
    labels = course.files.read_table(sheet.labels, ["label"])["label"].combine_chunks()
    if fault := book.fault(labels):
        return fault
    targets = read_targets(course, sheet, book)
    if not len(rows := np.flatnonzero(~np.isnan(targets))):
        return None
    table = course.files.read_table(sheet.features, ["key", "id", "vector"]).take(rows)
    table = table.append_column("target", pa.array(targets[rows]))
    file = course.files.write_table(f"{course.scratch}/lessons-{sheet.number}.parquet", table)
    return file, float(targets[rows].min()), float(targets[rows].max())


def _sum(course: Course, file: StoredFile) -> linear.Moments:
    table = course.files.read_table(file, ["vector", "target"])
    return linear.moments(to_matrix(table["vector"]), table["target"].to_numpy())


def _draw(course: Course, rates: NDArray[np.float64] | float, file: StoredFile) -> Sample:
    table = course.files.read_table(file, ["key", "vector", "target"])
    targets = table["target"].to_numpy()
    own = np.full(len(table), rates) if isinstance(rates, float) else rates[targets.astype(int)]
    drawn = lots(table["key"].to_numpy(), course.seed + _SAMPLE_TURN) <= own
    rows = directed(course, to_matrix(table["vector"])[drawn])
    return Sample(rows, targets[drawn], 1 / own[drawn])


def _join(*parts: Sample) -> Sample:
    return Sample(
        np.concatenate([it.rows for it in parts]),
        np.concatenate([it.targets for it in parts]),
        np.concatenate([it.weights for it in parts]),
    )
