"""Add columns of the items to a table whose rows are in any order, by a join that spills."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import pyarrow as pa

from unsupervised_core.engine.sql import connect
from unsupervised_core.errors import UnsupervisedError
from unsupervised_core.export import BATCH_ROWS

_JOIN_MEMORY = "1GB"  # Beyond it, the join spills to disk.


@contextmanager
def join_by_id(
    rows: pa.RecordBatchReader, added: list[pa.Field], items: Iterable[pa.Table], spill_folder: str
) -> Iterator[pa.RecordBatchReader]:
    """Keep the rows' order. Each table of `items` has `id`, and then the `added` columns."""
    schema = pa.schema([*rows.schema, *added])
    # Timestamps pass as integers, since DuckDB would round those with a zone to microseconds.
    types = [pa.int64() if pa.types.is_timestamp(it.type) else it.type for it in added]
    passed = pa.schema([("id", pa.string()), *((f"added.{n}", it) for n, it in enumerate(types))])
    batches = (_cast(it, passed) for table in items for it in table.to_batches(BATCH_ROWS))
    errors: list[UnsupervisedError] = []

    def scanned(kind: pa.Schema, source: Iterable[pa.RecordBatch]) -> pa.RecordBatchReader:
        def watched() -> Iterator[pa.RecordBatch]:
            try:
                yield from source
            except UnsupervisedError as error:  # DuckDB would pass on only its text.
                errors.append(error)

        return pa.RecordBatchReader.from_batches(kind, watched())

    with connect(temp_directory=spill_folder, memory_limit=_JOIN_MEMORY) as database:
        database.register("rows", scanned(rows.schema, rows))
        database.register("items", scanned(passed, batches))
        joined = database.sql(
            """
            select * exclude (line)
            from (select *, row_number() over () as line from rows)
            left join items using (id) order by line
            """
        ).to_arrow_reader(BATCH_ROWS)
        yield pa.RecordBatchReader.from_batches(schema, (_cast(it, schema) for it in joined))
    if errors:
        raise errors[0]


def _cast(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    columns = zip(batch.columns, schema.types, strict=True)
    return pa.record_batch(
        [pa.nulls(len(it)) if kind == pa.null() else it.cast(kind) for it, kind in columns], schema
    )
