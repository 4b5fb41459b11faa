"""Bring people's work up to date with tonight's items."""

from dataclasses import replace

from unsupervised_core.context import Context, Draft
from unsupervised_core.draft_manifest import manifest_of
from unsupervised_core.labels.context import Desk, Step
from unsupervised_core.labels.importing.attach import follow_labels
from unsupervised_core.labels.predict.step import follow_predictions
from unsupervised_core.labels.split.step import follow_splits
from unsupervised_core.store.commits import check_unmoved
from unsupervised_core.store.work import Work

STEPS: tuple[Step, ...] = (follow_labels, follow_splits, follow_predictions)


def labels(context: Context, draft: Draft) -> Draft:
    last = context.plan.previous
    newest = check_unmoved(context.space.files, last.run if last else None)
    seen = newest.work if newest else Work()
    return replace(draft, work_seen=seen, work=follow(context, draft, seen))


def follow(context: Context, draft: Draft, work: Work) -> Work:
    desk = Desk(context.space, manifest_of(context, draft), context.progress)
    for step in STEPS:
        work = step(desk, work)
    return work
