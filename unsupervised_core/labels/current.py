"""Read the stored labels, one segment at a time and without Dask.

`CurrentLabels` gives the export and the report each item's label: a person's, or else the
predicted one. The functions below it look up rows and count labels for all the other modules.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from unsupervised_core.errors import InputError
from unsupervised_core.labels.encoding import MAX_CLASSES, LabelProfile, QuantityEncoder
from unsupervised_core.labels.records import Labels, Task, Work
from unsupervised_core.numerics.threads import spans
from unsupervised_core.sizes import SIZES
from unsupervised_core.store.files import Files
from unsupervised_core.store.id_lookup import likely_segments
from unsupervised_core.store.manifest import Manifest, Segment
from unsupervised_core.types import Integers, Layout, StoredFile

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
        counts = stored_labels(files, work.labels, MAX_CLASSES)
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

    @classmethod
    def as_shown(cls, files: Files, work: Work) -> Self:
        """As `of`, but numbers that may be codes stay as they were written."""
        current = cls.of(files, work)
        return current if current.task else cls(files, work, "classes" if work.labels else None)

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
        if not self.work.has_labels:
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


def is_left_out(files: Files, work: Work, layout: Layout, items: pa.Table) -> NDArray[np.bool_]:
    """Which of these rows of `id` and `key` a person has left out of the training tables."""
    if not work.left_out:
        return np.zeros(len(items), np.bool_)
    return is_among(items, files.read_table(work.left_out), layout)


def is_among(items: pa.Table, others: pa.Table, layout: Layout) -> NDArray[np.bool_]:
    """An item that comes back has a new key and its old id. A file's name may go to any other."""
    names = ["key"] if layout.ids == "path" else ["key", "id"]
    return np.any([pc.is_in(items[it], others[it].combine_chunks()) for it in names], axis=0)


def rows_with(
    files: Files,
    table: Sequence[StoredFile],
    columns: list[str],
    values: pa.Array,
    numbers: Iterable[int] | None = None,
) -> pa.Table:
    """The rows with one of the values in the first column, and their file's number as `segment`.

    Only the files with these `numbers` are searched. The other columns are read only for the hits.
    """
    nothing = files.schema(table[0]).empty_table().select(columns)
    found = [nothing.append_column("segment", pa.array([], pa.int64()))]
    numbers = [*(range(len(table)) if numbers is None else numbers)] if len(values) else []
    # Each lookup hashes all the values, so it takes at least as many rows.
    for batch in (numbers[it] for it in spans(len(numbers), 1 + len(values) // SIZES.segment_rows)):
        cells = pa.concat_tables(files.read_table(table[at], columns[:1]) for at in batch)[0]
        ends = np.cumsum([table[at].rows for at in batch])[:-1]
        masks = np.split(np.asarray(pc.is_in(cells, values)), ends)
        for at, is_hit in zip(batch, masks, strict=True):
            if is_hit.any():
                rows = files.read_rows(table[at], np.flatnonzero(is_hit), columns)
                found.append(rows.append_column("segment", pa.repeat(at, len(rows))))
    return pa.concat_tables(found)


def find_items(files: Files, manifest: Manifest, by: str, values: pa.Array) -> pa.Table:
    """The key, id, hash and segment of the items that have these values as their key or id."""
    segments, columns = manifest.segments, [*dict.fromkeys([by, "key", "id", "hash"])]
    search = partial(rows_with, files, [it.content for it in segments], columns, values)
    if by == "key":
        keys = np.asarray(values)
        return search([at for at, it in enumerate(segments) if len(keys_within(it, keys))])
    likely, others = likely_segments(files, segments, values)
    found = search(likely)
    return found if len(found) == len(values) else pa.concat_tables([found, search(others)])


def keys_within(segment: Segment, keys: Integers) -> Integers:
    """The keys that lie in the segment's range, and so may be those of its items."""
    return keys[(keys >= segment.keys[0]) & (keys <= segment.keys[1])]


def stored_labels(files: Files, labels: Labels | None, enough: float = np.inf) -> Counter[str]:
    """How many items have each label. Counting stops once there are `enough` distinct ones."""
    counts = Counter[str]()
    for file in labels.live if labels else ():
        if file.rows and len(counts) < enough:
            counts.update(count_values(files.read_table(file, ["label"])["label"]))
    return counts


def count_values(column: pa.Array | pa.ChunkedArray) -> Counter[str]:
    """How often each value occurs, without the nulls."""
    values, counts = pc.value_counts(column.drop_null()).flatten()
    return Counter(dict(zip(values.to_pylist(), counts.to_pylist(), strict=True)))
