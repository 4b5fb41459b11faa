"""Divide a shard's rows into cells: the inverted lists of an IVF index, each around a centroid.

The centroids come from a few mini-batch steps of k-means (Sculley, 2010). An update puts new rows
into the nearest cells, and divides the shard afresh only once its cells no longer fit it.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.neighbors.kernels import kd_tree
from unsupervised_core.neighbors.kernels.heaps import distance
from unsupervised_core.neighbors.kernels.quantization import GRID_ROWS, QuantizedCentroids, grid_for
from unsupervised_core.neighbors.kernels.shard import Positions, QueryBatch, Shard
from unsupervised_core.numerics import int8
from unsupervised_core.numerics.compiled import kernel
from unsupervised_core.numerics.hash_sampling import hash_keys
from unsupervised_core.numerics.threads import parallel_map, spans
from unsupervised_core.types import Floats, Integers

# Smaller cells fit a query's surroundings better, but every query is compared with every centroid.
CELL_ROWS = 192
# Rows for each centroid in each mini-batch. Better centroids cost more time than they save.
_BATCH_ROWS_PER_CENTROID = (8, 16, 16, 32)
_THREAD_ROWS = 2048
# A shard is divided afresh once the number of its cells is off by this factor, or one has grown to
# so many times the usual size, or rows enough for half a cell are inserted outside every cell.
_MAX_DRIFT, _MAX_GROWTH, _MAX_OUTSIDE = 1.25, 4, CELL_ROWS // 2


def build_shard(rows: Floats, keys: Integers, k: int, seed: int) -> tuple[Shard, Integers]:
    """The shard, and which of the given rows is at each position. Their order changes nothing."""
    copies = _count_copies(rows, keys)
    distinct = np.flatnonzero(copies == 0)
    count = max(1, len(distinct) // _cell_rows(k))
    if count == 1:
        labels = np.zeros(len(rows), np.int32)
    elif rows.shape[1] <= kd_tree.MAX_DIMS:
        labels = np.empty(len(rows), np.int32)
        by_key = np.argsort(keys)
        labels[by_key] = kd_tree.cells_from_leaves(rows[by_key], count)
    else:
        shuffled = distinct[np.argsort(hash_keys(keys[distinct], seed + 1))]
        grid = grid_for(rows[shuffled[:GRID_ROWS]])
        labels = _assign(rows, None, train_centroids(rows, shuffled, count), grid)
    return _sort_by_cell(rows, keys, copies, labels)


def edit_shard(
    shard: Shard, stays: NDArray[np.bool_], new: QueryBatch, k: int, seed: int
) -> tuple[Shard, Integers]:
    """Delete and insert rows. The result is `build_shard`'s for those that stay, then the new."""
    kept = np.flatnonzero(stays)
    keys = np.concatenate([shard.keys[kept], new.keys])
    rows = np.empty((len(keys), shard.vectors.shape[1]), np.float32)
    np.take(shard.vectors, kept, axis=0, out=rows[: len(kept)], mode="clip")  # "raise" would copy
    rows[len(kept) :] = new.vectors
    joined, outside = np.empty(0, np.int32), 0
    if len(new):
        joined = _assign(rows[len(kept) :], None, shard.centroids, grid_for(rows))
        to_centroid = np.linalg.norm(new.vectors - shard.centroids[joined], axis=1)
        outside = int((to_centroid > shard.radii[joined]).sum())
    labels, copies = np.concatenate([shard.cells_of(kept), joined]), _count_copies(rows, keys)

    sizes = np.bincount(labels[copies == 0], minlength=len(shard.centroids))
    drift = max(1, sizes.sum() // _cell_rows(k)) / len(sizes)
    overgrown = (sizes[joined] > _MAX_GROWTH * _cell_rows(k)).any()
    if overgrown or outside >= _MAX_OUTSIDE or not 1 / _MAX_DRIFT <= drift <= _MAX_DRIFT:
        return build_shard(rows, keys, k, seed)
    return _sort_by_cell(rows, keys, copies, labels)


def train_centroids(rows: Floats, shuffled: Integers, count: int) -> Floats:
    """Rough centroids for the rows that `shuffled` lists in a random order.

    They start at random rows, so dense regions get more of them and cells come out even in size.
    That matters more here than the inertia does, which the k-means of `clustering` pursues.
    """
    centroids = rows[shuffled[:count]]
    grid = grid_for(rows[shuffled[:GRID_ROWS]])
    used = count
    for per_centroid in _BATCH_ROWS_PER_CENTROID:
        size = min(per_centroid * count, len(shuffled))
        batch = shuffled.take(np.arange(used, used + size), mode="wrap")
        used += size
        _move_centroids(rows, batch, _assign(rows, batch, centroids, grid), centroids)
    return centroids


def _cell_rows(k: int) -> int:
    return max(CELL_ROWS, 2 * k)


def _assign(rows: Floats, which: Integers | None, centroids: Floats, grid: int8.Grid) -> Positions:
    """The approximately nearest centroid of some rows, or of all."""
    quantized = QuantizedCentroids(centroids, grid)

    def assign(part: slice) -> Positions:
        return quantized.measure(rows[part] if which is None else rows[which[part]]).labels

    return np.concatenate(
        parallel_map(assign, spans(len(rows if which is None else which), _THREAD_ROWS))
    )


def _sort_by_cell(
    rows: Floats, keys: Integers, copies: Positions, labels: NDArray[Any]
) -> tuple[Shard, Integers]:
    order = np.lexsort((keys, copies, labels))
    sizes = np.bincount(labels)
    starts = np.concatenate([[0], np.cumsum(sizes[sizes > 0])])
    vectors = np.empty_like(rows, order="C")
    centroids = np.empty((len(starts) - 1, rows.shape[1]), np.float32)
    radii = np.empty(len(centroids), np.float32)

    def fill(cells: slice) -> None:
        edges = starts[cells.start : cells.stop + 1]
        _fill_cells(rows, order, edges, vectors, centroids[cells], radii[cells])

    parallel_map(fill, spans(len(centroids), 32))
    return Shard(vectors, keys[order], copies[order], centroids, starts, radii), order


def _count_copies(rows: Floats, keys: Integers) -> Positions:
    """For each row, how many rows with a smaller key hold the same vector."""
    words = rows.view(np.uint32)
    factors = hash_keys(np.arange(rows.shape[1]), 0) | np.uint64(1)
    digests = np.empty(len(rows), np.uint64)
    parallel_map(lambda part: _digest(words[part], factors, digests[part]), spans(len(rows), 16384))
    order = np.lexsort((keys, digests))
    copies = np.zeros(len(rows), np.int32)
    _number_runs(rows, digests, order, copies)
    return copies


@kernel
def _digest(
    words: NDArray[np.uint32], factors: NDArray[np.uint64], out: NDArray[np.uint64]
) -> None:
    for i in range(words.shape[0]):
        total = np.uint64(0)
        for j in range(words.shape[1]):
            total += np.uint64(words[i, j]) * factors[j]
        out[i] = total


@kernel
def _number_runs(
    rows: Floats, digests: NDArray[np.uint64], order: Integers, copies: Positions
) -> None:
    for at in range(1, len(order)):
        row, before = order[at], order[at - 1]
        if digests[row] == digests[before] and distance(rows, row, rows, before) == 0:
            copies[row] = copies[before] + 1


@kernel
def _move_centroids(rows: Floats, batch: Integers, labels: Positions, centroids: Floats) -> None:
    """Move each centroid to the mean of its rows and itself."""
    sums = centroids.astype(np.float64)
    counts = np.ones(len(centroids))
    for at in range(len(batch)):
        row, label = batch[at], labels[at]
        counts[label] += 1
        for j in range(rows.shape[1]):
            sums[label, j] += rows[row, j]
    for label in range(len(centroids)):
        for j in range(rows.shape[1]):
            centroids[label, j] = sums[label, j] / counts[label]


@kernel
def _fill_cells(
    rows: Floats, order: Integers, starts: Integers, vectors: Floats, means: Floats, radii: Floats
) -> None:
    """Copy the rows into their cells, and compute each cell's mean and radius."""
    for cell in range(len(means)):
        total = np.zeros(rows.shape[1])
        for position in range(starts[cell], starts[cell + 1]):
            row = order[position]
            for j in range(rows.shape[1]):
                vectors[position, j] = rows[row, j]
                total[j] += rows[row, j]
        for j in range(rows.shape[1]):
            means[cell, j] = total[j] / (starts[cell + 1] - starts[cell])
        radii[cell] = 0
        for position in range(starts[cell], starts[cell + 1]):
            radii[cell] = max(radii[cell], distance(vectors, position, means, cell))
