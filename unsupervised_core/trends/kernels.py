"""Find surges in a (periods, clusters) matrix of counts.

A cluster's baseline is its share of the items in the periods before. A surge has at least twice the
baseline's odds, and passes a G-test (Dunning, "Accurate Methods for the Statistics of Surprise and
Coincidence", 1993) with a Bonferroni correction for the number of clusters.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.types import Doubles, Integers, Reals

_BASELINE_PERIODS = 28  # whole weeks, so that every weekday counts alike
_ODDS_RATIO = 2  # Among many items, even a dull difference is significant.
_MIN_ITEMS = 5  # Fewer are strays, however unlikely.
_FALSE_ALARMS = 0.01  # a bound on the chance of any in a period, if no share has changed
_REPEAT_PERIODS = 7  # A surge so soon after another is the same one, unless it is much greater.


@dataclass(frozen=True)
class Surges:
    """Each array is (periods, clusters)."""

    expected: Doubles  # items at the baseline's share; NaN in the first period
    is_surge: NDArray[np.bool_]
    is_new: NDArray[np.bool_]  # It has just begun, and would be none without the new items.


def find_surges(counts: Integers, new: Integers) -> Surges:
    """`new` counts those of the items that have come with this run."""
    clusters, totals = counts.shape[1], counts.sum(axis=1, keepdims=True)
    own = _earlier_sums(counts)
    usual: Reals = counts
    # A surge lowers every other cluster's share, whose return would then look like a surge too. So
    # a second round takes the surges of the first out of the other clusters' baselines.
    for _ in range(2):
        others = _others(_earlier_sums(usual))
        is_surge = stands_out(counts, _others(counts), own, others, clusters)
        usual = np.where(is_surge, _others(counts) * own / np.maximum(others, 1), counts)
    with np.errstate(invalid="ignore"):
        expected = totals * own / (own + others)
    old = counts - new
    is_new = is_surge & ~stands_out(old, _others(old), own, others, clusters)
    for period, cluster in np.argwhere(is_new).tolist():
        recent = slice(max(0, period - _REPEAT_PERIODS), period)
        shares = counts[recent, cluster] * is_surge[recent, cluster] / totals[recent, 0]
        share = counts[period, cluster] / totals[period, 0]
        is_new[period, cluster] = share > _ODDS_RATIO * shares.max(initial=0)
    return Surges(expected, is_surge, is_new)


def stands_out(
    items: Reals, others: Reals, usual_items: Reals, usual_others: Reals, tests: int
) -> NDArray[np.bool_]:
    """Whether `items` against `others` is well above the usual odds, and not by chance."""
    found: NDArray[np.bool_] = items >= _MIN_ITEMS
    found &= items * 1.0 * usual_others >= _ODDS_RATIO * 1.0 * usual_items * others
    a, b, c, d = (it[found] for it in (items, others, usual_items, usual_others))
    log_likelihood_ratio = _entropy(a + c, b + d) - _entropy(a, b) - _entropy(c, d)
    found[found] = log_likelihood_ratio >= np.log(tests / _FALSE_ALARMS)  # by Chernoff's bound
    return found


def _entropy(first: Reals, second: Reals) -> Doubles:
    """That of a split into two counts, times their sum."""
    total, *parts = (it * np.log(np.maximum(it, 1e-9)) for it in (first + second, first, second))
    return np.asarray(total - sum(parts))


def _others(counts: Reals) -> Reals:
    return counts.sum(axis=1, keepdims=True) - counts


def _earlier_sums(counts: Reals) -> Reals:
    """For each period, the sum over its baseline's periods."""
    sums = np.cumsum(counts, axis=0) - counts
    sums[_BASELINE_PERIODS:] -= sums[:-_BASELINE_PERIODS].copy()
    return sums
