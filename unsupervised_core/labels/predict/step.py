"""Predict a label for every item, and keep the predictions current from night to night."""

import secrets
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.engine.executor import Crew
from unsupervised_core.errors import InputError
from unsupervised_core.labels.context import Desk
from unsupervised_core.labels.pick.audit import held_keys, measure
from unsupervised_core.labels.predict.encoding import Codebook, Names
from unsupervised_core.labels.predict.label_type import codebook
from unsupervised_core.labels.predict.model_selection import choose
from unsupervised_core.labels.predict.models import Models
from unsupervised_core.labels.predict.tasks import training_set as lessons
from unsupervised_core.labels.predict.tasks.label_counts import (
    Census,
    Course,
    Sheet,
    digest,
    take_census,
)
from unsupervised_core.store.predictions import Predictions, Request, Task
from unsupervised_core.store.work import Work, stamp
from unsupervised_core.types import StoredFile

_TASK_OF: dict[str | None, Task] = {"softmax": "classes", "linear": "quantities"}


def predict(desk: Desk, work: Work, request: Request) -> Work:
    """What people have said about how to read the labels holds until they say otherwise."""
    told = work.predictions.request if work.predictions else Request()
    task = _TASK_OF.get(request.model)
    request = replace(
        request,
        task=request.task or (told.task if task in (None, told.task) else None),
        decimal=request.decimal or told.decimal,
    )
    made = _predictions(desk, work, request, task, desk.space.derived("predictions"))
    return replace(work, predictions=made)


def follow_predictions(desk: Desk, work: Work) -> Work:
    """Predict as last asked. Labels that allow no predictions must not fail a night."""
    if not (last := work.predictions) or (last.items == desk.items and work.is_settled):
        return work
    try:
        made = _predictions(desk, work, last.request, last.task, desk.space.derived("predictions"))
    except InputError as error:
        made = replace(_blank(desk, work, last.request, last.task), problem=str(error))
    return replace(work, predictions=made)


def doubts(desk: Desk, work: Work) -> tuple[StoredFile, ...] | None:
    """Predictions under the current labels, which nothing commits; None if there can be none.

    They owe nothing to the audit, so that picks don't either.
    """
    last = work.predictions
    request = replace(last.request, learn_audit=False) if last else Request()
    folder = desk.space.scratch(f"doubts-{secrets.token_hex(4)}")
    try:
        made = _predictions(desk, work, request, last.task if last else None, folder, spare=False)
    except InputError:
        return None
    return made.files


def has_classes(desk: Desk, work: Work) -> bool:
    """Whether the labels are known to be classes, without asking anybody."""
    if work.predictions:
        return work.predictions.task == "classes"
    crew, course = Crew(progress=desk.progress), _course(desk, work, holding=False)
    try:
        sheets = _sheets(desk, replace(work, splits=None))
        book = codebook(crew, course, sheets, take_census(crew, course, sheets), Request(), None)
    except InputError:
        return False
    return isinstance(book, Names)


def _predictions(
    desk: Desk, work: Work, request: Request, task: Task | None, folder: str, *, spare: bool = True
) -> Predictions:
    """If `spare`, the audit's labels are learned from where there are no others."""
    crew, sheets = Crew(progress=desk.progress), _sheets(desk, work)
    course = _course(desk, work, holding=not request.learn_audit)
    census = take_census(crew, course, sheets)
    if spare and len(course.held) and not census.has_lessons:
        census = take_census(crew, course := _course(desk, work, holding=False), sheets)
    if not census.has_lessons:
        raise InputError(
            "No item of the split train has a label to learn from. Label some with "
            "`unsupervised label pick`."
        )
    book = codebook(crew, course, sheets, census, request, task)
    models = _models(desk, request, course, sheets, census, book)
    made = _chosen(desk, work, census, models, folder)
    made, audited = _filled(made, work.predictions, sheets, census, models, folder)
    if not work.audits:
        return replace(made, unmeasured="no audit has been drawn")
    if not len(course.held):
        return replace(made, unmeasured="the model learned from the audit's labels")
    return measure(desk, work, census, audited, made)


def _chosen(desk: Desk, work: Work, census: Census, models: Models, folder: str) -> Predictions:
    """Choose the model and review the labels, unless they and their vectors are as they were."""
    last, job, book = work.predictions, desk.manifest.job, models.lessons.book
    settings = [models.request, bool(models.lists), models.lessons.course.metric]
    settings += [job["seed"], job["recall"], None if models.is_class else book]
    made = replace(
        _blank(desk, work, models.request, "classes" if models.is_class else "quantities"),
        lessons=digest(settings, [it.lessons for it in census.segments if it.lessons]),
        learned=len(models.lessons),
        classes=len(models.counts) if models.is_class else 0,
        untaught=len(census.labels) - len(models.counts) if models.is_class else 0,
        gaps=sum(it.taught for it in census.segments) - len(models.lessons),
    )
    if last and last.lessons == made.lessons:
        return replace(made, choice=last.choice, second_look=last.second_look)
    return replace(made, choice=choose(models), second_look=_write_second_look(models, folder))


def _filled(
    made: Predictions,
    last: Predictions | None,
    sheets: Sequence[Sheet],
    census: Census,
    models: Models,
    folder: str,
) -> tuple[Predictions, pa.Table]:
    """Write the files that would not come out as they are. Also return the table `audited`."""
    assert made.choice
    files, graph = models.lessons.course.files, stamp(models.lists) * (made.model == "spread")
    marks = tuple(digest(made.lessons, graph, it.whole) for it in census.segments)
    before = files.read_table(last.audited) if last and last.audited else pa.table({})
    if last and marks == last.marks:
        return replace(made, files=last.files, marks=marks, audited=last.audited), before

    known = dict(zip(last.marks, last.files, strict=True)) if last else {}
    due = [sheet for sheet in sheets if marks[sheet.number] not in known]
    written = models.write(made.choice, sheets, due, folder) if due else []
    parts = [it.audited for it in written]
    kept = [it.held for it, mark in zip(census.segments, marks, strict=True) if mark in known]
    if kept and len(before):
        parts.append(before.filter(np.isin(before["key"], np.concatenate(kept))))
    audited = pa.concat_tables(parts).sort_by("key") if parts else before
    file = files.write_table(f"{folder}/audited.parquet", audited) if len(audited) else None
    known |= {marks[sheet.number]: it.file for sheet, it in zip(due, written, strict=True)}
    made = replace(made, files=tuple(known[it] for it in marks), marks=marks, audited=file)
    return made, audited


def _blank(desk: Desk, work: Work, request: Request, task: Task) -> Predictions:
    return Predictions(request, task, desk.items, *work.stamps)


def _sheets(desk: Desk, work: Work) -> list[Sheet]:
    if not (work.labels and work.labels.count):
        raise InputError(
            "No item has a label to learn from. Choose some with `unsupervised label pick`, and "
            "take them back with `unsupervised label import`."
        )
    segments = desk.manifest.segments
    # A test item's label would spread to its neighbours in train, and flatter whatever they teach.
    splits = work.splits.live if work.splits else [None] * len(segments)
    return [
        Sheet(at, segment.features, work.labels.live[at], splits[at])
        for at, segment in enumerate(segments)
    ]


def _course(desk: Desk, work: Work, *, holding: bool) -> Course:
    space, features = desk.space, desk.manifest.features
    return Course(
        space.files,
        space.scratch(f"predicting-{secrets.token_hex(4)}"),
        features.metric,
        features.dims,
        desk.manifest.job["seed"],
        held=held_keys(space.files, work if holding else Work()),
        next_key=work.audits.next_key if work.audits else 0,
    )


def _models(
    desk: Desk,
    request: Request,
    course: Course,
    sheets: Sequence[Sheet],
    census: Census,
    book: Codebook,
) -> Models:
    crew, manifest = Crew(progress=desk.progress), desk.manifest
    counts = census.labels.filter(pc.field("taught") > 0)["taught"].to_numpy()
    has_graph = manifest.counts.items > 1
    lists = [it for it in manifest.tables.get("neighbors", ()) if it.rows and has_graph]
    taught = lessons.gather(crew, course, sheets, book)
    return Models(crew, taught, counts, lists, request, manifest.job["recall"])


def _write_second_look(models: Models, folder: str) -> StoredFile:
    table = models.review.listed
    for name in ("label", "suggestion"):
        labels = models.lessons.book.labels(table[name].to_numpy())
        table = table.set_column(table.column_names.index(name), name, labels)
    return models.lessons.course.files.write_table(f"{folder}/second-look.parquet", table)
