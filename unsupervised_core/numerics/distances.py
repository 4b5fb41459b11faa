"""Convert between a metric's distances and Euclidean ones, and scale rows to unit length.

Every algorithm works in Euclidean space. Under the cosine metric it works on unit vectors, for
which |u - v|² = 2 (1 - cos(u, v)). So the cosine distance is half the squared Euclidean distance,
and both order the neighbours alike. The conversions take an array or a number, and keep its type.
"""

from typing import Any

import numpy as np

from unsupervised_core.types import Doubles, Metric, Reals


def to_euclidean(distances: Any, metric: Metric) -> Any:
    """Distances in the metric, as Euclidean distances."""
    return np.sqrt(2 * distances) if metric == "cosine" else distances


def from_euclidean(distances: Any, metric: Metric) -> Any:
    """Euclidean distances, as distances in the metric."""
    return distances**2 / 2 if metric == "cosine" else distances


def to_squared_euclidean(distances: Any, metric: Metric) -> Any:
    """Distances in the metric, as squared Euclidean distances."""
    return 2 * distances if metric == "cosine" else distances**2


def from_squared_euclidean(squares: Any, metric: Metric) -> Any:
    """Squared Euclidean distances, as distances in the metric."""
    return squares / 2 if metric == "cosine" else np.sqrt(squares)


def row_norms(rows: Reals) -> Doubles:
    """The length of each row, summed in float64 with no copy of the rows."""
    return np.sqrt(np.einsum("nd,nd->n", rows, rows, dtype=np.float64))


def unit_rows(rows: Reals) -> Reals:
    """Scale each row to length 1, in the rows' own precision. A row of zeros stays zero."""
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.maximum(norms, np.finfo(norms.dtype).tiny)


def to_euclidean_space(rows: Reals, metric: Metric) -> Doubles:
    """A float64 copy of the rows, whose Euclidean distances order them as the metric does."""
    wide = rows.astype(np.float64)
    return unit_rows(wide) if metric == "cosine" else wide


def to_unit_float64(rows: Reals) -> Doubles:
    """A float64 copy with rows of length 1, for the index. It is quicker than `unit_rows`.

    The two round differently, so neither can replace the other without changing stored distances.
    """
    wide = rows.astype(np.float64, order="C")
    norms = row_norms(wide)
    wide *= (1 / np.where(norms > 0, norms, 1))[:, None]
    return wide


def squared_distances(these: Doubles, those: Doubles) -> Doubles:
    """The (a, b) squared Euclidean distances between a and b rows, through one matrix product."""
    squares = these @ those.T
    squares *= -2
    squares += np.einsum("ij,ij->i", these, these)[:, None]
    squares += np.einsum("ij,ij->i", those, those)
    return squares
