"""The arrays that the steps of a neighbour search hand to each other."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.types import Floats, Integers

Places: TypeAlias = NDArray[np.int32]

NO_KEY = np.iinfo(np.int64).min  # of a query that is not a row of the index
VACANT = -1  # the place of a neighbour not found yet


@dataclass(frozen=True)
class Shard:
    """Rows ordered by cell, then copy, then key."""

    vectors: Floats  # (n, d)
    keys: Integers  # (n,)
    copies: Places  # (n,) how many rows with a smaller key hold the same vector
    centroids: Floats  # (cells, d)
    starts: Integers  # (cells + 1,)
    radii: Floats  # (cells,) the distance from a centroid to its farthest row

    def cells_of(self, places: NDArray[Any]) -> Integers:
        return np.searchsorted(self.starts, places, side="right") - 1

    def stops(self, k: int) -> Integers:
        """Where each cell's candidates end: k + 1 copies of a vector are all that k can use."""
        usable = np.concatenate([[0], np.cumsum(self.copies <= k)])
        return self.starts[:-1] + np.diff(usable[self.starts])


@dataclass(frozen=True)
class Queries:
    vectors: Floats  # (q, d)
    keys: Integers  # (q,) a row is no neighbour of the query that has its key

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, which: Any) -> Queries:
        return Queries(self.vectors[which], self.keys[which])


@dataclass(frozen=True)
class Nearest:
    """The best rows so far. Each query's are a heap, with the worst in column 0."""

    distances: Floats  # (q, k)
    places: Places  # (q, k)

    @classmethod
    def within(cls, bounds: Floats, k: int) -> Nearest:
        """No rows yet; only those no farther than a query's bound will be taken."""
        distances = np.repeat(bounds.astype(np.float32)[:, None], k, axis=1)
        return cls(distances, np.full(distances.shape, VACANT, np.int32))

    @classmethod
    def none(cls, queries: int, k: int) -> Nearest:
        return cls.within(np.full(queries, np.inf, np.float32), k)

    @property
    def radii(self) -> Floats:
        return self.distances[:, 0]

    def __getitem__(self, which: slice) -> Nearest:
        return Nearest(self.distances[which], self.places[which])


@dataclass(frozen=True)
class Bearings:
    """What a query learns in its home shard, and takes along to the others."""

    closest: Floats  # (q,) the distance to the nearest centroid
    leeways: Floats  # (q,) how much farther a centroid may lie and still be probed

    @classmethod
    def blank(cls, queries: int) -> Bearings:
        return cls(np.zeros(queries, np.float32), np.full(queries, np.inf, np.float32))

    @property
    def limits(self) -> Floats:
        return self.closest + self.leeways

    def __getitem__(self, which: slice) -> Bearings:
        return Bearings(self.closest[which], self.leeways[which])
