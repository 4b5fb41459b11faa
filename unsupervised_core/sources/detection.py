"""Finds what the input's items are, and says so."""

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

from unsupervised_core.errors import InputError
from unsupervised_core.job import Job, flag
from unsupervised_core.sources import decoding, selection
from unsupervised_core.sources.columns import cells, choices, identifiers, labels, spelling, survey
from unsupervised_core.sources.columns.choices import Choice
from unsupervised_core.sources.columns.profiles import Profile
from unsupervised_core.sources.columns.survey import Survey
from unsupervised_core.sources.readers import tables
from unsupervised_core.sources.records import InputFile
from unsupervised_core.types import Column, Kind, Layout

_COLUMN_OPTIONS: dict[str, Kind] = {
    "text_column": "text",
    "image_column": "image",
    "vector_column": "vector",
}
_ROLE_NOTES = {
    "text": "Text",
    "image": "Images",
    "vector": "Vectors",
    "number": "Numbers",
    "date": "Dates",
    "category": "Categories",
}
_NEW_IDS = (
    "The ids derive from the features, so they change with this run. Each row keeps its key, its "
    "label and its split."
)


def detect(files: Sequence[InputFile], job: Job, previous: Layout | None = None) -> Layout:
    """Find the layout from a sample. An earlier run's choices stand unless the job names others."""
    decoding.codec(job.encoding)
    kind = _kind_named(job)
    if previous and kind in (None, previous.kind) and not selection.names_features(job):
        family = selection.family_of(previous)
    else:
        family = selection.choose_family(files, job)
    notes = selection.passed_over(files, family)
    data = selection.chosen(files, family)
    if family == "table":
        layout = _of_tables(
            data, job, kind, previous if previous and previous.ids != "path" else None
        )
        if previous and layout.ids == "content" and set(layout.columns) < set(previous.columns):
            notes = [_NEW_IDS, *notes]
        return replace(layout, notes=(*layout.notes, *notes))
    if job.id_column:
        raise InputError("The store's items are files, whose ids are paths. Leave out --id-column.")
    if family == "document" and kind == "image":
        raise InputError(f"--features {job.features} reads images, and the input holds text files.")
    return Layout(
        kind="image" if family == "image" else "text",
        ids="path",
        label_column=_label_folder(data, job, previous),
        prefixes=selection.prefixes(data, previous),
        notes=(f"Each {family} file is an item, and its path is its id.", *notes),
    )


def _label_named(job: Job, previous: Layout | None) -> str | None:
    """An empty name makes the store forget its label column."""
    if job.label_column is None:
        return previous.label_column if previous else None
    return job.label_column or None


def _label_folder(files: Sequence[InputFile], job: Job, previous: Layout | None) -> str | None:
    """Whole files have no columns but those that folders such as label=cat/ give them."""
    name = _label_named(job, previous)
    if name is None or (previous and previous.label_column == name):
        return name
    if not any(cells.name_key(name) in _keys(list(tables.partitions(it))) for it in files):
        raise InputError(
            f"The items are files, and none lies in a folder such as {cells.quoted(name + '=cat')}"
            ". Leave out --label-column, and bring labels in with `unsupervised label import`."
        )
    return name


def _kind_named(job: Job) -> Kind | None:
    """The kind of item that the job's options ask for. They must agree."""
    named = {flag(key): kind for key, kind in _COLUMN_OPTIONS.items() if getattr(job, key)}
    if named and job.columns:
        raise InputError(f"--columns and {next(iter(named))} both name the features. Give one.")
    if kind := selection.wanted_kind(job):
        named[f"--features {job.features}"] = kind
    if len(set(named.values())) > 1:
        raise InputError(f"{' and '.join(named)} ask for different kinds of item. Give one.")
    return next(iter(named.values()), None)


def _of_tables(
    files: Sequence[InputFile], job: Job, kind: Kind | None, previous: Layout | None
) -> Layout:
    label = _label_named(job, previous)
    is_known_label = bool(previous and _keys([previous.label_column or ""]) == _keys([label or ""]))
    if label:
        _check_label(label, job, previous)
        job = job.model_copy(update={"exclude": (*job.exclude, label)})
    if previous and not _stands(previous, job, kind):
        previous = replace(previous, columns=(), dims=None, kind="table")
    sample = survey.take(files, job, tables.expected_by(job, previous))
    profiles = {key: Profile(column, sample.rows) for key, column in sample.columns.items()}

    def named(option: str, *, may_be_gone: bool = False) -> list[Profile]:
        value = getattr(job, option) or ()
        names = [value] if isinstance(value, str) else cells.spread(value, profiles)
        found = (_find(name, option, profiles, sample, may_be_gone) for name in names)
        return list({p.name: p for group in found for p in group}.values())

    if label and (found := _find(label, "label_column", profiles, sample, is_known_label)):
        label = found[0].name
    unwanted = [profile.name for profile in named("exclude", may_be_gone=bool(previous))]
    excluded = _keys(unwanted)
    features = [p for option in (*_COLUMN_OPTIONS, "columns") for p in named(option)]
    reserved = {cells.name_key(profile.name) for profile in features}
    if job.id_column:
        id_column: str | None = named("id_column")[0].name
        if previous and _keys([previous.id_column or ""]) == _keys([job.id_column]):
            id_column = previous.id_column
    elif previous:
        id_column = previous.id_column
    else:
        taken = reserved | _keys([label or ""])
        ids = identifiers.find_id([p for key, p in profiles.items() if key not in taken], sample)
        id_column = ids.name if ids else None
    excluded |= _keys([id_column or ""]) - reserved

    if previous and (previous.columns or previous.dims):
        choice = _as_before(previous, excluded)
    elif job.vector_column:
        choice = choices.of_vectors(features[0], sample)
    elif kind in ("text", "image") and features and not job.columns:
        choice = Choice(kind, [Column(profile.name, kind) for profile in features])
    else:
        among = [p for p in features or profiles.values() if cells.name_key(p.name) not in excluded]
        suspects = [] if features else [p.name for p in labels.suspects(among)]
        among = [p for p in among if p.name not in suspects]
        choice = choices.choose(among, kind or _kind_for_model(job, among), sample, job)
        if suspects:
            choice.left_out["labels, it seems; --label-column takes them in"] = suspects

    needed = [id_column or "", *(column.name for column in choice.columns)]
    if gone := [name for name in needed if name and cells.name_key(name) not in profiles]:
        raise InputError(
            f"{sample.title} has no column {cells.listed(gone)}, which the store's earlier runs "
            "used. Restore it, or name others with --id-column, --text-column or --columns."
        )
    columns = spelling.settle(choice.columns, profiles, sample, job)
    if job.image_column:
        columns = tuple(replace(column, named=True) for column in columns)
    layout = Layout(
        choice.kind,
        "column" if id_column else "content",
        id_column,
        columns,
        choice.dims,
        label_column=label,
        excluded=_ever_excluded(unwanted, job, previous),
    )
    return replace(layout, notes=(*_notes(layout, choice, profiles), *sample.notes))


def _check_label(label: str, job: Job, previous: Layout | None) -> None:
    key, shown = cells.name_key(label), cells.quoted(label)
    for option in ("id_column", "columns", *_COLUMN_OPTIONS):
        value = getattr(job, option) or ()
        if key in _keys([value] if isinstance(value, str) else cells.spread(value, [key])):
            raise InputError(f"{shown} holds the labels, so {flag(option)} cannot name it too.")
    if previous and not job.id_column and key in _keys([previous.id_column or ""]):
        raise InputError(f"{shown} holds the store's ids. Name another --label-column.")
    if previous and job.append and key in _keys([column.name for column in previous.columns]):
        raise InputError(
            f"The stored items' features were made from {shown}, and --append cannot make them "
            "again. Run once on the whole dataset without --append; labels and splits will stay."
        )


def _keys(names: Sequence[str]) -> set[str]:
    return set(map(cells.name_key, names))


def _ever_excluded(found: Sequence[str], job: Job, previous: Layout | None) -> tuple[str, ...]:
    """Stored items may still have a column that tonight's job or tonight's input lacks."""
    earlier = previous.excluded if previous else ()
    names = [*earlier, *found, *cells.spread(job.exclude, _keys(found))]
    return tuple(sorted({cells.name_key(name): name.strip() for name in reversed(names)}.values()))


def _stands(previous: Layout, job: Job, kind: Kind | None) -> bool:
    """Whether the job names no other features than the earlier run's."""
    before = [cells.name_key(column.name) for column in previous.columns]
    excluded = _keys(cells.spread(job.exclude, before))
    if kind not in (None, previous.kind) or (before and set(before) <= excluded):
        return False
    if job.columns:
        return _keys(cells.spread(job.columns, before)) - excluded == set(before)
    named = cells.spread(job.text_column, before)
    named += [name for name in (job.image_column, job.vector_column) if name]
    return not named or list(map(cells.name_key, named)) == before


def _as_before(previous: Layout, excluded: set[str]) -> Choice:
    kept = [c for c in previous.columns if cells.name_key(c.name) not in excluded]
    kept = kept or list(previous.columns)
    is_by_column = previous.kind == "vector" and kept and kept[0].role != "vector"
    return Choice(previous.kind, kept, len(kept) if is_by_column else previous.dims)


def _kind_for_model(job: Job, profiles: Sequence[Profile]) -> Kind | None:
    """A model from the hub embeds text or images, so vectors beside them are not its input."""
    is_from_hub = isinstance(job.features, str) and job.features != "auto"
    holds = {profile.holds for profile in profiles}
    if not is_from_hub or str(job.features).endswith(".onnx") or "vectors" not in holds:
        return None
    return "image" if "images" in holds else "text"


def _find(
    name: str, option: str, profiles: dict[str, Profile], sample: Survey, may_be_gone: bool
) -> list[Profile]:
    if (key := cells.name_key(name)) in profiles:
        return [profiles[key]]
    if may_be_gone:
        return []
    names = [profile.name for profile in profiles.values()]
    close = get_close_matches(key, profiles, n=1)
    hint = f"Did you mean {cells.quoted(profiles[close[0]].name)}?" if close else ""
    raise InputError(
        f"{sample.title} has no column {cells.quoted(name)}, which {flag(option)} names. "
        + (hint or f"Its columns are {cells.listed(names, 12)}.")
    )


def _notes(layout: Layout, choice: Choice, profiles: dict[str, Profile]) -> list[str]:
    notes = []
    for role, title in _ROLE_NOTES.items():
        if names := [column.name for column in layout.columns if column.role == role]:
            length = f", of {layout.dims:,} numbers" if role == "vector" else ""
            notes.append(f"{title}: {cells.listed(names)}{length}.")
    if not layout.columns:
        notes.append(f"Vectors: the array's rows, of {layout.dims:,} numbers.")
    counters = [
        p.name
        for p in profiles.values()
        if identifiers.is_named_id(p) and identifiers.is_counter(p)
    ]
    if layout.id_column:
        notes.append(f"Ids: {cells.quoted(layout.id_column)}.")
    elif counters:
        notes.append(
            f"Ids come from the content, since {cells.quoted(counters[0])} only counts the rows. "
            "Name it with --id-column if its values last."
        )
    else:
        notes.append("Ids come from the content. Name a column of ids with --id-column.")
    if layout.label_column:
        notes.append(f"Labels: {cells.quoted(layout.label_column)}.")
    notes += [f"Left out ({why}): {cells.listed(names)}." for why, names in choice.left_out.items()]
    if merged := [column.name for column in layout.columns if column.spellings]:
        notes.append(f"Values that differ only in case are one category in {cells.listed(merged)}.")
    return notes
