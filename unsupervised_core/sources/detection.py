"""Infers the layout: whether the items are rows or whole files, and of which kind."""

from collections.abc import Container, Sequence
from dataclasses import replace

from unsupervised_core.errors import InputError
from unsupervised_core.job import Job, flag
from unsupervised_core.sources.columns import cells, layouts, metadata
from unsupervised_core.sources.columns.choices import ColumnRecognizer
from unsupervised_core.sources.dataset import Dataset
from unsupervised_core.sources.files import selection, text
from unsupervised_core.sources.files.names import hive_columns
from unsupervised_core.sources.files.opening import InputFile
from unsupervised_core.sources.files.partitions import files_of
from unsupervised_core.types import Kind, Layout

_NEW_IDS = (
    "The ids derive from the features, so they may change with this run. Each row keeps its key, "
    "its label and its split."
)


def detect(
    dataset: Dataset,
    job: Job,
    previous: Layout | None = None,
    plugins: Sequence[ColumnRecognizer] = (),
    unchanged: Container[str] = (),
) -> Layout:
    """Find the layout from a sample. An earlier run's choices stand unless the job names others.

    The partitions that are named as `unchanged` since that run need not be sampled again.
    """
    text.codec(job.encoding)
    kind, files = _kind_named(job), files_of(dataset.partitions)
    if files and len(files) == len(dataset.partitions):
        family, dims = _family_of_files(files, job, kind, previous)
    else:
        family, dims = "table", None
    notes = selection.describe_skipped(files, family) if files else []
    if family == "table":
        partitions = selection.data_partitions(dataset.partitions, family)
        of_rows = previous if previous and previous.ids != "path" else None
        layout = layouts.infer_layout(partitions, job, kind, of_rows, plugins, unchanged)
        has_cells = previous and previous.kind in ("table", "text") and previous.columns
        if has_cells and layout.ids == "content" and layout != previous:
            notes = [_NEW_IDS, *notes]
        return replace(layout, notes=(*dataset.notes, *layout.notes, *notes))
    if job.id_column:
        raise InputError("The store's items are files, whose ids are paths. Leave out --id-column.")
    if family == "document" and kind == "image":
        raise InputError(f"--features {job.features} reads images, and the input holds text files.")
    data = selection.data_files(files, family)
    layout = Layout(
        kind="text" if family == "document" else family,
        ids="path",
        dims=dims,
        label_column=_label_folder(data, job, previous),
        prefixes=selection.id_prefixes(data, previous),
        notes=(f"Each {family} file is an item, and its path is its id.", *notes),
    )
    return metadata.with_folder_columns(layout, hive_columns(data[0].name) if data else {}, job)


def _family_of_files(
    files: Sequence[InputFile], job: Job, kind: Kind | None, previous: Layout | None
) -> tuple[selection.Family, int | None]:
    """Which files are the data and, if each holds one vector, its dimensions."""
    if previous and kind in (None, previous.kind) and not selection.names_features(job):
        family = selection.family_of(previous)
    else:
        family = selection.choose_family(files, job)
    if previous:
        return family, previous.dims if family == "vector" else None
    selection.check_unsupported(files, selection.data_files(files, family), job)
    dims = selection.vector_file_dims(files, job) if family == "table" else None
    return "vector" if dims else family, dims


def _label_folder(files: Sequence[InputFile], job: Job, previous: Layout | None) -> str | None:
    """Whole files have no columns but those that folders such as label=cat/ give them."""
    name = layouts.label_column_of(job, previous)
    if name is None or (previous and previous.label_column == name):
        return name
    if not any(cells.name_key(name) in cells.name_keys(hive_columns(it.name)) for it in files):
        raise InputError(
            f"The items are files, and none lies in a folder such as {cells.quoted(name + '=cat')}"
            ". Leave out --label-column, and bring labels in with `unsupervised label import`."
        )
    return name


def _kind_named(job: Job) -> Kind | None:
    """The kind of item that the job's options ask for. They must agree."""
    named = {flag(key): kind for key, kind in layouts.COLUMN_OPTIONS.items() if getattr(job, key)}
    if named and job.columns:
        raise InputError(f"--columns and {next(iter(named))} both name the features. Give one.")
    if kind := selection.wanted_kind(job):
        named[f"--features {job.features}"] = kind
    if len(set(named.values())) > 1:
        raise InputError(f"{' and '.join(named)} ask for different kinds of item. Give one.")
    return next(iter(named.values()), None)
