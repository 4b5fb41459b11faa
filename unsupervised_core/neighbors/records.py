"""The files of a neighbour index.

A shard is a Parquet file with the columns `key`, `id`, `copy` and `point`, ordered by cell. A point
is a row's float32 values as one blob, which Parquet reads several times faster than a list. The
shard's cells, and the districts that lead to the shards, are small files of arrays.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import pyarrow as pa
import pyarrow.parquet as pq

from unsupervised_core.store import checksums
from unsupervised_core.store.arrays import from_blobs, to_blobs
from unsupervised_core.store.files import Files
from unsupervised_core.store.parquet import CHECKED_PAGES
from unsupervised_core.types import Metric, StoredFile

# About the size of a cell, so that probing one reads little else.
_GROUP_BYTES = 256 << 10


@dataclass(frozen=True)
class StoredShard:
    rows: StoredFile
    cells: StoredFile


@dataclass(frozen=True)
class StoredIndex:
    """What a manifest keeps of an index."""

    SECTION: ClassVar[str] = "index"

    dims: int
    metric: Metric
    neighbors: int  # the number that `reach` was measured for
    recall: float  # and the target
    reach: float | None  # how far a query probes; None for an exact search
    districts: StoredFile
    shards: tuple[StoredShard, ...]
    radii: tuple[float, ...] = ()  # of each shard, the farthest neighbour that its rows list
    largest: int = 0  # the rows of the largest shard when it was built
    updates: int = 0  # since it was built
    growth: int = 0  # the rows that those added, less those that they removed

    @property
    def rows(self) -> int:
        return sum(shard.rows.rows for shard in self.shards)


to_points, from_points = to_blobs, from_blobs  # TEMPORARY


def open_writer(sink: pa.NativeFile, schema: pa.Schema, *, compact: bool) -> pq.ParquetWriter:
    """A writer that spends no time on points, which hardly compress."""
    writer = pq.ParquetWriter(
        sink,
        schema,
        compression={name: "zstd" for name in schema.names if name != "point"} if compact else None,
        use_dictionary=False,
        write_statistics=False,
        **CHECKED_PAGES,
    )
    writer.add_key_value_metadata(checksums.METADATA)
    return writer


def write_shard(files: Files, path: str, table: pa.Table) -> StoredFile:
    sink = pa.BufferOutputStream()
    with open_writer(sink, table.schema, compact=True) as writer:
        width = table.schema.field("point").type.byte_width
        writer.write_table(table, row_group_size=min(4096, max(64, _GROUP_BYTES // width)))
    return files.write_checksummed(path, sink.getvalue(), len(table))
