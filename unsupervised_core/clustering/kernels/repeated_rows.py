"""Keep rows that repeat many times from taking the centroids that other rows need.

Thousands of equal stock answers would draw the centroids away from the real subjects. When k is
chosen, such rows get clusters of their own. When it is given, most copies are left out of the fit.
They are all assigned afterwards, and count in the sizes and the inertia.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.clustering.kernels.centroids import squared_lengths
from unsupervised_core.types import Integers, Reals

# A value is frequent from this many copies on, if they also make this share of a mean cluster.
_FREQUENT_COPIES, _FREQUENT_SHARE = 8, 0.1


def count_rows(rows: Reals) -> tuple[Reals, Integers]:
    """The distinct rows in their order, and how often each occurs."""
    rows = np.ascontiguousarray(rows + 0)  # adding 0 makes -0 plain
    whole = rows.view(f"V{rows.shape[1] * rows.itemsize}").ravel()
    _, firsts, counts = np.unique(whole, return_index=True, return_counts=True)
    order = np.argsort(firsts)
    return rows[firsts[order]], counts[order]


def distinct_rows(rows: Reals, limit: int) -> Reals:
    """Up to `limit` different rows."""
    found = dict.fromkeys(row.tobytes() for row in rows + 0)
    return np.frombuffer(b"".join(list(found)[:limit]), rows.dtype).reshape(-1, rows.shape[1])


def own_centroids(rows: Reals, counts: Integers, labels: Integers, means: Reals) -> Reals:
    """The repeated rows for which k-means would give up one of the clusters of the distinct rows.

    It does so where a centroid on the copies saves more inertia than merging the two closest
    clusters adds (Ward's criterion).
    """
    usual = np.median(counts)
    frequent = np.flatnonzero(counts >= _FREQUENT_COPIES * usual)
    if not len(frequent) or len(means) < 2:
        return rows[:0]
    sizes = usual * np.bincount(labels)
    costs = np.stack([squared_lengths(means - mean) for mean in means])
    costs *= np.outer(sizes, sizes) / np.add.outer(sizes, sizes)
    cheapest = costs[~np.eye(len(means), dtype=bool)].min()
    rows, copies = rows[frequent], counts[frequent]
    squares, chosen = squared_lengths(rows - means[labels[frequent]]), []
    while (gains := copies * squares).max() > cheapest:
        chosen.append(int(gains.argmax()))
        squares = np.minimum(squares, squared_lengths(rows - rows[chosen[-1]]))
    return rows[chosen]


def rows_to_fit_on(values: NDArray[Any], n_clusters: int) -> NDArray[np.bool_]:
    """The rows to fit on: the copies of all frequent values together count as one mean cluster."""
    _, firsts, which, counts = np.unique(
        values, return_index=True, return_inverse=True, return_counts=True
    )
    mean_size = len(counts) / n_clusters
    dropped = counts[which] >= max(_FREQUENT_COPIES, _FREQUENT_SHARE * mean_size)
    dropped[firsts] = False
    copies = np.flatnonzero(dropped)
    spared = min(int(mean_size), len(copies))
    dropped[copies[np.arange(spared) * len(copies) // max(spared, 1)]] = False
    return ~dropped
