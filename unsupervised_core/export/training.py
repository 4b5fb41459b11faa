"""The training table: each item's split, label and input, a segment at a time.

`CurrentLabels.for_training` decides an item's label, and its `use`. This module decides the rest:

- Rows. An export of `splits` or `predictions` has the items that get a label or, in a store without
  labels, all that don't leak between splits. `labels` has those with a given label. `items` has
  every item, with a null label where the others would leave it out.
  No other table than `items` has those that a person has left out, and there `left_out` marks them.
- Copies. Except in `items`, one member stands for each duplicate group: the kept one, unless
  people have labelled only others. The request's condition applies after that.
- Input columns. The label column is left out. Except in `items`, so is any column that may give the
  answer away: one that `labels.leakage` finds, or one that is no feature and is named like a label.
- Content. The modality may add a column for the items themselves, such as `image` or `vector`. An
  item whose content is gone is left out too.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.duplicates.records import Findings
from unsupervised_core.engine.sql import query
from unsupervised_core.export import BATCH_ROWS, ExportRequest
from unsupervised_core.export.items import ItemColumns, label_columns
from unsupervised_core.ingest.input_columns import InputColumns
from unsupervised_core.labels.current import CurrentLabels, count_values, is_left_out
from unsupervised_core.labels.leakage import leaking_columns
from unsupervised_core.labels.records import Work
from unsupervised_core.modalities.base import ExportColumn
from unsupervised_core.sources.columns.cells import listed, name_key, name_keys
from unsupervised_core.sources.columns.labels import may_hold_labels
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest
from unsupervised_core.types import Integers

# No input column may pass for one of these. Hugging Face's trainer takes `labels` too.
_RESERVED = ("split", "label", "labels", "label_source", "confidence")


class TrainingTable:
    """The request's table is items, labels, predictions or splits."""

    def __init__(
        self,
        files: Files,
        manifest: Manifest,
        work: Work,
        request: ExportRequest,
        content: ExportColumn | None,
    ) -> None:
        self._files, self._manifest, self._work, self._name = files, manifest, work, request.table
        self._labels, self._content = CurrentLabels.of(files, work), content
        self._keeps_all, is_table = self._name == "items", request.layout == "table"
        self._left_out: Counter[str] = Counter()  # unlabelled items by their `use`, and copies
        self._lost = 0  # items whose content is gone
        # The groups of format 1 also hold items that are no copies.
        has_copies = (findings := manifest.section(Findings)).duplicates and findings.rules
        drops_copies = has_copies and not (self._keeps_all or request.keep_duplicates)
        self._labelled_copies = self._find_labelled_copies() if drops_copies else None

        inputs = self._inputs = InputColumns(files, manifest, parsed=True)
        inputs.leave_out([manifest.features.layout.label_column] if is_table else inputs.names)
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

        first = self._labelled_items(0)
        self._own = [it for it in first.column_names if it not in ("key", "use")]
        if not self._keeps_all:
            self._own = ["id", *(it for it in label_columns(work) if it != "leaks")]
            self._own += [] if is_table else ["cluster"]
        fields = [*first.select(self._own).schema]
        fields += [content.field] if content else []
        taken = [*(it.name for it in fields), *(_RESERVED if work.has_labels else ())]
        fields += inputs.exported_fields(taken)
        self.schema = pa.schema(fields, content.metadata if content else None)
        self._condition, self._keys = None, request.keys
        if (where := request.condition) is not None:
            self._columns = ItemColumns(files, manifest, work, taken)
            self._condition = self._columns.condition(where, first.select(self._own).schema)

    def count(self) -> int:
        """The number of rows, without reading any content. So items that prove lost count too."""
        numbers = range(len(self._manifest.segments))
        return sum(self._select(it, self._labelled_items(it))[0].true_count for it in numbers)

    def batches(self) -> Iterator[pa.RecordBatch]:
        for number in range(len(self._manifest.segments)):
            for rows in self._read_segment(number):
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
            f"Left out: {left['marked']:,} marked with `leave-out` or in the app.": left["marked"],
            f"Left out: {left['copy']:,} that are copies of others. --keep-duplicates keeps "
            "them.": left["copy"],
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
        needed = None if self._keeps_all else ["id", "cluster", "duplicate_group", "key"]
        items = self._files.read_table(file, needed)
        keys, with_predictions = items["key"].combine_chunks(), self._name != "labels"
        labels = self._labels.for_training(number, keys, with_predictions=with_predictions)
        items = _side_by_side(items, labels.select(label_columns(self._work)))
        is_marked = is_left_out(self._files, self._work, self._manifest.features.layout, items)
        if self._work.left_out:
            items = items.append_column("left_out", [is_marked])
        return items.append_column("use", pc.if_else(is_marked, "marked", labels["use"]))

    def _find_labelled_copies(self) -> tuple[Integers, Integers]:
        """The duplicate groups in which a person has labelled a member, and that member's key."""
        live, parts = self._work.labels.live if self._work.labels else (), []
        is_wanted = pc.field("duplicate_group").is_valid() & (pc.field("label_source") == "given")
        for number in (at for at, file in enumerate(live) if file.rows):
            items = self._labelled_items(number).filter(is_wanted)
            parts.append(items.select(["duplicate_group", "key"]))
        if not parts:
            return np.empty(0, np.int64), np.empty(0, np.int64)
        sql = """
            select duplicate_group, arg_min(key, (key != duplicate_group, key))
            from members group by all order by duplicate_group
            """
        groups, keys = query(sql, members=pa.concat_tables(parts)).columns
        return groups.to_numpy(), keys.to_numpy()

    def _is_copy(self, items: pa.Table) -> pa.BooleanArray:
        if self._labelled_copies is None:
            return pa.repeat(False, len(items))
        # A group's id is the key of its kept item.
        chosen = pc.coalesce(items["duplicate_group"], items["key"]).to_numpy()
        groups, labelled = self._labelled_copies
        if len(groups):
            at = groups.searchsorted(chosen).clip(max=len(groups) - 1)
            chosen = np.where(groups[at] == chosen, labelled[at], chosen)
        return pa.array(chosen != items["key"].to_numpy())

    def _select(self, number: int, items: pa.Table) -> tuple[pa.BooleanArray, Counter[str]]:
        """Which of a segment's items are exported, and why those that were asked for are not."""
        is_asked = is_usable = pa.repeat(True, len(items))
        if self._condition:
            own = items.select(self._own)
            is_asked = self._columns.evaluate(self._condition, number, own).fill_null(False)
        if self._keys is not None:
            is_asked = pc.and_(is_asked, pa.array(np.isin(items["key"], self._keys)))
        if self._name == "labels":  # Items that nobody labelled were never asked for.
            given = self._labels.given(number, items["key"].combine_chunks())
            is_asked = pc.and_(is_asked, given.is_valid())
        uses = items["use"].combine_chunks()
        if self._work.has_labels and not self._keeps_all:
            is_usable = items["label"].combine_chunks().is_valid()
        elif not self._keeps_all:
            is_usable = pc.not_equal(uses, "excluded")
        if not self._keeps_all:
            is_usable = pc.and_(is_usable, pc.not_equal(uses, "marked"))
        is_kept = pc.and_not(pc.and_(is_asked, is_usable), self._is_copy(items))
        reasons = pc.if_else(is_usable, "copy", uses).filter(pc.and_not(is_asked, is_kept))
        return is_kept, count_values(reasons)

    def _read_segment(self, number: int) -> Iterator[pa.Table]:
        segment, items = self._manifest.segments[number], self._labelled_items(number)
        is_kept, left_out = self._select(number, items)
        self._left_out += left_out
        if not is_kept.true_count:
            return
        inputs, at = self._inputs.read(segment).drop_columns("id"), len(self._own)
        rows = _side_by_side(items.select(self._own), inputs).filter(is_kept)
        if self._content is None:
            yield rows
            return
        for part in self._content.added_to(rows, at, segment, is_kept):
            self._lost += part[at].null_count
            yield part if self._keeps_all else part.filter(part[at].is_valid())


def _side_by_side(left: pa.Table, right: pa.Table) -> pa.Table:
    return pa.table(left.columns + right.columns, left.column_names + right.column_names)
