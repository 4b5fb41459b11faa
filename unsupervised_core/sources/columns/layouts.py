"""Settles a table's layout: its ids, and the columns that feed its features."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from unsupervised_core.errors import InputError
from unsupervised_core.job import Job
from unsupervised_core.sources.columns import (
    cells,
    choices,
    earlier,
    identifiers,
    labels,
    notes,
    options,
    origins,
    spelling,
    survey,
)
from unsupervised_core.sources.columns.choices import Choice
from unsupervised_core.sources.columns.profiles import Profile
from unsupervised_core.sources.columns.survey import Survey
from unsupervised_core.sources.readers import tables
from unsupervised_core.sources.records import InputFile
from unsupervised_core.types import Column, Kind, Layout


def of_tables(
    files: Sequence[InputFile], job: Job, kind: Kind | None, previous: Layout | None
) -> Layout:
    if label := options.label_named(job, previous):
        options.check_label(label, job, previous)
        job = job.model_copy(update={"label_column": label, "exclude": (*job.exclude, label)})
    if previous and not earlier.stands(previous, job, kind):
        previous = replace(previous, columns=(), dims=None, kind="table")
    sample = survey.take(files, job, tables.expected_by(job, previous))
    profiles = {key: Profile(it, sample.rows_with(it)) for key, it in sample.columns.items()}
    named = partial(options.named, job, profiles=profiles, sample=sample)

    is_known = bool(previous and _is_same(previous.label_column, label))
    label = next((it.name for it in named("label_column", may_be_gone=is_known)), label)
    unwanted = [profile.name for profile in named("exclude", may_be_gone=bool(previous))]
    features = [profile for option in options.FEATURE_OPTIONS for profile in named(option)]
    reserved = cells.name_keys(profile.name for profile in features)
    if job.id_column:
        id_column: str | None = named("id_column")[0].name
        if previous and _is_same(previous.id_column, id_column):
            id_column = previous.id_column
    elif job.id_column == "":
        id_column = None
    elif previous:
        id_column = None if _were_row_numbers(previous, sample, job) else previous.id_column
    else:
        id_column = _found_id(profiles, reserved | cells.name_keys([label]), sample, job)
    excluded = cells.name_keys(unwanted) | (cells.name_keys([id_column]) - reserved)

    standing = previous if previous and (previous.columns or previous.dims) else None
    if standing:
        choice = earlier.as_before(standing, excluded)
    else:
        free = [p for p in features or profiles.values() if cells.name_key(p.name) not in excluded]
        choice = _choose(features, free, kind, sample, job)
    _check_present([id_column, *(column.name for column in choice.columns)], sample)

    columns = spelling.settle(choice.columns, profiles, sample, job)
    layout = Layout(
        choice.kind,
        "column" if id_column else "content",
        id_column,
        tuple(replace(it, named=True) for it in columns) if job.image_column else columns,
        choice.dims,
        ids_count_rows=_counts_rows(id_column, profiles, previous),
        label_column=label,
        excluded=earlier.ever_excluded(unwanted, job, previous),
    )
    layout = replace(layout, origin=origins.settle(layout, sample, job, standing))
    return replace(layout, notes=(*notes.describe(layout, choice, profiles), *sample.notes))


def _is_same(name: str | None, other: str | None) -> bool:
    return cells.name_keys([name]) == cells.name_keys([other])


def _counts_rows(name: str | None, profiles: dict[str, Profile], previous: Layout | None) -> bool:
    if previous and previous.ids_count_rows and previous.id_column == name:
        return True
    return bool(name and identifiers.is_counter(profiles[cells.name_key(name)]))


def _were_row_numbers(previous: Layout, sample: Survey, job: Job) -> bool:
    """Whether a second file shows that the first one's 1, 2, 3 was no database key."""
    if not (previous.ids_count_rows and previous.id_column):
        return False
    if job.append or job.on_repeat == "last":  # Both rely on the stored ids.
        return False
    features = [column.name for column in previous.columns]
    return identifiers.starts_anew(previous.id_column, features, sample)


def _found_id(
    profiles: dict[str, Profile], taken: set[str], sample: Survey, job: Job
) -> str | None:
    found = identifiers.find_id([p for key, p in profiles.items() if key not in taken], sample)
    # Tomorrow's file may count from 1 again, and a job that appends cannot change its ids then.
    is_unsafe = found and job.append and identifiers.is_counter(found)
    return found.name if found and not is_unsafe else None


def _choose(
    named: list[Profile], free: list[Profile], kind: Kind | None, sample: Survey, job: Job
) -> Choice:
    """Take the columns that the job names for its kind of item, or choose among the free ones."""
    if job.vector_column:
        return choices.of_vectors(named[0], sample)
    if kind in ("text", "image") and named and not job.columns:
        return Choice(kind, [Column(profile.name, kind) for profile in named])
    suspects = [] if named else [profile.name for profile in labels.suspects(free)]
    among = [profile for profile in free if profile.name not in suspects]
    extra = [] if named else [it.name for it in among if sample.is_in_part(it.sampled)]
    among = [profile for profile in among if profile.name not in extra] or among
    choice = choices.choose(among, kind or _kind_for_model(job, among), sample, job)
    if extra := [name for name in extra if name not in (profile.name for profile in among)]:
        choice.left_out["not in every file"] = extra
    if suspects:
        choice.left_out["labels, it seems; --label-column takes them in"] = suspects
    return choice


def _kind_for_model(job: Job, profiles: Sequence[Profile]) -> Kind | None:
    """A model from the hub embeds text or images, so vectors beside them are not its input."""
    is_from_hub = isinstance(job.features, str) and job.features != "auto"
    holds = {profile.holds for profile in profiles}
    if not is_from_hub or str(job.features).endswith(".onnx") or "vectors" not in holds:
        return None
    return "image" if "images" in holds else "text"


def _check_present(needed: Sequence[str | None], sample: Survey) -> None:
    if gone := [name for name in needed if name and cells.name_key(name) not in sample.columns]:
        raise InputError(
            f"{sample.files[-1].source} has no column {cells.listed(gone)}, which the store's "
            "earlier runs used. Restore it, or name others with --id-column, --text-column or "
            "--columns."
        )
