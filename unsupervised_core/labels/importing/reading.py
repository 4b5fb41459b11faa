"""Read a file of labels into plain rows, whatever its format. No cell is changed yet."""

import codecs
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core import sources
from unsupervised_core.errors import InputError
from unsupervised_core.ingest.label_column import LABEL_SOURCE
from unsupervised_core.job import Job
from unsupervised_core.labels.importing import annotations
from unsupervised_core.labels.importing.columns import ColumnHints, LabelColumns, find_columns
from unsupervised_core.labels.importing.spelling import map_distinct, undo_mojibake
from unsupervised_core.modalities import modality_of
from unsupervised_core.sources.columns import cells
from unsupervised_core.sources.columns.labels import texts_of
from unsupervised_core.sources.files.listing import FileSource
from unsupervised_core.sources.files.partitions import FilePartition
from unsupervised_core.sources.protocol import BrokenRow, ReadOptions, RowBatch

_ROWS = pa.schema({"line": pa.int64(), "key": pa.string(), "id": pa.string(), "label": pa.string()})
_HEAD_ROWS = 100  # show what a column holds
_GARBLED_BOM = codecs.BOM_UTF8.decode("cp1252")


@dataclass(frozen=True)
class LabelFile:
    name: str
    is_export: bool  # of Label Studio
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
    head, is_export = _head(file, hints.read_options(job))
    columns = find_columns(hints, file.name, head, is_export=is_export)
    given, predicted = [_ROWS.empty_table()], [_ROWS.empty_table()]
    broken: list[BrokenRow] = []
    notes: dict[str, None] = {}
    counts, occurrences = Counter[str](), Counter[bytes]()
    batches = _batches(file, replace(hints, label=columns.label).read_options(job))
    for batch in map(annotations.as_table, batches) if is_export else batches:
        table = batch.table
        if columns.key or columns.id:
            ids = _column(table, columns.id)
        else:
            hashes = modality_of(hints.layout).parse(batch, file).hashes
            ids = _ids_from_content(hashes, occurrences)
        rows = pa.table({"line": batch.numbers, "key": _column(table, columns.key), "id": ids})
        if hints.wants_labels:
            is_nested = is_export or file.format.has_nested_cells
            both = _with_labels(rows, table, columns.label, counts, is_nested=is_nested)
            given.append(both[0])
            predicted.append(both[1])
        else:
            given.append(rows.append_column("label", pa.nulls(len(rows), pa.string())))
        broken += batch.broken
        notes |= dict.fromkeys(batch.notes)
    return LabelFile(
        file.file.name,
        is_export,
        columns,
        pa.concat_tables(given),
        pa.concat_tables(predicted),
        counts,
        tuple(broken),
        tuple(notes),
        batch.separator,
        may_be_escaped=file.format.is_delimited_text and not is_export,
    )


def _head(file: FilePartition, options: ReadOptions) -> tuple[pa.Table, bool]:
    """The first rows with all the file's columns, and whether Label Studio exported it."""
    head: pa.Table | None = None
    for batch in _batches(file, options):
        if head is None:
            is_export = annotations.is_export(batch.table)
        table = (annotations.as_table(batch) if is_export else batch).table
        head = table.slice(0, _HEAD_ROWS) if head is None else head
        if not file.is_schemaless:  # Otherwise any later record may bring a new column.
            break
        later = zip(table.column_names, cells.find_column(head, table.column_names), strict=True)
        for name in [name for name, found in later if found is None]:
            head = head.append_column(name, pa.nulls(len(head), pa.string()))
    if head is None:
        raise InputError(f"{file.name} is empty. Check that it was saved.")
    return head, is_export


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
        return [it for it in (annotations.labels_in(cell) if is_nested else [cell]) if it.strip()]

    lists = map_distinct(_column(table, column), labels_in, pa.list_(pa.string()))
    is_predicted = pc.equal(_column(table, LABEL_SOURCE), "predicted").fill_null(False)
    is_rejected = pc.equal(_column(table, annotations.REJECTED), "true").fill_null(False)
    is_filled = pc.and_not(pc.greater(pc.list_value_length(lists), 0).fill_null(False), is_rejected)
    is_given = pc.and_not(is_filled, is_predicted)
    counts["rejected"] += is_rejected.true_count
    counts["blank"] += is_filled.false_count - is_rejected.true_count
    counts["predicted"] += is_filled.true_count - is_given.true_count
    parents = pc.list_parent_indices(lists)
    rows = rows.take(parents).append_column("label", pc.list_flatten(lists))
    return rows.filter(is_given.take(parents)), rows.filter(is_predicted.take(parents))
