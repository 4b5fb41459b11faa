"""Export one table as a single file, perhaps with each item's input beside it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from unsupervised_core.errors import InputError
from unsupervised_core.store.files import Files
from unsupervised_core.store.formats import SHEET_ROWS, WRITERS
from unsupervised_core.store.manifest import Manifest
from unsupervised_core.store.outfile import checked_target, replacing
from unsupervised_core.store.sql import connect
from unsupervised_core.types import StoredFile

BATCH_ROWS = 8192
INTERNAL = ("key", "neighbor_keys", "digest")
JOIN_MEMORY = "1GB"  # beyond it, the join spills to disk


def export(
    files: Files, manifest: Manifest, table: Sequence[StoredFile], to: str, with_input: bool
) -> int:
    count = sum(file.rows for file in table)
    target = checked_target(files, manifest, to, WRITERS)
    if target.suffix.lower() == ".xlsx" and count > SHEET_ROWS:
        raise InputError(
            f"The table has {count:,} rows, and a sheet holds {SHEET_ROWS:,}. "
            "Export to .parquet, .csv or .jsonl instead."
        )
    write, rows = WRITERS[target.suffix.lower()], _stream(files, table)
    with replacing(target) as partial:
        if with_input:
            with _joined(files, manifest, rows, spill=str(partial.parent)) as joined:
                write(joined, partial)
        else:
            write(rows, partial)
    return count


def _stream(files: Files, table: Sequence[StoredFile]) -> pa.RecordBatchReader:
    def batches() -> Iterator[pa.RecordBatch]:
        for file in table:
            with files.parquet(file) as parquet:
                yield from parquet.iter_batches(BATCH_ROWS, columns=schema.names)

    with files.parquet(table[0]) as parquet:
        own = [field for field in parquet.schema_arrow if field.name not in INTERNAL]
    schema = pa.schema(own)
    return pa.RecordBatchReader.from_batches(schema, batches())


def _inputs(files: Files, manifest: Manifest) -> pa.RecordBatchReader:
    """Every item's id and input columns, under one schema."""
    from unsupervised_core.sources import concat

    layout = manifest.features.layout
    whole_file = layout.kind == "text" and not layout.columns

    def shown(content: pa.Table) -> pa.Table:
        if whole_file:
            content = content.rename_columns({"content": "input.text"})
        names = [name for name in content.column_names if name.startswith("input.")]
        return content.select(["id", *(n for n in names if n != f"input.{layout.id_column}")])

    empties = []
    for segment in manifest.segments:
        with files.parquet(segment.content) as parquet:
            empties.append(shown(parquet.schema_arrow.empty_table()))
    empty = concat(empties)
    tables = (concat([empty, shown(files.read_table(it.content))]) for it in manifest.segments)
    batches = (it for table in tables for it in table.cast(empty.schema).to_batches(BATCH_ROWS))
    return pa.RecordBatchReader.from_batches(empty.schema, batches)


@contextmanager
def _joined(
    files: Files, manifest: Manifest, rows: pa.RecordBatchReader, spill: str
) -> Iterator[pa.RecordBatchReader]:
    if "id" not in rows.schema.names or "reason" in rows.schema.names:
        raise InputError("--with-input needs a table of items: items, features or neighbors.")
    inputs = _inputs(files, manifest)
    names = list(rows.schema.names)
    for name in (name.removeprefix("input.") for name in inputs.schema.names[1:]):
        while name.lower() in map(str.lower, names):
            name = f"input_{name}"
        names.append(name)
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
