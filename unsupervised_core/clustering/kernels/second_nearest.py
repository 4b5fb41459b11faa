"""The centroids that come next: after a row's own, and beside another centroid."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.clustering.kernels.centroids import middle
from unsupervised_core.clustering.kernels.shortlist import tile_rows
from unsupervised_core.numerics.int8 import multiply
from unsupervised_core.numerics.threads import each, spans
from unsupervised_core.types import Integers, Reals

_MOST_SCORES = 2**22  # in one tile


def rivals(
    rows: Reals, vectors: Reals, own: NDArray[np.integer], bias: Reals | None = None
) -> tuple[Integers, Reals]:
    """For each row the least of `squared distance - bias` but its own, and that squared distance.

    There must be two vectors at least.
    """
    others, squares = np.empty(len(rows), np.int64), np.empty(len(rows))
    centre = middle(vectors)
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
    centred = vectors.astype(np.float64) - middle(vectors)
    matrix, halves = np.ascontiguousarray(centred.T), squared_lengths(centred) / 2

    def fill(tile: slice) -> None:
        scores = halves - multiply(centred[tile], matrix)
        np.fill_diagonal(scores[:, tile], np.inf)
        for place in range(count):
            others[tile, place] = best = scores.argmin(axis=1)
            squares[tile, place] = squared_lengths(centred[tile] - centred[best])
            scores[np.arange(len(best)), best] = np.inf

    each(fill, spans(len(vectors), min(tile_rows(*matrix.shape), _MOST_SCORES // len(vectors) + 1)))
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
