"""What a manifest records of the neighbour index. The fields' names are stored JSON keys."""

from dataclasses import dataclass
from math import inf
from typing import ClassVar

from unsupervised_core.types import Metric, StoredFile


@dataclass(frozen=True)
class StoredShard:
    rows: StoredFile
    cells: StoredFile


@dataclass(frozen=True)
class StoredIndex:
    SECTION: ClassVar[str] = "index"

    dims: int
    metric: Metric
    neighbors: int  # the k that the probe radius was calibrated for
    recall: float  # the target
    reach: float | None  # the probe radius for queries; None for an exact search
    districts: StoredFile  # the coarse quantizer
    shards: tuple[StoredShard, ...]
    radii: tuple[float, ...] = ()  # for each shard, the greatest distance in its rows' lists
    largest: int = 0  # the rows of the largest shard when the index was built
    updates: int = 0  # since it was built
    growth: int = 0  # the rows that those updates inserted, less those that they deleted

    @property
    def rows(self) -> int:
        return sum(shard.rows.rows for shard in self.shards)

    @property
    def probe_radius(self) -> float:
        return self.reach or inf


@dataclass(frozen=True)
class StoredGraph:
    """An index with the k-NN graph of its rows."""

    index: StoredIndex
    tables: tuple[StoredFile, ...]  # the table `neighbors`: a file for each shard, or none
    recall: float | None  # of those lists, measured on a sample
