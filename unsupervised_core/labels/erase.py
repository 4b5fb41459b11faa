"""Take erased items out of labels, audits, predictions and splits."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import pyarrow as pa

from unsupervised_core.labels.records import KeyedTable, Labels, Predictions, SetAside, Splits, Work
from unsupervised_core.store.eraser import Eraser, is_in, with_values, without_entries
from unsupervised_core.store.inventory import is_work
from unsupervised_core.store.manifest import map_files, table_version
from unsupervised_core.types import StoredFile


def files_with_ids(work: Work, *, is_pruned: bool) -> list[StoredFile]:
    """The tables that may know the id of an item which no run holds any more."""
    lasting = [file for table in work.tables.values() for file in table if is_work(file.path)]
    keyed = [] if is_pruned else [it.keyed for it in (work.labels, work.splits) if it]
    return [*lasting, *(file for table in keyed for file in table.absent)]


def private_labels(eraser: Eraser, work: Work) -> set[str]:
    """The labels that only erased items were ever given. Predictions may have spread them."""
    history = work.labels.history if work.labels else ()
    private = {row["label"] for row in eraser.erased_rows(history)} - {None}
    private -= set(work.predictions.request.classes if work.predictions else ())
    for file in history if private else ():
        rows = eraser.before.read_table(file, ["key", "label"])
        private -= set(rows["label"].filter(~eraser.items.mask(rows)).unique().to_pylist())
    return private


def without_mentions(eraser: Eraser, work: Work, labels: Collection[str]) -> Work:
    """Take the items' ids and labels out of the record. This suits a pruned run too."""

    def set_aside(old: SetAside) -> SetAside:
        ids = tuple(it for it in old.ids if it not in eraser.items.ids)
        return SetAside(old.count - len(old.ids) + len(ids), ids)

    if splits := work.splits:
        excluded, leaking = set_aside(splits.newly_excluded), set_aside(splits.newly_leaking)
        work = replace(work, splits=replace(splits, newly_excluded=excluded, newly_leaking=leaking))
    if predictions := work.predictions:
        problem = eraser.strings.redacted(predictions.problem)
        for label in labels:
            problem = problem.replace(f'"{label}"', "a label")
        work = replace(work, predictions=replace(predictions, problem=problem))
    return work


def erase_from_work(
    eraser: Eraser,
    work: Work,
    labels: Collection[str],
    items: Sequence[StoredFile],
    kept: Sequence[bool],
) -> Work:
    """`items` is the run's new table, and `kept` tells which of its old segments have any left."""
    new = without_mentions(eraser, work, labels)
    new = replace(
        new,
        labels=new.labels and _labels(eraser, new.labels, kept),
        splits=new.splits and _splits(eraser, new.splits, kept),
    )
    if predictions := new.predictions:
        predictions = _predictions(eraser, predictions, labels, kept)
        if work.splits and new.splits and predictions.splits == table_version(work.splits.live):
            predictions = replace(predictions, splits=table_version(new.splits.live))
        if work.labels and eraser.erased_rows(work.labels.live):
            predictions = replace(predictions, learned_from="")  # so the next run predicts again
        new = replace(new, predictions=predictions)
    parts: dict[str, Any] = {"labels": new.labels, "splits": new.splits, "predictions": predictions}
    if not all(kept):
        version = table_version(items)
        new = replace(new, **{name: replace(it, items=version) for name, it in parts.items() if it})
    return map_files(new, eraser.without_items)


def _kept_partitions(table: KeyedTable, kept: Sequence[bool]) -> KeyedTable:
    segments, parts = compress(table.segments, kept), compress(table.partitions, kept)
    return replace(table, segments=tuple(segments), partitions=tuple(parts))


def _labels(eraser: Eraser, labels: Labels, kept: Sequence[bool]) -> Labels:
    absent = eraser.erased_rows(labels.keyed.absent)
    gone = labels.gone - sum(row["value"][-1]["label"] is not None for row in absent)
    live = tuple(compress(labels.live, kept))
    return replace(labels, live=live, gone=gone, keyed=_kept_partitions(labels.keyed, kept))


def _splits(eraser: Eraser, splits: Splits, kept: Sequence[bool]) -> Splits:
    erased = eraser.erased_rows(splits.live)
    lost = Counter(row["split"] for row in erased)
    return replace(
        splits,
        live=tuple(compress(splits.live, kept)),
        counts={name: count - lost[name] for name, count in splits.counts.items()},
        leaks=splits.leaks - sum(row["leaks"] for row in erased),
        keyed=_kept_partitions(splits.keyed, kept),
    )


def _predictions(
    eraser: Eraser, predictions: Predictions, labels: Collection[str], kept: Sequence[bool]
) -> Predictions:
    def without_private_labels(rows: pa.Table) -> pa.Table:
        name = "predicted" if "predicted" in rows.column_names else "label"
        return with_values(rows, name, {it: {name: None, "confidence": None} for it in labels})

    def without_evidence(rows: pa.Table) -> pa.Table:
        if predictions.task == "classes":
            rows = rows.filter(~is_in(rows["suggestion"], labels))
        has_evidence = "neighbor_keys" in rows.column_names  # as it has not in format 1
        return without_entries(rows, eraser.items.keys, "neighbor_keys") if has_evidence else rows

    if predictions.second_look:
        eraser.without_items(predictions.second_look, without_evidence)
    if labels and predictions.task == "classes":
        predictions = map_files(
            predictions, lambda file: eraser.without_items(file, without_private_labels)
        )
    files, digests = compress(predictions.files, kept), compress(predictions.file_digests, kept)
    return replace(predictions, files=tuple(files), file_digests=tuple(digests))
