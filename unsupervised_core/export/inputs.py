"""Read the items' own input columns, a segment at a time and under one schema."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from unsupervised_core.engine.sql import connect
from unsupervised_core.errors import InputError
from unsupervised_core.export import BATCH_ROWS
from unsupervised_core.modalities import modality_of
from unsupervised_core.sources.columns.cells import name_key, name_keys
from unsupervised_core.sources.records import INPUT, concat
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest, Segment

_JOIN_MEMORY = "1GB"  # Beyond it, the join spills to disk.


class InputColumns:
    """The columns as they were read or, `for_training`, parsed and without the label column.

    A table has `id`, and then each input column under its name with the prefix `input.`.
    """

    def __init__(self, files: Files, manifest: Manifest, *, for_training: bool = False) -> None:
        layout = manifest.features.layout
        self._files, self._modality, self._parsed = files, modality_of(layout), for_training
        left_out = [layout.id_column, layout.label_column if for_training else None]
        self._left_out = name_keys(INPUT + name for name in left_out if name)
        empties = []
        for segment in manifest.segments:
            with files.parquet(segment.content) as parquet:
                empties.append(self._select(parquet.schema_arrow.empty_table()))
        self.schema = concat(empties).schema

    @property
    def names(self) -> list[str]:
        return [name.removeprefix(INPUT) for name in self.schema.names[1:]]

    def leave_out(self, names: Sequence[str]) -> None:
        self._left_out |= name_keys(INPUT + name for name in names)
        self.schema = pa.schema(it for it in self.schema if name_key(it.name) not in self._left_out)

    def read(self, segment: Segment) -> pa.Table:
        rows = self._select(self._files.read_table(segment.content))
        return concat([self.schema.empty_table(), rows]).cast(self.schema)

    def exported_fields(self, taken: Iterable[str]) -> list[pa.Field]:
        """The columns without their prefix. A name that is taken, in any case, gets `input_`."""
        used, fields = {name.lower() for name in taken}, []
        for name, kind in zip(self.names, self.schema.types[1:], strict=True):
            while name.lower() in used:
                name = f"input_{name}"
            used.add(name.lower())
            fields.append(pa.field(name, kind))
        return fields

    def _select(self, content: pa.Table) -> pa.Table:
        rows = self._modality.export_inputs(content, parsed=self._parsed)
        names = [name for name in rows.column_names if name.startswith(INPUT)]
        return rows.select(["id", *(it for it in names if name_key(it) not in self._left_out)])


@contextmanager
def join_inputs(
    files: Files, manifest: Manifest, rows: pa.RecordBatchReader, spill_folder: str
) -> Iterator[pa.RecordBatchReader]:
    """Join rows with their items' input columns by `id`, and keep the rows' order."""
    if "id" not in rows.schema.names or "reason" in rows.schema.names:
        raise InputError("--with-input needs a table of items, such as items, splits or features.")
    columns = InputColumns(files, manifest)
    batches = (it for each in manifest.segments for it in columns.read(each).to_batches(BATCH_ROWS))
    inputs = pa.RecordBatchReader.from_batches(columns.schema, batches)
    # Timestamps pass as integers, since DuckDB would round those with a zone to microseconds.
    types = [pa.int64() if pa.types.is_timestamp(it) else it for it in inputs.schema.types]
    own = zip(rows.schema.names, rows.schema.types, strict=True)
    schema = pa.schema([*own, *columns.exported_fields(rows.schema.names)])
    with connect(temp_directory=spill_folder, memory_limit=_JOIN_MEMORY) as database:
        database.register("rows", rows)
        database.register(
            "inputs", inputs.cast(pa.schema(zip(inputs.schema.names, types, strict=True)))
        )
        joined = database.sql(
            """
            select * exclude (line)
            from (select *, row_number() over () as line from rows) left join inputs using (id)
            order by line
            """
        ).to_arrow_reader(BATCH_ROWS)
        yield pa.RecordBatchReader.from_batches(schema, (_cast(it, schema) for it in joined))


def _cast(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    columns = zip(batch.columns, schema.types, strict=True)
    return pa.record_batch(
        [pa.nulls(len(it)) if kind == pa.null() else it.cast(kind) for it, kind in columns], schema
    )
