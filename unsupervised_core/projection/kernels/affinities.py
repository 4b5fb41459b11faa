"""A neighbour graph as weights."""

from __future__ import annotations

import numpy as np
from scipy.sparse import csr_matrix

from unsupervised_core.types import Doubles, Integers


def weights_of(squares: Doubles) -> Doubles:
    """Gaussian weights for (n, k) squared distances, nearest first. Each row adds up to 1."""
    beyond = squares - squares[:, :1]
    width = beyond.mean(axis=1, keepdims=True)
    weights = np.exp(-beyond / np.where(width > 0, width, 1))
    return weights / weights.sum(axis=1, keepdims=True)


def as_matrix(neighbors: Integers, weights: Doubles) -> csr_matrix:
    rows, k = neighbors.shape
    starts = np.arange(rows + 1) * k
    return csr_matrix((weights.flatten(), neighbors.flatten(), starts), shape=(rows, rows))
