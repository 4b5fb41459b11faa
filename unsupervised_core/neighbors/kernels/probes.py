"""Compare queries with the rows of one cell, in one product.

The product only rules rows out. What it cannot is measured in float32, so its precision decides the
speed and not the distances.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.neighbors.kernels.quantization import TILE, TRUSTED_ERROR, Rounded, Targets
from unsupervised_core.neighbors.kernels.records import Nearest, Places, Queries, Shard
from unsupervised_core.neighbors.kernels.rerank import sift
from unsupervised_core.numerics import int8
from unsupervised_core.numerics.compiled import kernel
from unsupervised_core.numerics.threads import each, spans
from unsupervised_core.types import Floats


@dataclass(frozen=True)
class Batch:
    """Queries on their way through a shard."""

    queries: Queries
    rounded: Rounded
    closest: Floats  # (q,) the distance to the nearest centroid
    nearest: Nearest
    exact: bool  # whether to allow for the worst rounding, and not just for the likely
    back: Nearest | None = None  # the heaps of the shard's rows, if the queries are offered to them


class Prober:
    """A shard's cells, ready to be probed."""

    def __init__(self, shard: Shard, rounded: Rounded, step: float, k: int) -> None:
        self._shard, self._per_step = shard, 1 / step
        self._cells = [slice(*ends) for ends in zip(shard.starts[:-1], shard.stops(k), strict=True)]
        self._targets = each(lambda cell: Targets.of(rounded[cell]), self._cells)
        # Rounding errors point every way, so little of their length lies along a distance: this
        # is three standard deviations, and what they add at right angles while they are trusted.
        self._caution = min(1.0, 2.1 / np.sqrt(shard.vectors.shape[1]) + TRUSTED_ERROR / 4)

    def probe(self, batch: Batch, cell: int, who: Places) -> None:
        """Offer a cell's rows to some queries."""
        if width := len(self._targets[cell].halves):
            for tile in spans(len(who), max(256, TILE // width)):
                doubtful = self._in_8_bits(batch, cell, who[tile])
                if len(doubtful):
                    self._in_floats(batch, cell, doubtful)

    def _in_8_bits(self, batch: Batch, cell: int, who: Places) -> Places:
        """Serve the queries whose errors are small beside their distances. Return the others."""
        targets, rounded = self._targets[cell], batch.rounded
        parted, norms, slacks = np.empty_like(who), np.empty(len(who)), np.empty(len(who))
        codes = np.empty((len(who), rounded.codes.shape[1]), np.uint8)
        given = who, rounded.codes, rounded.norms, rounded.errors
        radii = batch.nearest.distances, batch.closest, TRUSTED_ERROR * self._per_step
        caution = 1.0 if batch.exact else self._caution
        kept = _gather(*given, *radii, targets.error, caution, parted, codes, norms, slacks)
        if kept:
            products = int8.multiply(codes[:kept], targets.weights)
            rough = products, targets.halves, False, parted[:kept], norms, slacks, self._per_step
            self._sift(batch, cell, rough)
        return parted[kept:]

    def _in_floats(self, batch: Batch, cell: int, who: Places) -> None:
        rows, centre = self._shard.vectors[self._cells[cell]], self._shard.centroids[cell]
        with np.errstate(over="ignore", invalid="ignore"):
            left, right = batch.queries.vectors[who] - centre, rows - centre
            products = int8.multiply(left, np.ascontiguousarray(right.T))
            # Shorter norms make up for the worst rounding of the product; NaN rules nothing out.
            shrink = 1 - (rows.shape[1] + 8) * np.finfo(np.float32).eps
            norms, squares = (np.einsum("ij,ij->i", side, side) * shrink for side in (left, right))
            norms[norms > 1e37], squares[squares > 1e37] = np.nan, np.nan
        bits = products.view(np.int32), (squares / 2).view(np.int32)
        rough = *bits, True, who, norms.astype(np.float64), np.zeros(len(who)), 1.0
        self._sift(batch, cell, rough)

    def _sift(self, batch: Batch, cell: int, rough: tuple[Any, ...]) -> None:
        queries, shard, nearest = batch.queries, self._shard, batch.nearest
        rows = shard.vectors, shard.keys, self._cells[cell].start
        mutual, back = batch.back is not None, batch.back or nearest
        heaps = nearest.distances, nearest.places, back.distances, back.places
        arguments: tuple[Any, ...] = (*rough, mutual, queries.vectors, queries.keys, *rows, *heaps)
        sift(*arguments)


@kernel
def _gather(
    who: Places,
    all_codes: int8.Codes,
    all_norms: NDArray[np.float64],
    errors: NDArray[np.float64],
    distances: Floats,
    closest: Floats,
    trust: float,
    cell_error: float,
    caution: float,
    parted: Places,
    codes: int8.Codes,
    norms: NDArray[np.float64],
    slacks: NDArray[np.float64],
) -> int:
    """Put the queries that 8 bits serve before those that need floats. Collect and count them."""
    kept = 0
    for at in range(len(who)):
        query = who[at]
        error = errors[query] + cell_error
        radius = distances[query, 0] if distances[query, 0] < np.inf else closest[query]
        if error <= trust * radius and error < np.inf:
            parted[kept], norms[kept], slacks[kept] = query, all_norms[query], caution * error
            source, target = all_codes[query], codes[kept]
            for j in range(len(source)):
                target[j] = source[j]
            kept += 1
        else:
            parted[len(who) - 1 - (at - kept)] = query
    return kept
