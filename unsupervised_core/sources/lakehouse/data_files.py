"""A Parquet file of a Delta or Iceberg table, as a `Partition`.

Those libraries' own scans hold a whole file in memory, or give its rows in no fixed order. So the
file is read as any Parquet file is, and then brought to the table's schema: columns may have been
added, dropped, renamed or widened since it was written. A row keeps its position in the file as its
number, whichever others are deleted.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np
import pyarrow as pa

from unsupervised_core.sizes import SIZES
from unsupervised_core.sources import streams
from unsupervised_core.sources.columns.cells import is_list
from unsupervised_core.sources.files import opening
from unsupervised_core.sources.files.opening import WHOLE, FileRange, InputFile
from unsupervised_core.sources.protocol import Partition, ReadOptions, RowBatch
from unsupervised_core.sources.readers import parquet
from unsupervised_core.types import Integers

FieldKey = int | str  # a field's id, or its name in lower case


def without_file_scheme(url: str) -> str:
    """Java's libraries write a local path as file:/path."""
    return "/" + url.removeprefix("file:").lstrip("/") if url.startswith("file:") else url


def field_id(field: pa.Field, key: bytes = b"PARQUET:field_id") -> int | None:
    return int(found) if (found := (field.metadata or {}).get(key)) else None


@dataclass(frozen=True, kw_only=True)
class DataFile(Partition):
    schema: pa.Schema  # of the table
    constants: Mapping[str, Any]  # of the columns that the file lacks, such as partition values
    matches_by_id: bool  # whether a stored field that has an id goes by that, and not by its name
    shares_schema: bool = True
    range: FileRange = WHOLE

    def keys_of(self, field: pa.Field) -> Sequence[FieldKey]:
        """What a field of the table may be stored under."""
        raise NotImplementedError

    def deleted_rows(self) -> Integers:
        """Their positions in the file, in order."""
        raise NotImplementedError

    def open(self, url: str) -> IO[bytes]:
        return streams.open_raw(url)

    @property
    def _file(self) -> InputFile:
        return InputFile(self.url, self.name, self.root, self.name, self.size, "parquet", "")

    def read(self, options: ReadOptions) -> Iterator[RowBatch]:
        with opening.reading(file := self._file), self.open(self.url) as stream:
            deleted = self.deleted_rows()
            # A part's size is not the file's, against which its expansion is measured.
            file = replace(file, size=stream.seek(0, 2))
            for rows in parquet.read_stream(stream, file, self.range, self._project):
                if len(deleted) and len(numbers := rows.numbers):
                    first, stop = np.searchsorted(deleted, [numbers[0], numbers[-1] + 1])
                    is_live = np.isin(numbers, deleted[first:stop], invert=True)
                    rows = RowBatch(rows.table.filter(is_live), numbers[is_live])
                yield rows

    def split(self, options: ReadOptions) -> Sequence[Partition]:
        if self.size <= SIZES.read_task_bytes:
            return [self]
        with opening.reading(self._file), self.open(self.url) as stream:
            ranges = list(parquet.split_stream(stream, self.size, SIZES.read_task_bytes))
        return [replace(self, range=it, size=it.size) for it in ranges]

    def estimate_rows(self, options: ReadOptions) -> int:
        with opening.reading(self._file), self.open(self.url) as stream:
            return int(parquet.read_footer(stream).num_rows)

    def _project(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        stored = batch.to_struct_array()
        columns = self._children(stored, list(self.schema), self.constants)
        return pa.record_batch(columns, self.schema.names)

    def _children(
        self, stored: pa.StructArray, fields: Sequence[pa.Field], constants: Mapping[str, Any]
    ) -> list[pa.Array]:
        def key(field: pa.Field) -> FieldKey:
            found = field_id(field) if self.matches_by_id else None
            return field.name.casefold() if found is None else found

        def child(field: pa.Field) -> pa.Array:
            for name in self.keys_of(field):
                if name in arrays:
                    return self._conformed(arrays[name], field.type)
            return pa.repeat(pa.scalar(constants.get(field.name), field.type), len(stored))

        arrays = dict(zip(map(key, stored.type), stored.flatten(), strict=True))
        return list(map(child, fields))

    def _conformed(self, array: pa.Array, wanted: pa.DataType) -> pa.Array:
        if pa.types.is_struct(wanted):
            children = self._children(array, wanted.fields, {})
            return pa.StructArray.from_arrays(children, wanted.names, mask=array.is_null())
        if is_list(wanted) and pa.types.is_nested(wanted.value_type):
            lists = pa.concat_arrays([array.cast(pa.list_(array.type.value_field))])  # unsliced
            values = self._conformed(lists.values, wanted.value_type)
            return pa.ListArray.from_arrays(lists.offsets, values, mask=lists.is_null())
        return array if pa.types.is_nested(wanted) else array.cast(wanted, safe=False)
