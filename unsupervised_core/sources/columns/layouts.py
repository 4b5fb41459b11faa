"""Infers a table's layout: its ids, its labels, and the columns that feed its features.

The job's options decide first. Then the last run's choices stand, so that stored vectors stay
valid. Only what is still open is inferred from the sample.
"""

from collections.abc import Container, Sequence
from dataclasses import replace
from difflib import get_close_matches

from unsupervised_core.errors import InputError
from unsupervised_core.job import Job, flag
from unsupervised_core.sources.columns import cells, choices, conventions, identifiers, metadata
from unsupervised_core.sources.columns.cells import name_key, name_keys, split_names
from unsupervised_core.sources.columns.choices import ColumnRecognizer, FeatureChoice
from unsupervised_core.sources.columns.profiles import ColumnProfile
from unsupervised_core.sources.columns.sampling import TableSample, sample_table
from unsupervised_core.sources.protocol import Partition, ReadOptions
from unsupervised_core.types import Kind, Layout

COLUMN_OPTIONS: dict[str, Kind] = {
    "text_column": "text",
    "image_column": "image",
    "vector_column": "vector",
}
_FEATURE_OPTIONS = (*COLUMN_OPTIONS, "columns")
_ROLE_TITLES = {
    "text": "Text",
    "image": "Images",
    "vector": "Vectors",
    "number": "Numbers",
    "date": "Dates",
    "category": "Categories",
}


def infer_layout(
    partitions: Sequence[Partition],
    job: Job,
    kind: Kind | None,
    previous: Layout | None,
    plugins: Sequence[ColumnRecognizer],
    unchanged: Container[str] = (),
) -> Layout:
    """`kind` is the kind of item that the job's options ask for, if any."""
    if label := label_column_of(job, previous):
        _check_label(label, job, previous)
        job = job.model_copy(update={"label_column": label, "exclude": (*job.exclude, label)})
    if previous and not _keeps_features(previous, job, kind):
        previous, unchanged = replace(previous, columns=(), dims=None, kind="table"), ()
    sample = sample_table(partitions, ReadOptions.of(job, previous), unchanged)

    is_known = bool(previous and name_keys([previous.label_column]) == name_keys([label]))
    label = next((it.name for it in _named(job, "label_column", sample, is_known)), label)
    unwanted = [it.name for it in _named(job, "exclude", sample, may_be_gone=bool(previous))]
    features = [it for option in _FEATURE_OPTIONS for it in _named(job, option, sample)]
    reserved = name_keys(it.name for it in features)
    id_column = _id_column(job, previous, sample, taken=reserved | name_keys([label]))
    excluded = name_keys(unwanted) | (name_keys([id_column]) - reserved)
    time = next(iter(_named(job, "time_column", sample)), None)

    kept = previous if previous and (previous.columns or previous.dims) else None
    if kept:
        choice = _previous_choice(kept, excluded)
    else:
        among = features or [it for it in sample.columns.values() if it is not time]
        free = [it for it in among if name_key(it.name) not in excluded]
        choice = choices.choose(features, free, kind, sample, job, plugins)
    _check_present([id_column, *(column.name for column in choice.columns)], sample)

    columns = conventions.infer_formats(choice.columns, sample, job)
    layout = Layout(
        choice.kind,
        "column" if id_column else "content",
        id_column,
        tuple(replace(it, named=True) for it in columns) if job.image_column else columns,
        choice.dims,
        ids_count_rows=_counts_rows(id_column, sample, previous),
        label_column=label,
        excluded=_ever_excluded(unwanted, job, previous),
    )
    layout = replace(layout, origin=conventions.infer_origin(layout, sample, job, kept))
    last = previous or layout
    time_column, notes = metadata.find_time_column(time, layout, sample, job, last.time_column)
    notes = [*_describe(layout, choice, sample), *notes, *sample.notes]
    layout = replace(layout, time_column=time_column, notes=tuple(notes))
    profiled = metadata.find_profiled_columns(layout, sample, job, last.profiled)
    return replace(layout, profiled=profiled)


def label_column_of(job: Job, previous: Layout | None) -> str | None:
    """An empty name makes the store forget its label column."""
    if job.label_column is None:
        return previous.label_column if previous else None
    return job.label_column or None


def _names_in(job: Job, option: str, known: Container[str]) -> list[str]:
    value = getattr(job, option) or ()
    return [value] if isinstance(value, str) else split_names(value, known)


def _named(
    job: Job, option: str, sample: TableSample, may_be_gone: bool = False
) -> list[ColumnProfile]:
    """The columns that one of the job's options names."""
    columns, found = sample.columns, {}
    for name in _names_in(job, option, columns):
        if (key := name_key(name)) in columns:
            found[key] = columns[key]
        elif not may_be_gone:
            close = get_close_matches(key, columns, n=1)
            hint = f"Its columns are {cells.listed([it.name for it in columns.values()], 12)}."
            hint = f"Did you mean {cells.quoted(columns[close[0]].name)}?" if close else hint
            raise InputError(
                f"{sample.title} has no column {cells.quoted(name)}, which {flag(option)} names. "
                + hint
            )
    return list(found.values())


def _check_label(label: str, job: Job, previous: Layout | None) -> None:
    key, shown = name_key(label), cells.quoted(label)
    for option in ("id_column", *_FEATURE_OPTIONS):
        if key in name_keys(_names_in(job, option, [key])):
            raise InputError(f"{shown} holds the labels, so {flag(option)} cannot name it too.")
    if previous and not job.id_column and key in name_keys([previous.id_column]):
        raise InputError(f"{shown} holds the store's ids. Name another --label-column.")
    if previous and job.append and key in name_keys(it.name for it in previous.columns):
        raise InputError(
            f"The stored items' features were made from {shown}, and --append cannot make them "
            "again. Run once on the whole dataset without --append; labels and splits will stay."
        )


def _check_present(needed: Sequence[str | None], sample: TableSample) -> None:
    if gone := [name for name in needed if name and name_key(name) not in sample.columns]:
        raise InputError(
            f"{sample.partitions[-1].name} has no column {cells.listed(gone)}, which the store's "
            "earlier runs used. Restore it, or name others with --id-column, --text-column or "
            "--columns."
        )


def _id_column(
    job: Job, previous: Layout | None, sample: TableSample, taken: set[str]
) -> str | None:
    before = previous.id_column if previous else None
    if job.id_column:
        name = _named(job, "id_column", sample)[0].name
        return before if before and name_key(before) == name_key(name) else name
    if job.id_column == "":
        return None
    if previous:
        return None if _were_row_numbers(previous, sample, job) else before
    found = identifiers.find_id([it for k, it in sample.columns.items() if k not in taken], sample)
    # Tomorrow's file may count from 1 again, and a job that appends cannot change its ids then.
    return found.name if found and not (job.append and identifiers.is_counter(found)) else None


def _counts_rows(name: str | None, sample: TableSample, previous: Layout | None) -> bool:
    if previous and previous.ids_count_rows and previous.id_column == name:
        return True
    return bool(name and identifiers.is_counter(sample.columns[name_key(name)]))


def _were_row_numbers(previous: Layout, sample: TableSample, job: Job) -> bool:
    """Whether a second file shows that the first one's 1, 2, 3 was no database key."""
    if not (previous.ids_count_rows and previous.id_column):
        return False
    if job.append or job.on_repeat == "last":  # Both rely on the stored ids.
        return False
    features = [column.name for column in previous.columns]
    return identifiers.restarts_in_each_file(previous.id_column, features, sample)


def _keeps_features(previous: Layout, job: Job, kind: Kind | None) -> bool:
    """Whether the job names no other features than the last run's."""
    before = [name_key(column.name) for column in previous.columns]
    excluded = name_keys(split_names(job.exclude, before))
    if kind not in (None, previous.kind) or (before and set(before) <= excluded):
        return False
    if job.columns:
        return name_keys(split_names(job.columns, before)) - excluded == set(before)
    named = [name for option in COLUMN_OPTIONS for name in _names_in(job, option, before)]
    return not named or list(map(name_key, named)) == before


def _previous_choice(previous: Layout, excluded: set[str]) -> FeatureChoice:
    kept = [it for it in previous.columns if name_key(it.name) not in excluded]
    kept = kept or list(previous.columns)
    is_by_column = previous.kind == "vector" and kept and kept[0].role != "vector"
    return FeatureChoice(previous.kind, kept, len(kept) if is_by_column else previous.dims)


def _ever_excluded(found: Sequence[str], job: Job, previous: Layout | None) -> tuple[str, ...]:
    """Stored items may still have a column that tonight's job or tonight's input lacks."""
    earlier = previous.excluded if previous else ()
    names = [*earlier, *found, *split_names(job.exclude, name_keys(found))]
    return tuple(sorted({name_key(name): name.strip() for name in reversed(names)}.values()))


def _describe(layout: Layout, choice: FeatureChoice, sample: TableSample) -> list[str]:
    """Tell people what was found, a sentence a line."""
    notes = []
    for role, title in ({layout.kind: layout.kind.capitalize()} | _ROLE_TITLES).items():
        if names := [column.name for column in layout.columns if column.role == role]:
            length = f", of {layout.dims:,} dimensions" if role == "vector" else ""
            notes.append(f"{title}: {cells.listed(names)}{length}.")
    if not layout.columns:
        notes.append(f"Vectors: the array's rows, of {layout.dims:,} dimensions.")
    named_ids = filter(identifiers.is_named_id, sample.columns.values())
    first = next(iter(sample.columns.values()), None)
    if layout.id_column:
        notes.append(f"Ids: {cells.quoted(layout.id_column)}.")
    elif counters := [it.name for it in named_ids if identifiers.is_counter(it)]:
        notes.append(
            f"Ids come from the content, since {cells.quoted(counters[0])} only counts the rows. "
            "Name it with --id-column if its values last."
        )
    elif first and identifiers.is_serial(first):
        notes.append(
            f"Ids come from the content. If {cells.quoted(first.name)} holds lasting ids, name it "
            "with --id-column."
        )
    else:
        notes.append("Ids come from the content. Name a column of ids with --id-column.")
    if layout.label_column:
        notes.append(f"Labels: {cells.quoted(layout.label_column)}.")
    notes += [f"Left out ({why}): {cells.listed(names)}." for why, names in choice.left_out.items()]
    if layout.origin:
        notes.append(
            "The numbers lie too close together for float32, so the features are measured from "
            f"{cells.listed([f'{it:.17g}' for it in layout.origin], 3)}."
        )
    if merged := [column.name for column in layout.columns if column.spellings]:
        notes.append(f"Values that differ only in case are one category in {cells.listed(merged)}.")
    return notes
