"""Data without clusters, against which `choose_k` judges real data.

As with the gap statistic (Tibshirani, Walther and Hastie, 2001), a score means something only
beside that of a null model. There are two: noise with the data's correlations and marginals, and
independent categories.

Each mix of one-hot categories lies apart from every
other, so any table seems to have that many clusters. They are real only if a category tells
something about another column.
"""

from __future__ import annotations

import numpy as np
import scipy

from unsupervised_core.numerics.int8 import multiply
from unsupervised_core.types import Reals

_MODE_SHARE = 0.1  # A column's mode is the middle of the shortest range that holds this share.
_FALSE_ALARMS = 0.002  # the share of tables of noise in which some pair of columns seems related


def _normal_like(rows: Reals, seed: int) -> Reals:
    """As many rows from one normal distribution with the same covariance."""
    centred = rows - rows.mean(axis=0)
    random = np.random.default_rng([seed, 4])
    if len(rows) > rows.shape[1]:  # A factor of the covariance has fewer rows to mix.
        wide = centred.astype(np.float64)
        centred = _factor(multiply(np.ascontiguousarray(wide.T), wide)).astype(np.float32)
    mixing = random.standard_normal((len(rows), len(centred)), np.float32)
    return multiply(mixing, centred) / np.float32(np.sqrt(len(rows)))


def unimodal_like(rows: Reals, seed: int) -> Reals:
    """Noise with the rows' correlations, and each column's distribution less all modes but one.

    This is a Gaussian copula with unimodal marginals. k-means scores well on uniform, skewed or
    heavy-tailed noise, and just as well on this.
    """
    normal = np.ascontiguousarray(_normal_like(rows, seed).T)
    result = np.empty_like(normal)
    values = np.sort(np.ascontiguousarray(rows.T), axis=1).astype(np.float64)
    for column, draws in enumerate(normal):
        # Drawn with chance gaps, as the rows were, and not laid out by rank.
        at = scipy.special.ndtr(draws / (draws.std() or 1)) * (len(rows) - 1)
        smooth, below = _with_one_mode(values[column]), at.astype(np.int64).clip(max=len(rows) - 2)
        result[column] = smooth[below] + (at - below) * (smooth[below + 1] - smooth[below])
    return np.ascontiguousarray(result.T)


def _with_one_mode(values: Reals) -> Reals:
    """Move sorted values so that the gaps between them only grow, away from the mode."""
    width = max(int(_MODE_SHARE * len(values)), 1)
    mode = int((values[width:] - values[:-width]).argmin()) + width // 2
    gaps = np.diff(values)
    below = scipy.optimize.isotonic_regression(gaps[:mode], increasing=False).x
    above = scipy.optimize.isotonic_regression(gaps[mode:], increasing=True).x
    return np.cumsum(np.concatenate([values[:1], below, above]))


def _factor(square: Reals) -> Reals:
    """Cholesky's upper factor of a matrix that may be singular. LAPACK's varies with threads."""
    factor = np.zeros_like(square)
    for row in range(len(square)):
        rest = square[row, row:] - np.einsum("i,ij->j", factor[:row, row], factor[:row, row:])
        if rest[0] > 1e-9 * square[row, row]:
            factor[row, row:] = rest / np.sqrt(rest[0])
    return factor


def without_independent_categories(rows: Reals) -> Reals | None:
    """The other columns, if there are several categorical variables and none is related to any.

    Each pair of columns is tested for correlation, with Bonferroni's correction.
    """
    is_high, is_low = rows == rows.max(axis=0), rows == rows.min(axis=0)
    is_constant = is_high.all(axis=0)
    # An indicator has one more value, the column's mean, where a gap was filled.
    is_between = ~(is_high | is_low)
    filling = rows[is_between.argmax(axis=0), np.arange(rows.shape[1])]
    is_indicator = (~is_between | (rows == filling)).all(axis=0) & ~is_constant
    if is_indicator.sum() < 2:
        return None
    others = rows[:, ~is_indicator & ~is_constant]
    flags, ranks = is_high[:, is_indicator].astype(np.float64), np.empty(others.shape)
    for at, column in enumerate(others.T):
        ranks[:, at] = np.searchsorted(np.sort(column), column)
    transposed, shares = np.ascontiguousarray(flags.T), flags.mean(axis=0)
    together = multiply(transposed, flags)
    # The indicators of one variable exclude each other, which is no relation.
    is_pair = np.triu(together > 0, 1)
    if not is_pair.any():
        return None
    # Square roots of counts are nearly normal even for rare categories (Anscombe, 1948).
    expected = len(rows) * np.outer(shares, shares)
    of_flags = 2 * (np.sqrt(together + 3 / 8) - np.sqrt(expected + 3 / 8))
    of_flags /= np.sqrt(np.outer(1 - shares, 1 - shares))
    of_others = multiply(transposed, (ranks - ranks.mean(axis=0)) / ranks.std(axis=0))
    of_others /= np.sqrt(len(rows) * shares * (1 - shares))[:, None]
    scores = np.abs(np.concatenate([of_flags[is_pair], of_others.ravel()]))
    limit = -scipy.special.ndtri(_FALSE_ALARMS / 2 / len(scores))
    return others if scores.max() < limit else None
