"""Route many rows through the coarse quantizer: to their owning shards, and to others to probe."""

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.neighbors.kernels import topk
from unsupervised_core.neighbors.kernels.cells import train_centroids
from unsupervised_core.neighbors.kernels.coarse_quantizer import CoarseQuantizer
from unsupervised_core.neighbors.kernels.partitioning import MAX_LOAD, bisect, refine
from unsupervised_core.neighbors.kernels.quantization import Grid, Quantized, Rows
from unsupervised_core.neighbors.kernels.topk import Block, Lists, Precision
from unsupervised_core.numerics.compiled import kernel
from unsupervised_core.numerics.hash_sampling import hash_keys
from unsupervised_core.types import Floats, Integers

_MIN_LOAD = 0.05  # the rows of a shard smaller than this share go to the others
_LOAD_ROWS_PER_CENTROID, _LOAD_ROWS_PER_SHARD = 16, 2048  # enough to measure the loads
_NEAREST_CENTROIDS = 4  # of a row, which mostly show that it is far from any other shard


def train_quantizer(sample: Floats, count: int, shards: int) -> CoarseQuantizer:
    """Fit `count` centroids to shuffled rows, and group near ones into about equal `shards`."""
    grid, order = Grid.fit(sample), np.arange(len(sample), dtype=np.int32)
    centroids = train_centroids(grid, grid.quantize(sample), order, count, coarse=True)
    centroids = np.unique(centroids, axis=0)
    sample = sample[-max(_LOAD_ROWS_PER_CENTROID * count, _LOAD_ROWS_PER_SHARD * shards) :]
    while True:
        nearest = _nearest_centroids(centroids, sample, _NEAREST_CENTROIDS, exact=False)
        labels = topk.rows_of(nearest[:, 0])
        loads = np.bincount(labels, minlength=len(centroids)) * shards / len(sample)  # in shards
        groups = bisect(np.flatnonzero(loads), centroids.astype(np.float64), loads)
        filled = [group for group in groups if loads[group].sum() >= _MIN_LOAD]
        if len(filled) == len(groups):
            break
        centroids = centroids[np.concatenate(filled)]
    groups = refine(groups, loads, nearest)
    spreads = np.array([np.ceil(loads[group].sum() / MAX_LOAD) for group in groups], np.int64)
    counts = [len(group) for group in groups]
    firsts = np.repeat(np.cumsum(spreads) - spreads, counts)
    return CoarseQuantizer(centroids[np.concatenate(groups)], firsts, np.repeat(spreads, counts))


def _nearest_centroids(centroids: Floats, vectors: Floats, count: int, exact: bool) -> Lists:
    """The grid is the centroids' own, so a row's list does not depend on the other rows."""
    grid = Grid.fit(centroids)
    block = Block.of(grid.quantize(centroids), grid)
    return block.nearest(grid.quantize(vectors), count, Precision.of(grid, exact))


def owning_shards(
    quantizer: CoarseQuantizer, vectors: Floats, keys: Integers, exact: bool = True
) -> tuple[Rows, Floats, Floats]:
    """The shard of each row's nearest centroid. Where that has several, the row's key picks one.

    Also return the distance to that centroid, and one that no other shard's centroid is within.
    """
    if quantizer.shard_count == 1:
        zeros = np.zeros(len(keys), np.float32)
        return zeros.astype(np.int32), zeros, zeros
    # Numba would compile each kernel once more for an array that is read-only.
    vectors = np.require(vectors, requirements=["W", "A"])
    nearest = _nearest_centroids(quantizer.centroids, vectors, _NEAREST_CENTROIDS, exact)
    labels, distances = topk.rows_of(nearest), topk.distances_of(nearest)
    shards, spreads = quantizer.first_shards[labels], quantizer.spreads[labels[:, 0]]
    picks = (hash_keys(keys, 0) >> np.uint64(1)).astype(np.int64) % spreads
    is_own = (shards == shards[:, :1]) & (spreads == 1)[:, None]
    to_others = np.where(is_own, distances[:, -1:], distances).min(axis=1)
    return (shards[:, 0] + picks).astype(np.int32), distances[:, 0].copy(), to_others


def shards_within(
    quantizer: CoarseQuantizer, vectors: Floats, rows: Rows, limits: Floats, exact: bool
) -> tuple[Rows, Rows]:
    """Pair each of `rows` with the shards that have a centroid within the row's limit."""
    grid = Grid.fit(quantizer.centroids)
    block, precision = Block.of(grid.quantize(quantizer.centroids), grid), Precision.of(grid, exact)
    queries, found = grid.quantize(vectors, rows), [np.empty((2, 0), np.int32)]
    for tile, products in block.products(queries, np.arange(len(rows), dtype=np.int32)):
        marks = np.zeros((len(tile), quantizer.shard_count), np.bool_)
        shards = quantizer.first_shards, quantizer.spreads
        _mark(
            products,
            block.biases,
            queries,
            tile,
            block.candidates,
            limits,
            precision,
            *shards,
            marks,
        )
        who, to = np.nonzero(marks)
        found.append(np.stack([rows[tile[who]], to.astype(np.int32)]))
    who, to = np.hstack(found)
    return who, to


@kernel
def _mark(
    products: NDArray[np.int32],
    biases: NDArray[np.int32],
    queries: Quantized,
    who: Rows,
    centroids: Quantized,
    limits: Floats,
    precision: Precision,
    first_shards: Integers,
    spreads: Integers,
    marks: NDArray[np.bool_],
) -> None:
    width = len(biases)
    scores, passed = np.empty(width, np.int32), np.empty(width, np.uint8)
    hits = np.empty(width + 1, np.int32)
    for i in range(len(who)):
        query = who[i]
        norm = queries.norms[query]
        for j in range(width):
            scores[j] = np.int32(biases[j] - 2 * products[i, j])
        upto = np.int32(topk.code_limit(limits[query], queries.clipped[query], precision) - norm)
        for hit in range(topk.select(scores, np.int32(-1 - norm), upto, passed, hits)):
            j = hits[hit]
            if marks[i, first_shards[j]]:
                continue
            if (
                topk.estimate(queries, query, centroids, j, norm + scores[j], precision)
                <= limits[query]
            ):
                marks[i, first_shards[j] : first_shards[j] + spreads[j]] = True
