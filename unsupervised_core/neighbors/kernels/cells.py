"""Cut a shard's rows into cells of rows that lie close together."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.neighbors.kernels import heaps
from unsupervised_core.neighbors.kernels import kd_tree as tree
from unsupervised_core.neighbors.kernels.quantization import Signposts, grid_for, round_rows
from unsupervised_core.neighbors.kernels.records import Places, Queries, Shard
from unsupervised_core.numerics import int8
from unsupervised_core.numerics.compiled import kernel
from unsupervised_core.numerics.hash_sampling import scramble
from unsupervised_core.numerics.threads import each, spans
from unsupervised_core.types import Floats, Integers

# Smaller cells fit a query's surroundings better, but every query meets every centroid.
CELL_ROWS = 192
# Rows for each centroid in each of Lloyd's steps. Better centroids cost more than they save.
_STEPS = (8, 16, 16, 32)
_TASK_ROWS = 2048
# Cells are cut afresh once their number is off by this factor, or one has grown to so many times
# the usual size, or rows enough for half a cell arrive where no cell has any.
_DRIFT, _OVERGROWN, _STRAYS = 1.25, 4, CELL_ROWS // 2


@dataclass(frozen=True)
class Arrangement:
    shard: Shard
    order: Integers  # (n,) the given row at each place of the shard


def arrange(rows: Floats, keys: Integers, k: int, seed: int) -> Arrangement:
    """Order rows by cell. The order in which they are given makes no difference."""
    copies = _count_copies(rows, keys)
    distinct = np.flatnonzero(copies == 0)
    count = max(1, len(distinct) // _cell_rows(k))
    if count == 1:
        labels = np.zeros(len(rows), np.int32)
    elif tree.suits(rows.shape[1]):
        labels = np.empty(len(rows), np.int32)
        by_key = np.argsort(keys)
        labels[by_key] = tree.leaves(rows[by_key], count)
    else:
        shuffled = distinct[np.argsort(scramble(keys[distinct], seed + 1))]
        grid = grid_for(rows[shuffled[:2048]])
        labels = _label(rows, None, train(rows, shuffled, count), grid)
    return _by_cell(rows, keys, copies, labels)


def amend(shard: Shard, stays: NDArray[np.bool_], new: Queries, k: int, seed: int) -> Arrangement:
    """Put new rows into their nearest cells. The order counts the rows that stay, then the new."""
    kept = np.flatnonzero(stays)
    keys = np.concatenate([shard.keys[kept], new.keys])
    rows = np.empty((len(keys), shard.vectors.shape[1]), np.float32)
    np.take(shard.vectors, kept, axis=0, out=rows[: len(kept)], mode="clip")  # "raise" would copy
    rows[len(kept) :] = new.vectors
    joined, strays = np.empty(0, np.int32), 0
    if len(new):
        joined = _label(rows[len(kept) :], None, shard.centroids, grid_for(rows))
        apart = np.linalg.norm(new.vectors - shard.centroids[joined], axis=1)
        strays = int((apart > shard.radii[joined]).sum())
    labels, copies = np.concatenate([shard.cells_of(kept), joined]), _count_copies(rows, keys)

    sizes = np.bincount(labels[copies == 0], minlength=len(shard.centroids))
    drift = max(1, sizes.sum() // _cell_rows(k)) / len(sizes)
    overgrown = (sizes[joined] > _OVERGROWN * _cell_rows(k)).any()
    if overgrown or strays >= _STRAYS or not 1 / _DRIFT <= drift <= _DRIFT:
        return arrange(rows, keys, k, seed)
    return _by_cell(rows, keys, copies, labels)


def _cell_rows(k: int) -> int:
    return max(CELL_ROWS, 2 * k)


def _by_cell(rows: Floats, keys: Integers, copies: Places, labels: NDArray[Any]) -> Arrangement:
    order = np.lexsort((keys, copies, labels))
    sizes = np.bincount(labels)
    starts = np.concatenate([[0], np.cumsum(sizes[sizes > 0])])
    vectors = np.empty_like(rows, order="C")
    centroids = np.empty((len(starts) - 1, rows.shape[1]), np.float32)
    radii = np.empty(len(centroids), np.float32)

    def fill(cells: slice) -> None:
        bounds = starts[cells.start : cells.stop + 1]
        _fill(rows, order, bounds, vectors, centroids[cells], radii[cells])

    each(fill, spans(len(centroids), 32))
    return Arrangement(Shard(vectors, keys[order], copies[order], centroids, starts, radii), order)


def train(rows: Floats, shuffled: Integers, count: int) -> Floats:
    """Rough centroids for the rows `shuffled`.

    They start at random rows, so dense regions get more of them and cells come out even in size.
    That matters more here than the inertia does, which k-means proper pursues.
    """
    centroids = rows[shuffled[:count]]
    grid = grid_for(rows[shuffled[:2048]])
    used = count
    for share in _STEPS:
        batch = shuffled.take(
            np.arange(used, used + min(share * count, len(shuffled))), mode="wrap"
        )
        used += len(batch)
        _move(rows, batch, _label(rows, batch, centroids, grid), centroids)
    return centroids


def _label(rows: Floats, which: Integers | None, centroids: Floats, grid: int8.Grid) -> Places:
    signposts = Signposts.of(centroids, grid)

    def label(part: slice) -> Places:
        chosen = rows[part] if which is None else rows[which[part]]
        return signposts.distances(chosen, round_rows(chosen, grid)).labels

    parts = spans(len(rows if which is None else which), _TASK_ROWS)
    return np.concatenate(each(label, parts))


def _count_copies(rows: Floats, keys: Integers) -> Places:
    words = rows.view(np.uint32)
    factors = scramble(np.arange(rows.shape[1]), 0) | np.uint64(1)
    digests = np.empty(len(rows), np.uint64)
    each(lambda part: _digest(words[part], factors, digests[part]), spans(len(rows), 16384))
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
    rows: Floats, digests: NDArray[np.uint64], order: Integers, copies: Places
) -> None:
    for at in range(1, len(order)):
        row, before = order[at], order[at - 1]
        if digests[row] == digests[before] and heaps.distance(rows, row, rows, before) == 0:
            copies[row] = copies[before] + 1


@kernel
def _move(rows: Floats, batch: Integers, labels: Places, centroids: Floats) -> None:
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
def _fill(
    rows: Floats, order: Integers, starts: Integers, vectors: Floats, means: Floats, radii: Floats
) -> None:
    for cell in range(len(means)):
        total = np.zeros(rows.shape[1])
        for place in range(starts[cell], starts[cell + 1]):
            row = order[place]
            for j in range(rows.shape[1]):
                vectors[place, j] = rows[row, j]
                total[j] += rows[row, j]
        for j in range(rows.shape[1]):
            means[cell, j] = total[j] / (starts[cell + 1] - starts[cell])
        radii[cell] = 0
        for place in range(starts[cell], starts[cell + 1]):
            radii[cell] = max(radii[cell], heaps.distance(vectors, place, means, cell))
