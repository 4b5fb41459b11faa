"""Compare one column's values in each cluster with those of all items.

The score is Cliff's delta: how much likelier a member is to lie above a random item than below it.
For a category that is the difference of the shares, so both kinds of column rank on one scale.
`labels` number the rows' clusters from 0, and a row stands for `weights[label]` items.
"""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from unsupervised_core.types import Doubles, Integers, Reals

# Parallel arrays, with the cluster's `label`, the `score`, and the `evidence`: by Chernoff's bound,
# chance gives such a score with a probability of at most exp(-evidence).
Comparison: TypeAlias = "dict[str, Reals]"

_CATEGORIES = 5  # of each column and cluster


def compare_categories(labels: Integers, codes: Integers, weights: Doubles) -> Comparison:
    """Each cluster's most overrepresented categories. A missing one has the code -1."""
    rows, is_known, width = np.bincount(labels), codes >= 0, int(codes.max(initial=0)) + 1
    totals = np.bincount(codes[is_known], weights[labels[is_known]], width)
    pairs, counts = np.unique((labels * width + codes)[is_known], return_counts=True)
    label, code = np.divmod(pairs, width)
    share, overall = counts / rows[label], totals[code] / weights[labels].sum()
    divergence = sum(
        here * np.log(np.maximum(here, 1e-12) / np.maximum(there, 1e-12))
        for here, there in ((share, overall), (1 - share, 1 - overall))
    )
    found = {
        "label": label,
        "code": code,
        "share": share,
        "overall_share": overall,
        "score": share - overall,
        "evidence": rows[label] * divergence - np.log(width),  # The best of `width` is taken.
    }
    order = np.lexsort((-found["score"], label))
    best = order[np.arange(len(order)) - np.searchsorted(label, label) < _CATEGORIES]
    return {name: it[best] for name, it in found.items()}


def compare_numbers(labels: Integers, values: Doubles, weights: Doubles) -> Comparison:
    """Each cluster's median. At least one of the values is finite, and the others are gaps."""
    order = np.flatnonzero(np.isfinite(values))
    order = order[np.argsort(values[order], kind="stable")]
    labels, values = labels[order], values[order]
    below = np.append(0, np.cumsum(weights[labels]))
    below /= below[-1]
    # The share of all items that are smaller, less the share that are greater.
    ranks = sum(below[np.searchsorted(values, values, it)] for it in ("left", "right")) - 1
    middle = [np.searchsorted(below, 0.5, it) - 1 for it in ("left", "right")]
    by_cluster = np.argsort(labels, kind="stable")
    label, starts, rows = np.unique(labels[by_cluster], return_index=True, return_counts=True)
    medians = (values[by_cluster[starts + np.stack([rows - 1, rows]) // 2]] / 2).sum(axis=0)
    overall = np.full(len(label), (values[middle] / 2).sum())
    score = np.abs(np.bincount(labels, ranks)[label]) / rows
    return {
        "label": label,
        "median": medians,
        "overall_median": overall,
        "score": score,
        # Ranks are uniform from -1 to 1. Equal medians would show people no difference.
        "evidence": np.where(medians == overall, 0, 1.5 * rows * score**2 - np.log(2)),
    }
