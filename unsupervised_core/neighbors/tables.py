"""The index's files, and the table `neighbors`.

| File | Content |
|---|---|
| `quantizer.safetensors` | The coarse quantizer, and the origin of the index's space |
| `shard-N.parquet` | A shard's rows, cell by cell: `key`, `copy`, `scale` and `code` |
| `cells-N.safetensors` | That shard's cells: `centroids`, `starts` and `radii` |
| `sample.parquet` | Some items' `true` and `listed` neighbour distances |
| `part-N.parquet` | A file of the table `neighbors` |

The index holds no float32 vector and no id. A search reads those of its candidates from the table
`features`, through `ItemVectors`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from unsupervised_core.neighbors.kernels.coarse_quantizer import CoarseQuantizer, IndexSpace
from unsupervised_core.neighbors.kernels.residuals import ResidualCodes, encode_cells
from unsupervised_core.neighbors.records import StoredIndex, StoredShard
from unsupervised_core.store import checksums
from unsupervised_core.store.arrays import (
    from_blobs,
    list_matrix,
    read_arrays,
    to_matrix,
    write_arrays,
)
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Segment
from unsupervised_core.store.parquet import CHECKED_PAGES
from unsupervised_core.types import Arrays, Floats, Integers, StoredFile

_ROW_GROUP_BYTES = 128 << 10  # a few cells, so that probing one reads little else


@dataclass(frozen=True)
class IndexRows:
    """Rows to index, or to search for."""

    payload: pa.Table  # `key`, and any other columns that are to come back with a row
    vectors: NDArray[np.generic]  # (n, d)

    @property
    def keys(self) -> Integers:
        return np.asarray(self.payload["key"].to_numpy())


@dataclass(frozen=True)
class NeighborLists:
    """The neighbours of some queries, nearest first."""

    queries: pa.Table  # (q,) the queries' payloads
    neighbors: pa.Table  # (q * k,) the neighbours' payloads, query by query
    distances: Floats  # (q, k) in the metric


@dataclass(frozen=True)
class ItemVectors:
    """Reads items' ids and vectors by key, from just the row groups that hold them."""

    files: Files
    segments: Sequence[Segment]

    def __len__(self) -> int:
        return sum(segment.features.rows for segment in self.segments)

    def read(self, keys: Integers, dims: int) -> IndexRows:
        """Those of these sorted keys that are still items, in the same order."""

        def read_segment(segment: Segment) -> pa.Table | None:
            low, high = np.searchsorted(keys, [segment.keys[0], segment.keys[1] + 1])
            if low == high:
                return None
            columns = ["key", "id", "vector"]
            if segment.keys[1] - segment.keys[0] + 1 == segment.features.rows:
                # Most segments hold a run of keys in order, so a key tells its position.
                rows = self.files.read_rows(
                    segment.features, keys[low:high] - segment.keys[0], columns
                )
                if np.array_equal(rows["key"], keys[low:high]):
                    return rows
            held = self.files.read_table(segment.content, ["key"])["key"].to_numpy()
            positions = np.flatnonzero(np.isin(held, keys[low:high]))
            return (
                self.files.read_rows(segment.features, positions, columns)
                if len(positions)
                else None
            )

        tables = [it for it in self.files.each(read_segment, self.segments) if it is not None]
        if not tables:
            nothing = pa.schema({"key": pa.int64(), "id": pa.string()}).empty_table()
            return IndexRows(nothing, np.empty((0, dims), np.float32))
        table = pa.concat_tables(tables).sort_by("key")
        return IndexRows(table.select(["key", "id"]), to_matrix(table["vector"]))


@dataclass(frozen=True)
class CellTable:
    """A stored shard's cells."""

    centroids: Floats  # (cells, d)
    starts: Integers  # (cells + 1,) each cell's first row
    radii: Floats  # (cells,) no row is farther from its centroid

    @classmethod
    def read(cls, files: Files, shard: StoredShard) -> CellTable:
        return cls(**read_arrays(files, shard.cells))


@dataclass(frozen=True)
class ShardRows:
    """The rows of some cells of a stored shard, cell by cell."""

    keys: Integers
    copies: NDArray[np.int32]  # how many identical rows of the shard have a lower key
    codes: ResidualCodes

    @classmethod
    def read(cls, files: Files, shard: StoredShard, cells: CellTable, which: Integers) -> ShardRows:
        sizes = np.diff(cells.starts)[which]
        starts = np.concatenate([[0], np.cumsum(sizes)])
        positions = np.repeat(cells.starts[which] - starts[:-1], sizes) + np.arange(starts[-1])
        table = files.read_rows(shard.rows, positions, ["key", "copy", "scale", "code", "point"])
        if "point" in table.column_names:  # Format 1 stored the float32 vectors.
            vectors = from_blobs(table["point"])
            codes = encode_cells(vectors, np.arange(len(vectors)), cells.centroids[which], starts)
        else:
            column = table["code"].combine_chunks()
            values = np.frombuffer(
                column.buffers()[1], np.int8, len(table) * column.type.byte_width
            )
            codes = ResidualCodes(values.reshape(len(table), -1), table["scale"].to_numpy())
        return cls(table["key"].to_numpy(), table["copy"].to_numpy(), codes)


def write_shard(
    files: Files, paths: tuple[str, str], rows: ShardRows, centroids: Floats, starts: Integers
) -> StoredShard:
    """Write a shard's rows to the first path, and its cells to the second."""
    values, dims = rows.codes.values, centroids.shape[1]
    buffers = [None, pa.py_buffer(values.reshape(-1))]
    columns = {"key": rows.keys, "copy": rows.copies, "scale": rows.codes.scales}
    table = pa.table(
        {**columns, "code": pa.Array.from_buffers(pa.binary(dims), len(values), buffers)}
    )
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink,
        table.schema,
        compression=dict.fromkeys(columns, "zstd"),  # The codes hardly compress.
        use_dictionary=False,
        use_byte_stream_split=list(columns),
        write_statistics=False,
        **CHECKED_PAGES,
    ) as writer:
        writer.add_key_value_metadata(checksums.METADATA)
        writer.write_table(table, row_group_size=min(4096, max(64, _ROW_GROUP_BYTES // dims)))
    cells = CellTable(centroids, starts, rows.codes.cell_radii(starts))
    return StoredShard(
        files.write_checksummed(paths[0], sink.getvalue(), len(table)),
        write_arrays(files, paths[1], vars(cells)),
    )


def indexed_keys(files: Files, index: StoredIndex | None) -> Integers:
    """The keys of a small index, such as a delta."""
    keys = [files.read_table(it.rows, ["key"])["key"] for it in (index.shards if index else ())]
    return np.concatenate([np.empty(0, np.int64), *keys])


def write_quantizer(
    files: Files, folder: str, space: IndexSpace, quantizer: CoarseQuantizer
) -> StoredFile:
    arrays: Arrays = {
        "centroids": quantizer.centroids,
        "firsts": quantizer.first_shards,
        "spreads": quantizer.spreads,
        "origin": space.origin,
    }
    return write_arrays(files, f"{folder}/quantizer.safetensors", arrays)


def read_quantizer(files: Files, index: StoredIndex) -> tuple[IndexSpace, CoarseQuantizer]:
    arrays = read_arrays(files, index.quantizer)
    quantizer = CoarseQuantizer(arrays["centroids"], arrays["firsts"], arrays["spreads"])
    return IndexSpace(index.metric, arrays["origin"]), quantizer


@dataclass(frozen=True)
class RecallSample:
    """Random items, with the Euclidean distances of their true and their listed neighbours."""

    keys: Integers  # sorted
    true: Floats  # (items, k)
    listed: Floats  # (items, k)

    @classmethod
    def read(cls, files: Files, file: StoredFile, k: int) -> RecallSample:
        table = files.read_table(file)
        true, listed = (list_matrix(table[it]).reshape(len(table), k) for it in ("true", "listed"))
        return cls(table["key"].to_numpy(), true, listed)

    def write(self, files: Files, folder: str) -> StoredFile:
        true, listed = (_lists(it.reshape(-1), *it.shape) for it in (self.true, self.listed))
        table = pa.table({"key": self.keys, "true": true, "listed": listed})
        return files.write_table(f"{folder}/sample.parquet", table)


def lists_table(lists: NeighborLists) -> pa.Table:
    """Rows of the table `neighbors`."""
    keys, ids = (lists.neighbors[name].combine_chunks() for name in ("key", "id"))
    shape = lists.distances.shape
    return pa.table(
        {
            "id": lists.queries["id"],
            "neighbor_ids": _lists(ids, *shape),
            "distances": _lists(lists.distances.reshape(-1), *shape),
            "key": lists.queries["key"],
            "neighbor_keys": _lists(keys, *shape),
        }
    )


def lists_naming(table: pa.Table, keys: Integers) -> NDArray[np.bool_]:
    """Which rows of the table `neighbors` list one of these keys."""
    return np.asarray(np.isin(list_matrix(table["neighbor_keys"]), keys).any(axis=1))


def _lists(values: object, rows: int, length: int) -> pa.ListArray:
    return pa.ListArray.from_arrays(pa.array(np.arange(rows + 1) * length, pa.int32()), values)
