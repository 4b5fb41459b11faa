"""Keep a new queue from destroying a file that somebody still needs."""

from pathlib import Path

import pyarrow as pa

from unsupervised_core.errors import InputError
from unsupervised_core.job import Job
from unsupervised_core.labels.queues import label_studio
from unsupervised_core.labels.queues.answers import understand
from unsupervised_core.labels.queues.columns import Asked
from unsupervised_core.labels.queues.known import known_labels
from unsupervised_core.labels.queues.reading import Reading, read_labels
from unsupervised_core.store.commits import current
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest

_REMEDY = "choose another --to, or pass --overwrite"


def check_spent(files: Files, manifest: Manifest, target: Path) -> None:
    """Refuse a file that is there, unless it is a queue whose labels the store has."""
    if target.is_dir():
        raise InputError(f"{target} is a folder. Choose another --to.")
    if not target.exists() or target.stat().st_size <= len("[\n]\n"):  # such as no tasks
        return
    reading = _as_queue(files, manifest, target)
    if reading is None:
        raise InputError(f"{target} exists, and does not read as a queue. Move it, {_REMEDY}.")
    if count := _unimported(files, manifest, reading):
        raise InputError(
            f"{target} holds {count:,} label(s) that the store lacks. "
            f"Take them in with `unsupervised label import`, {_REMEDY}."
        )


def check_untouched(config: Path) -> None:
    """Refuse a file in the place of the labelling config, unless it is as we wrote it."""
    if config.exists() and not (
        config.is_file() and label_studio.is_untouched(config.read_text("utf-8", "replace"))
    ):
        raise InputError(
            f"The labelling config would replace {config}, which somebody has written or edited. "
            f"Move it, {_REMEDY}."
        )


def _as_queue(files: Files, manifest: Manifest, target: Path) -> Reading | None:
    try:
        reading = read_labels(Job(inputs=target, out=files.root), Asked(manifest.features.layout))
    except InputError:
        return None
    return reading if reading.columns.key else None


def _unimported(files: Files, manifest: Manifest, reading: Reading) -> int:
    if not len(reading.answers):
        return len(reading.broken)
    work = current(files).work
    given = understand(files, manifest, reading, known_labels(files, work)).given
    lacking = given.select(["key", "id", "label"])
    # A label that was corrected later is on record too.
    for file in work.labels.history if work.labels else ():
        recorded = files.read_table(file, ["key", "id", "label"])
        for by in ("key", "id"):
            lacking = _without(lacking, recorded, by)
    return len(lacking) + len(reading.broken)


def _without(rows: pa.Table, recorded: pa.Table, by: str) -> pa.Table:
    return rows.join(recorded.select([by, "label"]), [by, "label"], join_type="left anti")
