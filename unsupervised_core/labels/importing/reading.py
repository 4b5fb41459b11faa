"""Read a file of labels into plain rows, whatever its format. No cell is changed yet.

A first pass over the file's head finds the columns that name the items and the one that holds the
labels. A wrong guess would replace people's labels, so a doubt is an error that names its option.
"""

import codecs
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core import sources
from unsupervised_core.errors import InputError
from unsupervised_core.ingest.label_column import LABEL_SOURCE
from unsupervised_core.job import Job
from unsupervised_core.labels.importing.spelling import map_distinct, undo_mojibake
from unsupervised_core.labels.queues import label_studio
from unsupervised_core.labels.queues.keys import match_key
from unsupervised_core.labels.queues.label_studio import ITEM_ID, LABEL, REJECTED
from unsupervised_core.modalities import modality_of
from unsupervised_core.sources.columns import cells
from unsupervised_core.sources.columns.labels import texts_of
from unsupervised_core.sources.files.listing import FileSource
from unsupervised_core.sources.files.partitions import FilePartition
from unsupervised_core.sources.protocol import BrokenRow, ReadOptions, RowBatch
from unsupervised_core.types import Layout

_ROWS = pa.schema({"line": pa.int64(), "key": pa.string(), "id": pa.string(), "label": pa.string()})
_HEAD_ROWS = 100  # show what a column holds
_GARBLED_BOM = codecs.BOM_UTF8.decode("cp1252")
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


@dataclass(frozen=True)
class LabelFile:
    name: str
    is_label_studio: bool
    columns: LabelColumns
    given: pa.Table  # line, key, id and label; `line` counts the file's data rows
    predicted: pa.Table  # the same, for the rows that an export of ours marks as predicted
    counts: Counter[str]  # of the rows that are blank, rejected by a reviewer, or predicted
    broken: tuple[BrokenRow, ...]
    notes: tuple[str, ...]
    separator: str | None
    may_be_escaped: bool  # whether we would have put an apostrophe before a formula in such a file


def read_label_file(job: Job, hints: ColumnHints) -> LabelFile:
    """Read the job's one input, with the job's options for parsing."""
    file, *others = FileSource(job).partitions()
    if others:
        raise InputError(f"{job.inputs[0]} stands for several files. Import one at a time.")
    if not file.has_records:
        raise InputError(
            f"{file.name} is no table of labels. Give a CSV, Excel, JSON or Parquet file."
        )
    head, is_label_studio = _head(file, hints.read_options(job))
    columns = _find_columns(hints, file.name, head, is_label_studio)
    nothing = _ROWS.empty_table()
    parts = [(nothing, nothing)]
    broken: list[BrokenRow] = []
    notes: dict[str, None] = {}
    counts, occurrences = Counter[str](), Counter[bytes]()
    batches = _batches(file, replace(hints, label=columns.label).read_options(job))
    for batch in map(label_studio.as_table, batches) if is_label_studio else batches:
        table = batch.table
        if columns.key or columns.id:
            ids = _column(table, columns.id)
        else:
            hashes = modality_of(hints.layout).parse(batch, file).hashes
            ids = _ids_from_content(hashes, occurrences)
        rows = pa.table({"line": batch.numbers, "key": _column(table, columns.key), "id": ids})
        if hints.wants_labels:
            is_nested = is_label_studio or file.format.has_nested_cells
            parts.append(_with_labels(rows, table, columns.label, counts, is_nested=is_nested))
        else:
            parts.append((rows.append_column("label", pa.nulls(len(rows), pa.string())), nothing))
        broken += batch.broken
        notes |= dict.fromkeys(batch.notes)
    given, predicted = map(pa.concat_tables, zip(*parts, strict=True))
    return LabelFile(
        file.file.name,
        is_label_studio,
        columns,
        given,
        predicted,
        counts,
        tuple(broken),
        tuple(notes),
        batch.separator,
        may_be_escaped=file.format.is_delimited_text and not is_label_studio,
    )


def _head(file: FilePartition, options: ReadOptions) -> tuple[pa.Table, bool]:
    """The first rows with all the file's columns, and whether Label Studio exported it."""
    head: pa.Table | None = None
    for batch in _batches(file, options):
        if head is None:
            is_label_studio = label_studio.is_export(batch.table)
        table = (label_studio.as_table(batch) if is_label_studio else batch).table
        head = table.slice(0, _HEAD_ROWS) if head is None else head
        if not file.is_schemaless:  # Otherwise any later record may bring a new column.
            break
        later = zip(table.column_names, cells.find_column(head, table.column_names), strict=True)
        for name in [name for name, found in later if found is None]:
            head = head.append_column(name, pa.nulls(len(head), pa.string()))
    if head is None:
        raise InputError(f"{file.name} is empty. Check that it was saved.")
    return head, is_label_studio


def _batches(file: FilePartition, options: ReadOptions) -> Iterator[RowBatch]:
    """LibreOffice may open UTF-8 as Windows-1252, and then saves the BOM in the first name."""
    for batch in sources.read_rows(file, options):
        table, names = batch.table, batch.table.column_names
        if names[0].startswith(_GARBLED_BOM):
            columns = [map_distinct(_column(table, name), undo_mojibake) for name in names]
            table = pa.table(columns, names := list(map(undo_mojibake, names)))
        if names[0].startswith("\ufeff"):
            table = table.rename_columns([names[0][1:].strip('"'), *names[1:]])
        yield replace(batch, table=table)


def _column(table: pa.Table, name: str | None) -> pa.Array:
    (found,) = cells.find_column(table, [name]) if name else [None]
    return pa.nulls(len(table), pa.string()) if found is None else texts_of(found)


def _ids_from_content(hashes: Iterable[bytes], occurrences: Counter[bytes]) -> pa.Array:
    """The ids that a run gives to rows of this content, where it has no column of them."""
    ids = []
    for stem in (digest[:8] for digest in hashes):
        occurrences[stem] += 1
        ids.append(f"i{stem.hex()}" + (f"-{occurrences[stem]}" if occurrences[stem] > 1 else ""))
    return pa.array(ids, pa.string())


def _with_labels(
    rows: pa.Table, table: pa.Table, column: str | None, counts: Counter[str], *, is_nested: bool
) -> tuple[pa.Table, pa.Table]:
    """A row for each given label, and for each predicted one. A nested cell may hold several."""

    def labels_in(cell: str) -> list[str]:
        return [it for it in (label_studio.labels_in(cell) if is_nested else [cell]) if it.strip()]

    lists = map_distinct(_column(table, column), labels_in, pa.list_(pa.string()))
    is_predicted = pc.equal(_column(table, LABEL_SOURCE), "predicted").fill_null(False)
    is_rejected = pc.equal(_column(table, REJECTED), "true").fill_null(False)
    is_filled = pc.and_not(pc.greater(pc.list_value_length(lists), 0).fill_null(False), is_rejected)
    is_given = pc.and_not(is_filled, is_predicted)
    counts["rejected"] += is_rejected.true_count
    counts["blank"] += is_filled.false_count - is_rejected.true_count
    counts["predicted"] += is_filled.true_count - is_given.true_count
    parents = pc.list_parent_indices(lists)
    rows = rows.take(parents).append_column("label", pc.list_flatten(lists))
    return rows.filter(is_given.take(parents)), rows.filter(is_predicted.take(parents))


def _find_columns(
    hints: ColumnHints, source: str, head: pa.Table, is_label_studio: bool
) -> LabelColumns:
    """`head` has every column of the file, and its first rows."""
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
    label = _label_column(hints, source, names, id, is_label_studio)
    # In our own files, an input's column of that name has become `input_label`.
    is_ours = _find([label or ""], [LABEL]) and (key or _find(names, [f"input_{LABEL}"]))
    if label and not (is_ours or is_label_studio):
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
    hints: ColumnHints, source: str, names: Sequence[str], id: str | None, is_label_studio: bool
) -> str | None:
    if label := _find(names, [hints.label, LABEL, hints.layout.label_column]):
        return label
    layout = hints.layout
    taken = [id, layout.id_column, *_OWN_NAMES, *(column.name for column in layout.columns)]
    others = [n for n in names if not _find([n], taken) and not n.startswith(("Unnamed: ", "row."))]
    if len(others) == 1 and (is_label_studio or len(names) == 2 or _find(others, _LABEL_NAMES)):
        return others[0]
    if is_label_studio and not others:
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
