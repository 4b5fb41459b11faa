"""Search one shard as an inverted file, or IVF index (Jégou, Douze and Schmid, 2011).

A query is compared with the centroids of all the shard's cells, and scans the nearest cell. What it
finds there sets how far it probes (see `probe_radius`), and it marks the cells within that range in
a bit mask. The search then goes cell by cell and not query by query, so that each cell is compared
with all the queries that marked it in one matrix product (see `scan`).
"""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.neighbors.kernels.heaps import EMPTY, NeighborHeaps
from unsupervised_core.neighbors.kernels.probe_radius import ProbeRanges
from unsupervised_core.neighbors.kernels.quantization import (
    CentroidDistances,
    QuantizedCentroids,
    QuantizedRows,
    grid_for,
    quantize,
)
from unsupervised_core.neighbors.kernels.scan import CellScanner, ScanState
from unsupervised_core.neighbors.kernels.shard import Positions, QueryBatch, Shard
from unsupervised_core.numerics.compiled import kernel
from unsupervised_core.numerics.threads import parallel_map, spans
from unsupervised_core.types import Floats, Integers

ProbeMask: TypeAlias = NDArray[np.uint8]  # (cells, q / 8) one bit for each query that probes a cell

# The most distances to centroids, and the most queries, in one batch. Larger batches make taller
# matrix products, which are faster.
_BATCH_DISTANCES, _BATCH_QUERIES = 8 << 20, 1 << 14
_OWN_ROWS_BATCH = 1024  # a multiple of 8, so that no two threads write to one byte of the mask
_BLOCKS = 8  # of cells. Half as many threads can work at once; more would shorten the products.


class IVFSearch:
    """Finds the k nearest rows of a shard, among the cells that a query probes.

    In the arrays `to_cells` of distances to the centroids, NaN marks a cell that is not to be
    probed, since it fails every comparison.
    """

    def __init__(self, shard: Shard, k: int, exact: bool) -> None:
        self.shard, self._k, self._exact, self._cell_count = shard, k, exact, len(shard.centroids)
        self._grid = grid_for(shard.vectors)
        self._quantized = quantize(shard.vectors, self._grid)
        self._centroids = QuantizedCentroids(shard.centroids, self._grid)
        self._scanner = CellScanner(shard, self._quantized, self._grid.step, k)

    def exactly(self) -> IVFSearch:
        """The same search, but one that loses no row of a probed cell to rounding."""
        twin = copy(self)
        twin._exact = True
        return twin

    def search(self, queries: QueryBatch, probe_radius: float) -> tuple[NeighborHeaps, ProbeRanges]:
        """Search for queries that this shard owns, and work out how far each of them probes."""
        heaps = NeighborHeaps.unbounded(len(queries), self._k)
        ranges = ProbeRanges.unlimited(len(queries))

        def search(part: slice) -> None:
            state, rough = self._begin(queries[part], heaps[part])
            self._scan_first_cells(state, rough.distances, rough.labels)
            limits = _set_ranges(state, rough.distances, probe_radius, ranges[part])
            rough.distances[np.arange(len(limits)), rough.labels] = np.nan
            self._scan_within(state, rough, limits)

        parallel_map(search, self._batches(len(queries)))
        return heaps, ranges

    def search_own_rows(self, probe_radius: float) -> tuple[NeighborHeaps, ProbeRanges]:
        """As `search`, for all of the shard's rows. A measured pair goes into both rows' heaps."""
        shard, rows = self.shard, len(self.shard.keys)
        heaps, ranges = NeighborHeaps.unbounded(rows, self._k), ProbeRanges.unlimited(rows)
        queries, cells = shard.as_queries(), shard.cells_of(np.arange(rows))
        mask = self._empty_mask(rows)

        def mark_cells(part: slice) -> None:
            state, rough = self._begin(queries[part], heaps[part], self._quantized[part])
            own, to_cells = cells[part], rough.distances
            self._scan_first_cells(state, to_cells, own)
            limits = _set_ranges(state, to_cells, probe_radius, ranges[part])
            if probe_radius == np.inf:  # All pairs of cells meet, so one direction is enough.
                to_cells[np.arange(self._cell_count) < own[:, None]] = np.nan
            to_cells[np.arange(len(own)), own] = np.nan
            # A surplus copy that has found k others at distance 0 can neither gain nor give.
            limits[(shard.copies[part] > self._k) & (state.heaps.bounds == 0)] = -1
            _mark(to_cells, limits, mask, part.start)

        parallel_map(mark_cells, spans(rows, _OWN_ROWS_BATCH))
        state = ScanState(queries, self._quantized, ranges.closest, heaps, self._exact, heaps)
        blocks = spans(self._cell_count, max(16, -(-self._cell_count // _BLOCKS)))

        def scan_pair(pair: tuple[int, int]) -> None:
            for scanned, asking in dict.fromkeys([pair, pair[::-1]]):
                which = slice(shard.starts[blocks[asking].start], shard.starts[blocks[asking].stop])
                self._scan_marked(state, mask, blocks[scanned], which)

        for pairs in _round_robin(len(blocks)):
            parallel_map(scan_pair, pairs)
        return heaps, ranges

    def search_within(self, queries: QueryBatch, limits: Floats, bounds: Floats) -> NeighborHeaps:
        """Search for queries that bring their ranges along from the shards that own them.

        A query probes the cells whose centroids lie within its limit, for rows within its bound.
        """
        heaps = NeighborHeaps.within(bounds, self._k)

        def search(part: slice) -> None:
            self._scan_within(*self._begin(queries[part], heaps[part]), limits[part].copy())

        parallel_map(search, self._batches(len(queries)))
        return heaps

    def search_both_ways(
        self, queries: QueryBatch, limits: Floats, bounds: Floats, row_bounds: Floats
    ) -> tuple[NeighborHeaps, NeighborHeaps]:
        """As `search_within`, and also for each row of the shard, the queries within its bound."""
        heaps, row_heaps = (NeighborHeaps.within(it, self._k) for it in (bounds, row_bounds))
        state, rough = self._begin(queries, heaps)
        self._scan_within(replace(state, row_heaps=row_heaps), rough, limits.copy())
        return heaps, row_heaps

    def ranges_for(self, queries: QueryBatch, scales: Floats, probe_radius: float) -> ProbeRanges:
        """How far queries would probe if their first cells gave them these scales."""
        ranges = ProbeRanges.unlimited(len(queries))
        for part in self._batches(len(queries)):
            state, rough = self._begin(queries[part], NeighborHeaps.within(scales[part], 1))
            _set_ranges(state, rough.distances, probe_radius, ranges[part])
        return ranges

    def to_cells(self, vectors: Floats) -> Floats:
        """The (q, cells) distances to the centroids, which decide the cells that a query probes."""
        return self._centroids.measure(vectors).distances

    def to_cells_and_scales(self, positions: Integers) -> tuple[Floats, Floats]:
        """`to_cells` and the scales of some of the shard's rows, as `search_own_rows` has them."""
        queries, quantized = self.shard.as_queries(positions), self._quantized[positions]
        state, rough = self._begin(
            queries, NeighborHeaps.unbounded(len(queries), self._k), quantized
        )
        self._scan_first_cells(state, rough.distances, self.shard.cells_of(positions))
        return rough.distances, state.heaps.bounds

    def _batches(self, queries: int) -> list[slice]:
        count = -(-queries // min(_BATCH_QUERIES, 1 + _BATCH_DISTANCES // self._cell_count))
        count += count % 2  # an even number of equal batches keeps two threads busy to the end
        return spans(queries, max(256, -(-queries // max(1, count))))

    def _begin(
        self, queries: QueryBatch, heaps: NeighborHeaps, quantized: QuantizedRows | None = None
    ) -> tuple[ScanState, CentroidDistances]:
        quantized = quantized or quantize(queries.vectors, self._grid)
        rough = self._centroids.measure(queries.vectors, quantized)
        return ScanState(queries, quantized, rough.closest, heaps, self._exact), rough

    def _empty_mask(self, queries: int) -> ProbeMask:
        return np.zeros((self._cell_count, -(-queries // 8)), np.uint8)

    def _scan_first_cells(self, state: ScanState, to_cells: Floats, cells: NDArray[Any]) -> None:
        """Scan one cell for each query, then its nearest until it has k rows or has seen all."""
        which = np.arange(len(cells), dtype=np.int32)
        self._scan_one_each(state, which, cells)
        which = which[state.heaps.positions[:, 0] == EMPTY]
        for next_cells in (
            np.argsort(to_cells[which], axis=1, kind="stable").T if len(which) else ()
        ):
            short = state.heaps.positions[which, 0] == EMPTY
            if not short.any():
                return
            self._scan_one_each(state, which[short], next_cells[short])

    def _scan_one_each(self, state: ScanState, which: Positions, cells: NDArray[Any]) -> None:
        """Scan the cell `cells[i]` for the query `which[i]`."""
        order = np.argsort(cells, kind="stable")
        distinct, starts = np.unique(cells[order], return_index=True)
        for cell, ends in zip(distinct.tolist(), pairwise([*starts, len(which)]), strict=True):
            self._scanner.scan(state, cell, which[order[slice(*ends)]])

    def _scan_within(self, state: ScanState, rough: CentroidDistances, limits: Floats) -> None:
        shard, cell_bounds = self.shard, np.zeros(self._cell_count, np.float32)
        if state.row_heaps:
            cell_bounds = np.maximum.reduceat(state.row_heaps.bounds, shard.starts[:-1])
        bounds = state.heaps.bounds.copy()
        _rule_out_cells(rough.distances, rough.slacks, shard.radii, bounds, cell_bounds)
        mask = self._empty_mask(len(limits))
        _mark(rough.distances, limits, mask, 0)
        self._scan_marked(state, mask, slice(0, self._cell_count), slice(0, len(limits)))

    def _scan_marked(self, state: ScanState, mask: ProbeMask, cells: slice, queries: slice) -> None:
        which = np.empty(queries.stop - queries.start + 1, np.int32)
        for cell in range(cells.start, cells.stop):
            if count := _list_marked(mask[cell], queries.start, queries.stop, which):
                self._scanner.scan(state, cell, which[:count])


def _round_robin(blocks: int) -> Iterator[list[tuple[int, int]]]:
    """Every pair of blocks, a block with itself included, in rounds that have no block twice.

    Scanning a pair changes only its two blocks' heaps. So the threads of one round need no lock,
    and the result does not depend on their number.
    """
    yield [(block, block) for block in range(blocks)]
    rounds = blocks + blocks % 2 - 1
    for turn in range(rounds):
        pairs = [((turn + at) % rounds, (turn - at) % rounds) for at in range(1, rounds // 2 + 1)]
        yield pairs + [(turn, rounds)] * (rounds < blocks)


def _set_ranges(state: ScanState, to_cells: Floats, radius: float, ranges: ProbeRanges) -> Floats:
    """Fill in the ranges of queries that have scanned their first cells, and return the limits."""
    ranges.closest[:] = state.closest
    if radius < np.inf:
        widest = state.heaps.bounds * np.float32(radius)
        _solve_max_gaps(to_cells, state.closest, widest, ranges.max_gaps)
    return ranges.limits


@kernel
def _solve_max_gaps(to_cells: Floats, closest: Floats, widest: Floats, max_gaps: Floats) -> None:
    """`probe_radius.max_gap` for many queries, by bisection, which unlike sorting vectorises."""
    for query in range(len(closest)):
        low, high = np.float32(0), widest[query]
        for _ in range(10 if high < np.inf else 0):
            gap = np.float32(0.5) * (low + high)
            limit, rank = closest[query] + gap, np.int32(0)
            for cell in range(to_cells.shape[1]):
                rank = np.int32(rank + (to_cells[query, cell] < limit))
            if gap * np.sqrt(1.0 + rank) <= widest[query]:
                low = gap
            else:
                high = gap
        max_gaps[query] = high


@kernel
def _mark(to_cells: Floats, limits: Floats, mask: ProbeMask, first: int) -> None:
    """Set the bits of the cells within each query's limit. The queries start at number `first`."""
    for query in range(to_cells.shape[0]):
        limit, byte, bit = limits[query], (first + query) >> 3, 1 << ((first + query) & 7)
        for cell in range(to_cells.shape[1]):
            if to_cells[query, cell] <= limit:
                mask[cell, byte] |= bit


@kernel
def _list_marked(mask: ProbeMask, start: int, stop: int, which: Positions) -> int:
    """Write the queries from `start` to `stop` that probe one cell, and return their number."""
    count = 0
    for byte in range(start >> 3, (stop + 7) >> 3):
        if mask[byte]:
            for query in range(max(start, 8 * byte), min(stop, 8 * byte + 8)):
                which[count] = query
                count += (mask[byte] >> (query & 7)) & 1
    return count


@kernel
def _rule_out_cells(
    to_cells: Floats, slacks: Floats, radii: Floats, bounds: Floats, cell_bounds: Floats
) -> None:
    """Put NaN for the cells that lie wholly beyond the query's bound and their rows' bounds."""
    for query in range(to_cells.shape[0]):
        slack, bound = slacks[query], bounds[query]
        for cell in range(to_cells.shape[1]):
            farthest = (radii[cell] + max(bound, cell_bounds[cell]) + slack) * np.float32(1.0001)
            found = to_cells[query, cell]
            to_cells[query, cell] = np.float32(np.nan) if found > farthest else found
