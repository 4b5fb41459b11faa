"""`uc.pick`: write a queue of the items to label next."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from unsupervised_core.arguments import checked
from unsupervised_core.engine.cluster.on_demand import Workers
from unsupervised_core.errors import InputError
from unsupervised_core.labels.audit import draw_audit
from unsupervised_core.labels.context import LabelContext
from unsupervised_core.labels.pick.tasks import pick_items
from unsupervised_core.labels.predict.stage import provisional_predictions
from unsupervised_core.labels.queues.writing import Picked, check_target, write_queue
from unsupervised_core.labels.records import Work
from unsupervised_core.labels.transaction import transact
from unsupervised_core.sizes import SIZES
from unsupervised_core.store.commits import current
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import read_manifest
from unsupervised_core.types import Progress, no_progress

if TYPE_CHECKING:
    from distributed import Client

_AUDIT_REPLACED = "This audit replaces the last one, whose labels the model now learns from."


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
    client: "Client | None" = None,
    progress: Progress = no_progress,
) -> Picked:
    """Write a queue of the items most worth labelling, best first, so a person may stop anywhere.

    Labelled items count as picked, and the others count by the model's uncertainty about them.
    Picks aim at accuracy over all items, so a rare class amid a common one comes late. In a store
    of over 20,000 items they are the best of a weighted sample. A queue never holds two items of
    one duplicate group, an item that is labelled or in the newest audit, a duplicate of such an
    item, or one that is excluded from the splits or leaks.

    A spreadsheet has the columns `id`, `label` (empty), the content, `suggestion`, `confidence`,
    `cluster` and `key`. Texts are cut at 16,000 characters and rows at 200 columns. An .xlsx file
    adds thumbnails and a drop-down of labels. A .json file holds up to 250,000 tasks and 50 MB for
    Label Studio, and its labelling config is written beside it as .xml.

    Args:
        store: The store's folder or URL.
        budget: How many items to pick: at most 25,000, unless it is an audit.
        to: A .csv, .xlsx or .json file. It may be an earlier queue whose labels are all imported.
        audit: Draw unlabelled items at random instead, with no suggestions, to measure the
            predictions. Only an audit is recorded in the store.
        classes: Labels to offer beside those that the store has.
        overwrite: Replace any other file too, unless it belongs to the store or its input.
        workers: This, `memory_limit` and `scheduler` are as in `Job`. With none of them and no
            client, small work runs on threads in this process, and large work on local workers.
        client: As in `run`.
        progress: Called with each step's progress.
    """
    if budget < 1:
        raise InputError(f"--budget cannot be {budget}. Give the number of items to label.")
    files, target = Files.at(store), os.fspath(to)
    commit = current(files)
    manifest, work = read_manifest(files, commit.run), commit.section(Work)
    check_target(files, manifest, target, budget=budget, overwrite=overwrite)
    if not audit and min(budget, manifest.counts.items) > SIZES.max_picks:
        raise InputError(
            f"One round picks at most {SIZES.max_picks:,} items. Lower --budget, and pick again "
            "once their labels are imported."
        )

    def step(context: LabelContext, work: Work) -> tuple[Work, Picked]:
        notes = (_AUDIT_REPLACED,) if audit and work.audits else ()
        if audit:
            work, rows = draw_audit(context, work, budget)
        else:
            rows = pick_items(context, work, budget, provisional_predictions(context, work))
        if not len(rows):
            return work, Picked(())
        queue = write_queue(
            files, context.manifest, work, rows, target, classes=classes, overwrite=overwrite
        )
        return work, replace(queue, notes=(*notes, *queue.notes))

    # One task picks from a sample, so only new predictions are worth a cluster.
    is_light = audit or not work.label_count or bool(work.predictions and work.is_settled)
    chosen = Workers(workers, memory_limit, scheduler, client)
    return transact(store, step, progress, chosen, is_light=is_light)
