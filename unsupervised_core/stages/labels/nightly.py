"""Bring people's work up to date with tonight's items."""

from dataclasses import replace

from unsupervised_core.stages.context import Context, Draft
from unsupervised_core.stages.labels.attaching import follow_labels
from unsupervised_core.stages.labels.desk import Desk, Step
from unsupervised_core.stages.labels.predicting import follow_predictions
from unsupervised_core.stages.labels.splitting import follow_splits
from unsupervised_core.stages.manifest import manifest_of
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
