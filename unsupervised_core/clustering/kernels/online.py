"""Learn from rows that arrive in order: batch by batch for `partial_fit`, or row by row.

`absorb_batch` is sequential k-means (MacQueen, 1967) by batches, in which earlier rows survive
only as counts. `learn` is the classic competitive rule (Rumelhart and Zipser, 1985), with a fixed
learning rate, and a conscience that falls by a fixed amount with each win.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.clustering.kernels.centroids import Centroids, closest_others, in_metric
from unsupervised_core.clustering.kernels.competitive import adjust_consciences
from unsupervised_core.clustering.kernels.lloyd import RowSet, move_to_means
from unsupervised_core.clustering.kernels.relocation import MoveCosts, relocate
from unsupervised_core.numerics.compiled import kernel
from unsupervised_core.types import Metric, Reals

_MAX_MOVE_ROUNDS = 8
# With fewer wins a unit than this, a batch's counts are mostly chance, and count for less.
_TRUSTED_WINS = 100


def absorb_batch(
    rows: RowSet, centroids: Centroids, counts: NDArray[np.int64]
) -> tuple[Centroids, NDArray[np.int64]]:
    """Move each centroid to the mean of all that it has won. Return it and the new counts.

    A stream may be sorted, so two close clusters merge when that frees a centroid for rows that
    need it more.
    """
    counts = counts.copy()
    stats = rows.cluster_stats(centroids)
    for _ in range(_MAX_MOVE_ROUNDS):
        receivers, gaps = closest_others(centroids.vectors)
        moved = move_to_means(centroids, stats, counts).vectors
        # Without a move, the old centroid would follow the new rows and save this much by itself.
        saved = (counts + stats.counts) * np.square(moved - centroids.vectors).sum(axis=1)
        halves = np.stack([centroids.vectors, stats.farthest], axis=1)
        costs = (counts + stats.counts + 1) * gaps
        vectors, gain = relocate(
            centroids.vectors, MoveCosts(stats.far_gains - saved, halves, costs, receivers)
        )
        if not gain:
            break
        for freed in np.flatnonzero((vectors != centroids.vectors).any(axis=1)):
            receiver = receivers[freed]
            counts[receiver] += counts[freed]
            share = counts[freed] / max(counts[receiver], 1)
            vectors[receiver] += share * (centroids.vectors[freed] - vectors[receiver])
            counts[freed] = 0
        centroids = replace(centroids, vectors=vectors)
        stats = rows.cluster_stats(centroids)
    centroids = move_to_means(centroids, stats, counts)
    if centroids.bias is not None:
        centroids = adjust_consciences(
            centroids, stats, min(1, stats.counts.mean() / _TRUSTED_WINS)
        )
    return centroids, counts + stats.counts


@dataclass(frozen=True)
class CompetitiveLayer:
    """Competing units, and the rule by which they learn."""

    weights: NDArray[np.float64]  # (k, d)
    conscience: NDArray[np.float64]  # (k,)
    metric: Metric
    dot: bool  # the largest w·x + conscience wins; otherwise ‖w‖²/2 is subtracted too
    batch_size: int
    learning_rate: float
    conscience_rate: float


def learn(layer: CompetitiveLayer, rows: Reals) -> CompetitiveLayer:
    """Show the rows to the layer once. The winners of a batch are found before any unit moves."""
    weights, conscience = layer.weights.copy(), layer.conscience.copy()
    rates = float(layer.learning_rate), float(layer.conscience_rate)
    _learn(in_metric(rows, layer.metric), weights, conscience, layer.dot, layer.batch_size, *rates)
    return replace(layer, weights=weights, conscience=conscience)


def as_centroids(layer: CompetitiveLayer) -> Centroids:
    """Centroids with the layer's winners, since 2(w·x) = ‖x‖² + ‖w‖² - ‖x - w‖²."""
    if layer.dot:
        bias = 2 * layer.conscience + np.square(layer.weights).sum(axis=1)
        return Centroids(layer.weights, layer.metric, bias)
    vectors = np.array(in_metric(layer.weights, layer.metric))
    return Centroids(vectors, layer.metric, 2 * layer.conscience)


@kernel
def _learn(
    rows: Reals,
    weights: Reals,
    conscience: Reals,
    dot: bool,
    batch_size: int,
    learning_rate: float,
    conscience_rate: float,
) -> None:
    count, dims = weights.shape
    winners = np.zeros(min(batch_size, len(rows)), np.int64)
    for start in range(0, len(rows), batch_size):
        batch = rows[start : start + batch_size]
        for i in range(len(batch)):
            best = -np.inf
            for unit in range(count):
                score = 0.0
                if dot:
                    for j in range(dims):
                        score += weights[unit, j] * batch[i, j]
                else:
                    for j in range(dims):
                        score -= (batch[i, j] - weights[unit, j]) ** 2 / 2
                if score + conscience[unit] > best:
                    best, winners[i] = score + conscience[unit], unit
        for i in range(len(batch)):
            weight = weights[winners[i]]
            for j in range(dims):
                weight[j] += learning_rate * (batch[i, j] - weight[j])
            conscience[winners[i]] -= conscience_rate
