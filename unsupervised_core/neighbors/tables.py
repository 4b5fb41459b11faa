"""The index's files, and the table `neighbors`.

| File | Content |
|---|---|
| `districts.safetensors` | The coarse quantizer, and the origin of the index's space |
| `shard-N.parquet` | A shard's rows in the order of their cells: the payload, `copy` and `point` |
| `cells-N.safetensors` | That shard's cells: `centroids`, `starts` and `radii` |
| `part-N.parquet` | The table `neighbors`, for that shard's rows |

A *payload* is the columns that say which item a row is. It always has `key`, and in a run's index
`id`. A search returns the payloads of the rows that it finds. `point` is the vector as one blob.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from unsupervised_core.neighbors.kernels.coarse_quantizer import CoarseQuantizer, IndexSpace
from unsupervised_core.neighbors.kernels.shard import Shard
from unsupervised_core.neighbors.records import StoredIndex, StoredShard
from unsupervised_core.store import checksums
from unsupervised_core.store.arrays import from_blobs, read_arrays, to_blobs, write_arrays
from unsupervised_core.store.files import Files
from unsupervised_core.store.parquet import CHECKED_PAGES
from unsupervised_core.types import Arrays, Floats, Integers, StoredFile

ITEM_PAYLOAD = pa.schema({"key": pa.int64(), "id": pa.string()})
_ROW_GROUP_BYTES = 256 << 10  # about the size of a cell, so that probing one reads little else


@dataclass(frozen=True)
class IndexFolders:
    """Where one build or update writes. The folders hold nothing else."""

    files: Files
    shards: str
    scratch: str
    payload: pa.Schema = ITEM_PAYLOAD
    lists: str = ""  # for the table `neighbors`, if that is written


@dataclass(frozen=True)
class NeighborLists:
    """The neighbours of some queries, nearest first."""

    queries: pa.Table  # (q,) the queries' payloads
    neighbors: pa.Table  # (q * k,) the neighbours' payloads, query by query
    distances: Floats  # (q, k) in the metric


@dataclass(frozen=True)
class ListsFile:
    """One shard's file of the table `neighbors`."""

    file: StoredFile
    max_distance: float  # in the metric


@dataclass(frozen=True)
class VectorFile:
    """Rows in a file that `write_vectors` wrote."""

    files: Files
    file: StoredFile

    def __len__(self) -> int:
        return self.file.rows

    def read(self, columns: list[str], positions: Integers | None = None) -> pa.Table:
        if positions is None:
            return self.files.read_table(self.file, columns)
        return self.files.read_rows(self.file, positions, columns)

    def vectors(self, positions: Integers | None = None) -> Floats:
        return from_blobs(self.read(["point"], positions)["point"])

    def payload(self) -> pa.Table:
        with self.files.parquet(self.file) as parquet:
            names = parquet.schema_arrow.names
        return self.read([name for name in names if name != "point"])


@dataclass(frozen=True)
class FileShard:
    """A shard in a store. `tasks.build.MemoryShard` has the same methods."""

    files: Files
    stored: StoredShard
    schema: pa.Schema = ITEM_PAYLOAD  # of its payload

    @classmethod
    def write(
        cls, folders: IndexFolders, number: int, shard: Shard, payload: pa.Table
    ) -> FileShard:
        files, folder = folders.files, folders.shards
        table = payload.cast(folders.payload).append_column("copy", pa.array(shard.copies))
        table = table.append_column("point", to_blobs(shard.vectors))
        cells: Arrays = {"centroids": shard.centroids, "starts": shard.starts, "radii": shard.radii}
        stored = StoredShard(
            write_vectors(files, f"{folder}/shard-{number:05}.parquet", table).file,
            write_arrays(files, f"{folder}/cells-{number:05}.safetensors", cells),
        )
        return cls(files, stored, folders.payload)

    def load(self) -> Shard:
        table = self.files.read_table(self.stored.rows, ["key", "copy", "point"])
        arrays: dict[str, Any] = {
            "vectors": from_blobs(table["point"]),
            "keys": table["key"].to_numpy(),
            "copies": table["copy"].to_numpy(),
            **read_arrays(self.files, self.stored.cells),
        }
        return Shard(**{name: writable(array) for name, array in arrays.items()})

    def payload(self, positions: Integers | None = None) -> pa.Table:
        if positions is not None and not len(positions):
            return self.schema.empty_table()
        return VectorFile(self.files, self.stored.rows).read(self.schema.names, positions)

    def vectors(self, positions: Integers) -> Floats:
        return VectorFile(self.files, self.stored.rows).vectors(positions)


def writable(array: Any) -> Any:
    """Numba would compile each kernel once more for an array that is read-only or unaligned."""
    return np.require(array, requirements=["W", "A"])


def write_vectors(files: Files, path: str, table: pa.Table) -> VectorFile:
    """Write a table with the column `point`, in row groups small enough to fetch a few rows."""
    sink, schema = pa.BufferOutputStream(), table.schema
    group_rows = min(4096, max(64, _ROW_GROUP_BYTES // schema.field("point").type.byte_width))
    compression = {name: "zstd" for name in schema.names if name != "point"}  # Vectors hardly do.
    options = {"use_dictionary": False, "write_statistics": False, **CHECKED_PAGES}
    with pq.ParquetWriter(sink, schema, compression=compression, **options) as writer:
        writer.add_key_value_metadata(checksums.METADATA)
        writer.write_table(table, row_group_size=group_rows)
    return VectorFile(files, files.write_checksummed(path, sink.getvalue(), len(table)))


def write_quantizer(
    folders: IndexFolders, space: IndexSpace, quantizer: CoarseQuantizer
) -> StoredFile:
    arrays: Arrays = {
        "centroids": quantizer.centroids,
        "firsts": quantizer.first_shards,
        "spreads": quantizer.spreads,
        "origin": space.origin,
    }
    return write_arrays(folders.files, f"{folders.shards}/districts.safetensors", arrays)


def read_quantizer(files: Files, index: StoredIndex) -> tuple[IndexSpace, CoarseQuantizer]:
    arrays = read_arrays(files, index.districts)
    quantizer = CoarseQuantizer(arrays["centroids"], arrays["firsts"], arrays["spreads"])
    return IndexSpace(index.metric, arrays["origin"]), quantizer


def write_lists(folders: IndexFolders, number: int, lists: NeighborLists) -> ListsFile:
    """Write one shard's file of the table `neighbors`."""
    rows, k = lists.distances.shape
    offsets = pa.array(np.arange(rows + 1) * k, pa.int32())
    keys, ids = (lists.neighbors[name].combine_chunks() for name in ("key", "id"))
    columns = {
        "id": lists.queries["id"],
        "neighbor_ids": pa.ListArray.from_arrays(offsets, ids),
        "distances": pa.ListArray.from_arrays(offsets, pa.array(lists.distances.reshape(-1))),
        "key": lists.queries["key"],
        "neighbor_keys": pa.ListArray.from_arrays(offsets, keys),
    }
    file = folders.files.write_table(f"{folders.lists}/part-{number:05}.parquet", pa.table(columns))
    return ListsFile(file, float(np.nan_to_num(lists.distances.max(initial=0))))  # JSON is finite
