"""Export one table as a single file, perhaps with each item's input beside it.

The ending of the file's name picks the format. The file appears whole or not at all. What only
some exports need is imported late, so that a plain one starts quickly.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, nullcontext
from pathlib import Path

import pyarrow as pa

from unsupervised_core.errors import InputError
from unsupervised_core.export import BATCH_ROWS
from unsupervised_core.labels.records import Work
from unsupervised_core.store.commits import Commit
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest
from unsupervised_core.store.output_files import (
    SHEET_ROWS,
    WRITERS,
    checked_target,
    is_input,
    replacing,
)
from unsupervised_core.types import StoredFile

_INTERNAL_COLUMNS = ("key", "neighbor_keys", "digest")
_TRAINING_TABLES = ("items", "labels", "predictions", "splits")


def export(
    files: Files, manifest: Manifest, commit: Commit, name: str, to: str, with_input: bool
) -> tuple[int, list[str]]:
    """Write the table `name`, and return the number of rows and any notes for the user."""
    target, work = checked_target(files, manifest, to, WRITERS), commit.section(Work)
    if with_input and name in _TRAINING_TABLES and (work.labels or work.splits):
        return _export_for_training(files, manifest, work, name, target)
    table = commit.tables[name]
    count, rows = sum(file.rows for file in table), _read_table(files, table)
    _check_sheet_size(target, count)
    if name == "second_look":  # People correct these rows in a spreadsheet, and import them again.
        from unsupervised_core.labels.queues.keys import with_queue_keys

        rows = with_queue_keys(files, manifest, files.read_table(table[0])).to_reader(BATCH_ROWS)
    with replacing(target) as partial, ExitStack() as stack:
        if with_input:
            from unsupervised_core.export.inputs import join_inputs

            rows = stack.enter_context(join_inputs(files, manifest, rows, str(partial.parent)))
        WRITERS[target.suffix.lower()](rows, partial)
    return count, []


def _export_for_training(
    files: Files, manifest: Manifest, work: Work, name: str, target: Path
) -> tuple[int, list[str]]:
    from unsupervised_core.export.training import TrainingTable
    from unsupervised_core.modalities import modality_of

    content = modality_of(manifest.features.layout).export_column(
        files, manifest.segments, target, may_unpack=not is_input(files, manifest, target)
    )
    with content or nullcontext():
        table = TrainingTable(files, manifest, work, name, content)
        if target.suffix.lower() == ".xlsx":
            _check_sheet_size(target, table.count())
        with replacing(target) as partial:
            rows = pa.RecordBatchReader.from_batches(table.schema, table.batches())
            WRITERS[target.suffix.lower()](rows, partial)
    return table.rows_written, table.notes()


def _check_sheet_size(target: Path, count: int) -> None:
    if target.suffix.lower() == ".xlsx" and count > SHEET_ROWS:
        raise InputError(
            f"The table has {count:,} rows, and a sheet holds {SHEET_ROWS:,}. "
            "Export to .parquet, .csv or .jsonl instead."
        )


def _read_table(files: Files, table: Sequence[StoredFile]) -> pa.RecordBatchReader:
    def batches() -> Iterator[pa.RecordBatch]:
        for file in table:
            with files.parquet(file) as parquet:
                yield from parquet.iter_batches(BATCH_ROWS, columns=schema.names)

    with files.parquet(table[0]) as parquet:
        schema = pa.schema([it for it in parquet.schema_arrow if it.name not in _INTERNAL_COLUMNS])
    return pa.RecordBatchReader.from_batches(schema, batches())
