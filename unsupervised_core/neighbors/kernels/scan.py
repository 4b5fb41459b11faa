"""Scan one cell for all the queries that probe it: filter by one matrix product, then rerank.

The product gives approximate distances with a bound on their error. A row that, for all that
error, cannot beat a query's kth nearest is ruled out. The few others are measured in float32 and
pushed into the query's heap. So the product's precision decides the speed, and never a reported
distance. The product is in 8 bits, or in float32 for a query whose rounding errors are large beside
its distances.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.neighbors.kernels.heaps import NeighborHeaps, distance, holds, push
from unsupervised_core.neighbors.kernels.quantization import (
    TILE,
    TRUSTED_ERROR,
    QuantizedRows,
    QuantizedTargets,
)
from unsupervised_core.neighbors.kernels.shard import Positions, QueryBatch, Shard
from unsupervised_core.numerics import int8
from unsupervised_core.numerics.compiled import kernel, row_kernel
from unsupervised_core.numerics.threads import parallel_map, spans
from unsupervised_core.types import Doubles, Floats, Integers

_ROUNDING = 1e-6  # covers the float32 arithmetic of the comparisons in `_rerank`


@dataclass(frozen=True)
class ScanState:
    """Queries that are searching a shard, and what they have found so far."""

    queries: QueryBatch
    quantized: QuantizedRows
    closest: Floats  # (q,) the distance to the nearest centroid
    heaps: NeighborHeaps
    exact: bool  # whether to allow for the worst rounding, and not just for the likely
    row_heaps: NeighborHeaps | None = None  # of the shard's rows, if the queries may enter those


class CellScanner:
    """A shard's cells, each laid out for the product."""

    def __init__(self, shard: Shard, quantized: QuantizedRows, step: float, k: int) -> None:
        self._shard, self._per_step = shard, 1 / step
        self._cells = [slice(*ends) for ends in zip(shard.starts[:-1], shard.stops(k), strict=True)]
        self._targets = parallel_map(lambda cell: QuantizedTargets.of(quantized[cell]), self._cells)
        # Rounding errors point every way, so only a share of their length lies along a distance.
        # This is three standard deviations of it, and what a trusted error adds at right angles.
        self._likely_share = min(1.0, 2.1 / np.sqrt(shard.vectors.shape[1]) + TRUSTED_ERROR / 4)

    def scan(self, state: ScanState, cell: int, which: Positions) -> None:
        """Compare the queries `which` with a cell's rows, and push the near ones into the heaps."""
        if width := len(self._targets[cell].halves):
            for tile in spans(len(which), max(256, TILE // width)):
                doubtful = self._scan_in_8_bits(state, cell, which[tile])
                if len(doubtful):
                    self._scan_in_floats(state, cell, doubtful)

    def _scan_in_8_bits(self, state: ScanState, cell: int, which: Positions) -> Positions:
        """Scan for the queries whose errors are small beside their distances. Return the others."""
        targets, quantized = self._targets[cell], state.quantized
        order, norms, slacks = np.empty_like(which), np.empty(len(which)), np.empty(len(which))
        codes = np.empty((len(which), quantized.codes.shape[1]), np.uint8)
        given = which, quantized.codes, quantized.norms, quantized.errors
        trust = state.heaps.distances, state.closest, TRUSTED_ERROR * self._per_step
        share = 1.0 if state.exact else self._likely_share
        kept = _gather_trusted(*given, *trust, targets.error, share, order, codes, norms, slacks)
        if kept:
            products = int8.multiply(codes[:kept], targets.weights)
            rough = products, targets.halves, False, order[:kept], norms, slacks, self._per_step
            self._rerank(state, cell, rough)
        return order[kept:]

    def _scan_in_floats(self, state: ScanState, cell: int, which: Positions) -> None:
        rows, centre = self._shard.vectors[self._cells[cell]], self._shard.centroids[cell]
        with np.errstate(over="ignore", invalid="ignore"):
            left, right = state.queries.vectors[which] - centre, rows - centre
            products = int8.multiply(left, np.ascontiguousarray(right.T))
            # Shorter norms make up for the worst rounding of the product; NaN rules nothing out.
            shrink = 1 - (rows.shape[1] + 8) * np.finfo(np.float32).eps
            norms, squares = (np.einsum("ij,ij->i", side, side) * shrink for side in (left, right))
            norms[norms > 1e37], squares[squares > 1e37] = np.nan, np.nan
        bits = products.view(np.int32), (squares / 2).view(np.int32)
        rough = *bits, True, which, norms.astype(np.float64), np.zeros(len(which)), 1.0
        self._rerank(state, cell, rough)

    def _rerank(self, state: ScanState, cell: int, rough: tuple[Any, ...]) -> None:
        """`rough` holds the first seven arguments of the kernel."""
        queries, shard, forward = state.queries, self._shard, state.heaps
        rows = shard.vectors, shard.keys, self._cells[cell].start
        mutual, reverse = state.row_heaps is not None, state.row_heaps or forward
        heaps = forward.distances, forward.positions, reverse.distances, reverse.positions
        arguments: tuple[Any, ...] = (*rough, mutual, queries.vectors, queries.keys, *rows, *heaps)
        _rerank(*arguments)


@kernel
def _gather_trusted(
    which: Positions,
    all_codes: int8.Codes,
    all_norms: Doubles,
    errors: Doubles,
    distances: Floats,
    closest: Floats,
    trust: float,
    cell_error: float,
    error_share: float,
    order: Positions,
    codes: int8.Codes,
    norms: Doubles,
    slacks: Doubles,
) -> int:
    """Order the queries for which 8 bits will do first. Copy their codes, and count them."""
    kept = 0
    for at in range(len(which)):
        query = which[at]
        error = errors[query] + cell_error
        bound = distances[query, 0] if distances[query, 0] < np.inf else closest[query]
        if error <= trust * bound and error < np.inf:
            order[kept], norms[kept], slacks[kept] = query, all_norms[query], error_share * error
            source, target = all_codes[query], codes[kept]
            for j in range(len(source)):
                target[j] = source[j]
            kept += 1
        else:
            order[len(which) - 1 - (at - kept)] = query
    return kept


@kernel
def _rerank(
    products: NDArray[np.int32],
    halves: NDArray[np.int32],
    in_floats: bool,
    which: Positions,
    norms: Doubles,
    slacks: Doubles,
    per_unit: float,
    mutual: bool,
    queries: Floats,
    query_keys: Integers,
    rows: Floats,
    keys: Integers,
    first: int,
    distances: Floats,
    positions: Positions,
    row_distances: Floats,
    row_positions: Positions,
) -> None:
    """Measure the rows of a cell that a rough product cannot rule out, and keep the nearest.

    In the product's units, `norms[i] + 2 * (halves[j] - products[i, j])` is the rough squared
    distance from the query `which[i]` to the row `first + j`. Its root is too large by at most
    `slacks[i]`. A row's *score* is the part in brackets. If `in_floats`, the first two arrays hold
    the bits of float32 values, which spares a second compilation. If `mutual`, a query is also
    pushed into the heaps of the rows that it is near to, which are the last two arrays.
    """
    width, k = products.shape[1], distances.shape[1]
    real_products, real_halves = products.view(np.float32), halves.view(np.float32)
    scores = np.empty(width, np.float32)
    flags = np.zeros((width + 7) // 8 * 8, np.uint8)
    words = flags.view(np.uint64)  # to skip eight ruled-out rows at a time
    row_slack = 0.0
    for i in range(len(which)):
        row_slack = max(row_slack, slacks[i])
    row_limits = np.empty(width, np.float32)
    for j in range(width):
        row_limits[j] = -np.inf
        if mutual:
            row_limits[j] = _limit(row_distances[first + j, 0] * per_unit + row_slack, 0.0)

    for i in range(len(which)):
        query: Any = np.int64(which[i])
        if in_floats:
            for j in range(width):
                scores[j] = real_halves[j] - real_products[i, j]
        else:
            for j in range(width):
                scores[j] = np.int32(halves[j] - products[i, j])
        limit = _limit(distances[query, 0] * per_unit + slacks[i], norms[i])
        half_norm = np.float32(norms[i] * (0.5 - _ROUNDING))
        # With no limit yet, the likeliest rows go first, and then rule forward most of the others.
        cut = _score_of_rank(scores, k + 1) if limit == np.inf else limit
        while True:
            for j in range(width):
                flags[j] = not ((scores[j] > cut) & (scores[j] + half_norm > row_limits[j]))
            for word in range(len(words)):
                if not words[word]:
                    continue
                for j in range(8 * word, 8 * word + 8):
                    if not flags[j] or keys[first + j] == query_keys[query]:
                        continue
                    row = first + j
                    forward = not (scores[j] > limit or holds(positions, query, row))
                    reverse = mutual and not scores[j] + half_norm > row_limits[j]
                    reverse = reverse and not holds(row_positions, row, query)
                    if not (forward or reverse):
                        continue
                    found = distance(queries, query, rows, row)
                    if forward and push(distances, positions, query, found, row, keys):
                        limit = _limit(distances[query, 0] * per_unit + slacks[i], norms[i])
                    if reverse and push(
                        row_distances, row_positions, row, found, query, query_keys
                    ):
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
