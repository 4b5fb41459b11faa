"""The stored form of a row: its offset from its cell's centroid, in one byte a dimension.

Each row has a scale of its own, so the rounding error is in proportion to that offset, whatever the
data's range and outliers. This module needs no compiled kernel, so that a search starts at once.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.numerics.distances import row_norms
from unsupervised_core.types import Doubles, Floats, Integers

# Along any one direction, rounding errors have a standard deviation of 0.29 steps.
_LIKELY_ERROR = 1.5


@dataclass(frozen=True)
class ResidualCodes:
    values: NDArray[np.int8]  # (n, d)
    scales: Floats  # (n,) the size of a step

    def __getitem__(self, which: Any) -> ResidualCodes:
        return ResidualCodes(self.values[which], self.scales[which])

    def lower_bounds(self, offsets: Doubles, exact: bool) -> Doubles:
        """(q, n) distances that the true ones are not below, for queries at these offsets.

        Unless `exact`, that is only very likely, which makes the bounds much tighter.
        """
        dims, scales = self.values.shape[1], self.scales.astype(np.float64)
        lengths, values = row_norms(offsets), self.values.astype(np.float32)
        directions = (offsets / np.where(lengths > 0, lengths, 1)[:, None]).astype(np.float32)
        squares = (directions @ values.T) * (-2 * scales)
        squares += lengths[:, None]
        squares *= lengths[:, None]
        # A quarter for each dimension is the most that rounding adds to a squared length.
        squares += scales**2 * (np.einsum("nd,nd->n", values, values) - dims / 4)
        bounds = np.sqrt(np.maximum(squares, 0, out=squares), out=squares)
        bounds -= scales * self.error(exact)
        return bounds

    def error(self, exact: bool) -> float:
        """The steps by which a distance to a code may be off: at most, or very likely at most."""
        return float(_LIKELY_ERROR + exact * self.values.shape[1] ** 0.5 / 2)

    def cell_radii(self, starts: Integers) -> Floats:
        """For each cell, a distance from its centroid that none of its rows exceeds."""
        steps = np.sqrt(np.einsum("nd,nd->n", self.values, self.values, dtype=np.float32))
        radii = np.zeros(len(starts) - 1, np.float32)
        cells = np.repeat(np.arange(len(radii)), np.diff(starts))
        np.maximum.at(radii, cells, (steps + self.values.shape[1] ** 0.5) * self.scales)
        return radii


def encode_cells(
    vectors: Floats, order: NDArray[Any], centroids: Floats, starts: Integers
) -> ResidualCodes:
    """Encode the rows `order`, which `starts` divides among the centroids."""
    values = np.empty((len(order), vectors.shape[1]), np.int8)
    scales = np.empty(len(order), np.float32)
    for centroid, (start, stop) in zip(centroids, pairwise(starts.tolist()), strict=True):
        offsets = vectors.take(order[start:stop], axis=0)
        offsets -= centroid
        steps = np.maximum(np.abs(offsets).max(axis=1) / 127, np.finfo(np.float32).tiny)
        offsets /= steps[:, None]
        values[start:stop], scales[start:stop] = np.rint(offsets, out=offsets), steps
    return ResidualCodes(values, scales)
