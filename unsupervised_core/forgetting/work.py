"""People's work without the erased items."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import pyarrow as pa

from unsupervised_core.forgetting.tables import Eraser, with_values
from unsupervised_core.forgetting.targets import is_in
from unsupervised_core.labels.records import Book, Labels, Predictions, SetAside, Splits, Work
from unsupervised_core.store.manifest import map_files, table_version
from unsupervised_core.types import StoredFile


def private_labels(eraser: Eraser, work: Work) -> set[str]:
    """The labels that only erased items were ever given. Predictions may have spread them."""
    history = work.labels.history if work.labels else ()
    private = {row["label"] for row in eraser.erased(history)} - {None}
    for file in history if private else ():
        rows = eraser.files.read_table(file, ["key", "label"])
        private -= set(rows["label"].filter(~eraser.targets.among(rows)).unique().to_pylist())
    return private


def without_quotes(eraser: Eraser, work: Work, labels: Collection[str]) -> Work:
    """Take the items out of the record itself. This reads no file, so it suits a pruned run too."""

    def set_aside(old: SetAside) -> SetAside:
        ids = tuple(it for it in old.ids if it not in eraser.targets.ids)
        return SetAside(old.count - len(old.ids) + len(ids), ids)

    if splits := work.splits:
        excluded, leaking = set_aside(splits.newly_excluded), set_aside(splits.newly_leaking)
        work = replace(work, splits=replace(splits, newly_excluded=excluded, newly_leaking=leaking))
    if made := work.predictions:
        problem = eraser.traces.redacted(made.problem)
        for label in labels:
            problem = problem.replace(f'"{label}"', "a label")
        work = replace(work, predictions=replace(made, problem=problem))
    return work


def rewrite_work(
    eraser: Eraser,
    work: Work,
    labels: Collection[str],
    items: Sequence[StoredFile],
    stays: Sequence[bool],
) -> Work:
    """`items` is the run's new table, and `stays` tells which of its old segments have any left."""
    new = without_quotes(eraser, work, labels)
    new = replace(
        new,
        labels=new.labels and _labels(eraser, new.labels, stays),
        splits=new.splits and _splits(eraser, new.splits, stays),
    )
    if made := new.predictions:
        made = _predictions(eraser, made, labels, stays)
        if work.splits and new.splits and made.splits == table_version(work.splits.live):
            made = replace(made, splits=table_version(new.splits.live))
        if work.labels and eraser.erased(work.labels.live):
            made = replace(made, learned_from="")  # They are stale, so the next run predicts again.
        new = replace(new, predictions=made)
    parts: dict[str, Any] = {"labels": new.labels, "splits": new.splits, "predictions": made}
    if not all(stays):
        new = replace(
            new, **{n: replace(it, items=table_version(items)) for n, it in parts.items() if it}
        )
    rewritten: Work = map_files(new, eraser.table)
    return rewritten


def _book(book: Book, stays: Sequence[bool]) -> Book:
    segments, pages = compress(book.segments, stays), compress(book.pages, stays)
    return replace(book, segments=tuple(segments), pages=tuple(pages))


def _labels(eraser: Eraser, labels: Labels, stays: Sequence[bool]) -> Labels:
    gone = sum(row["value"][-1]["label"] is not None for row in eraser.erased(labels.book.away))
    live = tuple(compress(labels.live, stays))
    return replace(labels, live=live, gone=labels.gone - gone, book=_book(labels.book, stays))


def _splits(eraser: Eraser, splits: Splits, stays: Sequence[bool]) -> Splits:
    erased = eraser.erased(splits.live)
    lost = Counter(row["split"] for row in erased)
    return replace(
        splits,
        live=tuple(compress(splits.live, stays)),
        counts={name: count - lost[name] for name, count in splits.counts.items()},
        leaks=splits.leaks - sum(row["leaks"] for row in erased),
        book=_book(splits.book, stays),
    )


def _predictions(
    eraser: Eraser, made: Predictions, labels: Collection[str], stays: Sequence[bool]
) -> Predictions:
    def unpredicted(rows: pa.Table) -> pa.Table:
        if "suggestion" in rows.column_names:
            return rows.filter(~is_in(rows["suggestion"], labels))
        name = "predicted" if "predicted" in rows.column_names else "label"
        return with_values(rows, name, {it: {name: None, "confidence": None} for it in labels})

    if labels and made.task == "classes":
        made = map_files(made, lambda file: eraser.table(file, unpredicted))
    files, marks = compress(made.files, stays), compress(made.marks, stays)
    return replace(made, files=tuple(files), marks=tuple(marks))
