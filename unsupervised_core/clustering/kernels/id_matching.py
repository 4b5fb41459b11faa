"""Carry cluster ids over from one clustering of the items to the next.

The two clusterings are compared in a sparse contingency table, the *overlaps*. Its rows are
(cluster, old id, the number of items that have both). Clusters and old ids are matched greedily, by
the Jaccard index of their members. A cluster without a match gets an id that was never used.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.types import Integers, Reals

# A cluster keeps an id only if their shared members are at least this share of the members that
# either has. That lets the larger half of a split keep it, and not a chance overlap.
_MIN_JACCARD = 0.2
# With this many novel items for each member that it keeps, a cluster has become another group.
_MAX_NOVEL = 2
NEW, NOVEL = -1, -2  # in place of an old id: a new item, and a new one far from all old centroids


def positions_of(some: Integers, ids: Integers) -> Integers:
    """Where each of some ids stands among all."""
    order = np.argsort(ids)
    return order[np.searchsorted(ids[order], some)]


def count_overlaps(
    clusters: NDArray[np.integer], old: Integers, members: Reals | None = None
) -> Integers:
    """The overlaps of items with these clusters and old ids. Each may count as many `members`."""
    width = int(old.max(initial=0)) - NOVEL + 1
    pairs, at = np.unique(clusters.astype(np.int64) * width + (old - NOVEL), return_inverse=True)
    totals = np.rint(np.bincount(at, members)).astype(np.int64)
    return np.stack([pairs // width, pairs % width + NOVEL, totals], axis=1)


def merge_overlaps(*parts: Integers) -> Integers:
    """Add the results of `count_overlaps`."""
    return count_overlaps(*np.concatenate(parts).T)


def carry_ids(overlaps: Integers, count: int, next_id: int) -> Integers:
    """Give each of `count` clusters the old id that it shares most with, or else an unused one."""
    novel = overlaps[overlaps[:, 1] == NOVEL]
    novel_sizes = np.bincount(novel[:, 0], novel[:, 2], count)
    clusters, old, members = overlaps[overlaps[:, 1] >= 0].T
    _, old_rank = np.unique(old, return_inverse=True)
    either = np.bincount(clusters, members)[clusters] + np.bincount(old_rank, members)[old_rank]
    jaccard = members / (either - members)
    ids = np.full(count, -1, np.int64)
    taken = set()
    fitting = (jaccard >= _MIN_JACCARD) & (novel_sizes[clusters] <= _MAX_NOVEL * members)
    order = np.lexsort((old, clusters, -jaccard))
    for pair in order[fitting[order]]:
        if ids[clusters[pair]] < 0 and old[pair] not in taken:
            ids[clusters[pair]] = old[pair]
            taken.add(old[pair])
    born = np.flatnonzero(ids < 0)
    ids[born] = next_id + np.arange(len(born))
    return ids


def reassigned_share(overlaps: Integers, count: int) -> float:
    """The share of the old items that `carry_ids` leaves under another id."""
    ids = carry_ids(overlaps, count, int(overlaps[:, 1].max(initial=0)) + 1)
    clusters, old, members = overlaps[overlaps[:, 1] >= 0].T
    return float(members[ids[clusters] != old].sum() / max(members.sum(), 1))
