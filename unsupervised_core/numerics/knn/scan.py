"""Search a shard cell by cell: each cell meets all the queries that probe it in one product.

The product only rules rows out. What it cannot is measured in float32, so its precision decides the
speed and not the distances.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.numerics import int8
from unsupervised_core.numerics.compiled import kernel
from unsupervised_core.numerics.knn import heaps
from unsupervised_core.numerics.knn.records import (
    VACANT,
    Bearings,
    Nearest,
    Places,
    Queries,
    Shard,
)
from unsupervised_core.numerics.knn.rounding import (
    TILE,
    TRUSTED_ERROR,
    Rounded,
    Signposts,
    Targets,
    grid_for,
    round_rows,
)
from unsupervised_core.numerics.threads import each, spans
from unsupervised_core.types import Floats, Integers

# Distances from a batch of queries to the centroids. A larger batch makes taller products.
_BATCH_DISTANCES = 12 << 20
_BATCH_ROWS = 1 << 14


@dataclass(frozen=True)
class _Batch:
    queries: Queries
    rounded: Rounded
    to_cells: Floats  # (q, cells), NaN once probed
    closest: Floats  # (q,)
    nearest: Nearest


class CellSearch:
    """Finds the k nearest rows among the cells that a query probes."""

    def __init__(self, shard: Shard, k: int, exact: bool) -> None:
        self._shard, self._k = shard, k
        self._grid = grid_for(shard.vectors)
        self._signposts = Signposts.of(shard.centroids, self._grid)
        self._cells = [slice(*ends) for ends in zip(shard.starts[:-1], shard.stops(k), strict=True)]
        groups = each(self._lay_out, spans(len(self._cells), 32))
        self._targets = [targets for group in groups for targets in group]
        # Rounding errors point every way, so little of their length lies along a distance: this
        # is three standard deviations, and what they add at right angles while they are trusted.
        likely = 2.1 / np.sqrt(shard.vectors.shape[1]) + TRUSTED_ERROR / 4
        self._caution = 1.0 if exact else min(1.0, likely)

    def at_home(self, queries: Queries, reach: float) -> tuple[Nearest, Bearings]:
        """Probe each query's nearest cell, and then the cells within its reach."""
        nearest = Nearest.within(np.full(len(queries), np.inf, np.float32), self._k)
        closest, scales = np.empty((2, len(queries)), np.float32)

        def search(part: slice) -> None:
            batch, labels = self._batch(queries[part], nearest[part])
            self._probe_first(batch, labels)
            closest[part], scales[part] = batch.closest, batch.nearest.radii
            if reach > 0:
                leeway = Bearings(closest[part], scales[part]).leeway(reach)
                self._probe(batch, *_within(batch.to_cells, batch.closest + leeway))

        each(search, self._parts(len(queries)))
        return nearest, Bearings(closest, scales)

    def visit(self, queries: Queries, limits: Floats, bounds: Floats) -> Nearest:
        """Probe the cells whose centroids lie within `limits`, for rows within `bounds`."""
        nearest = Nearest.within(bounds, self._k)

        def search(part: slice) -> None:
            batch, _ = self._batch(queries[part], nearest[part])
            self._probe(batch, *_within(batch.to_cells, limits[part].copy()))

        each(search, self._parts(len(queries)))
        return nearest

    def distances_to_cells(self, vectors: Floats) -> Floats:
        """The (q, cells) distances that decide which cells a query probes."""
        return self._signposts.distances(vectors, round_rows(vectors, self._grid))[0]

    def _lay_out(self, group: slice) -> list[Targets]:
        vectors = self._shard.vectors
        return [Targets.of(round_rows(vectors[cell], self._grid)) for cell in self._cells[group]]

    def _parts(self, count: int) -> list[slice]:
        most = min(_BATCH_ROWS, 1 + _BATCH_DISTANCES // len(self._cells))
        parts = -(-count // most)
        parts += parts % 2  # an even number of equal parts keeps two threads busy to the end
        return spans(count, max(256, -(-count // max(1, parts))))

    def _batch(self, queries: Queries, nearest: Nearest) -> tuple[_Batch, Places]:
        rounded = round_rows(queries.vectors, self._grid)
        to_cells, labels = self._signposts.distances(queries.vectors, rounded)
        closest = to_cells[np.arange(len(queries)), labels]
        return _Batch(queries, rounded, to_cells, closest, nearest), labels

    def _probe_first(self, batch: _Batch, labels: NDArray[Any]) -> None:
        """Probe the nearest cells until each query has k rows or has seen them all."""
        who = np.arange(len(labels), dtype=np.int32)
        for remaining in reversed(range(len(self._cells))):
            order = np.argsort(labels, kind="stable")
            starts = np.searchsorted(labels[order], np.arange(len(self._cells) + 1))
            self._probe(batch, starts, who[order])
            batch.to_cells[who, labels] = np.nan
            who = who[batch.nearest.places[who, 0] == VACANT]
            if not (len(who) and remaining):
                return
            labels = np.nanargmin(np.minimum(batch.to_cells[who], np.finfo(np.float32).max), axis=1)

    def _probe(self, batch: _Batch, starts: Integers, who: Places) -> None:
        for cell, (start, stop) in enumerate(pairwise(starts.tolist())):
            if stop > start and (width := len(self._targets[cell].halves)):
                step = max(256, TILE // width)
                for at in range(start, stop, step):
                    self._scan(batch, cell, who[at : min(stop, at + step)])

    def _scan(self, batch: _Batch, cell: int, who: Places) -> None:
        targets, rounded, per_step = self._targets[cell], batch.rounded, 1 / self._grid.step
        parted, (norms, slacks) = np.empty_like(who), np.empty((2, len(who)))
        codes = np.empty((len(who), rounded.codes.shape[1]), np.uint8)
        kept = _gather(
            who,
            rounded.codes,
            rounded.norms,
            rounded.errors,
            batch.nearest.distances,
            batch.closest,
            targets.error,
            per_step,
            self._caution,
            parted,
            codes,
            norms,
            slacks,
        )
        if kept:
            products = int8.multiply(codes[:kept], targets.weights)
            self._sift(
                batch, cell, products, targets.halves, parted[:kept], norms, slacks, per_step
            )
        if kept < len(who):
            self._scan_in_floats(batch, cell, parted[kept:])

    def _scan_in_floats(self, batch: _Batch, cell: int, who: Places) -> None:
        rows = self._shard.vectors[self._cells[cell]]
        centre = self._shard.centroids[cell]
        with np.errstate(over="ignore", invalid="ignore"):
            left, right = batch.queries.vectors[who] - centre, rows - centre
            products = int8.multiply(left, np.ascontiguousarray(right.T))
            # Shorter norms make up for the worst rounding of the product; NaN rules nothing out.
            shrink = 1 - (rows.shape[1] + 8) * np.finfo(np.float32).eps
            norms, squares = (np.einsum("ij,ij->i", side, side) * shrink for side in (left, right))
            norms[norms > 1e37], squares[squares > 1e37] = np.nan, np.nan
        slacks = np.zeros(len(who))
        self._sift(batch, cell, products, squares / 2, who, norms.astype(np.float64), slacks, 1.0)

    def _sift(self, batch: _Batch, cell: int, *rough: Any) -> None:
        queries, shard, nearest = batch.queries, self._shard, batch.nearest
        heaps.sift(
            *rough,
            queries.vectors,
            queries.keys,
            shard.vectors,
            shard.keys,
            self._cells[cell].start,
            nearest.distances,
            nearest.places,
        )


@kernel
def _within(to_cells: Floats, limits: Floats) -> tuple[Integers, Places]:
    """The queries that probe each cell: those of cell c are who[starts[c] : starts[c + 1]]."""
    counts = np.zeros(to_cells.shape[1], np.int32)
    for query in range(to_cells.shape[0]):
        limit = limits[query]
        for cell in range(to_cells.shape[1]):
            counts[cell] += to_cells[query, cell] <= limit
    starts = np.zeros(len(counts) + 1, np.int64)
    starts[1:] = np.cumsum(counts)
    who, ends = np.empty(starts[-1], np.int32), starts[:-1].copy()
    for query in range(to_cells.shape[0]):
        limit = limits[query]
        for cell in range(to_cells.shape[1]):
            if to_cells[query, cell] <= limit:
                who[ends[cell]] = query
                ends[cell] += 1
    return starts, who


@kernel
def _gather(
    who: Places,
    all_codes: int8.Codes,
    all_norms: NDArray[np.float64],
    errors: NDArray[np.float64],
    distances: Floats,
    closest: Floats,
    cell_error: float,
    per_step: float,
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
        if error <= TRUSTED_ERROR * radius * per_step and error < np.inf:
            parted[kept], norms[kept], slacks[kept] = query, all_norms[query], caution * error
            for j in range(codes.shape[1]):
                codes[kept, j] = all_codes[query, j]
            kept += 1
        else:
            parted[len(who) - 1 - (at - kept)] = query
    return kept
