"""The pipeline's stage: bring labels, splits and predictions up to date with a run's items."""

from dataclasses import replace

from unsupervised_core.context import Context, RunState, build_manifest
from unsupervised_core.engine.tasks import Executor
from unsupervised_core.labels.context import LabelContext
from unsupervised_core.labels.importing.stage import update_labels
from unsupervised_core.labels.predict.stage import update_predictions
from unsupervised_core.labels.records import Work
from unsupervised_core.labels.split.stage import update_splits
from unsupervised_core.store.commits import check_base_is_current

STEPS = (update_labels, update_splits, update_predictions)  # Each reads those before it.


def labels(context: Context, state: RunState) -> RunState:
    last = context.plan.previous
    newest = check_base_is_current(context.workspace.files, last.run if last else None)
    work = update_work(context, state, newest.section(Work) if newest else Work())
    return replace(state, work_base=newest).with_sections(work)


def update_work(context: Context, state: RunState, work: Work) -> Work:
    """The commit calls this again if somebody has labelled since the stage ran."""
    manifest = build_manifest(context, state)
    label_context = LabelContext(context.workspace, manifest, Executor(context.progress))
    for step in STEPS:
        work = step(label_context, work)
    return work
