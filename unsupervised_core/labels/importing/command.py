"""Take in the labels of a queue, of a Label Studio export, or of any table."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.arguments import checked
from unsupervised_core.errors import InputError
from unsupervised_core.job import READING, Job
from unsupervised_core.labels.context import Desk
from unsupervised_core.labels.importing.attach import Recorded, record
from unsupervised_core.labels.queues.answers import Answers, merged, understand
from unsupervised_core.labels.queues.columns import Asked
from unsupervised_core.labels.queues.known import counts_of, known_labels
from unsupervised_core.labels.queues.predicted import typed_over
from unsupervised_core.labels.queues.reading import Reading, read_labels
from unsupervised_core.labels.queues.spelling import look_alikes, mapped
from unsupervised_core.labels.transaction import Workers, sit
from unsupervised_core.sources.columns.cells import quoted
from unsupervised_core.store.commits import current, read_manifest
from unsupervised_core.store.files import Files
from unsupervised_core.store.work import Work
from unsupervised_core.types import Progress, no_progress

LEFT_OUT = pa.schema(
    {
        "row": pa.int64(),  # among the file's data rows, from 0
        "id": pa.string(),
        "label": pa.string(),
        "problem": pa.string(),  # unknown, conflict, outdated, predicted or unreadable
        "detail": pa.string(),
    }
)


@dataclass(frozen=True)
class Imported:
    """What became of a file's labels."""

    new: int  # These four count items.
    corrected: int
    withdrawn: int
    unchanged: int
    blank: int  # rows
    predicted: int  # rows of an export, which are nobody's labels
    corrections: pa.Table  # id, label, and the label that it `was`
    left_out: pa.Table  # every other row that was not taken
    look_alikes: tuple[
        dict[str, int], ...
    ]  # labels that differ in case or spacing, and their items
    notes: tuple[str, ...]  # how the file was read
    labels: int  # in the store now
    rejected: int = 0  # annotations of Label Studio, which a reviewer has rejected

    @property
    def is_unusable(self) -> bool:
        """Whether the file has labels, and every one of them is at fault."""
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
    progress: Progress = no_progress,
    **reading: Any,
) -> Imported:
    """Record a file's labels. The rows that cannot be taken are listed, and the others count.

    With `withdraw`, the file's items lose their labels instead. `overwrite` lets a file that was
    imported before undo later corrections. `classes` are labels as written, though they look like
    a gap, as NULL does. `na_label` says whether NA is one, where the other labels leave it open.
    `reading` takes a job's `encoding` and the like.
    """
    for name in reading.keys() - READING:
        raise InputError(f'import_labels has no setting "{name}".')
    files = Files.at(store)
    commit = current(files)
    manifest, job = read_manifest(files, commit.run), Job(inputs=file, out=files.root, **reading)
    asked = Asked(
        manifest.features.layout,
        id_column,
        label_column,
        wants_labels=not withdraw,
        has_predictions=commit.work.predictions is not None,
    )
    read = read_labels(job, asked)

    def step(desk: Desk, work: Work) -> tuple[Work, Imported]:
        known = known_labels(files, work)
        answers = understand(
            files,
            desk.manifest,
            read,
            known,
            decimal=job.decimal,
            classes=classes,
            na_label=na_label,
            merge_spellings=merge_spellings,
        )
        work, recorded = record(desk, work, answers.given, overwrite=overwrite)
        work, respelled = record(desk, work, merged(files, work, answers.merges), overwrite=True)
        corrections = pa.concat_tables([recorded.corrections, respelled.corrections])
        edited = typed_over(files, desk.manifest, work, read)
        alike = look_alikes(known_labels(files, work), counts_of(answers.given["label"]))
        return work, Imported(
            recorded.new,
            recorded.corrected + respelled.corrected,
            recorded.withdrawn,
            recorded.unchanged,
            read.blank + answers.gaps,
            read.predicted - len(edited["line"].unique()),
            corrections.drop_columns("line").rename_columns({"current": "was"}),
            _left_out(read, answers, recorded, edited),
            tuple(alike),
            (*read.notes, *_guesses(read, asked), *answers.notes),
            labels=work.labels.count if work.labels else 0,
            rejected=read.rejected,
        )

    return sit(store, step, Workers(workers, memory_limit, scheduler), progress)


def _guesses(read: Reading, asked: Asked) -> list[str]:
    """Say which columns were taken, where that is not plain from their names."""
    columns, notes = read.columns, []
    if not (columns.key or columns.id):
        notes.append("The file has no ids, so its rows are matched by their content.")
    elif not (columns.key or asked.id) and columns.id and columns.id.lower() != "id":
        notes.append(f"The ids are in the column {quoted(columns.id)}.")
    if columns.label and not asked.label and columns.label.lower() != "label":
        notes.append(f"The labels are in the column {quoted(columns.label)}.")
    return notes


def _left_out(read: Reading, answers: Answers, recorded: Recorded, edited: pa.Table) -> pa.Table:
    def part(rows: pa.Table, problem: str, detail: Any) -> pa.Table:
        details = pa.repeat(detail, len(rows)) if isinstance(detail, str) else detail
        columns = [rows["line"], rows["id"], rows["label"], pa.repeat(problem, len(rows)), details]
        return pa.table(columns, schema=LEFT_OUT)

    keyed = answers.given.filter(pc.field("key").is_valid())["line"].combine_chunks()
    no_item = pc.if_else(
        pc.is_in(recorded.unknown["line"], keyed),
        "its key is changed or from other data, or its item has left",
        f"no item has this {'id' if read.columns.key or read.columns.id else 'content'}",
    )
    since = mapped(recorded.outdated["current"], lambda it: f"corrected to {quoted(it)} since")
    instead = mapped(edited["prediction"], lambda it: f"the store predicts {quoted(it)}")
    broken = [{"row": it.row, "problem": "unreadable", "detail": it.reason} for it in read.broken]
    parts = [
        part(recorded.unknown, "unknown", no_item).sort_by("row"),
        part(recorded.conflicts, "conflict", "the item has another label too").sort_by("id"),
        part(recorded.outdated, "outdated", since.fill_null("withdrawn since")),
        part(edited, "predicted", instead),
        part(answers.errors, "unreadable", "a formula has failed"),
        pa.Table.from_pylist(broken, LEFT_OUT),
    ]
    return pa.concat_tables(parts)
