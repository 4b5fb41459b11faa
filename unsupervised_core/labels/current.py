"""Each item's label as it stands, given or else predicted, and its split. It needs no Dask."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.errors import InputError
from unsupervised_core.labels.counts import MAX_CLASSES, add_up
from unsupervised_core.labels.predict.encoding import Numbers, Spelling
from unsupervised_core.store.files import Files
from unsupervised_core.store.predictions import Task
from unsupervised_core.store.work import Work

_EXACT = 2**53  # A float holds every whole number below this.


@dataclass(frozen=True)
class CurrentLabels:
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

    def for_display(self, segment: int, keys: pa.Array) -> pa.Table:
        """A segment's key, label (given, or else predicted), is_given, confidence and split."""
        given = self.typed(self.given(segment, keys))
        predicted, confidence = self.predicted(segment, len(keys))
        columns = {"key": keys, "label": pc.coalesce(given, predicted)}
        columns |= {"is_given": given.is_valid(), "confidence": confidence}
        return pa.table(columns | {"split": self.splits(segment, len(keys))[0]})

    def for_training(self, segment: int, keys: pa.Array, *, with_predictions: bool) -> pa.Table:
        """A segment's split, leaks and use, and with any labels: label, label_source, confidence.

        An item's `use` is its split, or "excluded" if it leaks; without splits it is "train".
        Excluded items get no label, and validation and test get only the labels that people gave.
        """
        splits, leaks = self.splits(segment, len(keys))
        use = pc.if_else(leaks, "excluded", splits.fill_null("train"))
        columns = {"split": splits, "leaks": leaks, "use": use}
        if not self.work.labels:
            return pa.table(columns)
        texts = self.given(segment, keys)
        if self.numbers and (fault := self.numbers.fault(texts)):
            raise InputError(fault)
        given = self.typed(texts)
        predicted, confidence = self.predicted(segment, len(keys))
        is_given = pc.and_(given.is_valid(), pc.not_equal(use, "excluded"))
        may_be_predicted = pc.and_(pc.equal(use, "train"), with_predictions)
        cases = pc.make_struct(is_given, pc.and_(may_be_predicted, predicted.is_valid()))
        columns["label"] = pc.case_when(cases, given, predicted)
        columns["label_source"] = pc.case_when(cases, "given", "predicted")
        # A filter on the confidence should keep the given labels.
        columns["confidence"] = pc.case_when(cases, pa.scalar(1, pa.float32()), confidence)
        return pa.table(columns)


Standing = CurrentLabels  # TEMPORARY


def _distinct(files: Files, work: Work) -> tuple[pa.Array, np.ndarray]:
    """The different labels, and how often each was given."""
    total = pa.table({"label": pa.array([], pa.string()), "count": pa.array([], pa.int64())})
    for file in work.labels.live if work.labels else ():
        if file.rows and len(total) < MAX_CLASSES:
            found = files.read_table(file, ["label"])["label"].value_counts()
            total = add_up(total, pa.table(found.flatten(), schema=total.schema))
    return total["label"].combine_chunks(), total["count"].to_numpy()
