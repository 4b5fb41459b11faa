"""Parquet files as a store writes and reads them, with checksums of the footer and of each page."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import IO, Any
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from unsupervised_core.sizes import SIZES
from unsupervised_core.store import checksums
from unsupervised_core.types import Floats

# The header of a version 2 page says where its values start, and a flipped bit there goes unseen.
CHECKED_PAGES: dict[str, Any] = {"write_page_checksum": True, "data_page_version": "1.0"}
# In Thrift's compact protocol: the type 0, the size before and after compression, and the CRC-32.
_VARINT = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
_PAGE_HEADER = re.compile(rb"\x15\x00\x15%b\x15(%b)\x15(%b)" % (_VARINT, _VARINT, _VARINT))


def encode(table: pa.Table) -> pa.Buffer:
    """Encode a table as a Parquet file that has a placeholder for its checksum."""
    scalars = [it.name for it in table.schema if not pa.types.is_nested(it.type)]
    leaves = dict(map(_leaf, table.schema))
    integers = [path for path, kind in leaves.items() if pa.types.is_signed_integer(kind)]
    # Floats hardly repeat, and a dictionary of them only adds its indices.
    floats = [path for path, kind in leaves.items() if pa.types.is_floating(kind)]
    sink, has_vectors = pa.BufferOutputStream(), "vector" in table.schema.names
    group_bytes = SIZES.vector_row_group_bytes if has_vectors else SIZES.row_group_bytes
    with pq.ParquetWriter(
        sink,
        table.schema,
        # Vectors hardly compress, and trying costs most of the write.
        compression=dict.fromkeys(scalars, "zstd") if has_vectors else "zstd",
        use_dictionary=sorted(leaves.keys() - {*integers, *floats, "id", "hash", "digest"}),
        dictionary_pagesize_limit=group_bytes,
        column_encoding=dict.fromkeys(integers, "DELTA_BINARY_PACKED"),
        write_statistics=scalars,
        **CHECKED_PAGES,
    ) as writer:
        writer.write_table(table, max(1, group_bytes * len(table) // max(1, table.nbytes)))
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

    def __init__(self, path: str, source: IO[bytes]) -> None:
        self._source = source
        self.size = size = source.seek(0, os.SEEK_END)

        def last(count: int) -> bytes:
            source.seek(max(0, size - count))
            return source.read(min(size, count))

        end = last(SIZES.footer_read_bytes)
        if len(end) == size:
            checksums.verify(path, end)
            self._source = pa.BufferReader(end)
            super().__init__(self._source)
            return
        if not end.endswith(b"PAR1") or (length := checksums.footer_size(end)) > size:
            raise checksums.ChecksumError
        footer = end[-length:] if length <= len(end) else last(length)
        checksums.verify_footer(path, footer)
        metadata = pq.read_metadata(pa.BufferReader(footer))
        super().__init__(source, metadata=metadata, page_checksum_verification=True)

    def read(self, columns: Sequence[str] | None = None, **options: Any) -> pa.Table:
        return self.read_row_groups(range(self.num_row_groups), columns, **options)

    def read_row_groups(
        self, groups: Sequence[int], columns: Sequence[str] | None = None, **options: Any
    ) -> pa.Table:
        schema = self.schema_arrow
        names = [it for it in (schema.names if columns is None else columns) if it in schema.names]
        if "vector" in names and (vectors := self._plain_vectors(groups)) is not None:
            table = self.read_row_groups(groups, [it for it in names if it != "vector"], **options)
            return table.add_column(names.index("vector"), schema.field("vector"), vectors)
        table = super().read_row_groups(groups, columns, **options)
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

    def _plain_vectors(self, groups: Sequence[int]) -> pa.Array | None:
        """Copy the column `vector` straight from its pages, or return None to leave it to Arrow.

        Arrow decodes two levels for each float, which takes most of its time. But `encode` gives
        each row group one uncompressed page of vectors, and that page ends in the bare floats.
        """
        kind = self.schema_arrow.field("vector").type
        if not (pa.types.is_fixed_size_list(kind) and kind.value_type == pa.float32()):
            return None
        leaf = [path[0] for path in self.reader.column_paths].index("vector")
        values, start = np.empty(self._rows(groups) * kind.list_size, "<f4"), 0
        for group in groups:
            chunk = self.metadata.row_group(group).column(leaf)
            part = values[start : (start := start + chunk.num_values)]
            is_plain = chunk.compression == "UNCOMPRESSED" and {*chunk.encodings} == {
                "PLAIN",
                "RLE",
            }
            if not is_plain or chunk.total_compressed_size <= part.nbytes:
                return None
            self._source.seek(chunk.data_page_offset)
            head = self._source.read(chunk.total_compressed_size - part.nbytes)
            self._source.readinto(part.data.cast("B"))  # type: ignore[attr-defined]
            if not _is_one_intact_page(head, part):
                return None
        return pa.FixedSizeListArray.from_arrays(pa.array(values), type=kind)


def _is_one_intact_page(head: bytes, values: Floats) -> bool:
    """Whether a column chunk, which ends in these values, is a page that matches its checksum."""
    if not (header := _PAGE_HEADER.match(head)):
        return False
    size, checksum = (_zigzag(it) for it in header.groups())
    levels = size - values.nbytes
    return levels > 0 and crc32(values.data, crc32(head[-levels:])) == checksum % 2**32


def _zigzag(varint: bytes) -> int:
    number = sum((byte & 0x7F) << 7 * at for at, byte in enumerate(varint))
    return (number >> 1) ^ -(number & 1)
