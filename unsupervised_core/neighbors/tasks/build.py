"""Build an index in three passes: sample the rows, shuffle them to their shards, and make cells.

The coarse quantizer is trained on the sample. Samples are drawn by a hash of each row's key, so the
way in which the input is cut into parts makes no difference.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unsupervised_core.engine.shuffle import FileShuffle, MemoryShuffle, Shuffle
from unsupervised_core.engine.tasks import Executor, call, share
from unsupervised_core.neighbors.kernels.cells import build_shard, train_centroids
from unsupervised_core.neighbors.kernels.coarse_quantizer import CoarseQuantizer, IndexSpace
from unsupervised_core.neighbors.kernels.routing import group_into_shards, owning_shards
from unsupervised_core.neighbors.kernels.shard import QueryBatch, Shard
from unsupervised_core.neighbors.tables import FileShard, IndexFolders
from unsupervised_core.numerics.hash_sampling import hash_uniform
from unsupervised_core.sizes import SIZES
from unsupervised_core.store.arrays import from_blobs, to_blobs, to_matrix
from unsupervised_core.store.files import Files
from unsupervised_core.types import Doubles, Floats, Integers, Metric, StoredFile

_DEFAULT_K = 10  # An index without lists is calibrated for searches of so many neighbours.
# More coarse centroids mean fewer needless probes of other shards, but every row is compared with
# all of them. An index gets the most that one of these allows: (for each shard, in all).
_COARSE_CENTROIDS = ((48, 1024), (12, 4096), (2, 1 << 30))
_MIN_ROWS_PER_CENTROID = 128
# Rows that train each coarse centroid. One task holds them all, so very many centroids get fewer.
_TRAINING_ROWS, _TRAINING_BYTES = (16, 48), 160 << 20
_ORIGIN_ROWS = 256  # enough to tell an offset from a spread


@dataclass(frozen=True)
class IndexRows:
    """One part of the rows to index, or to search for."""

    payload: pa.Table  # `key`, and any other columns that are to come back with a row
    vectors: NDArray[Any]  # (n, d)


ReadPart = Callable[[Any], IndexRows]


@dataclass(frozen=True)
class IndexSpec:
    """What to build, and the sizes that follow from it."""

    rows: int
    dims: int
    metric: Metric
    neighbors: int  # to list for each row; 0 for only the index
    recall: float  # the target
    seed: int
    # These are fields so that the client's sizes travel to the workers.
    shard_bytes: int = field(default_factory=lambda: SIZES.shard_bytes)
    min_shard_rows: int = field(default_factory=lambda: SIZES.min_shard_rows)

    @property
    def k(self) -> int:
        return min(self.neighbors or _DEFAULT_K, self.rows - 1)

    @property
    def shard_rows(self) -> int:
        rows = self.shard_bytes // (4 * self.dims + 24 * self.k + 64)  # vector, list and payload
        return int(np.clip(rows, self.min_shard_rows, SIZES.max_shard_rows))

    @property
    def shards(self) -> int:
        """How many are planned. Uneven data may get a few more or fewer."""
        count = -(-self.rows // self.shard_rows)
        return count + count % 2 * (count > 1)  # so that two workers end each step together

    @property
    def coarse_centroids(self) -> int:
        if self.shards == 1:
            return 0
        wanted = max(min(each * self.shards, most) for each, most in _COARSE_CENTROIDS)
        return min(wanted, self.rows // _MIN_ROWS_PER_CENTROID)

    @property
    def training_rows(self) -> int:
        fewest, most = (each * self.coarse_centroids for each in _TRAINING_ROWS)
        return int(np.clip(_TRAINING_BYTES // (4 * self.dims), fewest, most))


@dataclass(frozen=True)
class MemoryShard:
    """A shard in the memory of a worker or of this process. Its payload is its keys."""

    shard: Shard

    def load(self) -> Shard:
        return self.shard

    def payload(self, positions: Integers | None = None) -> pa.Table:
        keys = self.shard.keys
        return pa.table({"key": keys if positions is None else keys[positions]})

    def vectors(self, positions: Integers) -> Floats:
        return self.shard.vectors[positions]

    def __sizeof__(self) -> int:
        """Dask decides by this what to move and what to spill."""
        return sum(array.nbytes for array in vars(self.shard).values())


def read_features(files: Files, features: Sequence[StoredFile]) -> IndexRows:
    table = pa.concat_tables(files.read_table(file, ["key", "id", "vector"]) for file in features)
    return IndexRows(table.select(["key", "id"]), to_matrix(table["vector"]))


def shuffle_in(folders: IndexFolders | None, name: str) -> Shuffle:
    """An index in files shuffles through scratch files, so workers hold nothing between tasks."""
    return FileShuffle(folders.files, f"{folders.scratch}/{name}") if folders else MemoryShuffle()


def build_shards(
    executor: Executor,
    spec: IndexSpec,
    parts: Sequence[Any],
    read: ReadPart,
    folders: IndexFolders | None,
) -> tuple[IndexSpace, CoarseQuantizer, list[Any]]:
    """Each shard is a `FileShard` or, without folders, a `MemoryShard`, as `persist` returns it."""
    samples = [call(_sample_part, read, part, spec) for part in parts]
    samples = executor.persist(samples, "Sampling for the index", unit="parts")
    [(space, quantizer)] = executor.compute([call(_train_quantizer, spec, *samples)])
    shuffle = shuffle_in(folders, "rows")
    by_shard = shuffle_to_shards(executor, shuffle, parts, read, space, quantizer)
    tasks = [call(_build_shard, shuffle, *it, spec, folders) for it in enumerate(by_shard)]
    return space, quantizer, executor.persist(tasks, "Building the index", unit="shards")


def shuffle_to_shards(
    executor: Executor,
    shuffle: Shuffle,
    parts: Sequence[Any],
    read: ReadPart,
    space: IndexSpace,
    quantizer: CoarseQuantizer,
) -> list[Any]:
    """For each shard, the shuffle's handle of the rows that it owns: payload, `to` and `point`."""
    shared = [share(it) for it in (shuffle, read, space, quantizer)]
    tasks = [call(_route_part, *shared, number, part) for number, part in enumerate(parts)]
    written = executor.persist(tasks, "Sorting into shards", unit="parts")
    return shuffle.route(executor, written, quantizer.shard_count)


def _sample_ranks(keys: Integers, spec: IndexSpec) -> Doubles:
    """(2, n) from 0 to 1. Rows with a low first set the origin, and with a low second train.

    The second is independent of the sample that calibrates the recall. Centroids suit their own
    training rows especially well, so more or fewer of those than their share would bias it.
    """
    return np.stack([hash_uniform(keys, spec.seed + offset) for offset in (0, 2)])


def _sample_part(read: ReadPart, part: Any, spec: IndexSpec) -> QueryBatch:
    """Somewhat more rows than are needed, so that chance does not leave too few."""
    rows = read(part)
    keys = rows.payload["key"].to_numpy()
    wanted = np.array([[_ORIGIN_ROWS], [spec.training_rows]])
    drawn = (_sample_ranks(keys, spec) <= (1.1 * wanted + 100) / spec.rows).any(axis=0)
    return QueryBatch(rows.vectors[drawn], keys[drawn])


def _train_quantizer(spec: IndexSpec, *samples: QueryBatch) -> tuple[IndexSpace, CoarseQuantizer]:
    keys = np.concatenate([sample.keys for sample in samples])
    vectors = np.concatenate([sample.vectors for sample in samples])
    for_origin, for_training = np.argsort(_sample_ranks(keys, spec), axis=1)
    space = IndexSpace.fit(vectors[for_origin[:_ORIGIN_ROWS]], spec.metric)
    if not spec.coarse_centroids:
        return space, CoarseQuantizer.single_shard(spec.dims)
    rows = space.transform(vectors[for_training[: spec.training_rows]])
    del vectors
    centroids = train_centroids(rows, np.arange(len(rows)), spec.coarse_centroids)
    return space, group_into_shards(centroids, rows, spec.shards)


def _route_part(
    shuffle: Shuffle,
    read: ReadPart,
    space: IndexSpace,
    quantizer: CoarseQuantizer,
    number: int,
    part: Any,
) -> Any:
    rows = read(part)
    vectors = space.transform(rows.vectors)
    owners = owning_shards(quantizer, vectors, rows.payload["key"].to_numpy())
    table = rows.payload.append_column("to", pa.array(owners.astype(np.int32)))
    table = table.append_column("point", to_blobs(vectors))
    return shuffle.write(f"rows-{number}", table, quantizer.shard_count)


def _build_shard(
    shuffle: Shuffle, number: int, rows: Any, spec: IndexSpec, folders: IndexFolders | None
) -> FileShard | MemoryShard:
    table = shuffle.read(rows)
    assert table is not None, "every shard owns some rows of the training sample"
    payload, vectors = table.drop_columns(["to", "point"]), from_blobs(table["point"])
    del table
    shard, order = build_shard(vectors, payload["key"].to_numpy(), spec.k, spec.seed)
    del vectors
    if folders is None:
        return MemoryShard(shard)
    return FileShard.write(folders, number, shard, payload.take(order))
