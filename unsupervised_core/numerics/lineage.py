"""Carry cluster ids over from one clustering of the items to the next."""

import numpy as np

from unsupervised_core.types import Integers

# A cluster keeps an id only if their shared members are at least this share of the members that
# either has. That lets the larger half of a split keep it, and not a chance overlap.
MIN_OVERLAP = 0.2


def carry_ids(shared: Integers, count: int, next_id: int) -> Integers:
    """Give each of `count` clusters the old id that it shares most with, or else an unused one.

    Each row of `shared` is a distinct (cluster, old id) with the number of items that have both.
    """
    clusters, old, members = shared.T
    _, old_rank = np.unique(old, return_inverse=True)
    either = np.bincount(clusters, members)[clusters] + np.bincount(old_rank, members)[old_rank]
    overlap = members / (either - members)
    ids = np.full(count, -1, np.int64)
    taken = set()
    for pair in np.lexsort((old, clusters, -overlap)):
        if overlap[pair] >= MIN_OVERLAP and ids[clusters[pair]] < 0 and old[pair] not in taken:
            ids[clusters[pair]] = old[pair]
            taken.add(old[pair])
    born = np.flatnonzero(ids < 0)
    ids[born] = next_id + np.arange(len(born))
    return ids
