"""A shard of the index in memory, and the queries that search it.

A row has a *key*, which identifies its item in the whole index, and a *position*, which is its row
number within its shard.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.types import Floats, Integers

Positions: TypeAlias = NDArray[np.int32]

_NO_KEY = np.iinfo(np.int64).min


@dataclass(frozen=True)
class Shard:
    """Rows grouped into cells, the inverted lists. Within a cell they go by copy, then by key."""

    vectors: Floats  # (n, d)
    keys: Integers  # (n,)
    copies: Positions  # (n,) how many rows with a smaller key hold the same vector
    centroids: Floats  # (cells, d)
    starts: Integers  # (cells + 1,) cell c holds the positions from starts[c] to starts[c + 1]
    radii: Floats  # (cells,) the distance from a centroid to the farthest row of its cell

    def cells_of(self, positions: NDArray[Any]) -> Integers:
        return np.searchsorted(self.starts, positions, side="right") - 1

    def stops(self, k: int) -> Integers:
        """Where each cell's candidates end: lists of k can use only k + 1 copies of a vector."""
        usable = np.concatenate([[0], np.cumsum(self.copies <= k)])
        return self.starts[:-1] + np.diff(usable[self.starts])

    def as_queries(self, positions: Any = slice(None)) -> QueryBatch:
        return QueryBatch(self.vectors[positions], self.keys[positions])


@dataclass(frozen=True)
class QueryBatch:
    vectors: Floats  # (q, d)
    keys: Integers  # (q,) a query never finds the row that has its key, which is itself

    @classmethod
    def external(cls, vectors: Floats) -> QueryBatch:
        """Queries that are not rows of the shard that they search."""
        return cls(vectors, np.full(len(vectors), _NO_KEY))

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, which: Any) -> QueryBatch:
        return QueryBatch(self.vectors[which], self.keys[which])
