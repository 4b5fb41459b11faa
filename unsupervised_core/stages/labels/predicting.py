"""Predict a label for every item, and keep the predictions current from night to night."""

import secrets
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.blocks.crew import Crew
from unsupervised_core.blocks.labels import lessons
from unsupervised_core.blocks.labels.census import Census, Course, Sheet, digest, take_census
from unsupervised_core.blocks.labels.codebook import Codebook, Names
from unsupervised_core.errors import InputError
from unsupervised_core.stages.labels.auditing import held_keys, measure
from unsupervised_core.stages.labels.choosing import choose
from unsupervised_core.stages.labels.desk import Desk
from unsupervised_core.stages.labels.models import Models
from unsupervised_core.stages.labels.reading import codebook
from unsupervised_core.store.predictions import Predictions, Request, Task
from unsupervised_core.store.work import Work, stamp
from unsupervised_core.types import StoredFile

_TASK_OF: dict[str | None, Task] = {"softmax": "classes", "linear": "quantities"}


def predict(desk: Desk, work: Work, request: Request) -> Work:
    """What people have said about how to read the labels holds until they say otherwise."""
    told = work.predictions.request if work.predictions else Request()
    task = request.task or _TASK_OF.get(request.model) or told.task
    request = replace(request, task=task, decimal=request.decimal or told.decimal)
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
    book = codebook(crew, course, sheets, census, replace(request, task=task))
    made, audited = _fill(desk, work, request, course, census, book, folder)
    if not work.audits:
        return replace(made, unmeasured="no audit has been drawn")
    if not len(course.held):
        return replace(made, unmeasured="the model learned from the audit's labels")
    return measure(desk, work, census, audited, made)


def _fill(
    desk: Desk,
    work: Work,
    request: Request,
    course: Course,
    census: Census,
    book: Codebook,
    folder: str,
) -> tuple[Predictions, pa.Table]:
    """Write the tables, but keep the files that would come out as they are."""
    sheets, last, job = _sheets(desk, work), work.predictions, desk.manifest.job
    models = _models(desk, request, course, sheets, census, book)
    made = _blank(desk, work, request, "classes" if models.is_class else "quantities")
    reading = None if isinstance(book, Names) else book
    taught = [it.lessons for it in census.segments if it.lessons]
    settings = request, reading, bool(models.lists), course.metric, job["seed"], job["recall"]
    made = replace(made, lessons=digest(settings, taught), learned=len(models.lessons))
    if last and last.choice and last.lessons == made.lessons:
        choice, second_look = last.choice, last.second_look
    else:
        choice, second_look = choose(models), _write_second_look(desk, models, folder)

    graph = stamp(models.lists) if choice.model == "spread" else ""
    marks = tuple(digest(made.lessons, graph, it.whole) for it in census.segments)
    known = dict(zip(last.marks, last.files, strict=True)) if last else {}
    due = [sheet for sheet in sheets if marks[sheet.number] not in known]
    written = models.write(choice, sheets, due, folder) if due else []
    parts = [it.audited for it in written]
    if last and last.audited and len(due) < len(sheets):
        kept = [it.held for it, mark in zip(census.segments, marks, strict=True) if mark in known]
        before = desk.space.files.read_table(last.audited)
        parts.append(before.filter(np.isin(before["key"], np.concatenate(kept))))
    audited = pa.concat_tables(parts).sort_by("key") if parts else pa.table({})
    known |= {marks[sheet.number]: it.file for sheet, it in zip(due, written, strict=True)}
    made = replace(
        made,
        files=tuple(known[mark] for mark in marks),
        marks=marks,
        choice=choice,
        classes=len(models.counts) * models.is_class,
        second_look=second_look,
    )
    if last and marks == last.marks:
        return replace(made, audited=last.audited), audited
    path = f"{folder}/audited.parquet"
    file = desk.space.files.write_table(path, audited) if len(audited) else None
    return replace(made, audited=file), audited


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
        Sheet(at, segment.features, *others)
        for at, (segment, *others) in enumerate(
            zip(segments, work.labels.live, splits, strict=True)
        )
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


def _write_second_look(desk: Desk, models: Models, folder: str) -> StoredFile:
    table = models.review.listed
    for name in ("label", "suggestion"):
        labels = models.lessons.book.labels(table[name].to_numpy())
        table = table.set_column(table.column_names.index(name), name, labels)
    return desk.space.files.write_table(f"{folder}/second-look.parquet", table)
