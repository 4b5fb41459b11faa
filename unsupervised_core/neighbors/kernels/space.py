"""The Euclidean float32 space in which the index keeps rows, whatever their metric."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.numerics.threads import each, spans
from unsupervised_core.types import Floats, Metric

_TILE = 1 << 16  # values converted at once, which stay in the cache


@dataclass(frozen=True)
class Space:
    metric: Metric
    origin: Floats  # (d,) taken off before rounding to float32, which would blur a large offset

    @classmethod
    def around(cls, sample: NDArray[Any], metric: Metric) -> Space:
        origin = np.zeros(sample.shape[1], np.float32)
        if metric == "cosine" or sample.dtype != np.float32:
            low, middle, high = np.quantile(_widen(sample, metric), [0.05, 0.5, 0.95], axis=0)
            offset = high - low < np.abs(middle) / 4
            origin[offset] = middle[offset]
        return cls(metric, origin)

    def embed(self, rows: NDArray[Any]) -> Floats:
        if self.metric == "euclidean" and not self.origin.any():
            return np.ascontiguousarray(rows, np.float32)
        embedded = np.empty(rows.shape, np.float32)

        def convert(tile: slice) -> None:
            embedded[tile] = _widen(rows[tile], self.metric) - self.origin

        each(convert, spans(len(rows), 1 + _TILE // rows.shape[1]))
        return embedded

    def report(self, distances: Floats) -> Floats:
        """Distances in the metric: between unit vectors, half the square is 1 - cosine."""
        return np.minimum(distances * distances / 2, 2) if self.metric == "cosine" else distances

    def restore(self, reported: Floats) -> Floats:
        """Undo `report`. The root of a rounded square is the number itself, to the last bit."""
        return np.sqrt(2 * reported) if self.metric == "cosine" else reported


def _widen(rows: NDArray[Any], metric: Metric) -> NDArray[np.float64]:
    wide = rows.astype(np.float64, order="C")
    if metric == "cosine":
        lengths = np.sqrt(np.einsum("ij,ij->i", wide, wide))
        wide *= (1 / np.where(lengths > 0, lengths, 1))[:, None]
    return wide
