"""Centroids, and the exact winner among them for each row."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.clustering.kernels.shortlist import (
    Screen,
    coded_screen,
    fill_keys,
    key_value,
    new_keys,
    next_key,
    real_screen,
    round_vector,
    squared_distance,
    suits_8_bits,
    tile_rows,
)
from unsupervised_core.numerics.compiled import kernel, row_kernel
from unsupervised_core.numerics.int8 import ZERO, multiply
from unsupervised_core.numerics.threads import each, spans
from unsupervised_core.types import Metric, Reals

# With fewer rows or centroids, rounding to 8 bits costs more than its product saves.
_MIN_8_BIT_ROWS, _MIN_8_BIT_CENTROIDS = 256, 48
# Measuring one centroid costs about as much as 8 bits save on this many.
_CENTROIDS_PER_MEASURE = 12
# After this many near ties, one scan of the rest beats finding them in order.
_IN_ORDER = 16


@dataclass(frozen=True)
class Centroids:
    """A fitted model. A row belongs to the least of `squared distance - bias`."""

    vectors: Reals  # (k, d) in the data's own coordinates; of unit length under cosine
    metric: Metric
    bias: Reals | None = None  # (k,) the conscience of competitive learning


@dataclass(frozen=True)
class Assignment:
    """Where rows belong."""

    labels: NDArray[np.int32]  # (n,)
    distances: Reals  # (n,) Euclidean, or 1 - cosine


def assign(rows: Reals, centroids: Centroids) -> Assignment:
    """Find each row's winner. It depends on that row alone, and a tie goes to the lowest number.

    A product in 8 bits or in floats rules out the centroids that provably cannot win, and the rest
    are measured.
    """
    labels, squares = winners(rows, centroids)
    distances = squares / 2 if centroids.metric == "cosine" else np.sqrt(squares)
    return Assignment(labels, distances.astype(centroids.vectors.dtype))


def inertia(distances: Reals, metric: Metric) -> float:
    """The sum of squared distances; under cosine, of those between unit vectors."""
    wide = np.asarray(distances, np.float64)
    return float(2 * wide.sum() if metric == "cosine" else np.square(wide).sum())


def winners(rows: Reals, centroids: Centroids) -> tuple[NDArray[np.int32], Reals]:
    """Each row's winner, and the squared distance to it in float64."""
    count, dims = centroids.vectors.shape
    if rows.ndim != 2 or rows.shape[1] != dims:
        raise ValueError(f"Rows of shape {rows.shape} do not fit centroids of length {dims}.")
    labels, squares = np.empty(len(rows), np.int32), np.empty(len(rows))
    judge = _Judge(centroids, len(rows), np.result_type(rows.dtype, centroids.vectors.dtype))
    each(
        lambda tile: judge.decide(rows[tile], labels[tile], squares[tile]),
        spans(len(rows), tile_rows(dims, count)),
    )
    return labels, squares


def in_metric(rows: Reals, metric: Metric) -> Reals:
    """Rows between which plain distances are the metric's: under cosine, of unit length."""
    rows = np.ascontiguousarray(rows).view()
    rows.flags.writeable = False  # or each kernel would be compiled for both kinds of array
    if metric == "cosine":
        unit = np.empty_like(rows)
        _normalise(rows, unit)
        unit.flags.writeable = False
        return unit
    return rows


def middle(rows: Reals) -> Reals:
    """A centre that no outlier drags away: each column's median among a few rows."""
    few = rows[:: len(rows) // 64 + 1]
    return np.sort(few, axis=0)[len(few) // 2]


class _Judge:
    """Decides tile after tile, and gives up on 8 bits once they leave too much to measure."""

    def __init__(self, centroids: Centroids, n_rows: int, dtype: np.dtype[Any]) -> None:
        count, dims = centroids.vectors.shape
        self.metric = centroids.metric
        self.vectors = np.array(centroids.vectors, dtype, order="C")
        self.centre = middle(self.vectors)
        bias = np.zeros(count) if centroids.bias is None else centroids.bias.astype(np.float64)
        self.handicaps = bias.max() - bias
        self.coded = (
            suits_8_bits(dims) and n_rows >= _MIN_8_BIT_ROWS and count >= _MIN_8_BIT_CENTROIDS
        )

    @cached_property
    def coded_screen(self) -> Screen:
        origin = np.full(len(self.centre), ZERO, np.int32)
        return self._bounding(coded_screen(self.vectors - self.centre, origin))

    @cached_property
    def real_screen(self) -> Screen:
        return self._bounding(real_screen(self.vectors - self.centre))

    def _shrink(self, screen: Screen) -> float:
        """Squared lengths times this, less twice the product, never exceed a squared distance."""
        return 1 - (len(self.centre) + 16) * float(np.finfo(screen.norms.dtype).eps)

    def _bounding(self, screen: Screen) -> Screen:
        norms = (screen.norms + self.handicaps) * self._shrink(screen)
        return screen._replace(norms=norms.astype(screen.norms.dtype))

    def decide(self, rows: Reals, labels: NDArray[np.int32], squares: Reals) -> None:
        rows = in_metric(np.asarray(rows, self.vectors.dtype), self.metric)
        coded = self.coded
        with np.errstate(over="ignore", invalid="ignore"):
            screen = self.coded_screen if coded else self.real_screen
        facts = np.empty((len(rows), 3), screen.norms.dtype)  # scale, squared length and error
        tile = np.empty(rows.shape, np.uint8 if coded else rows.dtype)
        (_round_rows if coded else _centre_rows)(rows, self.centre, tile, facts)
        facts[:, 1] *= self._shrink(screen)
        products = multiply(tile, screen.matrix)
        measured = _decide(
            rows, self.vectors, self.handicaps, products, facts, screen, labels, squares
        )
        if measured > len(rows) * (2 + len(self.vectors) / _CENTROIDS_PER_MEASURE):
            self.coded = False


@kernel
def _normalise(rows: Reals, unit: Reals) -> None:
    for i in range(len(rows)):
        total = 0.0
        for j in range(rows.shape[1]):
            total += np.float64(rows[i, j]) * np.float64(rows[i, j])
        scale = 1 / np.sqrt(total) if total > 0 else 0.0
        for j in range(rows.shape[1]):
            unit[i, j] = rows[i, j] * scale


@kernel
def _round_rows(rows: Reals, centre: Reals, codes: NDArray[np.uint8], facts: Reals) -> None:
    centred = np.empty(len(centre), np.float32)
    for i in range(len(rows)):
        for j in range(len(centre)):
            centred[j] = rows[i, j] - centre[j]
        facts[i, 0], facts[i, 1], facts[i, 2] = round_vector(centred, ZERO - 1, ZERO, codes[i])


@kernel
def _centre_rows(rows: Reals, centre: Reals, centred: Reals, facts: Reals) -> None:
    for i in range(len(rows)):
        for j in range(len(centre)):
            centred[i, j] = rows[i, j] - centre[j]
        facts[i, 0], facts[i, 1], facts[i, 2] = 1, squared_distance(rows[i], centre), 0


@row_kernel
def measure(row: Reals, vector: Reals) -> float:
    """A squared distance, in float64 where it is beyond float32's range."""
    square = np.float64(squared_distance(row, vector))
    if not 1e-30 < square < 1e37:
        square = np.float64(0)
        for j in range(len(row)):
            square += (np.float64(row[j]) - np.float64(vector[j])) ** 2
    return square


@kernel
def _decide(
    rows: Reals,
    vectors: Reals,
    handicaps: Reals,
    products: Reals,
    facts: Reals,
    screen: Screen,
    labels: NDArray[np.int32],
    squares: Reals,
) -> int:
    count, mask = len(vectors), screen.mask
    keys = new_keys(count)
    measured = 0
    for i in range(len(rows)):
        fill_keys(products[i], facts[i, 0], facts[i, 1], screen, keys)
        error = np.sqrt(facts[i, 2]) + screen.rounding
        best = limit = np.inf
        labels[i], squares[i] = 0, np.nan  # stays so for a row that is not finite
        floor = np.uint32(0)
        for turn in range(count if count <= _IN_ORDER else _IN_ORDER + count):
            key = next_key(keys, floor) if turn < _IN_ORDER else keys[turn - _IN_ORDER]
            if turn < _IN_ORDER:
                if key_value(key, mask) > limit:
                    break
                floor = np.uint32(key + 1)
            elif key < floor or key_value(key, mask) > limit:
                continue
            j = np.int32(key & mask)
            square = measure(rows[i], vectors[j])
            measured += 1
            score = square + handicaps[j]
            if score < best or (score == best and j < labels[i]):
                best, labels[i], squares[i] = score, j, square
                # By the triangle inequality, a better centroid's estimate is below this. The
                # constant covers squares that underflow.
                limit = (np.sqrt(best) + error) ** 2 * 1.0001 + 1e-30
    return measured
