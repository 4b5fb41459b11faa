"""Write a queue for people to label."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.errors import InputError
from unsupervised_core.labels.current import CurrentLabels
from unsupervised_core.labels.queues import contents, label_studio, overwriting, sheets
from unsupervised_core.labels.queues.contents import Queue
from unsupervised_core.labels.queues.known import known_labels
from unsupervised_core.store.files import Files
from unsupervised_core.store.formats import SHEET_ROWS
from unsupervised_core.store.manifest import Manifest
from unsupervised_core.store.outfile import checked_target, replacing
from unsupervised_core.store.work import Work

SUFFIXES = (".csv", ".xlsx", ".json")
_MOST_ROWS = {".xlsx": SHEET_ROWS, ".json": label_studio.MAX_TASKS}
_MOST_CHOICES = 2000  # the commonest; nobody finds a label in a longer list
_DIGITS = 6  # of a suggested quantity


@dataclass(frozen=True)
class Written:
    path: Path
    config: Path | None = None  # Label Studio's labelling config
    notes: tuple[str, ...] = ()  # sentences for the person


def check_target(
    files: Files, manifest: Manifest, to: str, *, budget: int = 0, overwrite: bool = False
) -> Path:
    """Refuse a place that cannot take so many items, or where a queue would destroy something."""
    target = checked_target(files, manifest, to, SUFFIXES)
    suffix = target.suffix.lower()
    if min(budget, manifest.counts.items) > (most := _MOST_ROWS.get(suffix, budget)):
        raise InputError(
            f"A {suffix} queue holds {most:,} items. Lower --budget, or write a .csv file."
        )
    if not overwrite:
        overwriting.check_spent(files, manifest, target)
        if suffix == ".json":
            overwriting.check_untouched(target.with_suffix(".xml"))
    return target


def write_queue(
    files: Files,
    manifest: Manifest,
    work: Work,
    rows: pa.Table,
    to: str,
    *,
    classes: Sequence[str] = (),
    overwrite: bool = False,
) -> Written:
    """Write items, given as key, id, cluster and perhaps suggestion and confidence.

    `classes` are offered beside the labels that the store has.
    """
    target = check_target(files, manifest, to, budget=len(rows), overwrite=overwrite)
    queue = contents.fetch(files, manifest, rows)
    known = known_labels(files, work)
    queue = replace(queue, items=_rounded(queue.items))
    is_quantity = not classes and _is_quantity(files, work, queue.items)
    choices = () if is_quantity else _choices(known, classes, queue)
    if target.suffix.lower() == ".json":
        form = label_studio.Form.of(queue, choices, is_quantity)
        return _for_label_studio(queue, form, manifest.job["inputs"], target)
    with replacing(target) as partial:
        if target.suffix.lower() == ".csv":
            sheets.write_csv_queue(queue, partial)
        else:
            images, side = queue.images, sheets.PICTURE_SIDE
            pictures = [] if images is None else contents.pictures(images, queue.layout, side)
            sheets.write_xlsx_queue(queue, choices, pictures, partial)
    return Written(target)


def _for_label_studio(
    queue: Queue, form: label_studio.Form, inputs: Sequence[str], target: Path
) -> Written:
    config = target.with_suffix(".xml")
    with replacing(config) as xml, replacing(target) as tasks:
        notes = label_studio.write_tasks(queue, form, inputs, tasks)
        xml.write_text(label_studio.config(form), encoding="utf-8")
    first = f"In Label Studio, paste {config} as the labelling config, then import {target}."
    return Written(target, config, (first, *notes))


def _is_quantity(files: Files, work: Work, items: pa.Table) -> bool:
    """Suggestions show what the picking took the labels for."""
    if "suggestion" in items.column_names:
        return bool(pa.types.is_floating(items["suggestion"].type))
    return CurrentLabels.of(files, work).task == "quantities"


def _choices(known: Counter[str], classes: Sequence[str], queue: Queue) -> list[str]:
    labels = sorted(known, key=lambda label: (-known[label], label))[:_MOST_CHOICES]
    if "suggestion" in queue.items.column_names:
        labels += pc.unique(queue.items["suggestion"]).drop_null().cast(pa.string()).to_pylist()
    labels += filter(None, map(str.strip, classes))
    fitting = {label for label in labels if len(label) <= contents.TEXT_LENGTH}
    return sorted(fitting, key=lambda label: (label.casefold(), label))


def _rounded(items: pa.Table) -> pa.Table:
    """Numbers of a length that people read. A column with nothing to say is left out."""
    for name, digits in (("suggestion", _DIGITS), ("confidence", 3)):
        if name not in items.column_names:
            continue
        column, items = items[name], items.drop_columns(name)
        if pa.types.is_floating(column.type):
            values = column.to_pylist()
            short = [None if it is None or it != it else float(f"{it:.{digits}g}") for it in values]
            column = pa.array(short, pa.float64())
        if column.null_count < len(column):
            items = items.append_column(name, column)
    return items
