"""Finds what the input's items are, and says so."""

from collections.abc import Sequence
from dataclasses import replace

from unsupervised_core.errors import InputError
from unsupervised_core.job import Job, flag
from unsupervised_core.sources import decoding, selection, vector_files
from unsupervised_core.sources.columns import cells, layouts, options
from unsupervised_core.sources.readers import tables
from unsupervised_core.sources.records import InputFile
from unsupervised_core.types import Kind, Layout

_NEW_IDS = (
    "The ids derive from the features, so they may change with this run. Each row keeps its key, "
    "its label and its split."
)


def detect(files: Sequence[InputFile], job: Job, previous: Layout | None = None) -> Layout:
    """Find the layout from a sample. An earlier run's choices stand unless the job names others."""
    decoding.codec(job.encoding)
    kind = _kind_named(job)
    if previous and kind in (None, previous.kind) and not selection.names_features(job):
        family = selection.family_of(previous)
    else:
        family = selection.choose_family(files, job)
    if not previous:
        selection.check_unread(files, selection.chosen(files, family), job)
    dims = previous.dims if previous and family == "vector" else None
    if family == "table" and not previous and (dims := vector_files.dims_of(files, job)):
        family = "vector"
    notes = selection.passed_over(files, family)
    data = selection.chosen(files, family)
    if family == "table":
        layout = layouts.of_tables(
            data, job, kind, previous if previous and previous.ids != "path" else None
        )
        has_cells = previous and previous.kind in ("table", "text") and previous.columns
        if has_cells and layout.ids == "content" and layout != previous:
            notes = [_NEW_IDS, *notes]
        return replace(layout, notes=(*layout.notes, *notes))
    if job.id_column:
        raise InputError("The store's items are files, whose ids are paths. Leave out --id-column.")
    if family == "document" and kind == "image":
        raise InputError(f"--features {job.features} reads images, and the input holds text files.")
    return Layout(
        kind="text" if family == "document" else family,
        ids="path",
        dims=dims,
        label_column=_label_folder(data, job, previous),
        prefixes=selection.prefixes(data, previous),
        notes=(f"Each {family} file is an item, and its path is its id.", *notes),
    )


def _label_folder(files: Sequence[InputFile], job: Job, previous: Layout | None) -> str | None:
    """Whole files have no columns but those that folders such as label=cat/ give them."""
    name = options.label_named(job, previous)
    if name is None or (previous and previous.label_column == name):
        return name
    if not any(cells.name_key(name) in cells.name_keys(tables.partitions(it)) for it in files):
        raise InputError(
            f"The items are files, and none lies in a folder such as {cells.quoted(name + '=cat')}"
            ". Leave out --label-column, and bring labels in with `unsupervised label import`."
        )
    return name


def _kind_named(job: Job) -> Kind | None:
    """The kind of item that the job's options ask for. They must agree."""
    named = {flag(key): kind for key, kind in options.COLUMN_OPTIONS.items() if getattr(job, key)}
    if named and job.columns:
        raise InputError(f"--columns and {next(iter(named))} both name the features. Give one.")
    if kind := selection.wanted_kind(job):
        named[f"--features {job.features}"] = kind
    if len(set(named.values())) > 1:
        raise InputError(f"{' and '.join(named)} ask for different kinds of item. Give one.")
    return next(iter(named.values()), None)
