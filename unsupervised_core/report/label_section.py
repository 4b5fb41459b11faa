"""The report's section on labels, predictions and splits, which may be newer than the run."""

from collections import Counter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.engine.sql import find_rows
from unsupervised_core.labels.current import CurrentLabels, count_values
from unsupervised_core.labels.records import SPLIT_NAMES, Work
from unsupervised_core.report.payload import truncate, typed_array
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest

MAX_SECOND_LOOKS = 48
_MAX_CLASSES = 5000  # The commonest are listed, besides those of the shown items.
_MAX_COUNTED_CLASSES = 200_000  # Labels that are free text could be as many as the items.
_LABEL_LENGTH = 120
_SECOND_LOOK = pa.schema(
    {"key": pa.int64(), "label": pa.null(), "suggestion": pa.null()}
    | {"votes": pa.int32(), "neighbor_keys": pa.list_(pa.int64())}
)


class LabelSection:
    """Counts over all items, and the label and split of each item that the page shows.

    A prediction counts only where no label was given. Quantities count under the class None.
    """

    def __init__(self, files: Files, manifest: Manifest, items: pa.Table) -> None:
        work = manifest.section(Work)
        current = CurrentLabels.as_shown(files, work)
        self.task = current.task  # None where there are only splits
        self._given: Counter[Any] = Counter()
        self._predicted: Counter[Any] = Counter()
        self.given_by_cluster: Counter[Any] = Counter()
        self.given_by_split: Counter[str] = Counter()
        by_split: Counter[str] = Counter()
        keys, parts = items["key"].combine_chunks(), []
        for number, file in enumerate(manifest.tables["items"]):
            segment = files.read_table(file, ["key", "cluster"])
            rows = current.for_display(number, segment["key"].combine_chunks())
            self._count(rows.append_column("cluster", segment["cluster"]))
            by_split.update(count_values(rows["split"]))
            parts.append(rows.filter(pc.is_in(rows["key"], keys)))
        shown = pa.concat_tables(parts).combine_chunks()
        self._shown = shown.take(pc.index_in(keys, shown["key"]))  # row for row with `items`
        self.given = self._given.total()
        self.splits = {name: by_split[name] for name in SPLIT_NAMES if by_split[name]}
        self.second_look = self._uncorrected(read_second_look(files, work))

    def payload(self, length: int) -> dict[str, Any]:
        """The section's JSON values, with class names cut to `length` characters."""
        shown = self._shown
        found: dict[str, Any] = {"task": self.task, "given": self.given}
        found |= {"predicted": self._predicted.total(), "splits": self.splits}
        if self.splits:
            found["split"] = typed_array(pc.index_in(shown["split"], pa.array(SPLIT_NAMES)), "u1")
        if self.task is None:
            return found
        values, suggestions = shown["label"], self.second_look["suggestion"]
        if self.task == "classes":
            # The alphabetical order of the classes sets their colours.
            common = dict((self._given + self._predicted).most_common(_MAX_CLASSES))
            listed = sorted({*common, *values.to_pylist(), *suggestions.to_pylist()} - {None})
            names = pa.array(listed, pa.string())
            values, suggestions = pc.index_in(values, names), pc.index_in(suggestions, names)
            found["classes"] = {
                "name": truncate(names, min(length, _LABEL_LENGTH)),
                "given": [self._given[it] for it in listed],
                "predicted": [self._predicted[it] for it in listed],
            }
        return found | {
            "value": typed_array(values.cast(pa.float64()), "f8"),
            "isGiven": typed_array(shown["is_given"], "u1"),
            "confidence": typed_array(shown["confidence"], "f4"),
            "secondLook": {
                "item": find_rows(shown, "key", self.second_look["key"]).tolist(),
                "suggestion": suggestions.to_pylist(),
                "votes": self.second_look["votes"].to_pylist(),
                "evidence": [it or [] for it in self.second_look["neighbor_keys"].to_pylist()],
            },
        }

    def _count(self, rows: pa.Table) -> None:
        given = rows.filter(rows["is_given"])
        predicted = rows.filter(pc.and_not(rows["label"].is_valid(), rows["is_given"]))
        for total, some in (self._given, given), (self._predicted, predicted):
            counts: dict[Any, int] = count_values(some["label"]) if self.task == "classes" else {}
            if len(total) > _MAX_COUNTED_CLASSES:
                counts = {name: count for name, count in counts.items() if name in total}
            total.update({**counts, None: len(some) - sum(counts.values())})
        self.given_by_cluster.update(count_values(given["cluster"]))
        self.given_by_split.update(count_values(given["split"]))

    def _uncorrected(self, doubtful: pa.Table) -> pa.Table:
        """Leave out the labels that were corrected or withdrawn since the list was made."""
        now = self._shown.take(pc.index_in(doubtful["key"], self._shown["key"]))
        kind = now["label"].type
        doubtful = doubtful.cast(
            pa.schema(it.with_type(kind) if it.type == pa.null() else it for it in _SECOND_LOOK)
        )
        return doubtful.filter(pc.and_(now["is_given"], pc.equal(now["label"], doubtful["label"])))


def read_second_look(files: Files, work: Work) -> pa.Table:
    """The labels that disagree most with their neighbours. Format 1 has no evidence for them."""
    if not (work.predictions and work.predictions.second_look):
        return _SECOND_LOOK.empty_table()
    rows = files.read_table(work.predictions.second_look).slice(0, MAX_SECOND_LOOKS)
    absent = [it for it in _SECOND_LOOK if it.name not in rows.column_names]
    for field in absent:
        rows = rows.append_column(field, pa.nulls(len(rows), field.type))
    return rows.select(_SECOND_LOOK.names)
