"""Each item's label as it stands, given or else predicted, for the export and the report.

It reads one segment at a time, and needs no Dask.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.errors import InputError
from unsupervised_core.labels.encoding import MAX_CLASSES, LabelProfile, QuantityEncoder
from unsupervised_core.labels.records import Task, Work
from unsupervised_core.store.files import Files
from unsupervised_core.types import StoredFile

_EXACT_INTEGERS = 2**53  # A float holds every whole number below this.


@dataclass(frozen=True)
class CurrentLabels:
    files: Files
    work: Work
    task: Task | None  # None without labels, and where numbers may be codes or quantities
    encoder: QuantityEncoder | None = None  # None where the labels stay text
    are_integers: bool = False

    @classmethod
    def of(cls, files: Files, work: Work) -> Self:
        """Take the labels as the predictions did, or else as numbers if that loses nothing."""
        predictions = work.predictions
        if predictions and predictions.task == "classes":
            return cls(files, work, "classes")
        if not (work.labels and work.labels.count):
            return cls(files, work, "classes" if work.labels else None)
        counts: Counter[str] = Counter()
        for file in work.labels.live:
            if file.rows and len(counts) < MAX_CLASSES:
                counts.update(count_values(files.read_table(file, ["label"])["label"]))
        labels, decimal = pa.array(counts), predictions.request.decimal if predictions else None
        profile = LabelProfile.of(labels, np.array(list(counts.values())), decimal)
        encoder, values = profile.encoder, profile.values
        if predictions or (profile.task == "quantities" and not encoder.first_error(labels)):
            return cls(files, work, "quantities", encoder)
        is_exact = len(np.unique(values)) == len(labels) and np.all(abs(values) < _EXACT_INTEGERS)
        is_lossless = is_exact and not encoder.unit  # "3G" says more than 3.
        if profile.task is None and is_lossless and not encoder.first_error(labels):
            return cls(files, work, None, encoder, profile.are_integers)
        return cls(files, work, "classes")

    @property
    def label_type(self) -> pa.DataType:
        if not self.encoder:
            return pa.string()
        return pa.int64() if self.are_integers else pa.float64()

    def given(self, segment: int, keys: pa.Array) -> pa.Array:
        """The label that a person gave to each of these items of a segment, as text."""
        file = self.work.labels.live[segment] if self.work.labels else None
        return read_given(self.files, file, keys)

    def for_display(self, segment: int, keys: pa.Array) -> pa.Table:
        """A segment's key, label (given, or else predicted), is_given, confidence and split."""
        given = self._typed(self.given(segment, keys))
        predicted, confidence = self._predicted(segment, len(keys))
        columns = {"key": keys, "label": pc.coalesce(given, predicted)}
        columns |= {"is_given": given.is_valid(), "confidence": confidence}
        return pa.table(columns | {"split": self._splits(segment, len(keys))[0]})

    def for_training(self, segment: int, keys: pa.Array, *, with_predictions: bool) -> pa.Table:
        """A segment's split, leaks and use, and with any labels: label, label_source, confidence.

        An item's `use` is its split, or "excluded" if it leaks; without splits it is "train".
        Excluded items get no label, and validation and test get only the labels that people gave.
        """
        splits, leaks = self._splits(segment, len(keys))
        use = pc.if_else(leaks, "excluded", splits.fill_null("train"))
        columns = {"split": splits, "leaks": leaks, "use": use}
        if not self.work.labels:
            return pa.table(columns)
        texts = self.given(segment, keys)
        if self.encoder and (error := self.encoder.first_error(texts)):
            raise InputError(error)
        given = self._typed(texts)
        predicted, confidence = self._predicted(segment, len(keys))
        is_given = pc.and_(given.is_valid(), pc.not_equal(use, "excluded"))
        may_be_predicted = pc.and_(pc.equal(use, "train"), with_predictions)
        cases = pc.make_struct(is_given, pc.and_(may_be_predicted, predicted.is_valid()))
        columns["label"] = pc.case_when(cases, given, predicted)
        columns["label_source"] = pc.case_when(cases, "given", "predicted")
        # A filter on the confidence should keep the given labels.
        columns["confidence"] = pc.case_when(cases, pa.scalar(1, pa.float32()), confidence)
        return pa.table(columns)

    def _typed(self, labels: pa.Array) -> pa.Array:
        """Texts as `label_type`. Among quantities, a missing value or a word is null."""
        if not self.encoder:
            return labels.cast(pa.string())
        return pa.array(self.encoder.encode(labels), from_pandas=True).cast(self.label_type)

    def _predicted(self, segment: int, count: int) -> tuple[pa.Array, pa.Array]:
        if not (self.work.predictions and self.work.predictions.files):
            return pa.nulls(count, self.label_type), pa.nulls(count, pa.float32())
        rows = self.files.read_table(self.work.predictions.files[segment], ["label", "confidence"])
        labels, confidence = (column.combine_chunks() for column in rows.columns)
        return labels.cast(self.label_type), confidence.cast(pa.float32())

    def _splits(self, segment: int, count: int) -> tuple[pa.Array, pa.Array]:
        if not self.work.splits:
            return pa.nulls(count, pa.string()), pa.repeat(False, count)
        rows = self.files.read_table(self.work.splits.live[segment], ["split", "leaks"])
        return rows["split"].combine_chunks().cast(pa.string()), rows["leaks"].combine_chunks()


def read_given(files: Files, labels: StoredFile | None, keys: pa.Array) -> pa.Array:
    """Look keys up in one file of the table `labels`. An item without a label gets null."""
    if not (labels and labels.rows):
        return pa.nulls(len(keys), pa.string())
    rows = files.read_table(labels, ["key", "label"])
    return rows["label"].combine_chunks().take(pc.index_in(keys, rows["key"].combine_chunks()))


def count_values(column: pa.Array | pa.ChunkedArray) -> Counter[str]:
    """How often each value occurs, without the nulls."""
    values, counts = pc.value_counts(column.drop_null()).flatten()
    return Counter(dict(zip(values.to_pylist(), counts.to_pylist(), strict=True)))
