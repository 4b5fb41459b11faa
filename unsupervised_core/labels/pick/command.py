"""Write a queue of the items to label next."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from unsupervised_core.arguments import checked
from unsupervised_core.errors import InputError
from unsupervised_core.labels.context import Desk
from unsupervised_core.labels.pick.audit import draw_audit
from unsupervised_core.labels.pick.step import check_budget, choose
from unsupervised_core.labels.queues.writing import check_target, write_queue
from unsupervised_core.labels.transaction import Workers, sit
from unsupervised_core.store.commits import current, read_manifest
from unsupervised_core.store.files import Files
from unsupervised_core.store.work import Work
from unsupervised_core.types import Progress, no_progress

_REPLACED = "This audit replaces the last one, whose labels the model now learns from."


@dataclass(frozen=True)
class Picked:
    ids: tuple[str, ...]  # in the queue's order; fewer than the budget if no more were left
    path: Path | None = None  # None if nothing was left, so that no queue was written
    config: Path | None = None  # Label Studio's labelling config
    notes: tuple[str, ...] = ()  # sentences for the person


@checked
def pick(
    store: str | os.PathLike[str],
    budget: int,
    to: str | os.PathLike[str],
    *,
    audit: bool = False,
    classes: Sequence[str] = (),
    overwrite: bool = False,
    workers: int | None = None,
    memory_limit: str | None = None,
    scheduler: str | None = None,
    progress: Progress = no_progress,
) -> Picked:
    """Write the `budget` items most worth labelling to a .csv, .xlsx or Label Studio .json file.

    With `audit` they are drawn at random instead, to measure the predictions. `classes` are offered
    beside the labels that the store has.
    """
    if budget < 1:
        raise InputError(f"--budget cannot be {budget}. Give the number of items to label.")
    files, target = Files.at(store), os.fspath(to)
    manifest = read_manifest(files, current(files).run)
    check_target(files, manifest, target, budget=budget, overwrite=overwrite)
    if not audit:
        check_budget(manifest, budget)

    def step(desk: Desk, work: Work) -> tuple[Work, Picked]:
        notes = (_REPLACED,) if audit and work.audits else ()
        work, rows = draw_audit(desk, work, budget) if audit else (work, choose(desk, work, budget))
        if not len(rows):
            return work, Picked(())
        queue = write_queue(
            files, desk.manifest, work, rows, target, classes=classes, overwrite=overwrite
        )
        ids = tuple(rows["id"].to_pylist())
        return work, Picked(ids, queue.path, queue.config, (*notes, *queue.notes))

    return sit(store, step, Workers(workers, memory_limit, scheduler), progress)
