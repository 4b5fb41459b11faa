"""Where a shard lives between tasks: in memory, or in a store."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from unsupervised_core.neighbors.kernels.records import NO_KEY, Queries, Shard
from unsupervised_core.store import shards
from unsupervised_core.store.arrays import read_arrays, write_arrays
from unsupervised_core.store.files import Files
from unsupervised_core.types import Arrays, Floats, Integers, StoredFile

_NAMES = pa.schema({"key": pa.int64(), "id": pa.string()})


@dataclass(frozen=True)
class HeldShard:
    shard: Shard

    def load(self) -> Shard:
        return self.shard

    def names(self, places: Integers | None = None) -> pa.Table:
        """The columns that say which item a row is, for these rows or for all."""
        return pa.table({"key": self.shard.keys if places is None else self.shard.keys[places]})

    def points(self, places: Integers) -> Floats:
        return self.shard.vectors[places]

    def __sizeof__(self) -> int:
        """Dask decides by this what to move and what to spill."""
        return sum(array.nbytes for array in vars(self.shard).values())


@dataclass(frozen=True)
class FiledShard:
    files: Files
    stored: shards.StoredShard
    schema: pa.Schema = _NAMES  # of its names

    def load(self) -> Shard:
        table = self.files.read_table(self.stored.rows, ["key", "copy", "point"])
        cells = read_arrays(self.files, self.stored.cells)
        # Numba would compile its kernels once more for read-only arrays.
        arrays: tuple[Any, ...] = (
            shards.from_points(table["point"]),
            table["key"].to_numpy(),
            table["copy"].to_numpy(),
            cells["centroids"],
            cells["starts"],
            cells["radii"],
        )
        return Shard(*(np.require(array, requirements=["W", "A"]) for array in arrays))

    def names(self, places: Integers | None = None) -> pa.Table:
        if places is None:
            return self.files.read_table(self.stored.rows, self.schema.names)
        if not len(places):
            return self.schema.empty_table()
        return self.files.read_rows(self.stored.rows, places, self.schema.names)

    def points(self, places: Integers) -> Floats:
        table = self.files.read_rows(self.stored.rows, places, ["point"])
        return shards.from_points(table["point"])


@dataclass(frozen=True)
class Guests:
    """Queries from outside the index that start in one shard."""

    queries: Queries

    def __len__(self) -> int:
        return len(self.queries)

    def points(self, places: Integers) -> Floats:
        return self.queries.vectors[places]


@dataclass(frozen=True)
class FiledGuests:
    """The same, in a file that has the column `point`."""

    files: Files
    file: StoredFile

    def __len__(self) -> int:
        return self.file.rows

    @property
    def queries(self) -> Queries:
        points = shards.from_points(self.files.read_table(self.file, ["point"])["point"])
        return Queries(np.require(points, requirements=["W", "A"]), np.full(len(self), NO_KEY))

    def points(self, places: Integers) -> Floats:
        return shards.from_points(self.files.read_rows(self.file, places, ["point"])["point"])


def hold(number: int, shard: Shard, names: pa.Table) -> HeldShard:
    return HeldShard(shard)


def file(
    files: Files,
    folder: str,
    number: int,
    shard: Shard,
    names: pa.Table,
    schema: pa.Schema = _NAMES,
) -> FiledShard:
    table = names.cast(schema).append_column("copy", pa.array(shard.copies))
    table = table.append_column("point", shards.to_points(shard.vectors))
    cells: Arrays = {"centroids": shard.centroids, "starts": shard.starts, "radii": shard.radii}
    stored = shards.StoredShard(
        shards.write_shard(files, f"{folder}/shard-{number:05}.parquet", table),
        write_arrays(files, f"{folder}/cells-{number:05}.safetensors", cells),
    )
    return FiledShard(files, stored, schema)
