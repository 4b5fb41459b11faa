"""Predict a label for every item, and keep the predictions current from night to night.

Digests show what is still valid. While the training set stays the same, a run keeps the choice of
model and the second look, and predicts only the segments that changed. Any change to the training
set renews all predictions.

Under label propagation, new items would change the old items' predictions a little. Those are kept
until the k-NN graph is built again, which is before 5% of the items have changed. Meanwhile the
changed segments are predicted from their neighbours. The command `predict` spreads over all items.
"""

import secrets
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from unsupervised_core.errors import InputError
from unsupervised_core.labels.audit import with_measurement
from unsupervised_core.labels.context import LabelContext, LabelSegment
from unsupervised_core.labels.encoding import ClassEncoder
from unsupervised_core.labels.predict.models import Models
from unsupervised_core.labels.predict.task_type import choose_encoder
from unsupervised_core.labels.predict.tasks.class_names import ClassNames
from unsupervised_core.labels.predict.tasks.training_set import (
    SegmentSummary,
    TrainingSet,
    count_labels,
    digest,
    predicted_classes,
)
from unsupervised_core.labels.records import PredictionRequest, Predictions, Task, Work
from unsupervised_core.neighbors.records import StoredIndex
from unsupervised_core.sizes import SIZES
from unsupervised_core.store.manifest import table_version
from unsupervised_core.types import Encoder, StoredFile

_TASK_OF_MODEL: dict[str | None, Task] = {"softmax": "classes", "linear": "quantities"}
_MAX_EXTENDED_SHARE = 0.1  # of the items. More may be too far from any that keeps its prediction.


def predict_as_requested(
    context: LabelContext,
    work: Work,
    request: PredictionRequest,
    classes: tuple[str, ...] | None = None,
    custom: Encoder | None = None,
) -> Work:
    """Predict anew. An earlier --task, --decimal or --class holds until the user gives another."""
    last = work.predictions.request if work.predictions else PredictionRequest()
    implied = _TASK_OF_MODEL.get(request.model)
    if classes := last.classes if classes is None else classes:
        if request.model in ("knn", "linear") or request.task == "quantities":
            raise InputError(
                "Only --model spread and softmax predict classes from their names. "
                "Choose one of those, or do without the names by --class ''."
            )
        request = replace(request, task="classes", classes=classes)
    request = replace(
        request,
        task=request.task or (last.task if implied in (None, last.task) else None),
        decimal=request.decimal or last.decimal,
    )
    predictions = _predict(context, work, request, implied, exact=True, custom=custom)
    return replace(work, predictions=predictions)


def update_predictions(context: LabelContext, work: Work) -> Work:
    """Predict as last requested. Labels that allow no predictions must not fail a night."""
    last = work.predictions
    if not last or (last.items == context.items_version and work.is_settled):
        return work
    try:
        return replace(work, predictions=_predict(context, work, last.request, last.task))
    except InputError as error:
        versions = context.items_version, *work.versions
        failed = Predictions(last.request, last.task, *versions, problem=str(error))
        return replace(work, predictions=failed)


def provisional_predictions(context: LabelContext, work: Work) -> tuple[StoredFile, ...]:
    """Predictions for picking, which are not committed and never depend on the audit's labels."""
    last = work.predictions
    request = replace(last.request, learn_audit=False) if last else PredictionRequest()
    try:
        return _predict(context, work, request, last.task if last else None, provisional=True).files
    except InputError:
        return ()


def labels_are_classes(context: LabelContext, work: Work) -> bool:
    """Whether the labels are known to be classes, without asking the user."""
    if work.predictions:
        return work.predictions.task == "classes"
    if not work.label_count:
        return False
    segments = context.segments(Work(labels=work.labels))
    counts, _ = count_labels(context.executor, segments)
    try:
        encoder = choose_encoder(context, segments, counts, PredictionRequest(), None)
    except InputError:
        return False
    return isinstance(encoder, ClassEncoder)


def _predict(
    context: LabelContext,
    work: Work,
    request: PredictionRequest,
    implied: Task | None,
    *,
    exact: bool = False,
    provisional: bool = False,
    custom: Encoder | None = None,
) -> Predictions:
    if not (work.label_count or request.classes):
        raise InputError(
            "No item has a label to learn from. Choose some with `unsupervised label pick`, and "
            "take them back with `unsupervised label import`. Or name the classes with --class."
        )
    holds_out = not request.learn_audit and len(context.audit_keys(work)) > 0
    segments = context.segments(work if holds_out else replace(work, audits=None))
    next_key = work.audits.next_key if work.audits else 0
    counts, summaries = count_labels(context.executor, segments, next_key)
    can_learn = bool(request.classes) or any(it.training_labels for it in summaries)
    if holds_out and not (provisional or can_learn):
        # The audit's labels are the only ones, so they are learned from and measure nothing.
        holds_out, segments = False, context.segments(replace(work, audits=None))
        counts, summaries = count_labels(context.executor, segments)
    if not (can_learn or any(it.training_labels for it in summaries)):
        raise InputError(
            "No item of the split train has a label to learn from. Label some with "
            "`unsupervised label pick`."
        )

    manifest, last = context.manifest, work.predictions
    encoder = choose_encoder(context, segments, counts, request, implied)
    training = TrainingSet.gather(context, segments, encoder)
    classes = predicted_classes(counts, request.classes)
    class_sizes = classes["training"].to_numpy()
    untaught = len(counts) - np.count_nonzero(classes["given"])
    if provisional:
        folder = context.workspace.scratch_path(f"provisional-{secrets.token_hex(4)}")
    else:
        folder = context.workspace.new_derived_folder("predictions")
    names = None
    if request.classes:
        stored = last.name_vectors if last else None
        names = ClassNames.embed(context, request.classes, stored, folder, custom)
    graph = manifest.tables.get("neighbors", ()) if manifest.counts.items > 1 else ()
    graph = tuple(file for file in graph if file.rows)
    recall = manifest.job["recall"]
    inputs = training, class_sizes, manifest.tables["features"], graph
    models = Models(context.executor, *inputs, request, recall, names)
    settings = request, bool(graph), training.metric, training.seed, recall
    labels = [it.training_digest for it in summaries if it.training_labels]
    encoding = None if training.has_classes else encoder
    predictions = Predictions(
        request,
        "classes" if training.has_classes else "quantities",
        context.items_version,
        *work.versions,
        model_digest=digest(settings, manifest.features.fingerprint, encoding, labels),
        learned=len(training),
        classes=len(class_sizes) if training.has_classes else 0,
        name_vectors=names.vectors if names else None,
        untaught=int(untaught) if training.has_classes else 0,
        gaps=sum(it.training_labels for it in summaries) - len(training),
    )
    if last and last.model_digest == predictions.model_digest:
        choice, second_look = last.choice, last.second_look
    else:
        choice, second_look = models.choose(), _write_second_look(models, folder)
    predictions = replace(predictions, choice=choice, second_look=second_look)
    # The coarse quantizer's file is new with each build of the graph.
    build = manifest.section(StoredIndex).quantizer.path if predictions.model == "spread" else ""
    digests = tuple(digest(predictions.model_digest, build, it.digest) for it in summaries)
    predictions = replace(predictions, file_digests=digests)
    predictions, audited = _write_stale(
        predictions, last, models, segments, summaries, folder, exact
    )
    if not work.audits:
        return replace(predictions, unmeasured="no audit has been drawn")
    if not holds_out:
        return replace(predictions, unmeasured="the model learned from the audit's labels")
    return with_measurement(context, work, predictions, summaries, audited)


def _write_second_look(models: Models, folder: str) -> StoredFile:
    table = models.second_look
    for name in ("label", "suggestion"):
        labels = models.training.encoder.decode(table[name].to_numpy())
        table = table.set_column(table.column_names.index(name), name, labels)
    return models.training.files.write_table(f"{folder}/second-look.parquet", table)


def _write_stale(
    predictions: Predictions,
    last: Predictions | None,
    models: Models,
    segments: Sequence[LabelSegment],
    summaries: Sequence[SegmentSummary],
    folder: str,
    exact: bool,
) -> tuple[Predictions, pa.Table]:
    """Write the files whose digests have changed. Also return the table `audited`."""
    assert predictions.choice
    files, digests = models.training.files, predictions.file_digests
    valid = dict(zip(last.file_digests, last.files, strict=True)) if last else {}
    kept = {number: valid[it] for number, it in enumerate(digests) if it in valid}
    graph, clamped = table_version(models.graph) if predictions.model == "spread" else "", {}
    if last and kept and last.graph != graph:
        rows = sum(it.items.rows for it in segments)
        changed = rows - sum(file.rows for file in kept.values())
        if exact or changed > min(_MAX_EXTENDED_SHARE * rows, SIZES.bucket_rows):
            kept = {}
        else:
            graph, clamped = last.graph, kept
    stale = [it for it in segments if it.number not in kept]
    before = files.read_table(last.audited) if last and last.audited else pa.table({})
    if last and not stale and digests == last.file_digests:
        return replace(predictions, files=last.files, audited=last.audited, graph=graph), before

    written = models.write_predictions(predictions.choice, segments, stale, folder, clamped)
    parts = [audited for _, audited in written]
    if kept and len(before):
        keys = np.concatenate([summaries[number].audit_keys for number in kept])
        parts.append(before.filter(np.isin(before["key"], keys)))
    audited = pa.concat_tables(parts).sort_by("key") if parts else pa.table({})
    file = files.write_table(f"{folder}/audited.parquet", audited) if len(audited) else None
    by_number = kept | {it.number: new for it, (new, _) in zip(stale, written, strict=True)}
    current = tuple(by_number[it.number] for it in segments)
    return replace(predictions, files=current, audited=file, graph=graph), audited
