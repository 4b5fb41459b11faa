"""Reference data without clusters, against which the silhouette of real data is judged."""

from __future__ import annotations

import numpy as np
from scipy.optimize import isotonic_regression

from unsupervised_core.numerics.int8 import multiply
from unsupervised_core.types import Reals

_MODE_SHARE = 0.1  # A column's mode is the middle of the shortest range that holds this share.


def normal_like(rows: Reals, seed: int) -> Reals:
    """As many rows from one normal distribution with the same covariance."""
    centred = rows - rows.mean(axis=0)
    random = np.random.default_rng([seed, 4])
    if len(rows) > rows.shape[1]:  # A factor of the covariance has fewer rows to mix.
        wide = centred.astype(np.float64)
        centred = _factor(multiply(np.ascontiguousarray(wide.T), wide)).astype(np.float32)
    mixing = random.standard_normal((len(rows), len(centred)), np.float32)
    return multiply(mixing, centred) / np.float32(np.sqrt(len(rows)))


def unimodal_like(rows: Reals, normal: Reals) -> Reals:
    """Give each column of `normal` the distribution of the rows' column, less all modes but one.

    This is a Gaussian copula with unimodal marginals. k-means scores well on uniform, skewed or
    heavy-tailed noise, and just as well on this.
    """
    result = np.empty_like(normal.T)
    values = np.sort(rows.T, axis=1).astype(np.float64)
    for column, order in enumerate(np.argsort(normal.T, axis=1, kind="stable")):
        result[column, order] = _with_one_mode(values[column])
    return np.ascontiguousarray(result.T)


def _with_one_mode(values: Reals) -> Reals:
    """Move sorted values so that the gaps between them only grow, away from the mode."""
    width = max(int(_MODE_SHARE * len(values)), 1)
    mode = int((values[width:] - values[:-width]).argmin()) + width // 2
    gaps = np.diff(values)
    below = isotonic_regression(gaps[:mode], increasing=False).x
    above = isotonic_regression(gaps[mode:], increasing=True).x
    return np.cumsum(np.concatenate([values[:1], below, above]))


def _factor(square: Reals) -> Reals:
    """Cholesky's upper factor of a matrix that may be singular. LAPACK's varies with threads."""
    factor = np.zeros_like(square)
    for row in range(len(square)):
        rest = square[row, row:] - np.einsum("i,ij->j", factor[:row, row], factor[:row, row:])
        if rest[0] > 1e-9 * square[row, row]:
            factor[row, row:] = rest / np.sqrt(rest[0])
    return factor
