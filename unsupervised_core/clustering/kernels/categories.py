"""Recognise category columns that are noise.

Each mix of one-hot categories lies apart from every other, so any table seems to have that many
clusters. They mean something only if a category tells something about another column.
"""

from __future__ import annotations

import numpy as np
from scipy.special import ndtri

from unsupervised_core.numerics.int8 import multiply
from unsupervised_core.types import Reals

_FALSE_ALARMS = 0.002  # the share of tables of noise in which some pair of columns seems related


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
    return others if scores.max() < -ndtri(_FALSE_ALARMS / 2 / len(scores)) else None
