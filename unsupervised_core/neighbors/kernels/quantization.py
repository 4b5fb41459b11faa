"""Scalar quantization of rows, for fast approximate distances with a known error bound.

All dimensions share one grid of 129 values, which either operand of an 8-bit matrix product can
hold. The squared distance between two quantized rows is then an exact integer. Their distance
differs from the true one by at most the sum of their rounding errors, whose lengths are kept.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.neighbors.kernels.shard import Positions
from unsupervised_core.numerics import int8
from unsupervised_core.numerics.compiled import kernel
from unsupervised_core.numerics.pairwise import PairwiseDistances
from unsupervised_core.numerics.threads import parallel_map, spans
from unsupervised_core.types import Doubles, Floats

LIMIT = int8.WEIGHT_LIMIT  # grid steps on either side of the centre
# Where rounding errors exceed this share of a distance, they rule out so few rows that a product
# of floats is faster.
TRUSTED_ERROR = 0.25
TILE = 1 << 17  # products of one call; they should still be in the cache when they are read
# Rows that a grid is fitted to. So few cost nothing and miss a rare outlier, which would coarsen
# the grid. It is clipped instead, and its large error sends it to the product of floats.
GRID_ROWS = 2048


@dataclass(frozen=True)
class QuantizedRows:
    """Rows as the left operand of a product."""

    codes: int8.Codes  # (n, d) LIMIT + steps from the grid's centre
    norms: Doubles  # (n,) squared, in steps
    errors: Doubles  # (n,) the length of each row's rounding error, in steps

    def __getitem__(self, which: Any) -> QuantizedRows:
        return QuantizedRows(self.codes[which], self.norms[which], self.errors[which])


@dataclass(frozen=True)
class QuantizedTargets:
    """Rows as the right operand of a product."""

    weights: NDArray[np.int8]  # (d, m)
    halves: NDArray[np.int32]  # (m,) squared distance = a query's norm + 2 * (halves - product)
    error: float  # the largest rounding error, in steps

    @classmethod
    def of(cls, rows: QuantizedRows) -> QuantizedTargets:
        weights = np.empty(rows.codes.shape[::-1], np.int8)
        halves = np.empty(len(rows.codes), np.int32)
        _transpose(rows.codes, weights, halves)
        return cls(weights, halves, float(rows.errors.max(initial=0)))


@dataclass(frozen=True)
class CentroidDistances:
    """Approximate distances from some rows to all centroids."""

    distances: Floats  # (n, centroids)
    labels: Positions  # (n,) the centroid that seems nearest
    slacks: Floats  # (n,) no distance of a row is off by more, apart from float32's last digit

    @property
    def closest(self) -> Floats:
        return self.distances[np.arange(len(self.labels)), self.labels]


class QuantizedCentroids:
    """Centroids, prepared for measuring many rows against all of them."""

    def __init__(self, centroids: Floats, grid: int8.Grid) -> None:
        self._count, self._grid = len(centroids), grid
        self._targets = QuantizedTargets.of(quantize(centroids, grid))
        self._in_floats = PairwiseDistances(centroids, int8.multiply)

    def measure(self, rows: Floats, quantized: QuantizedRows | None = None) -> CentroidDistances:
        """Rows whose rounding errors are too large for 8 bits are measured in float64."""
        quantized, targets = quantized or quantize(rows, self._grid), self._targets
        found = np.empty((len(rows), self._count), np.float32)
        labels = np.empty(len(rows), np.int32)
        step = np.float32(self._grid.step)
        for tile in spans(len(rows), max(256, TILE // self._count)):
            products = int8.multiply(quantized.codes[tile], targets.weights)
            norms = quantized.norms[tile]
            _to_distances(products, targets.halves, norms, step, found[tile], labels[tile])
        closest = found[np.arange(len(rows)), labels] / np.float64(step)
        errors = quantized.errors + targets.error
        doubtful = np.flatnonzero(errors > TRUSTED_ERROR * closest)
        errors += 1  # `halves` are rounded down
        errors[doubtful] = 0
        for tile in spans(len(doubtful), max(256, 8 * TILE // self._count)):
            which = doubtful[tile]
            squares = self._in_floats.squares(rows[which])
            labels[which], found[which] = squares.argmin(axis=1), np.sqrt(np.maximum(squares, 0))
        return CentroidDistances(found, labels, (errors * step).astype(np.float32))


def grid_for(rows: Floats) -> int8.Grid:
    fine = int8.fit_grid(rows[:: max(1, len(rows) // GRID_ROWS)])
    return int8.Grid(fine.centre, 2 * fine.step)


def quantize(rows: Floats, grid: int8.Grid) -> QuantizedRows:
    result = QuantizedRows(np.empty(rows.shape, np.uint8), np.empty(len(rows)), np.empty(len(rows)))
    per_step = np.float32(1 / grid.step)

    def fill(part: slice) -> None:
        out = result[part]
        _round(rows[part], grid.centre, per_step, out.codes, out.norms, out.errors)

    parallel_map(fill, spans(len(rows), 4096))
    if rows.shape[1] > int8.MAX_DIMS // 2:
        result.errors[:] = np.inf  # the integers could overflow
    return result


@kernel
def _round(
    rows: Floats,
    centre: Floats,
    per_step: np.float32,
    codes: int8.Codes,
    norms: Doubles,
    errors: Doubles,
) -> None:
    for i in range(rows.shape[0]):
        norm, error = np.int32(0), np.float32(0)
        for j in range(rows.shape[1]):
            value = (rows[i, j] - centre[j]) * per_step
            code = np.int32(np.rint(min(max(value, np.float32(-LIMIT)), np.float32(LIMIT))))
            codes[i, j] = code + LIMIT
            norm = np.int32(norm + code * code)
            error += (value - np.float32(code)) * (value - np.float32(code))
        # The second term covers the rounding of `value` itself.
        norms[i], errors[i] = norm, np.sqrt(error) + 1e-6 * np.sqrt(np.float64(abs(norm)))


@kernel
def _transpose(codes: int8.Codes, weights: NDArray[np.int8], halves: NDArray[np.int32]) -> None:
    for i in range(codes.shape[0]):
        twice = np.int32(0)
        for j in range(codes.shape[1]):
            code = np.int32(codes[i, j] - LIMIT)
            twice = np.int32(twice + code * (code + 2 * LIMIT))
        halves[i] = twice // 2
    for j in range(codes.shape[1]):
        for i in range(codes.shape[0]):
            weights[j, i] = codes[i, j] - LIMIT


@kernel
def _to_distances(
    products: NDArray[np.int32],
    halves: NDArray[np.int32],
    norms: Doubles,
    step: np.float32,
    found: Floats,
    labels: Positions,
) -> None:
    for i in range(products.shape[0]):
        norm, least = np.int32(norms[i] + 1), np.int32(2**31 - 1)
        for j in range(products.shape[1]):
            square = np.int32(norm + 2 * (halves[j] - products[i, j]))
            least = min(least, square)
            found[i, j] = step * np.sqrt(np.float32(square))
        label = np.int32(products.shape[1])
        for j in range(products.shape[1]):
            square = np.int32(norm + 2 * (halves[j] - products[i, j]))
            label = min(label, np.int32(j) if square == least else np.int32(2**31 - 1))
        labels[i] = label
