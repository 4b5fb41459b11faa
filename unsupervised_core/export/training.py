"""The table to train from: each item's split, label and input, a segment at a time.

`CurrentLabels.for_training` decides an item's label, and its `use`. This module decides the rest:

- Rows. An export of `splits` or `predictions` has the items that get a label or, in a store without
  labels, all that don't leak between splits. `labels` has those with a given label. `items` has
  every item, with a null label where the others would leave it out.
- Input columns. The label column is left out. Except in `items`, so is any column that may give the
  answer away: one that `labels.leakage` finds, or one that is no feature and is named like a label.
- Content. The modality may add a column for the items themselves, such as `image` or `vector`. An
  item whose content is gone is left out too.
"""

from collections import Counter
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.export import BATCH_ROWS
from unsupervised_core.export.inputs import InputColumns
from unsupervised_core.labels.current import CurrentLabels
from unsupervised_core.labels.leakage import leaking_columns
from unsupervised_core.labels.records import Work
from unsupervised_core.modalities.base import ExportColumn
from unsupervised_core.sources.columns.cells import listed, name_key, name_keys
from unsupervised_core.sources.columns.labels import may_hold_labels
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest

_INTERNAL = ["key", "use"]
# No input column may pass for one of these. Hugging Face's trainer takes `labels` too.
_RESERVED = ("split", "label", "labels", "label_source", "confidence")


class TrainingTable:
    """`name` is the table that was asked for: items, labels, predictions or splits."""

    def __init__(
        self, files: Files, manifest: Manifest, work: Work, name: str, content: ExportColumn | None
    ) -> None:
        self._files, self._manifest, self._work, self._name = files, manifest, work, name
        self._labels, self._content = CurrentLabels.of(files, work), content
        self._keeps_all = name == "items"
        self._left_out: Counter[str] = Counter()  # items without a label, by their `use`
        self._lost = 0  # items whose content is gone
        self.rows_written = 0

        inputs = self._inputs = InputColumns(files, manifest, for_training=True)
        self._features = name_keys(it.name for it in manifest.features.layout.columns)
        self._leaking = []
        if work.labels:
            found = leaking_columns(files, manifest, work.labels, inputs.names, inputs.read)
            self._leaking = [
                it
                for it in inputs.names
                if it in found or (may_hold_labels(it) and name_key(it) not in self._features)
            ]
        if not self._keeps_all:
            inputs.leave_out(self._leaking)

        fields = [*self._labelled_items(0).drop_columns(_INTERNAL).schema]
        fields += [content.field] if content else []
        taken = [*(it.name for it in fields), *(_RESERVED if work.labels else ())]
        fields += inputs.exported_fields(taken)
        self.schema = pa.schema(fields, content.metadata if content else None)

    def count(self) -> int:
        """The number of rows, without reading any input. So items that prove lost count too."""
        segments = range(len(self._manifest.segments))
        return sum(self._is_kept(self._labelled_items(it)).true_count for it in segments)

    def batches(self) -> Iterator[pa.RecordBatch]:
        for number in range(len(self._manifest.segments)):
            for rows in self._read_segment(number):
                self.rows_written += len(rows)
                yield from pa.table(rows.columns, schema=self.schema).to_batches(BATCH_ROWS)

    def notes(self) -> list[str]:
        """What a user should know, once all rows are written."""
        left, predictions, leaking = self._left_out, self._work.predictions, listed(self._leaking)
        held = left["validation"] + left["test"]
        has_predictions = predictions and predictions.files
        remedy = "" if has_predictions else " `unsupervised label predict` gives them one."
        if_lost = "Without a picture" if self._keeps_all else "Left out"
        features = [it for it in self._leaking if name_key(it) in self._features]
        is_stale = has_predictions and self._name != "labels" and not self._work.is_settled
        notes = {
            f"Left out: {held:,} of validation and test, where only given labels count.": held,
            f"Left out: {left['excluded']:,} that would leak between splits.": left["excluded"],
            f"Left out: {left['train']:,} without a label.{remedy}": left["train"],
            f"Left out: the input's {leaking}, which may give the answer away. An export of "
            "`items` has every column.": leaking and not self._keeps_all,
            f"The input's {leaking} may give the answer away. To train, export `splits`, "
            "`predictions` or `labels` instead.": leaking and self._keeps_all,
            f"The labels repeat {listed(features)}, which feeds the features, so the "
            "predictions have seen the answer. Run again with it as --label-column.": features,
            f"{if_lost}: {self._lost:,} whose image is gone or has changed.": self._lost,
            **dict.fromkeys(self._content.notes() if self._content else (), True),
            "The predictions are older than some labels. `unsupervised label predict` renews "
            "them.": is_stale,
        }
        return [note for note, applies in notes.items() if applies]

    def _labelled_items(self, number: int) -> pa.Table:
        """A segment's items, with the columns of their labels and splits."""
        file = self._manifest.tables["items"][number]
        items = self._files.read_table(file, None if self._keeps_all else ["id", "key"])
        keys, with_predictions = items["key"].combine_chunks(), self._name != "labels"
        labels = self._labels.for_training(number, keys, with_predictions=with_predictions)
        if not self._work.splits:
            labels = labels.drop_columns(["split", "leaks"])
        elif not self._keeps_all:
            labels = labels.drop_columns("leaks")
        return _side_by_side(items, labels)

    def _is_kept(self, items: pa.Table) -> pa.BooleanArray:
        if self._keeps_all:
            return pa.repeat(True, len(items))
        if self._work.labels:
            return items["label"].combine_chunks().is_valid()
        return pc.not_equal(items["use"].combine_chunks(), "excluded")

    def _read_segment(self, number: int) -> Iterator[pa.Table]:
        segment, items = self._manifest.segments[number], self._labelled_items(number)
        is_kept = self._is_kept(items)
        dropped = items.filter(pc.invert(is_kept))
        if self._name == "labels":  # Items that nobody labelled were never asked for.
            given = self._labels.given(number, dropped["key"].combine_chunks())
            dropped = dropped.filter(given.is_valid())
        self._left_out.update(dropped["use"].to_pylist())
        if not is_kept.true_count:
            return
        items, start = items.drop_columns(_INTERNAL), 0
        rows = _side_by_side(items, self._inputs.read(segment).drop_columns("id")).filter(is_kept)
        if self._content is None:
            yield rows
            return
        for cells in self._content.batches(segment, is_kept):
            some = rows.slice(start, len(cells)).add_column(items.num_columns, "content", cells)
            start, self._lost = start + len(cells), self._lost + cells.null_count
            yield (
                some.filter(cells.is_valid()) if cells.null_count and not self._keeps_all else some
            )


def _side_by_side(left: pa.Table, right: pa.Table) -> pa.Table:
    return pa.table(left.columns + right.columns, left.column_names + right.column_names)
