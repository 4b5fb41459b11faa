"""The classic competitive rule: rows in their order, a fixed step and a fixed conscience rate."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.clustering.kernels.centroids import Centroids, in_metric
from unsupervised_core.numerics.compiled import kernel
from unsupervised_core.types import Metric, Reals


@dataclass(frozen=True)
class Layer:
    """Competing units, and the rule by which they learn."""

    weights: NDArray[np.float64]  # (k, d)
    conscience: NDArray[np.float64]  # (k,)
    metric: Metric
    dot: bool  # the largest w·x + conscience wins; otherwise ‖w‖²/2 is subtracted too
    batch_size: int
    learning_rate: float
    conscience_rate: float


def learn(layer: Layer, rows: Reals) -> Layer:
    """Show the rows to the layer once. The winners of a batch are found before any unit moves."""
    weights, conscience = layer.weights.copy(), layer.conscience.copy()
    rates = float(layer.learning_rate), float(layer.conscience_rate)
    _learn(in_metric(rows, layer.metric), weights, conscience, layer.dot, layer.batch_size, *rates)
    return replace(layer, weights=weights, conscience=conscience)


def as_centroids(layer: Layer) -> Centroids:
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
