"""Read a file of labels into plain rows, whatever its format."""

import codecs
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.errors import InputError
from unsupervised_core.job import Job
from unsupervised_core.labels.queues import annotations
from unsupervised_core.labels.queues.columns import MARK, Asked, Columns, choose
from unsupervised_core.labels.queues.origins import origin_of
from unsupervised_core.labels.queues.spelling import mapped, ungarbled
from unsupervised_core.sources import InputFile, list_inputs
from unsupervised_core.sources.columns import cells, contents
from unsupervised_core.sources.columns.labels import texts_of
from unsupervised_core.sources.readers import tables
from unsupervised_core.sources.records import Broken, Part, Rows

ANSWERS = pa.schema(
    {"line": pa.int64(), "key": pa.string(), "id": pa.string(), "label": pa.string()}
)
_HEAD_ROWS = 100  # show what a column holds
_GARBLED_BOM = codecs.BOM_UTF8.decode("cp1252")


@dataclass(frozen=True)
class Reading:
    """A file of labels, as written."""

    origin: str
    columns: Columns
    answers: pa.Table  # a row for each label; `line` is its place among the file's data rows
    blank: int
    rejected: int  # annotations, by a reviewer in Label Studio
    predicted: int  # rows that an export of ours marks so
    predictions: pa.Table  # those rows, like `answers`
    broken: tuple[Broken, ...]
    notes: tuple[str, ...]
    separator: str | None
    has_guards: bool  # whether it is of a kind in which we put an apostrophe before a formula
    is_queue: bool  # or an export of Label Studio: a person has typed or chosen its labels


def read_labels(job: Job, asked: Asked) -> Reading:
    """Read the job's one input, as its reading settings say."""
    file = _only_file(job)
    head, is_export = _head(file, job, asked)
    columns = choose(asked, file.source, head, is_export=is_export)
    parts, predictions = [ANSWERS.empty_table()], [ANSWERS.empty_table()]
    broken: list[Broken] = []
    notes: dict[str, None] = {}
    tally: Counter[str] = Counter()
    occurrences: Counter[bytes] = Counter()
    for rows in _scan(file, job, replace(asked, label=columns.label), is_export=is_export):
        if columns.key or columns.id:
            ids = _column(rows.table, columns.id)
        else:
            ids = _derived_ids(contents.of_rows(rows, file, asked.layout), occurrences)
        named = pa.table({"line": rows.numbers, "key": _column(rows.table, columns.key), "id": ids})
        if asked.wants_labels:
            is_nested = is_export or file.format in ("json", "parquet")
            given, predicted = _labelled(named, rows.table, columns, tally, is_nested=is_nested)
            parts.append(given)
            predictions.append(predicted)
        else:
            parts.append(named.append_column("label", pa.nulls(len(named), pa.string())))
        broken += rows.broken
        notes |= dict.fromkeys(rows.notes)
    return Reading(
        origin_of(file.name, is_export=is_export),
        columns,
        pa.concat_tables(parts),
        tally["blank"],
        tally["rejected"],
        tally["predicted"],
        pa.concat_tables(predictions),
        tuple(broken),
        tuple(notes),
        rows.separator,
        has_guards=file.format == "delimited" and not is_export,
        is_queue=bool(columns.key) or is_export,
    )


def _only_file(job: Job) -> InputFile:
    file, *others = list_inputs(job)
    if others:
        raise InputError(f"{job.inputs[0]} stands for several files. Import one at a time.")
    if file.format not in tables.READERS or file.format == "array":
        raise InputError(
            f"{file.source} is no table of labels. Give a CSV, Excel, JSON or Parquet file."
        )
    return file


def _head(file: InputFile, job: Job, asked: Asked) -> tuple[pa.Table, bool]:
    """The first rows with all the file's columns, and whether Label Studio exported it."""
    head: pa.Table | None = None
    for rows in _chunks(file, job, asked):
        if head is None:
            is_export = annotations.is_export(rows.table)
        table = (annotations.as_table(rows) if is_export else rows).table
        head = table.slice(0, _HEAD_ROWS) if head is None else head
        if file.format != "json":  # where any record may bring a new key
            break
        late = zip(table.column_names, cells.find_column(head, table.column_names), strict=True)
        for name in [name for name, found in late if found is None]:
            head = head.append_column(name, pa.nulls(len(head), pa.string()))
    if head is None:
        raise InputError(f"{file.source} is empty. Check that it was saved.")
    return head, is_export


def _scan(file: InputFile, job: Job, asked: Asked, *, is_export: bool) -> Iterator[Rows]:
    chunks = _chunks(file, job, asked)
    return map(annotations.as_table, chunks) if is_export else chunks


def _chunks(file: InputFile, job: Job, asked: Asked) -> Iterator[Rows]:
    """LibreOffice may open UTF-8 as Windows-1252, and then saves the BOM in the first name."""
    for rows in tables.scan(Part(file), job, asked.expected):
        table, (first, *others) = rows.table, rows.table.column_names
        if first.startswith(_GARBLED_BOM):
            columns = [mapped(_column(table, name), ungarbled) for name in table.column_names]
            table = pa.table(columns, list(map(ungarbled, table.column_names)))
            first, *others = table.column_names
        if first.startswith("\ufeff"):
            table = table.rename_columns([first[1:].strip('"'), *others])
        yield replace(rows, table=table)


def _column(table: pa.Table, name: str | None) -> pa.Array:
    (found,) = cells.find_column(table, [name]) if name else [None]
    return pa.nulls(len(table), pa.string()) if found is None else texts_of(found)


def _derived_ids(found: contents.Contents, occurrences: Counter[bytes]) -> pa.Array:
    """The ids that a run gives to rows of this content, where it has no column of them."""
    ids = []
    for digest in found.hashes:
        stem = digest[:8]
        occurrences[stem] += 1
        ids.append(f"i{stem.hex()}" + (f"-{occurrences[stem]}" if occurrences[stem] > 1 else ""))
    return pa.array(ids, pa.string())


def _labelled(
    named: pa.Table, table: pa.Table, columns: Columns, tally: Counter[str], *, is_nested: bool
) -> tuple[pa.Table, pa.Table]:
    """A row for each given label, and each predicted one. In JSON, a cell may have several."""

    def split(cell: str) -> list[str]:
        return [it for it in (annotations.labels_in(cell) if is_nested else [cell]) if it.strip()]

    lists = mapped(_column(table, columns.label), split, pa.list_(pa.string()))
    is_filled = pc.greater(pc.list_value_length(lists), 0).fill_null(False)
    is_predicted = pc.equal(_column(table, MARK), "predicted").fill_null(False)
    is_rejected = pc.equal(_column(table, annotations.REJECTED), "true").fill_null(False)
    is_filled = pc.and_not(is_filled, is_rejected)
    is_given = pc.and_not(is_filled, is_predicted)
    tally["rejected"] += is_rejected.true_count
    tally["blank"] += is_filled.false_count - is_rejected.true_count
    tally["predicted"] += is_filled.true_count - is_given.true_count
    rows = named.take(places := pc.list_parent_indices(lists))
    rows = rows.append_column("label", pc.list_flatten(lists))
    return rows.filter(is_given.take(places)), rows.filter(is_predicted.take(places))
