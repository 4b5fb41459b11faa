"""Squared Euclidean distances between all pairs of two sets of rows, from one matrix product."""

from collections.abc import Callable
from typing import Any

import numpy as np

from unsupervised_core.types import Doubles, Floats


class PairwiseDistances:
    """Distances to fixed targets, computed in float64, which keeps tight clusters apart."""

    def __init__(self, targets: Floats, multiply: Callable[[Any, Any], Any] = np.matmul) -> None:
        # A median removes an offset and, unlike a mean, ignores an outlier.
        self._centre = np.median(targets[:: 1 + len(targets) // 16].astype(np.float64), axis=0)
        centred = targets - self._centre
        self._norms = np.einsum("ij,ij->i", centred, centred)
        self._weights, self._multiply = np.ascontiguousarray(-2 * centred.T), multiply

    def squares(self, rows: Floats) -> Doubles:
        """(rows, targets) squared distances, which rounding may leave a little below zero."""
        centred = rows - self._centre
        squares = self._multiply(centred, self._weights)
        squares += self._norms
        squares += np.einsum("ij,ij->i", centred, centred)[:, None]
        return squares
