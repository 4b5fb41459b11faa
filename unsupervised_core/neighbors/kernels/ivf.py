"""The index of one shard: an inverted file (IVF) over 8-bit codes, and the searches in it.

As in Jegou, Douze and Schmid, "Product quantization for nearest neighbor search" (TPAMI 2011), the
rows are grouped into cells around k-means centroids, and a query probes only the `nprobe` cells
whose centroids are nearest. A cell meets all the queries that probe it in one 8-bit product. The
best candidates are then re-ranked in float32, so every reported distance is a true one.

No setting is tuned by hand. A sample of the queries is searched exactly, and `nprobe` is the least
number of cells that holds enough of the sample's true neighbours. The graph of the shard's own rows
starts from far fewer cells, and alternates NN-descent with further probes until the sample's recall
clears the target.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.neighbors.kernels import topk
from unsupervised_core.neighbors.kernels.cells import train_centroids
from unsupervised_core.neighbors.kernels.copies import Copies
from unsupervised_core.neighbors.kernels.nn_descent import descend
from unsupervised_core.neighbors.kernels.quantization import Grid, Quantized, Rows
from unsupervised_core.neighbors.kernels.recall import least_setting, lower_bound, recall_of
from unsupervised_core.neighbors.kernels.topk import (
    EMPTY,
    Block,
    Lists,
    Precision,
    distance,
    radius,
)
from unsupervised_core.numerics.compiled import kernel
from unsupervised_core.numerics.threads import parallel_map, spans
from unsupervised_core.types import Floats

CELL_ROWS = 256  # Smaller cells fit a query's surroundings better, but make narrower products.
CALIBRATION_ROWS = 512  # queries that are searched exactly, to choose `nprobe`
_SPARE = 4  # further entries of a list, from which re-ranking mends the codes' mistakes
_STORED_PROBES = 4  # each row's nearest cells that are kept from when its cell was chosen
# A round of NN-descent finds about two in three of the neighbours that the probes missed, and takes
# as long as a few more probes.
_DESCENT_GAIN, _DESCENT_PROBES = 3, 4
_MAX_PROBED_SHARE = 0.5  # of the cells. Beyond that, an exact search costs little more.
_BATCH_PROBES = 1 << 18  # (query, cell) pairs that a thread sorts by cell at once


@dataclass(frozen=True)
class Cells:
    """What training found. With the vectors, it makes the index again."""

    centroids: Floats  # (cells, d)
    probes: Rows  # (distinct rows, a few) each row's nearest cells, its own first


class IVF:
    """Lists name a row by its number in `vectors`, and equally near rows come in that order."""

    def __init__(self, vectors: Floats, seed: int, cells: Cells | None = None) -> None:
        self.vectors, self.copies, self._seed = vectors, Copies.find(vectors), seed
        distinct = np.flatnonzero(self.copies.ranks == 0).astype(np.int32)
        self._grid = Grid.fit(vectors, distinct)
        self._precision = Precision.of(self._grid, exact=False)
        rows = self._grid.quantize(vectors, distinct)
        if cells is None:
            count = max(1, len(distinct) // CELL_ROWS)
            self.centroids = train_centroids(self._grid, rows, self._shuffled(len(distinct)), count)
            cells = Cells(self.centroids, self.nearest_cells(rows, min(_STORED_PROBES, count)))
        self.cells, self.centroids = cells, cells.centroids

        # From here on, the distinct rows stand in the order of their cells.
        order = _argsort_cells(cells.probes[:, 0], len(self.centroids))
        self._rows = rows.take(order)
        self._probes = cells.probes[order]
        self._starts = np.searchsorted(self._probes[:, 0], np.arange(len(self.centroids) + 1))
        self._positions = np.empty(len(vectors), np.int32)
        self._positions[self._rows.rows] = np.arange(len(order))
        self._positions = self._positions[self.copies.first]
        self._blocks: dict[int, Block] = {}

    @property
    def labels(self) -> Rows:
        """The cell of each row."""
        return self._probes[self._positions, 0]

    @property
    def order(self) -> Rows:
        """The rows, cell by cell."""
        return _argsort_cells(self.labels, len(self.centroids)).astype(np.int32)

    def graph(self, k: int, recall: float) -> tuple[Lists, float]:
        """Each row's k nearest other rows, and their recall as measured on a sample."""
        lists, measured = None, 1.0
        if recall < 1:
            lists, measured = self._approximate_graph(k + 1, 1 - recall)
        if lists is None:
            lists, measured = self._exact(self._rows, k + 1, np.inf), 1.0
        self.copies.add_to(lists)
        graph = np.empty((len(self.vectors), k), np.int64)
        _leave_out_own_rows(lists, self._positions, graph)
        return graph, measured

    def search(self, vectors: Floats, k: int, misses: float) -> Lists:
        """The k nearest rows of each query, of which it may miss a share."""
        nprobe = np.inf
        if misses and len(vectors) > 2 * CALIBRATION_ROWS:
            sample = vectors[self._shuffled(len(vectors))[:CALIBRATION_ROWS]]
            truth = self._exact(self._grid.quantize(sample), k, np.inf)
            nprobe = least_setting(self.cell_ranks(sample, truth), misses)
        return self.search_cells(vectors, k, nprobe, np.inf)

    def search_cells(self, vectors: Floats, k: int, nprobe: float, radii: Any) -> Lists:
        """The k nearest rows within `radii` of each query, from its `nprobe` nearest cells."""
        queries, radii = self._grid.quantize(vectors), np.broadcast_to(radii, len(vectors))
        if nprobe <= _MAX_PROBED_SHARE * len(self.centroids):
            # A row at the very edge of the radius may seem to lie beyond it, in 8 bits.
            lists = topk.empty_lists(len(vectors), k + _SPARE, 1.03 * radii)
            self._probe(queries, self.nearest_cells(queries, max(1, int(nprobe))), lists)
            self._fill(queries, lists, k, radii)
        else:
            lists = self._exact(queries, k, radii)
        self.copies.add_to(lists)
        return lists[:, :k]

    def nearest_cells(self, queries: Quantized, count: int) -> Rows:
        return topk.rows_of(self._centroid_block.nearest(queries, count, self._precision))

    def cell_ranks(self, vectors: Floats, lists: Lists) -> Rows:
        """For each entry, how many cells its query must probe to reach it; 0 for an empty one."""
        rows = topk.rows_of(lists)
        cells = np.where(rows == EMPTY, EMPTY, self._probes[self._positions[rows], 0])
        queries, ranks = self._grid.quantize(vectors), np.zeros(rows.shape, np.int32)
        who = np.arange(len(rows), dtype=np.int32)
        block = self._centroid_block
        for tile, products in block.products(queries, who):
            _rank_cells(
                products,
                block.biases,
                queries,
                tile,
                block.candidates,
                cells,
                self._precision,
                ranks,
            )
        return ranks

    def _approximate_graph(self, width: int, misses: float) -> tuple[Lists | None, float]:
        """Lists that include the rows themselves, or None where an exact search is as cheap."""
        rows = self._rows
        sample = self._shuffled(len(rows.rows))[-CALIBRATION_ROWS:]
        truth = self._exact(rows.take(sample), width, np.inf)[:, 1:]
        ranks = self.cell_ranks(self.vectors[rows.rows[sample]], truth)

        def recalls() -> NDArray[np.float64]:
            found = topk.rerank(rows.take(sample), self.vectors, lists[sample])
            return recall_of(topk.distances_of(found[:, 1:width]), topk.distances_of(truth))

        lists, probes = topk.empty_lists(len(rows.rows), width + _SPARE), self._probes[:, :0]
        nprobe = max(2, least_setting(ranks, min(0.5, _DESCENT_GAIN * misses), standard_errors=0))
        should_descend = True
        while nprobe <= _MAX_PROBED_SHARE * len(self.centroids):
            done, is_stored = probes.shape[1], nprobe <= self._probes.shape[1]
            probes = self._probes[:, :nprobe] if is_stored else self.nearest_cells(rows, nprobe)
            self._probe(rows, probes[:, done:], lists)
            if should_descend and lower_bound(recalls()) < 1 - misses:
                cells, probed = self._probes[:, 0].copy(), np.ascontiguousarray(probes)
                descend(rows, self._positions, cells, probed, lists, self._precision)
            if lower_bound(measured := recalls()) >= 1 - misses:
                self._fill(rows, lists, width, np.full(len(lists), np.inf))
                return lists, float(measured.mean())
            # Probe the cells that hold what the sample still lacks, unless those are too many.
            has = topk.rows_of(truth)[:, :, None] == topk.rows_of(lists[sample])[:, None]
            enough = least_setting(np.where(has.any(axis=2), 0, ranks), misses)
            should_descend = enough > 2 * nprobe + _DESCENT_PROBES
            nprobe = 2 * nprobe if should_descend else max(enough, nprobe + 1)
        return None, 1.0

    def _probe(self, queries: Quantized, probes: Rows, lists: Lists) -> None:
        """Offer each query its cells. The nearest go first, which tightens the lists' radii."""
        asking = topk.offer_on_device(
            queries, self._rows, self._grid, lists, self._precision, self._starts, probes
        )

        def probe_batch(batch: slice) -> None:
            for cells in np.hsplit(probes.take(asking[batch], axis=0), [1]):
                order = _argsort_cells(cells.reshape(-1), len(self.centroids))
                who = asking[batch][order // max(1, cells.shape[1])]
                ends = np.cumsum(np.bincount(cells.reshape(-1))).tolist()
                for cell, (start, stop) in enumerate(pairwise([0, *ends])):
                    if start < stop:
                        self._block(cell).offer(queries, who[start:stop], lists, self._precision)

        parallel_map(probe_batch, _batches(len(asking), _BATCH_PROBES // probes.shape[1]))

    def _fill(self, queries: Quantized, lists: Lists, k: int, radii: Floats) -> None:
        """Re-rank the lists. Search exactly for any query whose cells held fewer than k rows."""
        topk.rerank(queries, self.vectors, lists)
        short = np.flatnonzero((topk.rows_of(lists[:, k - 1]) == EMPTY) & np.isinf(radii))
        if len(short):
            lists[short, :k] = self._exact(queries.take(short), k, np.inf)

    def _exact(self, queries: Quantized, k: int, radii: Any) -> Lists:
        """Probe every cell that the triangle inequality does not rule out, and trust no code."""
        own_cells = self.nearest_cells(queries, 1)[:, 0]
        order = _argsort_cells(own_cells, len(self.centroids))
        queries, own_cells = queries.take(order), own_cells[order]
        lists = topk.empty_lists(len(order), k, np.broadcast_to(radii, len(order))[order])
        precision, cell_radii = Precision.of(self._grid, exact=True), self._cell_radii
        to_own = _distances_to_centroids(queries.vectors, queries.rows, self.centroids, own_cells)

        def search_batch(batch: slice) -> None:
            who = np.arange(batch.start, batch.stop, dtype=np.int32)
            for own in np.split(who, np.flatnonzero(np.diff(own_cells[batch])) + 1):
                self._block(own_cells[own[0]]).offer(queries, own, lists, precision)
            state = (
                queries.vectors,
                queries.rows,
                own_cells,
                to_own,
                lists,
                self.centroids,
                cell_radii,
            )
            for cell in range(len(self.centroids)):
                if count := _queries_near_cell(*state, cell, batch.start, batch.stop, who):
                    self._block(cell).offer(queries, who[:count], lists, precision)

        parallel_map(search_batch, _batches(len(order), 1 << 15))
        return lists[np.argsort(order)]

    def _block(self, cell: int) -> Block:
        if cell not in self._blocks:
            rows = self._rows.take(slice(self._starts[cell], self._starts[cell + 1]))
            self._blocks[cell] = Block.of(rows, self._grid)
        return self._blocks[cell]

    @cached_property
    def _centroid_block(self) -> Block:
        return Block.of(self._grid.quantize(self.centroids), self._grid)

    @cached_property
    def _cell_radii(self) -> Floats:
        cells, radii = self._probes[:, 0].copy(), np.zeros(len(self.centroids), np.float32)
        found = _distances_to_centroids(self.vectors, self._rows.rows, self.centroids, cells)
        np.maximum.at(radii, cells, found)
        return radii

    def _shuffled(self, count: int) -> Rows:
        return np.random.default_rng(self._seed).permutation(count).astype(np.int32)


def _batches(count: int, most: int) -> list[slice]:
    """An even number of equal batches, which keeps two threads busy to the end."""
    number = 2 * -(-count // (2 * max(1, most)))
    return spans(count, max(1, -(-count // max(1, number))))


def _argsort_cells(cells: Rows, count: int) -> NDArray[np.int64]:
    """A stable sort. NumPy's is a radix sort for 16 bits."""
    return np.argsort(cells.astype(np.uint16) if count < 1 << 16 else cells, kind="stable")


def _distances_to_centroids(vectors: Floats, rows: Rows, centroids: Floats, cells: Rows) -> Floats:
    found = np.empty(len(rows), np.float32)

    def measure(part: slice) -> None:
        _measure(vectors, rows[part], centroids, cells[part], found[part])

    parallel_map(measure, spans(len(rows), 8192))
    return found


@kernel
def _measure(vectors: Floats, rows: Rows, centroids: Floats, cells: Rows, found: Floats) -> None:
    for at in range(len(rows)):
        found[at] = distance(vectors, rows[at], centroids, cells[at])


@kernel
def _queries_near_cell(
    vectors: Floats,
    rows: Rows,
    own_cells: Rows,
    to_own: Floats,
    lists: Lists,
    centroids: Floats,
    cell_radii: Floats,
    cell: int,
    start: int,
    stop: int,
    who: Rows,
) -> int:
    """List the queries whose search radius reaches into a cell other than their nearest."""
    count, own_cell, between = 0, EMPTY, np.float32(0)
    for at in range(start, stop):
        if own_cells[at] != own_cell:
            own_cell, between = own_cells[at], distance(centroids, own_cells[at], centroids, cell)
        limit = 1.0001 * (np.float64(radius(lists, at)) + cell_radii[cell])
        if own_cell == cell or between > limit + 1.0001 * to_own[at]:
            continue
        if distance(vectors, rows[at], centroids, cell) <= limit:
            who[count] = at
            count += 1
    return count


@kernel
def _rank_cells(
    products: NDArray[np.int32],
    biases: NDArray[np.int32],
    queries: Quantized,
    who: Rows,
    centroids: Quantized,
    cells: Rows,
    precision: Precision,
    ranks: Rows,
) -> None:
    found = np.empty(len(centroids.rows), np.float32)
    for i in range(len(who)):
        query = who[i]
        for j in range(len(found)):
            square = queries.norms[query] + biases[j] - 2 * products[i, j]
            found[j] = topk.estimate(queries, query, centroids, j, square, precision)
        for entry in range(cells.shape[1]):
            if cells[query, entry] != EMPTY:
                own = found[cells[query, entry]]
                for j in range(len(found)):
                    ranks[query, entry] += found[j] <= own


@kernel
def _leave_out_own_rows(lists: Lists, positions: Rows, graph: Lists) -> None:
    for row in range(len(graph)):
        source = 0
        for j in range(graph.shape[1]):
            source += np.int32(lists[positions[row], source]) == row
            graph[row, j] = lists[positions[row], source]
            source += 1
