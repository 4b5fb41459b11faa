"""Centroids, and each row's nearest centroid: its *winner*, in the terms of competitive learning.

The assignment is exact. One matrix product, in 8 bits where that pays, estimates a row's distance
to every centroid (see `shortlist`). A bound on its error rules out the centroids that cannot win,
and the few others are measured from their differences. On a GPU the product is in half precision,
and only the rows with more than one possible winner come back to this method.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.clustering.kernels.shortlist import (
    PackedCentroids,
    fill_keys,
    key_value,
    new_keys,
    next_key,
    pack_in_8_bits,
    pack_in_floats,
    round_vector,
    squared_distance,
    suits_8_bits,
    tile_rows,
)
from unsupervised_core.engine.devices import accelerator_for
from unsupervised_core.numerics.compiled import kernel, row_kernel
from unsupervised_core.numerics.distances import from_squared_euclidean
from unsupervised_core.numerics.int8 import ZERO, multiply
from unsupervised_core.numerics.threads import parallel_map, spans
from unsupervised_core.types import Integers, Metric, Reals

if TYPE_CHECKING:
    from unsupervised_core.engine.devices.accelerator import Accelerator

# With fewer rows or centroids, rounding to 8 bits costs more than its product saves.
_MIN_8_BIT_ROWS, _MIN_8_BIT_CENTROIDS = 256, 48
# Measuring one centroid costs about as much as 8 bits save on this many.
_CENTROIDS_PER_MEASURE = 12
# After this many near ties, one scan of the rest beats finding them in order.
_IN_ORDER = 16
_TILE_SCORES = 2**22  # distances between centroids that are computed at once
_DEVICE_VALUES = 2**23  # of the rows that a thread hands to a GPU at once


@dataclass(frozen=True)
class Centroids:
    """A fitted model. A row belongs to the least of `squared distance - bias`."""

    vectors: Reals  # (k, d) in the data's own coordinates; of unit length under cosine
    metric: Metric
    bias: Reals | None = None  # (k,) the conscience of competitive learning

    def take(self, which: NDArray[Any]) -> Centroids:
        """Some of the centroids, by their numbers or by a mask."""
        bias = None if self.bias is None else self.bias[which]
        return Centroids(self.vectors[which], self.metric, bias)


@dataclass(frozen=True)
class Assignment:
    """The cluster of each row, and its distance from that centroid."""

    labels: NDArray[np.int32]  # (n,)
    distances: Reals  # (n,) Euclidean, or 1 - cosine


def assign(rows: Reals, centroids: Centroids) -> Assignment:
    """Find each row's winner. It depends on that row alone, and a tie goes to the lowest number."""
    labels, squares = winners(rows, centroids)
    distances = from_squared_euclidean(squares, centroids.metric)
    return Assignment(labels, distances.astype(centroids.vectors.dtype))


def with_labels(
    rows: Reals,
    centroids: Centroids,
    found: Assignment,
    labels: NDArray[np.integer],
    stale: NDArray[np.bool_] | bool = False,
) -> Assignment:
    """Give the rows other labels. Those that change, and the `stale` ones, are measured again."""
    at, distances = np.flatnonzero((labels != found.labels) | stale), found.distances.copy()
    gaps = in_metric(rows[at], centroids.metric) - centroids.vectors[labels[at]]
    distances[at] = from_squared_euclidean(squared_lengths(gaps), centroids.metric)
    return Assignment(labels.astype(np.int32), distances)


def winners(rows: Reals, centroids: Centroids) -> tuple[NDArray[np.int32], Reals]:
    """Each row's winner, and the squared distance to it in float64."""
    count, dims = centroids.vectors.shape
    if rows.ndim != 2 or rows.shape[1] != dims:
        raise ValueError(f"Rows of shape {rows.shape} do not fit centroids of length {dims}.")
    labels, squares = np.empty(len(rows), np.int32), np.empty(len(rows))
    assigner = _Assigner(centroids, len(rows), np.result_type(rows.dtype, centroids.vectors.dtype))
    step: Any
    if accelerator := accelerator_for(len(rows), assigner.vectors.dtype):
        step, size = partial(assigner.assign_on, accelerator), _DEVICE_VALUES // dims + 1
    else:
        step, size = assigner.assign, tile_rows(dims, count)
    parallel_map(lambda tile: step(rows[tile], labels[tile], squares[tile]), spans(len(rows), size))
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


def robust_centre(rows: Reals) -> Reals:
    """A centre that no outlier drags away: each column's median among a few rows."""
    few = rows[:: len(rows) // 64 + 1]
    return np.sort(few, axis=0)[len(few) // 2]


class _Assigner:
    """Assigns tile after tile, and gives up on 8 bits once they leave too much to measure."""

    def __init__(self, centroids: Centroids, n_rows: int, dtype: np.dtype[Any]) -> None:
        count, dims = centroids.vectors.shape
        self.metric = centroids.metric
        self.vectors = np.array(centroids.vectors, dtype, order="C")
        self.centre = robust_centre(self.vectors)
        bias = np.zeros(count) if centroids.bias is None else centroids.bias.astype(np.float64)
        self.penalties = bias.max() - bias
        self.in_8_bits = (
            suits_8_bits(dims) and n_rows >= _MIN_8_BIT_ROWS and count >= _MIN_8_BIT_CENTROIDS
        )

    @cached_property
    def packed_in_8_bits(self) -> PackedCentroids:
        origin = np.full(len(self.centre), ZERO, np.int32)
        return self._as_lower_bound(pack_in_8_bits(self.vectors - self.centre, origin))

    @cached_property
    def packed_in_floats(self) -> PackedCentroids:
        return self._as_lower_bound(pack_in_floats(self.vectors - self.centre))

    def _shrink(self, packed: PackedCentroids) -> float:
        """Squared lengths times this, less twice the product, never exceed a squared distance."""
        return 1 - (len(self.centre) + 16) * float(np.finfo(packed.norms.dtype).eps)

    def _as_lower_bound(self, packed: PackedCentroids) -> PackedCentroids:
        norms = (packed.norms + self.penalties) * self._shrink(packed)
        return packed._replace(norms=norms.astype(packed.norms.dtype))

    def assign(self, rows: Reals, labels: NDArray[np.int32], squares: Reals) -> None:
        rows = in_metric(np.asarray(rows, self.vectors.dtype), self.metric)
        in_8_bits = self.in_8_bits
        with np.errstate(over="ignore", invalid="ignore"):
            packed = self.packed_in_8_bits if in_8_bits else self.packed_in_floats
        terms = np.empty((len(rows), 3), packed.norms.dtype)  # scale, squared length and error
        tile = np.empty(rows.shape, np.uint8 if in_8_bits else rows.dtype)
        (_round_rows if in_8_bits else _centre_rows)(rows, self.centre, tile, terms)
        terms[:, 1] *= self._shrink(packed)
        products = multiply(tile, packed.matrix)
        measured = _find_winners(
            rows, self.vectors, self.penalties, products, terms, packed, labels, squares
        )
        if measured > len(rows) * (2 + len(self.vectors) / _CENTROIDS_PER_MEASURE):
            self.in_8_bits = False

    def assign_on(
        self, accelerator: Accelerator, rows: Reals, labels: NDArray[np.int32], squares: Reals
    ) -> None:
        points = in_metric(np.asarray(rows, self.vectors.dtype), self.metric)
        labels[:], bounds = accelerator.nearest(points, self.vectors, self.centre, self.penalties)
        _measure(points, self.vectors, labels, squares)
        unsure = np.flatnonzero(~(squares + self.penalties[labels] < bounds))
        for tile in spans(len(unsure), tile_rows(len(self.centre), len(self.vectors))):
            at = unsure[tile]
            found = labels[at], squares[at]
            self.assign(rows[at], *found)
            labels[at], squares[at] = found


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
def _round_rows(rows: Reals, centre: Reals, codes: NDArray[np.uint8], terms: Reals) -> None:
    centred = np.empty(len(centre), np.float32)
    for i in range(len(rows)):
        for j in range(len(centre)):
            centred[j] = rows[i, j] - centre[j]
        terms[i, 0], terms[i, 1], terms[i, 2] = round_vector(centred, ZERO - 1, ZERO, codes[i])


@kernel
def _centre_rows(rows: Reals, centre: Reals, centred: Reals, terms: Reals) -> None:
    for i in range(len(rows)):
        for j in range(len(centre)):
            centred[i, j] = rows[i, j] - centre[j]
        terms[i, 0], terms[i, 1], terms[i, 2] = 1, squared_distance(rows[i], centre), 0


@row_kernel
def safe_squared_distance(row: Reals, vector: Reals) -> float:
    """A squared distance, in float64 where it is beyond float32's range."""
    square = np.float64(squared_distance(row, vector))
    if not 1e-30 < square < 1e37:
        square = np.float64(0)
        for j in range(len(row)):
            square += (np.float64(row[j]) - np.float64(vector[j])) ** 2
    return square


@kernel
def _measure(rows: Reals, vectors: Reals, labels: NDArray[np.int32], squares: Reals) -> None:
    for i in range(len(rows)):
        squares[i] = safe_squared_distance(rows[i], vectors[labels[i]])


@kernel
def _find_winners(
    rows: Reals,
    vectors: Reals,
    penalties: Reals,
    products: Reals,
    terms: Reals,
    packed: PackedCentroids,
    labels: NDArray[np.int32],
    squares: Reals,
) -> int:
    """Measure centroids in the order of their estimates. Return how many were measured."""
    count, mask = len(vectors), packed.mask
    keys = new_keys(count)
    measured = 0
    for i in range(len(rows)):
        fill_keys(products[i], terms[i, 0], terms[i, 1], packed, keys)
        error = np.sqrt(terms[i, 2]) + packed.rounding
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
            square = safe_squared_distance(rows[i], vectors[j])
            measured += 1
            score = square + penalties[j]
            if score < best or (score == best and j < labels[i]):
                best, labels[i], squares[i] = score, j, square
                # By the triangle inequality, a better centroid's estimate is below this. The
                # constant covers squares that underflow.
                limit = (np.sqrt(best) + error) ** 2 * 1.0001 + 1e-30
    return measured


def second_nearest(
    rows: Reals, vectors: Reals, own: NDArray[np.integer], bias: Reals | None = None
) -> tuple[Integers, Reals]:
    """For each row the vector that would win it but for its `own`, and the squared distance.

    There must be two vectors at least.
    """
    others, squares = np.empty(len(rows), np.int64), np.empty(len(rows))
    centre = robust_centre(vectors)
    centred = vectors - centre
    unit = float(np.abs(centred).max()) or 1.0  # so that no square leaves float32's range
    matrix = np.ascontiguousarray(centred.T / unit, np.float32)
    halves = np.square(matrix).sum(axis=0) / 2
    if bias is not None:
        halves -= (bias / unit / unit / 2).astype(np.float32)
    for tile in spans(len(rows), tile_rows(*matrix.shape)):
        scores = multiply(((rows[tile] - centre) / unit).astype(np.float32, copy=False), matrix)
        np.subtract(halves, scores, out=scores)
        scores[np.arange(len(scores)), own[tile]] = np.inf
        others[tile] = scores.argmin(axis=1)
        squares[tile] = squared_lengths(rows[tile] - vectors[others[tile]])
    return others, squares


def nearest_others(vectors: Reals, count: int) -> tuple[Integers, Reals]:
    """(k, count): each vector's nearest others, nearest first, and the squared distances."""
    count = min(count, len(vectors) - 1)
    others, squares = np.empty((len(vectors), count), np.int64), np.empty((len(vectors), count))
    centred = vectors.astype(np.float64) - robust_centre(vectors)
    matrix, halves = np.ascontiguousarray(centred.T), squared_lengths(centred) / 2

    def fill(tile: slice) -> None:
        scores = halves - multiply(centred[tile], matrix)
        np.fill_diagonal(scores[:, tile], np.inf)
        for rank in range(count):
            others[tile, rank] = best = scores.argmin(axis=1)
            squares[tile, rank] = squared_lengths(centred[tile] - centred[best])
            scores[np.arange(len(best)), best] = np.inf

    parallel_map(
        fill, spans(len(vectors), min(tile_rows(*matrix.shape), _TILE_SCORES // len(vectors) + 1))
    )
    return others, squares


def closest_others(vectors: Reals) -> tuple[Integers, Reals]:
    """For each centroid the closest other one, and the squared distance to it."""
    if len(vectors) == 1:
        return np.zeros(1, np.int64), np.full(1, np.inf)
    others, squares = nearest_others(vectors, 1)
    return others[:, 0], squares[:, 0]


def squared_lengths(rows: Reals) -> Reals:
    """In float64, where none overflows."""
    return np.einsum("ij,ij->i", rows, rows, dtype=np.float64)
