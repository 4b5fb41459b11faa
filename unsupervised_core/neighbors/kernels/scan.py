"""Scan the stored codes of some cells in one call. For few queries, NumPy's calls cost most."""

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.numerics.compiled import kernel
from unsupervised_core.types import Doubles, Floats, Integers


@kernel
def scan_cells(
    points: Floats,
    asks: Integers,
    centroids: Floats,
    starts: Integers,
    keys: Integers,
    values: NDArray[np.int8],
    scales: Floats,
    is_eligible: NDArray[np.bool_],
    error: float,
    best_keys: Integers,
    best_bounds: Doubles,
) -> None:
    """Insert rows into each query's sorted list, by the bounds of `ResidualCodes.lower_bounds`.

    `asks` has rows of (cell, query). `error` is the steps by which a code may be off.
    """
    dims, last = values.shape[1], best_keys.shape[1] - 1
    offset, direction = np.empty(dims), np.empty(dims, np.float32)
    for cell, query in asks:
        for j in range(dims):
            offset[j] = np.float64(points[query, j]) - centroids[cell, j]
        length = np.sqrt((offset * offset).sum())
        for j in range(dims):
            direction[j] = offset[j] / length if length > 0 else 0
        own_keys, bounds = best_keys[query], best_bounds[query]
        for row in range(starts[cell], starts[cell + 1]):
            product = norm = np.float32(0)
            for j in range(dims):
                value = np.float32(values[row, j])
                product += value * direction[j]
                norm += value * value
            scale = np.float64(scales[row])
            square = (length - 2 * scale * product) * length + scale**2 * (norm - dims / 4)
            entry = max(np.sqrt(max(square, 0)) - scale * error, 0), keys[row]
            if is_eligible[row] and entry < (bounds[last], own_keys[last]):
                at = last
                while at and entry < (bounds[at - 1], own_keys[at - 1]):
                    bounds[at], own_keys[at] = bounds[at - 1], own_keys[at - 1]
                    at -= 1
                bounds[at], own_keys[at] = entry
