"""The upper level of the index, which decides the shard that owns a vector.

Each shard has a few coarse centroids, and owns the vectors whose nearest centroid is one of those.
This module needs no compiled kernel, so that a search for a few queries starts at once.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.numerics.distances import from_euclidean, to_unit_float64
from unsupervised_core.numerics.pairwise import PairwiseDistances
from unsupervised_core.numerics.threads import parallel_map, spans
from unsupervised_core.types import Doubles, Floats, Integers, Metric

# By the triangle inequality, no row of a shard is nearer to a query than half of the shard's gap.
# So a shard whose gap is this many times a distance has nothing within that distance. The excess
# over 2 covers float32's rounding.
GAP_PER_DISTANCE = 2.0001
_TILE_DISTANCES = 1 << 20  # computed at once
_TILE_VALUES = 1 << 16  # converted at once, so that they stay in the cache


@dataclass(frozen=True)
class IndexSpace:
    """The Euclidean float32 space in which the index keeps its rows, whatever their metric.

    Under cosine the rows have unit length, so Euclidean distances order them as the cosine does.
    """

    metric: Metric
    origin: Floats  # (d,) subtracted before rounding to float32, which would blur a large offset

    @classmethod
    def fit(cls, sample: NDArray[Any], metric: Metric) -> IndexSpace:
        origin = np.zeros(sample.shape[1], np.float32)
        if metric == "cosine" or sample.dtype != np.float32:
            low, middle, high = np.quantile(_widen(sample, metric), [0.05, 0.5, 0.95], axis=0)
            has_offset = high - low < np.abs(middle) / 4
            origin[has_offset] = middle[has_offset]
        return cls(metric, origin)

    def transform(self, vectors: NDArray[Any]) -> Floats:
        if self.metric == "euclidean" and not self.origin.any():
            return np.ascontiguousarray(vectors, np.float32)
        rows = np.empty(vectors.shape, np.float32)

        def convert(tile: slice) -> None:
            rows[tile] = _widen(vectors[tile], self.metric) - self.origin

        parallel_map(convert, spans(len(vectors), 1 + _TILE_VALUES // vectors.shape[1]))
        return rows

    def to_metric(self, distances: Floats) -> Floats:
        """Distances in this space as users see them. `to_euclidean` undoes it to the last bit."""
        reported = from_euclidean(distances, self.metric)
        return np.minimum(reported, 2) if self.metric == "cosine" else reported


@dataclass(frozen=True)
class CoarseQuantizer:
    """The coarse centroids, in the order of their shards.

    A centroid with more rows than a shard holds, as the copies of one vector can be, spreads them
    over several consecutive shards.
    """

    centroids: Floats  # (centroids, d)
    first_shards: Integers  # (centroids,) the centroid's shard, or the first of them
    spreads: Integers  # (centroids,) over how many shards it spreads its rows; nearly always 1

    @classmethod
    def single_shard(cls, dims: int) -> CoarseQuantizer:
        return cls(np.zeros((1, dims), np.float32), np.zeros(1, np.int64), np.ones(1, np.int64))

    @property
    def shard_count(self) -> int:
        return int(self.first_shards[-1] + self.spreads[-1])

    @cached_property
    def _distances(self) -> PairwiseDistances:
        return PairwiseDistances(self.centroids)

    def shard_gaps(self, rows: Floats) -> Doubles:
        """(n, shards): how much farther each shard's nearest centroid is than a row's nearest."""
        firsts, at = np.unique(self.first_shards, return_index=True)
        squares = np.minimum.reduceat(self._distances.squares(rows), at, axis=1)
        nearest = np.sqrt(np.maximum(squares, 0))
        nearest -= nearest.min(axis=1, keepdims=True)
        return np.repeat(nearest, np.diff(firsts, append=self.shard_count), axis=1)

    def tiles(self, rows: int) -> list[slice]:
        """Runs of rows whose distances to all centroids take little memory."""
        return spans(rows, max(64, _TILE_DISTANCES // max(*self.centroids.shape, self.shard_count)))


def _widen(rows: NDArray[Any], metric: Metric) -> Doubles:
    return to_unit_float64(rows) if metric == "cosine" else rows.astype(np.float64, order="C")
