"""The upper level of the index: a few centroids for each shard, which say where a row belongs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.numerics.threads import spans
from unsupervised_core.types import Floats, Integers

_TILE = 1 << 20  # distances computed at once


class Ruler:
    """Distances to some centroids from a float64 product, which keeps tight clusters apart."""

    def __init__(self, centroids: Floats, multiply: Callable[[Any, Any], Any] = np.matmul) -> None:
        # A median removes an offset and, unlike a mean, ignores an outlier.
        self._centre = np.median(centroids[:: 1 + len(centroids) // 16].astype(np.float64), axis=0)
        centred = centroids - self._centre
        self._norms = np.einsum("ij,ij->i", centred, centred)
        self._weights, self._multiply = np.ascontiguousarray(-2 * centred.T), multiply

    def squares(self, rows: Floats) -> NDArray[np.float64]:
        """(n, centroids) squared distances, which rounding may leave a little below zero."""
        centred = rows - self._centre
        squares = self._multiply(centred, self._weights)
        squares += self._norms
        squares += np.einsum("ij,ij->i", centred, centred)[:, None]
        return squares


@dataclass(frozen=True)
class Districts:
    """A row belongs to its nearest district. They are listed in the order of their shards."""

    centroids: Floats  # (districts, d)
    firsts: Integers  # (districts,) the district's shard, or the first of them
    spreads: Integers  # (districts,) more than 1 where it outgrows a shard, as copies of a row can

    @classmethod
    def single(cls, dims: int) -> Districts:
        return cls(np.zeros((1, dims), np.float32), np.zeros(1, np.int64), np.ones(1, np.int64))

    @property
    def shards(self) -> int:
        return int(self.firsts[-1] + self.spreads[-1])

    def gaps(self, rows: Floats) -> NDArray[np.float64]:
        """(n, shards): how much farther than a row's nearest district each shard's nearest is.

        By the triangle inequality, no row of a shard is nearer than half of its gap.
        """
        firsts, at = np.unique(self.firsts, return_index=True)
        squares = np.minimum.reduceat(Ruler(self.centroids).squares(rows), at, axis=1)
        nearest = np.sqrt(np.maximum(squares, 0))
        nearest -= nearest.min(axis=1, keepdims=True)
        return np.repeat(nearest, np.diff(firsts, append=self.shards), axis=1)

    def tiles(self, count: int) -> list[slice]:
        return spans(count, max(64, _TILE // max(*self.centroids.shape, self.shards)))
