"""Parquet files as a store writes and reads them, with checksums of the footer and of each page."""

import os
from collections.abc import Iterator, Sequence
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from unsupervised_core.sizes import SIZES
from unsupervised_core.store import checksums, vector_pages

# The header of a version 2 page says where its values start, and a flipped bit there goes unseen.
CHECKED_PAGES: dict[str, Any] = {"write_page_checksum": True, "data_page_version": "1.0"}


def encode(table: pa.Table) -> pa.Buffer:
    """Encode a table as a Parquet file that has a placeholder for its checksum."""
    scalars = [it.name for it in table.schema if not pa.types.is_nested(it.type)]
    leaves = dict(map(_leaf, table.schema))
    integers = [path for path, kind in leaves.items() if pa.types.is_signed_integer(kind)]
    # Floats hardly repeat, and a dictionary of them only adds its indices.
    floats = [path for path, kind in leaves.items() if pa.types.is_floating(kind)]
    sink, has_vectors = pa.BufferOutputStream(), "vector" in table.schema.names
    group_bytes = SIZES.vector_row_group_bytes if has_vectors else SIZES.row_group_bytes
    group_rows = max(1, group_bytes * len(table) // max(1, table.nbytes))
    # Of a segment's content, for `id_lookup`. It takes two to four bytes an item.
    has_filter = {"key", "id", "digest"} <= leaves.keys()
    id_filter = {"ndv": max(1, min(group_rows, len(table))), "fpp": 0.002}
    with pq.ParquetWriter(
        sink,
        table.schema,
        # Vectors hardly compress, and trying costs most of the write.
        compression=dict.fromkeys(scalars, "zstd") if has_vectors else "zstd",
        use_dictionary=sorted(leaves.keys() - {*integers, *floats, "id", "hash", "digest"}),
        dictionary_pagesize_limit=group_bytes,
        column_encoding=dict.fromkeys(integers, "DELTA_BINARY_PACKED"),
        write_statistics=scalars,
        bloom_filter_options={"id": id_filter} if has_filter else None,
        **CHECKED_PAGES,
    ) as writer:
        writer.write_table(table, group_rows)
        writer.add_key_value_metadata(checksums.METADATA)
    return sink.getvalue()


def _leaf(column: pa.Field) -> tuple[str, pa.DataType]:
    """The Parquet path and the type of a column's values."""
    if pa.types.is_list(column.type) or pa.types.is_fixed_size_list(column.type):
        return f"{column.name}.list.element", column.type.value_type
    return column.name, column.type


def check_rows(found: int, expected: int) -> None:
    if found != expected:
        raise pa.ArrowInvalid(f"it has {found:,} rows instead of {expected:,}")


class VerifiedParquetFile(pq.ParquetFile):
    """A reader that verifies the footer on opening, and each page as it is read.

    No checksum covers a page's header, and Arrow skips a page whose header it does not know. So the
    rows are counted too.
    """

    def __init__(self, path: str, source: IO[bytes], known: pq.FileMetaData | None = None) -> None:
        """A `known` footer has been verified before, and is not read again."""
        self.size = size = source.seek(0, os.SEEK_END)
        self._local = source if isinstance(source, pa.OSFile) else None
        if known is not None:
            super().__init__(source, metadata=known, page_checksum_verification=True)
            return

        def last(count: int) -> bytes:
            source.seek(max(0, size - count))
            return source.read(min(size, count))

        end = last(SIZES.footer_read_bytes)
        if len(end) == size:
            checksums.verify(path, end)
            super().__init__(pa.BufferReader(end))
            return
        if not end.endswith(b"PAR1") or (length := checksums.footer_size(end)) > size:
            raise checksums.ChecksumError
        footer = end[-length:] if length <= len(end) else last(length)
        checksums.verify_footer(path, footer)
        metadata = pq.read_metadata(pa.BufferReader(footer))
        super().__init__(source, metadata=metadata, page_checksum_verification=True)

    def read(self, columns: Sequence[str] | None = None, **options: Any) -> pa.Table:
        return self.read_row_groups(range(self.num_row_groups), columns, **options)

    def read_row_group(self, group: int, *arguments: Any, **options: Any) -> pa.Table:
        return self.read_row_groups([group], *arguments, **options)

    def read_row_groups(
        self, groups: Sequence[int], columns: Sequence[str] | None = None, **options: Any
    ) -> pa.Table:
        stored, vectors = self.schema_arrow.names, None
        names = [it for it in (stored if columns is None else columns) if it in stored]
        if self._local and vector_pages.COLUMN in names:
            vectors = vector_pages.read_vectors(self._local, self, groups)
        if vectors is None:
            table = super().read_row_groups(groups, columns, **options)
        else:
            names.pop(at := names.index(vector_pages.COLUMN))
            table = super().read_row_groups(groups, names, **options)
            check_rows(len(table), len(vectors))
            table = table.add_column(at, vector_pages.COLUMN, vectors)
        check_rows(len(table), self._rows(groups))
        return table

    def iter_batches(
        self, batch_size: int = 65_536, row_groups: Sequence[int] | None = None, **options: Any
    ) -> Iterator[pa.RecordBatch]:
        rows = 0
        for batch in super().iter_batches(batch_size, row_groups, **options):
            rows += len(batch)
            yield batch
        check_rows(rows, self.metadata.num_rows if row_groups is None else self._rows(row_groups))

    def _rows(self, groups: Sequence[int]) -> int:
        return sum(self.metadata.row_group(group).num_rows for group in groups)
