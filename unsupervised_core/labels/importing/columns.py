"""Find which columns of a file name the items, and which holds the labels."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from unsupervised_core.errors import InputError
from unsupervised_core.ingest.label_column import LABEL_SOURCE
from unsupervised_core.job import Job
from unsupervised_core.labels.importing.annotations import REJECTED
from unsupervised_core.labels.queues.keys import match_key
from unsupervised_core.labels.queues.label_studio import ITEM_ID, LABEL
from unsupervised_core.sources.columns import cells
from unsupervised_core.sources.protocol import ReadOptions
from unsupervised_core.types import Layout

_PATH_NAMES = ("file", "filename", "file_name", "path", "image")
_LABEL_NAMES = ("labels", "class", "category", "target", "tag", "annotation")
# What queues and exports hold beside the labels.
_OWN_NAMES = (
    *("id", ITEM_ID, "key", "text", "image", "picture", "row", "source", "cluster"),
    *("suggestion", "prediction", "confidence", "split", "vector", LABEL_SOURCE),
)
_DERIVED_ID = re.compile(r"i[0-9a-f]{16}(-[0-9]+)?")


@dataclass(frozen=True)
class ColumnHints:
    """What the user and the store say about a file's columns."""

    layout: Layout
    id: str | None = None
    label: str | None = None
    wants_labels: bool = True
    has_predictions: bool = False

    def read_options(self, job: Job) -> ReadOptions:
        names = [self.id, self.label, "id", "key", LABEL, self.layout.id_column]
        names += [self.layout.label_column, *(column.name for column in self.layout.columns)]
        return replace(
            ReadOptions.of(job),
            columns=frozenset(cells.name_keys(names)),
            id_column=cells.name_key(self.id or self.layout.id_column or "id"),
            label_column=cells.name_key(self.label) if self.label else None,
        )


@dataclass(frozen=True)
class LabelColumns:
    """The file's columns. Without a key or an id, the content names the item."""

    key: str | None
    id: str | None
    label: str | None

    def notes(self, hints: ColumnHints) -> list[str]:
        """Say which columns were taken, where that is not plain from their names."""
        notes = []
        if not (self.key or self.id):
            notes.append("The file has no ids, so its rows are matched by their content.")
        elif not (self.key or hints.id) and self.id and self.id.lower() != "id":
            notes.append(f"The ids are in the column {cells.quoted(self.id)}.")
        if self.label and not hints.label and self.label.lower() != "label":
            notes.append(f"The labels are in the column {cells.quoted(self.label)}.")
        return notes


def find_columns(
    hints: ColumnHints, source: str, head: pa.Table, *, is_export: bool
) -> LabelColumns:
    """`head` has every column of the file, and its first rows. `is_export`: of Label Studio."""
    head = head.select([it for it in head.column_names if it != REJECTED])
    names = head.column_names
    for flag, name in (("--id-column", hints.id), ("--label-column", hints.label)):
        if name is not None and not _find(names, [name]):
            raise InputError(
                f"{source} has no column {cells.quoted(name)}. "
                f"Choose among {cells.listed(names, 12)} with {flag}."
            )
    key = _find(names, ["key"])
    if key and (hints.id or (len(head) and not any(map(match_key, _cells(head, key))))):
        key = None
    id = _id_column(hints, source, head, has_key=bool(key))
    if not hints.wants_labels:
        return LabelColumns(key, id, None)
    if (
        hints.has_predictions
        and not (hints.label or key or _find(names, [LABEL_SOURCE]))
        and _find(names, ["confidence"])
    ):
        raise InputError(
            f'{source} has a column "confidence", so its labels seem to be predictions. '
            "If people gave them, say so with --label-column."
        )
    label = _label_column(hints, source, names, id, is_export=is_export)
    # In our own files, an input's column of that name has become `input_label`.
    is_ours = _find([label or ""], [LABEL]) and (key or _find(names, [f"input_{LABEL}"]))
    if label and not (is_ours or is_export):
        _check_no_feature(hints.layout, source, label)
    return LabelColumns(key, id, label)


def _check_no_feature(layout: Layout, source: str, label: str) -> None:
    features = [column.name for column in layout.columns]
    if name := _find(features, [label, label.removeprefix("input_")]):
        raise InputError(
            f"The column {cells.quoted(name)} feeds the features, so a model would see the answer. "
            f"Give `unsupervised run` the option --label-column {cells.quoted(name)}, which takes "
            f"it as labels instead. If {source} holds other values under that name, rename them."
        )


def _id_column(hints: ColumnHints, source: str, head: pa.Table, *, has_key: bool) -> str | None:
    layout, names = hints.layout, head.column_names
    own = [layout.id_column, "id", ITEM_ID, "column1" if len(names) <= 2 else None]
    own += _PATH_NAMES if layout.ids == "path" else ()
    id = _find(names, [hints.id, *([ITEM_ID, "id"] if has_key else own)])
    if hints.id or has_key:
        return id
    content = [column.name for column in layout.columns] if layout.ids == "content" else []
    # An input's own "id" may be a row counter, which the store did not take.
    is_derived = id and any(_DERIVED_ID.fullmatch(cell or "") for cell in _cells(head, id))
    if content and not is_derived and all(_find(names, [name]) for name in content):
        return None
    if id is None:
        instead = f", or add the items' {cells.listed(content)}" if content else ""
        raise InputError(
            f"{source} has no column of ids; it has {cells.listed(names, 12)}. "
            f"Name one with --id-column{instead}."
        )
    return id


def _label_column(
    hints: ColumnHints, source: str, names: Sequence[str], id: str | None, *, is_export: bool
) -> str | None:
    if label := _find(names, [hints.label, LABEL, hints.layout.label_column]):
        return label
    layout = hints.layout
    taken = [id, layout.id_column, *_OWN_NAMES, *(column.name for column in layout.columns)]
    others = [n for n in names if not _find([n], taken) and not n.startswith(("Unnamed: ", "row."))]
    # A wrong guess would replace people's labels, so there must be nothing else to choose.
    if len(others) == 1 and (is_export or len(names) == 2 or _find(others, _LABEL_NAMES)):
        return others[0]
    if is_export and not others:
        return None  # Nobody has answered yet.
    raise InputError(
        f'{source} has no column "{LABEL}"; it has {cells.listed(names, 12)}. '
        "Name the column of labels with --label-column."
    )


def _find(names: Sequence[str], wanted: Iterable[str | None]) -> str | None:
    """The file's spelling of the first wanted column that it has."""
    spellings = {cells.name_key(name): name for name in names}
    return next(filter(None, (spellings.get(cells.name_key(it)) for it in wanted if it)), None)


def _cells(table: pa.Table, name: str) -> list[str | None]:
    return list(cells.as_text(table[name].combine_chunks()).to_pylist())
