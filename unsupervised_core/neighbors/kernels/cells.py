"""Train the centroids of an IVF index by a few steps of mini-batch k-means.

The centroids start at random rows, so dense regions get more of them and the cells come out about
even in size. For an index that matters more than a low inertia, which `clustering` pursues.
"""

import numpy as np

from unsupervised_core.neighbors.kernels.quantization import Grid, Quantized, Rows
from unsupervised_core.neighbors.kernels.topk import EMPTY, Block, Precision, rows_of
from unsupervised_core.numerics.compiled import kernel
from unsupervised_core.types import Floats

# For each centroid, the steps take 8, 16, 24, ... rows. Within a shard, better centroids than those
# of three steps cost more time than they save.
TRAINING_ROWS, _BATCH_GROWTH = 48, 8
_SEED_ROUNDS, _SEED_BATCH = 8, 4  # The batches have so many rows for each centroid in all.
_CHAIN_WIDTH = 16  # the nearest centroids, among which the next in the order is sought


def train_centroids(
    grid: Grid, rows: Quantized, shuffled: Rows, count: int, *, coarse: bool = False
) -> Floats:
    """Fit `count` centroids to `rows`, of which `shuffled` gives a random order.

    `coarse` centroids draw the borders of shards, so they get better seeds and use all the rows.
    """
    seeds = _spread_seeds(grid, rows, shuffled, count) if coarse else shuffled[:count]
    centroids, used = rows.vectors[rows.rows[seeds]], count
    precision = Precision.of(grid, exact=False)
    each, left = 0, max(TRAINING_ROWS, len(shuffled) // count if coarse else 0)
    while left >= (each := each + _BATCH_GROWTH):
        size, left = min(each * count, len(shuffled)), left - each
        batch = rows.take(shuffled.take(np.arange(used, used + size), mode="wrap"))
        nearest = Block.of(grid.quantize(centroids), grid).nearest(batch, 1, precision)
        _move_to_means(centroids, rows.vectors, batch.rows, rows_of(nearest[:, 0]))
        used += size
    return centroids[_depth_first_order(grid, centroids)]


def _spread_seeds(grid: Grid, rows: Quantized, shuffled: Rows, count: int) -> Rows:
    """Half are random. Each round adds the rows of a batch that lie farthest from all so far.

    With random seeds alone, some natural groups get none, and are divided among their neighbours.
    """
    seeds, precision = shuffled[: -(-count // 2)], Precision.of(grid, exact=False)
    for batch in np.array_split(shuffled[len(seeds) :][-_SEED_BATCH * count :], _SEED_ROUNDS):
        nearest = Block.of(rows.take(seeds), grid).nearest(rows.take(batch), 1, precision)
        wanted = min(-(-count // (2 * _SEED_ROUNDS)), count - len(seeds))
        seeds = np.append(seeds, batch[np.argsort(-nearest[:, 0], kind="stable")[:wanted]])
    return seeds


def _depth_first_order(grid: Grid, centroids: Floats) -> list[int]:
    """Number near cells consecutively, so that a row's neighbours are near it in memory too."""
    codes, precision = grid.quantize(centroids), Precision.of(grid, exact=False)
    nearest = rows_of(Block.of(codes, grid).nearest(codes, _CHAIN_WIDTH, precision)).tolist()
    visited: dict[int, None] = {}
    stack = list(range(len(centroids)))
    while stack:
        cell = stack.pop()
        if cell != EMPTY and cell not in visited:
            visited[cell] = None
            stack += reversed(nearest[cell])
    return list(visited)


@kernel
def _move_to_means(centroids: Floats, vectors: Floats, rows: Rows, labels: Rows) -> None:
    """Move each centroid to the mean of its rows and itself."""
    sums, counts = centroids.astype(np.float64), np.ones(len(centroids))
    for at in range(len(rows)):
        row, label = rows[at], labels[at]
        counts[label] += 1
        for j in range(vectors.shape[1]):
            sums[label, j] += vectors[row, j]
    for label in range(len(centroids)):
        for j in range(vectors.shape[1]):
            centroids[label, j] = sums[label, j] / counts[label]
