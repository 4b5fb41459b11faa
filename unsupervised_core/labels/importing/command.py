"""`uc.import_labels`: record the labels of a queue, of a Label Studio export, or of any table."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.arguments import checked
from unsupervised_core.engine.cluster.on_demand import Workers
from unsupervised_core.engine.sql import query
from unsupervised_core.errors import InputError
from unsupervised_core.job import READING, Job
from unsupervised_core.labels.context import LabelContext
from unsupervised_core.labels.current import (
    count_values,
    rows_with,
    stored_labels,
)
from unsupervised_core.labels.importing import cleaning
from unsupervised_core.labels.importing.reading import ColumnHints, LabelFile, read_label_file
from unsupervised_core.labels.importing.recording import GIVEN, Outcomes, record_labels
from unsupervised_core.labels.importing.spelling import look_alikes, map_distinct
from unsupervised_core.labels.records import Work
from unsupervised_core.labels.transaction import transact
from unsupervised_core.sizes import SIZES
from unsupervised_core.sources.columns.cells import quoted
from unsupervised_core.store.commits import current
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import read_manifest
from unsupervised_core.types import Progress, no_progress

if TYPE_CHECKING:
    from distributed import Client

_LEFT_OUT = pa.schema(
    {"row": pa.int64()} | dict.fromkeys(("id", "label", "problem", "detail"), pa.string())
)
_ROUNDING = 1e-8  # A spreadsheet saves about ten digits of a number.


@dataclass(frozen=True)
class Imported:
    """What became of a file's labels. The first four fields count items."""

    new: int
    corrected: int
    withdrawn: int
    unchanged: int
    blank: int
    """Rows without a label."""
    predicted: int
    """Rows that an export marks as predicted, which are nobody's labels."""
    corrections: pa.Table
    """Each corrected item's `id`, its `label`, and the label that it `was`."""
    left_out: pa.Table
    """The `row` (from 0), `id`, `label`, `problem` and `detail` of every row that was not taken."""
    look_alikes: tuple[dict[str, int], ...]
    """Groups of labels that differ only in case, spacing or zeros, with their numbers of items."""
    notes: tuple[str, ...]
    """Sentences on how the file was read."""
    labels: int
    """The labels that the store has now."""
    rejected: int = 0
    """Annotations that a reviewer has rejected in Label Studio."""

    @property
    def is_unusable(self) -> bool:
        """Whether the file has labels, and every one was left out for a fault of its own."""
        problems = set(self.left_out["problem"].unique().to_pylist())
        taken = self.new + self.corrected + self.withdrawn + self.unchanged
        return bool(problems) and not taken and "outdated" not in problems


@checked
def import_labels(
    store: str | os.PathLike[str],
    file: str | os.PathLike[str],
    *,
    id_column: str | None = None,
    label_column: str | None = None,
    classes: Sequence[str] = (),
    na_label: bool | None = None,
    merge_spellings: bool = False,
    overwrite: bool = False,
    withdraw: bool = False,
    workers: int | None = None,
    memory_limit: str | None = None,
    scheduler: str | None = None,
    client: "Client | None" = None,
    progress: Progress = no_progress,
    **reading: Any,
) -> Imported:
    """Record the labels of a filled queue, a Label Studio export, or any table of ids and labels.

    A new label replaces an item's old one, and a blank leaves it alone. A label is text, as
    written. The exceptions are reported: spaces around it go, and in a plain table `NA`, `NaN` or
    `NULL` is a blank, `3.0` is `3`, and between semicolons `2,5` is `2.5`. Importing a file again
    changes nothing, so mend the rows that are left out and repeat the import.

    | Problem | Cause |
    |---|---|
    | `unknown` | No current item has this key, id or content. |
    | `conflict` | The file gives one item different labels. |
    | `outdated` | This file or a copy gave the label before, and it was corrected since. |
    | `predicted` | The row's `label_source` is `predicted`, but the store predicts otherwise. |
    | `unreadable` | A broken line, or a spreadsheet's error such as `#N/A`. |

    Args:
        store: The store's folder or URL.
        file: A CSV, Excel, JSON or Parquet file. Its ids and labels are held in memory.
        id_column: By default `key`, the store's id column, `id`, or for files a column such as
            `path`. Where ids derive from content, the items' text or cells will do.
        label_column: By default `label`, the store's label column, or the only other candidate.
            A column that feeds the features is refused.
        classes: Labels to take as written, although they look like a missing value or a number.
        na_label: Whether `NA` is a label, where codes such as `EMEA` leave that open.
        merge_spellings: Give labels that differ only in case, spacing or zeros their commonest
            spelling, in the store too.
        overwrite: Let a file that was imported before undo later corrections.
        withdraw: Take the labels of the file's items away instead.
        workers: This, `memory_limit`, `scheduler`, `client` and `progress` are as in `pick`.
        **reading: A `Job`'s options for parsing, such as `encoding`.
    """
    for name in reading.keys() - READING:
        raise InputError(f'import_labels has no setting "{name}".')
    files = Files.at(store)
    commit, job = current(files), Job(inputs=file, out=files.root, **reading)
    layout = read_manifest(files, commit.run).features.layout
    has_predictions = commit.section(Work).predictions is not None
    hints = ColumnHints(layout, id_column, label_column, not withdraw, has_predictions)
    label_file = read_label_file(job, hints)

    def step(context: LabelContext, work: Work) -> tuple[Work, Imported]:
        cleaned = cleaning.clean_labels(
            files,
            context.manifest,
            work.labels,
            label_file,
            decimal=job.decimal,
            classes=classes,
            na_label=na_label,
            merge_spellings=merge_spellings,
        )
        work, outcomes = record_labels(context, work, cleaned.given, overwrite=overwrite)
        others = cleaning.merged_spellings(files, work.labels, cleaned.merges)
        work, merges = record_labels(context, work, others, overwrite=True)
        corrections = pa.concat_tables([outcomes.rows("corrected"), merges.rows("corrected")])
        edited, known = (
            _edited_predictions(context, work, label_file),
            stored_labels(files, work.labels),
        )
        return work, Imported(
            new=outcomes.counts["new"],
            corrected=outcomes.counts["corrected"] + merges.counts["corrected"],
            withdrawn=outcomes.counts["withdrawn"],
            unchanged=outcomes.counts["unchanged"],
            blank=label_file.counts["blank"] + cleaned.missing,
            predicted=label_file.counts["predicted"] - len(edited["line"].unique()),
            corrections=corrections.drop_columns("line").rename_columns({"current": "was"}),
            left_out=_left_out(label_file, cleaned, outcomes, edited),
            look_alikes=tuple(look_alikes(known, count_values(cleaned.given["label"]))),
            notes=(*label_file.notes, *label_file.columns.notes(hints), *cleaned.notes),
            labels=work.label_count,
            rejected=label_file.counts["rejected"],
        )

    is_light = len(label_file.given) <= SIZES.bucket_rows
    chosen = Workers(workers, memory_limit, scheduler, client)
    return transact(store, step, progress, chosen, is_light=is_light)


def give_labels(
    store: str, choose: Callable[[], Mapping[int, str | None]], origin: str
) -> Mapping[int, str | None]:
    """Import labels that are in no file, by their items' keys, and return them. None withdraws.

    `choose` is called anew if another writer commits first, so what it has checked still holds.
    """

    def step(context: LabelContext, work: Work) -> tuple[Work, Mapping[int, str | None]]:
        labels = choose()
        rows = [{"key": key, "label": label, "origin": origin} for key, label in labels.items()]
        given = pa.Table.from_pylist(rows, GIVEN)
        return record_labels(context, work, given, overwrite=True)[0], labels

    return transact(store, step, is_light=True)


def _edited_predictions(context: LabelContext, work: Work, file: LabelFile) -> pa.Table:
    """The rows that are marked as predicted but differ from the store's `prediction`."""
    ids = cleaning.clean_ids(context.files, context.manifest, file, file.predicted["id"])
    stored = file.predicted.slice(0, 0)
    if work.predictions and work.predictions.files:
        stored = rows_with(context.files, work.predictions.files, ["id", "label"], pc.unique(ids))
    return query(
        """
        select line, id, rows.label, prediction
        from rows join stored using (id)
        where rows.label not in (prediction, '''' || prediction) and not coalesce(
            abs(try_cast(replace(rows.label, ',', '.') as double) - try_cast(prediction as double))
                <= $rounding * abs(try_cast(prediction as double)), false)
        order by line
        """,
        {"rounding": _ROUNDING},
        rows=file.predicted.drop_columns("id").append_column("id", ids),
        stored=pa.table({"id": stored["id"], "prediction": stored["label"].cast(pa.string())}),
    )


def _left_out(
    file: LabelFile, cleaned: cleaning.CleanedLabels, outcomes: Outcomes, edited: pa.Table
) -> pa.Table:
    def part(rows: pa.Table, problem: str, detail: Any) -> pa.Table:
        details = pa.repeat(detail, len(rows)) if isinstance(detail, str) else detail
        columns = [rows["line"], rows["id"], rows["label"], pa.repeat(problem, len(rows)), details]
        return pa.table(columns, schema=_LEFT_OUT)

    unknown, conflicts, outdated = map(outcomes.rows, ("unknown", "conflict", "outdated"))
    keyed = cleaned.given.filter(pc.field("key").is_valid())["line"].combine_chunks()
    no_item = pc.if_else(
        pc.is_in(unknown["line"], keyed),
        "its key is changed or from other data, or its item has left",
        f"no item has this {'id' if file.columns.key or file.columns.id else 'content'}",
    )
    since = map_distinct(outdated["current"], lambda it: f"corrected to {quoted(it)} since")
    instead = map_distinct(edited["prediction"], lambda it: f"the store predicts {quoted(it)}")
    broken = [{"row": it.row, "problem": "unreadable", "detail": it.reason} for it in file.broken]
    parts = [
        part(unknown, "unknown", no_item),
        part(conflicts, "conflict", "the item has another label too").sort_by("id"),
        part(outdated, "outdated", since.fill_null("withdrawn since")),
        part(edited, "predicted", instead),
        part(cleaned.errors, "unreadable", "a formula has failed"),
        pa.Table.from_pylist(broken, _LEFT_OUT),
    ]
    return pa.concat_tables(parts)
