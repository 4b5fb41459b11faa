"""Write a queue for people to label, without destroying a file that somebody still needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from unsupervised_core.errors import InputError
from unsupervised_core.job import Job
from unsupervised_core.labels.importing.cleaning import clean_labels
from unsupervised_core.labels.importing.reading import ColumnHints, read_label_file
from unsupervised_core.labels.queues import label_studio, spreadsheets
from unsupervised_core.labels.queues.contents import fetch_queue
from unsupervised_core.labels.records import Work
from unsupervised_core.sizes import SIZES
from unsupervised_core.store.commits import current
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest
from unsupervised_core.store.output_files import SHEET_ROWS, checked_target, replacing

_SPREADSHEETS = {".csv": spreadsheets.write_csv_queue, ".xlsx": spreadsheets.write_xlsx_queue}
SUFFIXES = (*_SPREADSHEETS, ".json")
_REMEDY = "choose another --to, or pass --overwrite"


@dataclass(frozen=True)
class Picked:
    """The queue that `pick` wrote."""

    ids: tuple[str, ...]
    """The items in the queue's order. They are fewer than the budget if no more were left."""
    path: Path | None = None
    """The queue, or None if nothing was left to pick."""
    config: Path | None = None
    """The labelling config, for Label Studio."""
    notes: tuple[str, ...] = ()
    """Sentences for the person who labels."""


def write_queue(
    files: Files,
    manifest: Manifest,
    work: Work,
    rows: pa.Table,
    to: str,
    *,
    classes: Sequence[str] = (),
    overwrite: bool = False,
) -> Picked:
    """Write items that are given as key, id, cluster and perhaps suggestion and confidence.

    `classes` are offered beside the labels that the store has.
    """
    target = check_target(files, manifest, to, budget=len(rows), overwrite=overwrite)
    queue, ids = fetch_queue(files, manifest, work, rows, classes), tuple(rows["id"].to_pylist())
    if write := _SPREADSHEETS.get(target.suffix.lower()):
        with replacing(target) as partial:
            write(queue, partial)
        return Picked(ids, target)
    config = target.with_suffix(".xml")
    with replacing(config) as xml, replacing(target) as tasks:
        notes = label_studio.write_tasks(queue, manifest.job["inputs"], tasks)
        xml.write_text(label_studio.labelling_config(queue), encoding="utf-8")
    first = f"In Label Studio, paste {config} as the labelling config, then import {target}."
    return Picked(ids, target, config, (first, *notes))


def check_target(
    files: Files, manifest: Manifest, to: str, *, budget: int = 0, overwrite: bool = False
) -> Path:
    """Refuse a format that cannot hold so many items, and a file that would be a loss."""
    target = checked_target(files, manifest, to, SUFFIXES)
    suffix, config = target.suffix.lower(), target.with_suffix(".xml")
    limit = {".xlsx": SHEET_ROWS, ".json": SIZES.label_studio_tasks}.get(suffix, budget)
    if min(budget, manifest.counts.items) > limit:
        raise InputError(
            f"A {suffix} queue holds {limit:,} items. Lower --budget, or write a .csv file."
        )
    if overwrite:
        return target
    if target.is_dir():
        raise InputError(f"{target} is a folder. Choose another --to.")
    if target.exists() and target.stat().st_size > len("[\n]\n"):  # more than an empty task list
        _check_is_imported(files, manifest, target)
    if suffix == ".json" and config.exists() and not label_studio.is_unedited(config):
        raise InputError(
            f"The labelling config would replace {config}, which somebody has written or edited. "
            f"Move it, {_REMEDY}."
        )
    return target


def _check_is_imported(files: Files, manifest: Manifest, target: Path) -> None:
    """Refuse an existing file, unless it is a queue and the store has all its labels."""
    try:
        job = Job(inputs=target, out=files.root)
        file = read_label_file(job, ColumnHints(manifest.features.layout))
    except InputError:
        file = None
    if not (file and file.columns.key):
        raise InputError(f"{target} exists, and does not read as a queue. Move it, {_REMEDY}.")
    labels, lacking = current(files).section(Work).labels, file.given
    if len(lacking):
        lacking = clean_labels(files, manifest, labels, file).given.select(["key", "id", "label"])
        for part in labels.history if labels else ():  # It has labels that were corrected, too.
            recorded = files.read_table(part, ["key", "id", "label"])
            for columns in ["key", "label"], ["id", "label"]:
                lacking = lacking.join(recorded.select(columns), columns, join_type="left anti")
    if count := len(lacking) + len(file.broken):
        raise InputError(
            f"{target} holds {count:,} label(s) that the store lacks. "
            f"Take them in with `unsupervised label import`, {_REMEDY}."
        )
