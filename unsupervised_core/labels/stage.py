"""The pipeline's stage: bring labels, splits and predictions up to date with a run's items.

The input's label column is one more origin of labels. A new or changed cell replaces the item's
label, while an unchanged one undoes no later correction. A blank, a missing value or a
spreadsheet's error gives no label and withdraws none. Of rows with one id, the last filled counts.
"""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.context import Context, RunState, build_manifest
from unsupervised_core.engine.sql import query
from unsupervised_core.engine.tasks import Executor, call
from unsupervised_core.ingest.label_column import INHERITED_LABELS, label_columns, read_labels
from unsupervised_core.labels.context import LabelContext
from unsupervised_core.labels.current import (
    count_values,
    stored_labels,
)
from unsupervised_core.labels.importing.recording import record_in_segments, repartition_labels
from unsupervised_core.labels.importing.spelling import is_na_a_label, look_alikes
from unsupervised_core.labels.predict.stage import update_predictions
from unsupervised_core.labels.records import Labels, Work
from unsupervised_core.labels.split.stage import update_splits
from unsupervised_core.sources.columns.cells import name_key
from unsupervised_core.store.commits import check_base_is_current
from unsupervised_core.store.files import Files
from unsupervised_core.types import StoredFile

_COMPARED_LABELS = 100  # the commonest of each segment, which show whether NA is one of them


def labels(context: Context, state: RunState) -> RunState:
    last = context.plan.previous
    newest = check_base_is_current(context.workspace.files, last.run if last else None)
    work = update_work(context, state, newest.section(Work) if newest else Work())
    return replace(state, work_base=newest).with_sections(work)


def update_work(context: Context, state: RunState, work: Work) -> Work:
    """The commit calls this again if somebody has labelled since the stage ran."""
    manifest = build_manifest(context, state)
    label_context = LabelContext(context.workspace, manifest, Executor(context.progress))
    for step in update_labels, update_splits, update_predictions:  # Each reads those before it.
        work = step(label_context, work)
    return work


def update_labels(context: LabelContext, work: Work) -> Work:
    column, last = context.manifest.features.layout.label_column, work.labels
    if not (last or column):
        return work
    labels = repartition_labels(context, last)
    labels = replace(labels, column=column, overridden=0, has_look_alikes=False)
    if column:
        already_read = set(last.keyed.segments if last and last.column == column else ())
        labels = _record_column(context, labels, column, already_read)
    return replace(work, labels=labels) if labels.history else work


def _record_column(
    context: LabelContext, labels: Labels, column: str, already_read: set[str]
) -> Labels:
    files, known = context.files, stored_labels(context.files, labels)
    contents = dict(enumerate(segment.content for segment in context.manifest.segments))
    new = {at: file for at, file in contents.items() if file.path not in already_read}
    common = context.executor.compute([call(_commonest, files, it, column) for it in new.values()])
    keep_na = is_na_a_label(set().union(*common), known, context.manifest.job.get("na_label"))
    folder = context.workspace.scratch_path(INHERITED_LABELS)
    inherited = tuple(f"{folder}/{name}" for name in files.names(folder))
    if inherited or (keep_na and "NA" not in known):  # Either may change an old segment's labels.
        new = contents
    rows = {at: call(_read_cells, files, it, column, inherited, keep_na) for at, it in new.items()}
    labels, outcomes = record_in_segments(context, labels, rows, "Reading the label column", False)
    known = stored_labels(files, labels)
    overridden, alike = outcomes.counts["overridden"], bool(look_alikes(known, known))
    return replace(labels, overridden=overridden, has_look_alikes=alike)


def _commonest(files: Files, content: StoredFile, column: str) -> set[str]:
    counts = count_values(_read_cells(files, content, column, (), True)["label"])
    return {*dict(counts.most_common(_COMPARED_LABELS)), *counts.keys() & {"NA"}}


def _read_cells(
    files: Files, content: StoredFile, column: str, inherited: Sequence[str], keep_na: bool
) -> pa.Table:
    names = [it for it in files.schema(content).names if name_key(it) in label_columns(column)]
    rows = files.read_table(content, ["key", "id", "hash", *names])
    labels = read_labels(rows, column, keep_na=keep_na)
    for path in inherited:
        earlier = files.read_ipc_if_present(path)
        assert earlier is not None
        labels = pc.coalesce(labels, earlier["label"].take(pc.index_in(rows["id"], earlier["id"])))
    return query(
        "select *, label as written, $origin as origin, 0 as line from it where label is not null",
        {"origin": f"column {name_key(column)}"},
        it=rows.drop_columns(names).append_column("label", labels),
    )
