"""Export one table as a single file, perhaps with each item's input beside it.

The ending of the file's name picks the format. The file appears whole or not at all. What only
some exports need is imported late, so that a plain one starts quickly.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from unsupervised_core.errors import InputError
from unsupervised_core.export import BATCH_ROWS, ExportRequest
from unsupervised_core.labels.records import Work
from unsupervised_core.store.commits import Commit
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest
from unsupervised_core.store.output_files import (
    SHEET_ROWS,
    WRITERS,
    checked_target,
    replacing,
)
from unsupervised_core.types import Integers, StoredFile

_INTERNAL_COLUMNS = ("key", "neighbor_keys", "digest")
_TRAINING_TABLES = ("items", "labels", "predictions", "splits")
_ALIGNED_TABLES = ("items", "features", "predictions", "splits")  # row for row with the segments


def export(
    files: Files, manifest: Manifest, commit: Commit, request: ExportRequest, to: str
) -> tuple[int, list[str]]:
    """Write a table, and return the number of rows and any notes for the user."""
    work, name = commit.section(Work), request.table
    _check(request, work)
    if request.layout == "imagefolder":
        from unsupervised_core.export.image_folder import export_image_folder

        # An image without a label has no folder.
        request = replace(request, table="predictions") if name == "items" else request
        return export_image_folder(files, manifest, work, request, to)
    target = checked_target(files, manifest, to, WRITERS)
    if request.with_input and name in _TRAINING_TABLES and (work.has_labels or work.splits):
        return _export_for_training(files, manifest, work, request, target)
    table = commit.tables[name]
    if request.condition is None and request.keys is None:
        check_sheet_size(target, sum(file.rows for file in table))
    rows = _read_table(files, table, request.keys)
    if name == "second_look":  # People correct these rows in a spreadsheet, and import them again.
        from unsupervised_core.labels.queues.keys import with_queue_keys

        listed = files.read_table(table[0], [*rows.schema.names, "key"])
        rows = with_queue_keys(files, manifest, listed).to_reader(BATCH_ROWS)
    with replacing(target) as partial, ExitStack() as stack:
        if (where := request.condition) is not None:
            aligned = table if name in _ALIGNED_TABLES and request.keys is None else None
            matching = _matching(files, manifest, work, rows, aligned, where, str(partial.parent))
            rows = pa.RecordBatchReader.from_batches(rows.schema, matching)
        if request.with_input:
            from unsupervised_core.export.join import join_by_id
            from unsupervised_core.ingest.input_columns import InputColumns

            if not _is_of_items(rows.schema):
                raise InputError(
                    "--with-input needs a table of items, such as items, splits or features."
                )
            inputs = InputColumns(files, manifest)
            added, parts = inputs.exported_fields(rows.schema.names), manifest.segments
            joined = join_by_id(rows, added, map(inputs.read, parts), str(partial.parent))
            rows = stack.enter_context(joined)
        return write_rows(rows.schema, rows, partial), []


def write_rows(schema: pa.Schema, batches: Iterable[pa.RecordBatch], path: Path) -> int:
    """Write batches in the format that the path's ending names, and return their rows' number."""
    count = 0

    def counted() -> Iterator[pa.RecordBatch]:
        nonlocal count
        for batch in filter(len, batches):
            check_sheet_size(path, count := count + len(batch))
            yield batch

    WRITERS[path.suffix.lower()](pa.RecordBatchReader.from_batches(schema, counted()), path)
    return count


def check_sheet_size(target: Path, count: int) -> None:
    if target.suffix.lower() == ".xlsx" and count > SHEET_ROWS:
        raise InputError(
            f"The table has more than the {SHEET_ROWS:,} rows that a sheet holds. "
            "Export to .parquet, .csv or .jsonl instead."
        )


def _check(request: ExportRequest, work: Work) -> None:
    if request.layout not in ("table", "imagefolder"):
        raise InputError(f"--layout cannot be {request.layout}. Give table or imagefolder.")
    is_folder, may_train = request.layout == "imagefolder", request.table in _TRAINING_TABLES
    if is_folder and not may_train:
        raise InputError("--layout imagefolder needs items, labels, predictions or splits.")
    if request.min_confidence is None:
        return
    if not 0 <= request.min_confidence <= 1:
        raise InputError(f"--min-confidence cannot be {request.min_confidence}. Give 0 to 1.")
    if not (work.predictions and work.predictions.files and work.predictions.task == "classes"):
        raise InputError(
            "--min-confidence needs predicted classes, which `unsupervised label predict` makes."
        )
    if not (request.table == "predictions" or (may_train and (request.with_input or is_folder))):
        raise InputError(
            "--min-confidence needs the table predictions, or items or splits with --with-input."
        )


def _export_for_training(
    files: Files, manifest: Manifest, work: Work, request: ExportRequest, target: Path
) -> tuple[int, list[str]]:
    from unsupervised_core.export.items import content_column
    from unsupervised_core.export.training import TrainingTable

    content = content_column(files, manifest, target)
    with content or nullcontext():
        table = TrainingTable(files, manifest, work, request, content)
        if target.suffix.lower() == ".xlsx":
            check_sheet_size(target, table.count())
        with replacing(target) as partial:
            return write_rows(table.schema, table.batches(), partial), table.notes()


def _is_of_items(schema: pa.Schema) -> bool:
    return "id" in schema.names and "reason" not in schema.names


def _matching(
    files: Files,
    manifest: Manifest,
    work: Work,
    rows: pa.RecordBatchReader,
    aligned: Sequence[StoredFile] | None,
    where: str,
    spill_folder: str,
) -> Iterator[pa.RecordBatch]:
    """The rows that meet the condition. In a table of items it may use their other columns too."""
    from unsupervised_core.export.expression import Expression
    from unsupervised_core.export.items import ItemColumns
    from unsupervised_core.export.join import join_by_id

    own = rows.schema.names
    with ExitStack() as stack:
        if not _is_of_items(rows.schema):
            condition = Expression.bind("--where", where, "boolean", rows.schema)
        else:
            items = ItemColumns(files, manifest, work, own)
            condition = items.condition(where, rows.schema)
            if aligned:
                for number, file in enumerate(aligned):
                    table = files.read_table(file, own)
                    yield from table.filter(items.evaluate(condition, number, table)).to_batches()
                return
            if others := [it for it in condition.columns if it not in own]:
                added, numbers = map(items.schema.field, others), range(len(manifest.segments))
                parts = (pa.table(items.read(it, ["id", *others])) for it in numbers)
                rows = stack.enter_context(join_by_id(rows, list(added), parts, spill_folder))
        for batch in rows:
            columns = dict(zip(batch.column_names, batch.columns, strict=True))
            yield batch.select(own).filter(condition.evaluate(columns, len(batch)))


def _read_table(
    files: Files, table: Sequence[StoredFile], keys: "Integers | None"
) -> pa.RecordBatchReader:
    def batches() -> Iterator[pa.RecordBatch]:
        for file in table:
            with files.parquet(file) as parquet:
                if keys is None:
                    yield from parquet.iter_batches(BATCH_ROWS, columns=schema.names)
                    continue
                rows = parquet.read([*schema.names, "key"])
            yield from rows.filter(np.isin(rows["key"], keys)).select(schema.names).to_batches()

    with files.parquet(table[0]) as parquet:
        schema = pa.schema([it for it in parquet.schema_arrow if it.name not in _INTERNAL_COLUMNS])
    return pa.RecordBatchReader.from_batches(schema, batches())
