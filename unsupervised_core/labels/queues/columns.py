"""Find which columns of a file name the items, and which holds the labels."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from unsupervised_core.errors import InputError
from unsupervised_core.labels.queues.annotations import REJECTED
from unsupervised_core.labels.queues.keys import is_key
from unsupervised_core.labels.queues.label_studio import ITEM_ID, LABEL
from unsupervised_core.sources.columns import cells
from unsupervised_core.sources.records import Expected
from unsupervised_core.types import Layout

MARK = "label_source"  # of an export: whether a row's label was given or predicted
_FOR_PATHS = ("file", "filename", "file_name", "path", "image")
_FOR_LABELS = ("labels", "class", "category", "target", "tag", "annotation")
# What queues and exports hold beside the labels.
_NO_LABELS = (
    *("id", ITEM_ID, "key", "text", "image", "picture", "row", "source", "cluster"),
    *("suggestion", "prediction", "confidence", "split", "vector", MARK),
)
_DERIVED_ID = re.compile(r"i[0-9a-f]{16}(-[0-9]+)?")


@dataclass(frozen=True)
class Asked:
    """What the person and the store say about a file's columns."""

    layout: Layout
    id: str | None = None
    label: str | None = None
    wants_labels: bool = True
    has_predictions: bool = False

    @property
    def expected(self) -> Expected:
        names = [self.id, self.label, "id", "key", LABEL, self.layout.id_column]
        names += [self.layout.label_column, *(column.name for column in self.layout.columns)]
        id = cells.name_key(self.id or self.layout.id_column or "id")
        label = cells.name_key(self.label) if self.label else None
        return Expected(frozenset(cells.name_key(name) for name in names if name), id, label)


@dataclass(frozen=True)
class Columns:
    """Without a key or an id, the content names the item."""

    key: str | None
    id: str | None
    label: str | None


def choose(asked: Asked, source: str, head: pa.Table, *, is_export: bool) -> Columns:
    """`head` has every column of the file, and its first rows. `is_export`: of Label Studio."""
    head = head.select([it for it in head.column_names if it != REJECTED])
    names = head.column_names
    for flag, name in (("--id-column", asked.id), ("--label-column", asked.label)):
        if name is not None and not _first(names, [name]):
            raise InputError(
                f"{source} has no column {cells.quoted(name)}. "
                f"Choose among {cells.listed(names, 12)} with {flag}."
            )
    key = _first(names, ["key"])
    if key and (asked.id or (len(head) and not any(map(is_key, _cells(head, key))))):
        key = None
    id = _id(asked, source, head, has_key=bool(key))
    if not asked.wants_labels:
        return Columns(key, id, None)
    if (
        asked.has_predictions
        and not (asked.label or key or _first(names, [MARK]))
        and _first(names, ["confidence"])
    ):
        raise InputError(
            f'{source} has a column "confidence", so its labels seem to be predictions. '
            "If people gave them, say so with --label-column."
        )
    label = _label(asked, source, names, id, is_export=is_export)
    # In our own files, an input's column of that name has become `input_label`.
    is_ours = _first([label or ""], [LABEL]) and (key or _first(names, [f"input_{LABEL}"]))
    if label and not (is_ours or is_export):
        _check_no_feature(asked.layout, source, label)
    return Columns(key, id, label)


def _check_no_feature(layout: Layout, source: str, label: str) -> None:
    features = [column.name for column in layout.columns]
    if name := _first(features, [label, label.removeprefix("input_")]):
        raise InputError(
            f"The column {cells.quoted(name)} feeds the features, so a model would see the answer. "
            f"Give `unsupervised run` the option --label-column {cells.quoted(name)}, which takes "
            f"it as labels instead. If {source} holds other values under that name, rename them."
        )


def _id(asked: Asked, source: str, head: pa.Table, *, has_key: bool) -> str | None:
    layout, names = asked.layout, head.column_names
    own = [layout.id_column, "id", ITEM_ID, "column1" if len(names) <= 2 else None]
    own += _FOR_PATHS if layout.ids == "path" else ()
    id = _first(names, [asked.id, *([ITEM_ID, "id"] if has_key else own)])
    if asked.id or has_key:
        return id
    content = [column.name for column in layout.columns] if layout.ids == "content" else []
    # An input's own "id" may be a row counter, which the store did not take.
    is_derived = id and any(_DERIVED_ID.fullmatch(cell or "") for cell in _cells(head, id))
    if content and not is_derived and all(_first(names, [name]) for name in content):
        return None
    if id is None:
        instead = f", or add the items' {cells.listed(content)}" if content else ""
        raise InputError(
            f"{source} has no column of ids; it has {cells.listed(names, 12)}. "
            f"Name one with --id-column{instead}."
        )
    return id


def _label(
    asked: Asked, source: str, names: Sequence[str], id: str | None, *, is_export: bool
) -> str | None:
    if label := _first(names, [asked.label, LABEL, asked.layout.label_column]):
        return label
    layout = asked.layout
    taken = [id, layout.id_column, *_NO_LABELS, *(column.name for column in layout.columns)]
    others = [
        n for n in names if not _first([n], taken) and not n.startswith(("Unnamed: ", "row."))
    ]
    # A wrong guess would replace people's labels, so there must be nothing else to choose.
    if len(others) == 1 and (is_export or len(names) == 2 or _first(others, _FOR_LABELS)):
        return others[0]
    if is_export and not others:
        return None  # Nobody has answered yet.
    raise InputError(
        f'{source} has no column "{LABEL}"; it has {cells.listed(names, 12)}. '
        "Name the column of labels with --label-column."
    )


def _first(names: Sequence[str], wanted: Iterable[str | None]) -> str | None:
    """The file's spelling of the first wanted column that it has."""
    spellings = {cells.name_key(name): name for name in names}
    return next(filter(None, (spellings.get(cells.name_key(it)) for it in wanted if it)), None)


def _cells(table: pa.Table, name: str) -> list[str | None]:
    return list(cells.as_text(table[name].combine_chunks()).to_pylist())
