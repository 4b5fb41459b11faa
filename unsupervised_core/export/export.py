"""Export one table as a single file, perhaps with each item's input beside it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.errors import InputError
from unsupervised_core.export import BATCH_ROWS
from unsupervised_core.store.commits import Commit
from unsupervised_core.store.files import Files
from unsupervised_core.store.formats import SHEET_ROWS, WRITERS
from unsupervised_core.store.manifest import Manifest
from unsupervised_core.store.outfile import checked_target, is_input, replacing
from unsupervised_core.store.sql import connect
from unsupervised_core.store.work import Work
from unsupervised_core.types import StoredFile

INTERNAL = ("key", "neighbor_keys", "digest")
TRAINED_FROM = ("items", "labels", "predictions", "splits")
JOIN_MEMORY = "1GB"  # beyond it, the join spills to disk


@dataclass(frozen=True)
class Exported:
    rows: int
    notes: Sequence[str] = ()  # for people


def export(
    files: Files, manifest: Manifest, commit: Commit, name: str, to: str, with_input: bool
) -> Exported:
    target, table = checked_target(files, manifest, to, WRITERS), commit.tables[name]
    work, count = commit.work, sum(file.rows for file in table)
    if with_input and name in TRAINED_FROM and (work.labels or work.splits):
        return _for_training(files, manifest, work, name, target)
    _check_fit(target, count)
    write, rows = WRITERS[target.suffix.lower()], _stream(files, table)
    if name == "second_look":
        rows = _as_queue(files, manifest, *table).to_reader(BATCH_ROWS)
    with replacing(target) as partial:
        if with_input:
            with _joined(files, manifest, rows, spill=str(partial.parent)) as joined:
                write(joined, partial)
        else:
            write(rows, partial)
    return Exported(count)


def _for_training(
    files: Files, manifest: Manifest, work: Work, name: str, target: Path
) -> Exported:
    from unsupervised_core.export.images import Pictures
    from unsupervised_core.export.training import TrainingTable

    sizes = []

    def counted(batch: pa.RecordBatch) -> pa.RecordBatch:
        sizes.append(len(batch))
        return batch

    with Pictures(target, may_unpack=not is_input(files, manifest, target)) as pictures:
        table = TrainingTable(files, manifest, work, name, pictures)
        if target.suffix.lower() == ".xlsx":
            _check_fit(target, table.count())
        rows = pa.RecordBatchReader.from_batches(table.schema, map(counted, table.batches()))
        with replacing(target) as partial:
            WRITERS[target.suffix.lower()](rows, partial)
    return Exported(sum(sizes), table.notes())


def _check_fit(target: Path, count: int) -> None:
    if target.suffix.lower() == ".xlsx" and count > SHEET_ROWS:
        raise InputError(
            f"The table has {count:,} rows, and a sheet holds {SHEET_ROWS:,}. "
            "Export to .parquet, .csv or .jsonl instead."
        )


def _as_queue(files: Files, manifest: Manifest, file: StoredFile) -> pa.Table:
    """People correct these rows in a spreadsheet, which keeps a queue's key but not every id."""
    from unsupervised_core.labels.queues.keys import write_keys

    rows = files.read_table(file)
    listed = pc.field("key").isin(rows["key"].combine_chunks())
    items = pa.concat_tables(
        files.read_table(it.content, ["key", "hash"]).filter(listed) for it in manifest.segments
    )
    items = items.take(pc.index_in(rows["key"], items["key"].combine_chunks()))
    return rows.drop_columns("key").append_column("key", write_keys(files, items))


def _stream(files: Files, table: Sequence[StoredFile]) -> pa.RecordBatchReader:
    def batches() -> Iterator[pa.RecordBatch]:
        for file in table:
            with files.parquet(file) as parquet:
                yield from parquet.iter_batches(BATCH_ROWS, columns=schema.names)

    with files.parquet(table[0]) as parquet:
        own = [field for field in parquet.schema_arrow if field.name not in INTERNAL]
    schema = pa.schema(own)
    return pa.RecordBatchReader.from_batches(schema, batches())


@contextmanager
def _joined(
    files: Files, manifest: Manifest, rows: pa.RecordBatchReader, spill: str
) -> Iterator[pa.RecordBatchReader]:
    from unsupervised_core.export.inputs import Inputs, free_names

    if "id" not in rows.schema.names or "reason" in rows.schema.names:
        raise InputError("--with-input needs a table of items, such as items, splits or features.")
    source = Inputs(files, manifest)
    batches = (
        it for segment in manifest.segments for it in source.of(segment).to_batches(BATCH_ROWS)
    )
    inputs = pa.RecordBatchReader.from_batches(source.schema, batches)
    names = [*rows.schema.names, *free_names(inputs.schema, rows.schema.names)]
    schema = pa.schema(zip(names, [*rows.schema.types, *inputs.schema.types[1:]], strict=True))
    with connect(temp_directory=spill, memory_limit=JOIN_MEMORY) as database:
        database.register("rows", rows)
        database.register("inputs", _opaque(inputs))
        joined = database.sql(
            """
            select * exclude (line)
            from (select *, row_number() over () as line from rows) left join inputs using (id)
            order by line
            """
        ).to_arrow_reader(BATCH_ROWS)
        yield pa.RecordBatchReader.from_batches(schema, (_typed(it, schema) for it in joined))


def _typed(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    columns = zip(batch.columns, schema.types, strict=True)
    return pa.record_batch(
        [pa.nulls(len(it)) if kind == pa.null() else it.cast(kind) for it, kind in columns], schema
    )


def _opaque(rows: pa.RecordBatchReader) -> pa.RecordBatchReader:
    """Pass timestamps as integers. DuckDB would round those with a zone to microseconds."""
    types = [pa.int64() if pa.types.is_timestamp(kind) else kind for kind in rows.schema.types]
    return rows.cast(pa.schema(zip(rows.schema.names, types, strict=True)))
