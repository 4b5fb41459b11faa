"""Each item's label as it stands, given or else predicted, and its split. It needs no Dask."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.labels.counts import MAX_CLASSES, add_up
from unsupervised_core.labels.predict.encoding import Numbers, Spelling
from unsupervised_core.store.files import Files
from unsupervised_core.store.predictions import Task
from unsupervised_core.store.work import Work

_EXACT = 2**53  # A float holds every whole number below this.


@dataclass(frozen=True)
class Standing:
    files: Files
    work: Work
    task: Task | None  # None without labels, and where numbers may be codes or quantities
    numbers: Numbers | None = None  # how to read the labels, unless they are classes
    is_whole: bool = False

    @classmethod
    def of(cls, files: Files, work: Work) -> Self:
        told = work.predictions
        if told and told.task == "classes":
            return cls(files, work, "classes")
        if not (work.labels and work.labels.count):
            return cls(files, work, "classes" if work.labels else None)
        labels, counts = _distinct(files, work)
        spelling = Spelling.of(labels, counts, told.request.decimal if told else None)
        if told:
            return cls(files, work, "quantities", spelling.numbers)
        values = spelling.values
        is_lossless = len(np.unique(values)) == len(labels) and bool(np.all(abs(values) < _EXACT))
        if spelling.task == "quantities" and not spelling.numbers.fault(labels):
            return cls(files, work, "quantities", spelling.numbers)
        is_lossless &= not spelling.numbers.unit  # 3G is more than 3.
        if spelling.task is None and is_lossless and not spelling.numbers.fault(labels):
            return cls(files, work, None, spelling.numbers, spelling.is_whole)
        return cls(files, work, "classes")

    @property
    def label_type(self) -> pa.DataType:
        return pa.string() if not self.numbers else pa.int64() if self.is_whole else pa.float64()

    def given(self, segment: int, keys: pa.Array) -> pa.Array:
        """The label that a person gave to each item of a segment, as text."""
        if not (self.work.labels and (file := self.work.labels.live[segment]).rows):
            return pa.nulls(len(keys), pa.string())
        rows = self.files.read_table(file, ["key", "label"])
        return rows["label"].combine_chunks().take(pc.index_in(keys, rows["key"].combine_chunks()))

    def typed(self, labels: pa.Array) -> pa.Array:
        """Texts as `label_type`. Among quantities, a gap or a word is null."""
        if not self.numbers:
            return labels.cast(pa.string())
        return pa.array(self.numbers.targets(labels), from_pandas=True).cast(self.label_type)

    def predicted(self, segment: int, count: int) -> tuple[pa.Array, pa.Array]:
        """Each item's predicted label, and the confidence in it."""
        if not (self.work.predictions and self.work.predictions.files):
            return pa.nulls(count, self.label_type), pa.nulls(count, pa.float32())
        rows = self.files.read_table(self.work.predictions.files[segment], ["label", "confidence"])
        labels, confidence = (column.combine_chunks() for column in rows.columns)
        return labels.cast(self.label_type), confidence.cast(pa.float32())

    def splits(self, segment: int, count: int) -> tuple[pa.Array, pa.Array]:
        """Each item's split, and whether it has since become a duplicate of another split's."""
        if not self.work.splits:
            return pa.nulls(count, pa.string()), pa.repeat(False, count)
        rows = self.files.read_table(self.work.splits.live[segment], ["split", "leaks"])
        return rows["split"].combine_chunks().cast(pa.string()), rows["leaks"].combine_chunks()


def _distinct(files: Files, work: Work) -> tuple[pa.Array, np.ndarray]:
    """The different labels, and how often each was given."""
    total = pa.table({"label": pa.array([], pa.string()), "count": pa.array([], pa.int64())})
    for file in work.labels.live if work.labels else ():
        if file.rows and len(total) < MAX_CLASSES:
            found = files.read_table(file, ["label"])["label"].value_counts()
            total = add_up(total, pa.table(found.flatten(), schema=total.schema))
    return total["label"].combine_chunks(), total["count"].to_numpy()
