"""What a page shows of labels, predictions and splits. People's work may be newer than the run."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.labels.current import Standing
from unsupervised_core.report import material as limits
from unsupervised_core.report.payload import Rows, cut, packed
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest
from unsupervised_core.store.predictions import Task
from unsupervised_core.store.splits import NAMES as SPLITS
from unsupervised_core.store.work import Work

_MOST_COUNTED = 200_000  # classes; labels that are free text could be as many as the items


@dataclass(frozen=True)
class Tallies:
    """Counts over all items. A prediction counts only where no label was given."""

    given: Counter[Any]  # by class; quantities count under None
    predicted: Counter[Any]
    by_cluster: Counter[int]  # given labels
    by_split: Counter[str]  # items
    given_by_split: Counter[str]


@dataclass(frozen=True)
class Labelling:
    task: Task | None  # None where there are only splits
    shown: pa.Table  # key, label, is_given, confidence, split: of the page's items
    tallies: Tallies
    second_look: pa.Table  # key, suggestion

    @classmethod
    def read(cls, files: Files, manifest: Manifest, keys: pa.Array) -> Self | None:
        work = manifest.work
        if not (work.labels or work.splits):
            return None
        standing = Standing.of(files, work)
        if standing.task is None:  # Numbers that may be codes show as they were written.
            standing = Standing(files, work, "classes" if work.labels else None)
        tallies, shown = Tallies(Counter(), Counter(), Counter(), Counter(), Counter()), []
        for number, file in enumerate(manifest.tables["items"]):
            rows = _of_segment(standing, number, files.read_table(file, ["key", "cluster"]))
            _add(tallies, rows, by_class=standing.task == "classes")
            shown.append(rows.filter(pc.is_in(rows["key"], keys)))
        table = pa.concat_tables(shown).combine_chunks()
        return cls(standing.task, table, tallies, _still_open(second_look(files, work), table))

    @property
    def given(self) -> int:
        return self.tallies.given.total()

    @property
    def predicted(self) -> int:
        return self.tallies.predicted.total()

    @property
    def splits(self) -> dict[str, int]:
        return {name: count for name in SPLITS if (count := self.tallies.by_split[name])}

    def by_cluster(self, clusters: list[int]) -> dict[str, list[int]]:
        """A column for the page's clusters."""
        return {"labels": [self.tallies.by_cluster[it] for it in clusters]} if self.task else {}

    def payload(self, rows: Rows, length: int) -> dict[str, Any]:
        shown = self.shown.take(pc.index_in(rows.table["key"], self.shown["key"]))
        found: dict[str, Any] = {"task": self.task, "given": self.given}
        found |= {"predicted": self.predicted, "splits": self.splits}
        if self.splits:
            found["split"] = packed(pc.index_in(shown["split"], pa.array(SPLITS)), "u1")
        if self.task is None:
            return found
        values, suggestions = shown["label"], self.second_look["suggestion"]
        if self.task == "classes":
            names = self._classes()
            values, suggestions = pc.index_in(values, names), pc.index_in(suggestions, names)
            found["classes"] = {
                "name": cut(names, min(length, limits.LABEL_LENGTH)),
                "given": [self.tallies.given[it] for it in names.to_pylist()],
                "predicted": [self.tallies.predicted[it] for it in names.to_pylist()],
            }
        return found | {
            "value": packed(values.cast(pa.float64()), "f8"),
            "isGiven": packed(shown["is_given"], "u1"),
            "confidence": packed(shown["confidence"], "f4"),
            "secondLook": {
                "item": rows.numbers("key", self.second_look["key"]).tolist(),
                "suggestion": suggestions.to_pylist(),
            },
        }

    def _classes(self) -> pa.Array:
        """The commonest and all that show. The order of their names sets their colours."""
        common = (self.tallies.given + self.tallies.predicted).most_common(limits.CLASSES)
        shown = [*self.shown["label"].to_pylist(), *self.second_look["suggestion"].to_pylist()]
        return pa.array(sorted({*dict(common), *shown} - {None}), pa.string())


def second_look(files: Files, work: Work) -> pa.Table:
    """The `key`, `label` and `suggestion` of the most doubtful labels."""
    if not (work.predictions and work.predictions.second_look):
        return pa.table({"key": pa.array([], pa.int64()), "label": [], "suggestion": []})
    rows = files.read_table(work.predictions.second_look, ["key", "label", "suggestion"])
    return rows.slice(0, limits.SECOND_LOOKS)


def _still_open(doubtful: pa.Table, shown: pa.Table) -> pa.Table:
    """Leave out the labels that were corrected or withdrawn since the list was made."""
    now = shown.take(pc.index_in(doubtful["key"], shown["key"]))
    doubtful = doubtful.cast(
        pa.schema({"key": pa.int64()} | dict.fromkeys(("label", "suggestion"), now["label"].type))
    )
    return doubtful.filter(pc.and_(now["is_given"], pc.equal(now["label"], doubtful["label"])))


def _of_segment(standing: Standing, number: int, items: pa.Table) -> pa.Table:
    given = standing.typed(standing.given(number, items["key"].combine_chunks()))
    predicted, confidence = standing.predicted(number, len(items))
    return pa.table(
        {
            "key": items["key"],
            "cluster": items["cluster"],
            "label": pc.coalesce(given, predicted),
            "is_given": given.is_valid(),
            "confidence": confidence,
            "split": standing.splits(number, len(items))[0],
        }
    )


def _add(tallies: Tallies, rows: pa.Table, *, by_class: bool) -> None:
    given = rows.filter(rows["is_given"])
    predicted = rows.filter(pc.and_not(rows["label"].is_valid(), rows["is_given"]))
    for total, some in (tallies.given, given), (tallies.predicted, predicted):
        counts = _counts(some["label"]) if by_class else {}
        if len(total) > _MOST_COUNTED:
            counts = {name: count for name, count in counts.items() if name in total}
        total.update(counts | {None: len(some) - sum(counts.values())})
    tallies.by_cluster.update(_counts(given["cluster"]))
    tallies.by_split.update(_counts(rows["split"]))
    tallies.given_by_split.update(_counts(given["split"]))


def _counts(column: pa.ChunkedArray) -> dict[Any, int]:
    values, counts = column.drop_null().value_counts().flatten()
    return dict(zip(values.to_pylist(), counts.to_pylist(), strict=True))
