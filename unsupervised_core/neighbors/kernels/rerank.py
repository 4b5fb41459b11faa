"""Kernels that turn a rough product into true neighbours."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.neighbors.kernels.heaps import distance, holds, push
from unsupervised_core.neighbors.kernels.records import Places
from unsupervised_core.numerics.compiled import kernel, row_kernel
from unsupervised_core.types import Floats, Integers

_ROUNDING = 1e-6  # covers the float32 arithmetic of the comparisons below


@kernel
def sift(
    products: NDArray[np.int32],
    halves: NDArray[np.int32],
    in_floats: bool,
    who: Places,
    norms: NDArray[np.float64],
    slacks: NDArray[np.float64],
    per_unit: float,
    mutual: bool,
    queries: Floats,
    own_keys: Integers,
    rows: Floats,
    keys: Integers,
    first: int,
    distances: Floats,
    places: Places,
    row_distances: Floats,
    row_places: Places,
) -> None:
    """Measure the rows of a cell that a rough product cannot rule out, and keep the nearest.

    In the product's units, norms[i] + 2 * (halves[j] - products[i, j]) is the rough squared
    distance from query who[i] to row first + j. Its root overshoots by at most slacks[i]. If
    `in_floats`, the first two arrays hold the bits of float32 values, which spares a second
    compilation. If `mutual`, each pair serves both of its ends: the last two arrays are the rows'
    heaps, which are the queries' too where the queries are the rows.
    """
    width, k = products.shape[1], distances.shape[1]
    real_products, real_halves = products.view(np.float32), halves.view(np.float32)
    scores = np.empty(width, np.float32)
    flags = np.zeros((width + 7) // 8 * 8, np.uint8)
    words = flags.view(np.uint64)
    row_slack = 0.0
    for i in range(len(who)):
        row_slack = max(row_slack, slacks[i])
    row_limits = np.empty(width, np.float32)
    for j in range(width):
        row_limits[j] = -np.inf
        if mutual:
            row_limits[j] = _limit(row_distances[first + j, 0] * per_unit + row_slack, 0.0)

    for i in range(len(who)):
        query: Any = np.int64(who[i])
        if in_floats:
            for j in range(width):
                scores[j] = real_halves[j] - real_products[i, j]
        else:
            for j in range(width):
                scores[j] = np.int32(halves[j] - products[i, j])
        limit = _limit(distances[query, 0] * per_unit + slacks[i], norms[i])
        half_norm = np.float32(norms[i] * (0.5 - _ROUNDING))
        # With no limit yet, the likeliest rows go first, and then rule out most of the others.
        cut = _score_of_rank(scores, k + 1) if limit == np.inf else limit
        while True:
            for j in range(width):
                flags[j] = not ((scores[j] > cut) & (scores[j] + half_norm > row_limits[j]))
            for word in range(len(words)):
                if not words[word]:
                    continue
                for j in range(8 * word, 8 * word + 8):
                    if not flags[j] or keys[first + j] == own_keys[query]:
                        continue
                    row = first + j
                    out = not (scores[j] > limit or holds(places, query, row))
                    back = mutual and not scores[j] + half_norm > row_limits[j]
                    back = back and not holds(row_places, row, query)
                    if not (out or back):
                        continue
                    found = distance(queries, query, rows, row)
                    if out and push(distances, places, query, found, row, keys):
                        limit = _limit(distances[query, 0] * per_unit + slacks[i], norms[i])
                    if back and push(row_distances, row_places, row, found, query, own_keys):
                        row_limits[j] = _limit(row_distances[row, 0] * per_unit + row_slack, 0.0)
            if not cut < limit:
                break
            cut = limit


@row_kernel
def _limit(radius: float, norm: float) -> np.float32:
    """The highest score of a row within this radius."""
    return np.float32((radius * radius * (1 + _ROUNDING) - norm * (1 - _ROUNDING)) / 2 + 1e-35)


@row_kernel
def _score_of_rank(scores: Floats, rank: int) -> Any:
    """A score that a few more than `rank` stay within. Counting vectorises; selecting does not."""
    low = high = scores[0]
    for score in scores:
        low, high = min(low, score), max(high, score)
    for _ in range(10):
        middle = np.float32(0.5) * (low + high)
        within = np.int32(0)
        for j in range(len(scores)):
            within = np.int32(within + (scores[j] <= middle))
        if within < rank:
            low = middle
        else:
            high = middle
            if within <= rank + 1:
                break
    return high
