"""Rows on one 7-bit grid, each with the length of its rounding error.

Either side of the 8-bit product can hold such rows, and the distance between two of them is an
exact integer. It differs from the true distance by at most the sum of their errors.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.neighbors.kernels.coarse_quantizer import Ruler
from unsupervised_core.neighbors.kernels.records import Places
from unsupervised_core.numerics import int8
from unsupervised_core.numerics.compiled import kernel
from unsupervised_core.numerics.threads import each, spans
from unsupervised_core.types import Floats

LIMIT = int8.WEIGHT_LIMIT
# Errors beyond this share of a distance let so many rows through that floats are faster.
TRUSTED_ERROR = 0.25
TILE = 1 << 17  # products of one call; they should still be in the cache when they are read
# Few enough to cost nothing and to miss a rare outlier, which is then clipped and not trusted.
_GRID_ROWS = 2048


@dataclass(frozen=True)
class Rounded:
    codes: int8.Codes  # (n, d) LIMIT + steps from the grid's centre
    norms: NDArray[np.float64]  # (n,) squared, in steps
    errors: NDArray[np.float64]  # (n,) in steps

    def __getitem__(self, which: Any) -> Rounded:
        return Rounded(self.codes[which], self.norms[which], self.errors[which])


@dataclass(frozen=True)
class Targets:
    """Rows laid out as the right-hand side of a product."""

    weights: NDArray[np.int8]  # (d, m)
    halves: NDArray[np.int32]  # (m,) squared distance = a query's norm + 2 * (halves - product)
    error: float  # the largest, in steps

    @classmethod
    def of(cls, rounded: Rounded) -> Targets:
        weights = np.empty(rounded.codes.shape[::-1], np.int8)
        halves = np.empty(len(rounded.codes), np.int32)
        _lay_out(rounded.codes, weights, halves)
        return cls(weights, halves, float(rounded.errors.max(initial=0)))


@dataclass(frozen=True)
class Sightings:
    """Rough distances from some rows to some centroids."""

    distances: Floats  # (n, centroids)
    labels: Places  # (n,) the centroid that seems nearest
    slacks: Floats  # (n,) no distance of a row is off by more, apart from float32's last digit

    @property
    def closest(self) -> Floats:
        return self.distances[np.arange(len(self.labels)), self.labels]


@dataclass(frozen=True)
class Signposts:
    """Centroids, prepared for the question how far each is from many rows."""

    count: int
    grid: int8.Grid
    targets: Targets
    ruler: Ruler  # for the rows that 8 bits cannot place

    @classmethod
    def of(cls, centroids: Floats, grid: int8.Grid) -> Signposts:
        targets = Targets.of(round_rows(centroids, grid))
        return cls(len(centroids), grid, targets, Ruler(centroids, int8.multiply))

    def distances(self, rows: Floats, rounded: Rounded) -> Sightings:
        found = np.empty((len(rows), self.count), np.float32)
        labels = np.empty(len(rows), np.int32)
        step = np.float32(self.grid.step)
        for tile in spans(len(rows), max(256, TILE // self.count)):
            products = int8.multiply(rounded.codes[tile], self.targets.weights)
            norms = rounded.norms[tile]
            _to_distances(products, self.targets.halves, norms, step, found[tile], labels[tile])
        closest = found[np.arange(len(rows)), labels] / np.float64(step)
        errors = rounded.errors + self.targets.error
        doubtful = np.flatnonzero(errors > TRUSTED_ERROR * closest)
        errors += 1  # `halves` are rounded down
        errors[doubtful] = 0
        for tile in spans(len(doubtful), max(256, 8 * TILE // self.count)):
            which = doubtful[tile]
            squares = self.ruler.squares(rows[which])
            labels[which], found[which] = squares.argmin(axis=1), np.sqrt(np.maximum(squares, 0))
        return Sightings(found, labels, (errors * step).astype(np.float32))


def grid_for(rows: Floats) -> int8.Grid:
    fine = int8.fit_grid(rows[:: max(1, len(rows) // _GRID_ROWS)])
    return int8.Grid(fine.centre, 2 * fine.step)


def round_rows(rows: Floats, grid: int8.Grid) -> Rounded:
    rounded = Rounded(np.empty(rows.shape, np.uint8), np.empty(len(rows)), np.empty(len(rows)))
    per_step = np.float32(1 / grid.step)

    def fill(part: slice) -> None:
        out = rounded[part]
        _round(rows[part], grid.centre, per_step, out.codes, out.norms, out.errors)

    each(fill, spans(len(rows), 4096))
    if rows.shape[1] > int8.MAX_DIMS // 2:
        rounded.errors[:] = np.inf  # the integers could overflow
    return rounded


@kernel
def _round(
    rows: Floats,
    centre: Floats,
    per_step: np.float32,
    codes: int8.Codes,
    norms: NDArray[np.float64],
    errors: NDArray[np.float64],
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
def _lay_out(codes: int8.Codes, weights: NDArray[np.int8], halves: NDArray[np.int32]) -> None:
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
    norms: NDArray[np.float64],
    step: np.float32,
    found: Floats,
    labels: Places,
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
