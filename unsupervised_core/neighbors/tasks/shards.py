"""Divide rows among shards: train the coarse quantizer on a sample, then shuffle the rows.

Samples are drawn by a hash of each row's key, and a shard sorts its rows by key. So the way in
which the input is cut into parts makes no difference.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from unsupervised_core.engine.shuffle import FileShuffle, MemoryShuffle, Shuffle, ShuffledRows
from unsupervised_core.engine.tasks import Executor, call, share
from unsupervised_core.neighbors.kernels.cells import TRAINING_ROWS
from unsupervised_core.neighbors.kernels.coarse_quantizer import CoarseQuantizer, IndexSpace
from unsupervised_core.neighbors.kernels.ivf import IVF, Cells
from unsupervised_core.neighbors.kernels.routing import owning_shards, train_quantizer
from unsupervised_core.neighbors.tables import IndexRows
from unsupervised_core.numerics.hash_sampling import hash_uniform
from unsupervised_core.numerics.threads import parallel_map, spans
from unsupervised_core.sizes import SIZES
from unsupervised_core.store.arrays import from_blobs, read_arrays, to_blobs, write_arrays
from unsupervised_core.store.files import Files
from unsupervised_core.types import Floats, Integers, Metric, StoredFile

# The queries whose true neighbours calibrate the search of other shards, and give the recall.
SAMPLE_ROWS = 1024
_DEFAULT_K = 10  # An index without lists is calibrated for searches of so many neighbours.
_MAX_EXACT_DIMS = 8  # Up to here, the triangle inequality rules out nearly every cell.
# Borders between shards cut fewer neighbourhoods the more coarse centroids draw them, and a search
# across a border costs more than thousands of centroids do. But every row is compared with all of
# them, so large indexes have only so many, or two for each shard.
_MAX_COARSE_CENTROIDS = 4096
# One task holds the rows that train the coarse centroids, so very many centroids get fewer each.
_MIN_TRAINING_ROWS, _TRAINING_BYTES = 16, 160 << 20
# Of a large index's rows. Training on one costs as much as routing one, and better centroids spare
# many searches across borders.
_TRAINING_SHARE = 0.035
_ORIGIN_ROWS = 256  # enough to tell an offset from a spread
_ROUTING_COLUMNS = ["to", "to_centroid", "to_others", "point"]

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
    exact_search_rows: int = field(default_factory=lambda: SIZES.exact_search_rows)

    @property
    def k(self) -> int:
        return min(self.neighbors or _DEFAULT_K, self.rows - 1)

    @property
    def is_small(self) -> bool:
        """Whether calibrating and probing would cost what an exact search does."""
        return self.rows <= max(self.exact_search_rows, 8 * self.k)

    @property
    def misses(self) -> float:
        """The share of the true neighbours that a search may miss."""
        return 0 if self.is_small or self.dims <= _MAX_EXACT_DIMS else 1 - self.recall

    @property
    def shard_rows(self) -> int:
        rows = self.shard_bytes // (4 * self.dims + 24 * self.k + 64)  # vector, list and payload
        return max(self.min_shard_rows, min(rows, SIZES.max_shard_rows))

    @property
    def shards(self) -> int:
        """How many are planned. Uneven data may get a few more or fewer."""
        count = -(-self.rows // self.shard_rows)
        return count + count % 2 * (count > 1)  # so that two workers end each step together

    @property
    def coarse_centroids(self) -> int:
        if self.shards == 1:
            return 0
        return max(min(self.rows // TRAINING_ROWS, _MAX_COARSE_CENTROIDS), 2 * self.shards)

    @property
    def training_rows(self) -> int:
        fewest = _MIN_TRAINING_ROWS * self.coarse_centroids
        most = max(TRAINING_ROWS * self.coarse_centroids, int(_TRAINING_SHARE * self.rows))
        return int(np.clip(_TRAINING_BYTES // (4 * self.dims), fewest, most))


@dataclass(frozen=True)
class ScratchFolder:
    """Where tasks keep their rows, so that workers hold nothing between them."""

    files: Files
    path: str

    def below(self, name: str) -> ScratchFolder:
        return ScratchFolder(self.files, f"{self.path}/{name}")


def shuffle_in(scratch: ScratchFolder | None, name: str) -> Shuffle:
    return FileShuffle(scratch.files, f"{scratch.path}/{name}") if scratch else MemoryShuffle()


@dataclass(frozen=True)
class ShardVectors:
    """The rows that one shard owns, in the order of their keys and in the index's space."""

    payload: pa.Table
    vectors: Floats
    to_centroid: Floats  # (n,) the distance to the nearest coarse centroid
    to_others: Floats  # (n,) no centroid of another shard is nearer

    @classmethod
    def of(cls, table: pa.Table) -> ShardVectors:
        """Copy a partition of `shuffle_to_shards`."""
        order = np.argsort(table["key"].to_numpy(), kind="stable")
        places, points = np.argsort(order), table["point"]
        vectors = np.empty((len(table), points.type.byte_width // 4), np.float32)

        def copy(part: slice) -> None:
            vectors[places[part]] = from_blobs(points[part])

        parallel_map(copy, spans(len(table), 1 + (4 << 20) // points.type.byte_width))
        payload = table.drop_columns(_ROUTING_COLUMNS).take(order)
        return cls(
            payload, vectors, *(table[it].to_numpy()[order] for it in ("to_centroid", "to_others"))
        )


@dataclass(frozen=True)
class MemoryShard:
    """A shard in the memory of a worker or of this process. It keeps its index once it has one."""

    rows: ShardVectors
    seed: int

    def load(self) -> ShardVectors:
        return self.rows

    def payload(self) -> pa.Table:
        return self.rows.payload

    def load_index(self) -> tuple[ShardVectors, IVF]:
        return self.rows, self._index

    @cached_property
    def _index(self) -> IVF:
        return IVF(self.rows.vectors, self.seed)

    def __sizeof__(self) -> int:
        """Dask decides by this what to move and what to spill. The index adds about half."""
        return int(1.5 * self.rows.vectors.nbytes)


@dataclass(frozen=True)
class FileShard:
    """A shard in the files of a shuffle. The first task that indexes it saves its cells."""

    shuffle: FileShuffle
    partition: ShuffledRows
    scratch: ScratchFolder  # its own
    seed: int

    def load(self) -> ShardVectors:
        return ShardVectors.of(self.shuffle.read(self.partition))

    def payload(self) -> pa.Table:
        """Once the shard has been indexed, this does without the shuffle's files."""
        saved = self.scratch.files.read_ipc_if_present(f"{self.scratch.path}/payload")
        return self.load().payload if saved is None else saved

    def load_index(self) -> tuple[ShardVectors, IVF]:
        rows, files = self.load(), self.scratch.files
        path = f"{self.scratch.path}/cells.safetensors"
        if files.exists(path):
            arrays = read_arrays(files, StoredFile(path, 0, 0))
            cells = Cells(**{name: array.copy() for name, array in arrays.items()})
            return rows, IVF(rows.vectors, self.seed, cells)
        index = IVF(rows.vectors, self.seed)
        files.write_ipc(f"{self.scratch.path}/payload", rows.payload)
        write_arrays(files, path, vars(index.cells))
        return rows, index


Shard = MemoryShard | FileShard


@dataclass(frozen=True)
class Router:
    """Finds the shard that owns each row."""

    space: IndexSpace
    quantizer: CoarseQuantizer
    exact: bool  # An exact search relies on each row lying with its very nearest centroid.

    def with_owners(self, rows: IndexRows) -> pa.Table:
        """The rows' payload, with the columns `to` (the shard), `point` and two distances."""
        table, vectors = rows.payload, self.space.transform(rows.vectors)
        columns = owning_shards(self.quantizer, vectors, rows.keys, self.exact)
        for name, column in zip(_ROUTING_COLUMNS, (*columns, to_blobs(vectors)), strict=True):
            table = table.append_column(name, [column])
        return table


@dataclass(frozen=True)
class QuerySample:
    """Random queries, in the order of their keys and in the index's space."""

    keys: Integers
    vectors: Floats


def fit_quantizer(
    executor: Executor,
    spec: IndexSpec,
    parts: Sequence[Any],
    read: ReadPart,
    space: IndexSpace | None,
) -> tuple[IndexSpace, CoarseQuantizer, QuerySample]:
    """Also fit the space unless it is given, and sample rows on which to measure the recall."""
    tasks = [call(_sample_part, read, part, spec) for part in parts]
    samples = executor.persist(tasks, "Sampling for the index", unit="parts")
    [fitted] = executor.compute([call(_fit_quantizer, spec, space, *samples)])
    return fitted


def shuffle_to_shards(
    executor: Executor,
    shuffle: Shuffle,
    parts: Sequence[Any],
    read: ReadPart,
    router: Router,
) -> list[Any]:
    """For each shard, the shuffle's handle of the rows that it owns."""
    shared = [share(it) for it in (shuffle, read, router)]
    tasks = [call(_route_part, *shared, number, part) for number, part in enumerate(parts)]
    written = executor.persist(tasks, "Sorting into shards", unit="parts")
    return shuffle.route(executor, written, router.quantizer.shard_count)


def _sample_ranks(keys: Integers, spec: IndexSpec) -> list[Any]:
    """Ranks for three independent samples: for the origin, the recall, and the coarse centroids.

    Recall would be overestimated on the rows that trained the centroids.
    """
    return [hash_uniform(keys, spec.seed + offset) for offset in range(3)]


def _sample_sizes(spec: IndexSpec) -> tuple[int, int, int]:
    return _ORIGIN_ROWS, SAMPLE_ROWS, spec.training_rows


def _sample_part(read: ReadPart, part: Any, spec: IndexSpec) -> tuple[Integers, Any]:
    """Somewhat more rows than are needed, so that chance does not leave too few."""
    rows = read(part)
    draws = zip(_sample_ranks(rows.keys, spec), _sample_sizes(spec), strict=True)
    drawn = np.any([ranks <= (1.1 * size + 100) / spec.rows for ranks, size in draws], axis=0)
    return rows.keys[drawn], rows.vectors[drawn]


def _fit_quantizer(
    spec: IndexSpec, space: IndexSpace | None, *samples: tuple[Integers, Any]
) -> tuple[IndexSpace, CoarseQuantizer, QuerySample]:
    keys, vectors = (np.concatenate(it) for it in zip(*samples, strict=True))
    draws = zip(_sample_ranks(keys, spec), _sample_sizes(spec), strict=True)
    central, measured, training = (np.argsort(ranks)[:size] for ranks, size in draws)
    space = space or IndexSpace.fit(vectors[central], spec.metric)
    measured = measured[np.argsort(keys[measured])]
    sample = QuerySample(keys[measured], space.transform(vectors[measured]))
    if not spec.coarse_centroids:
        return space, CoarseQuantizer.single_shard(spec.dims), sample
    vectors = space.transform(vectors[training])
    return space, train_quantizer(vectors, spec.coarse_centroids, spec.shards), sample


def _route_part(shuffle: Shuffle, read: ReadPart, router: Router, number: int, part: Any) -> Any:
    table = router.with_owners(read(part))
    return shuffle.write(f"rows-{number}", table, router.quantizer.shard_count)
