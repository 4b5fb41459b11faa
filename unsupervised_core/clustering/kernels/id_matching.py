"""Carry cluster ids over from one clustering of the items to the next."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.types import Integers, Reals

# A cluster keeps an id only if their shared members are at least this share of the members that
# either has. That lets the larger half of a split keep it, and not a chance overlap.
MIN_OVERLAP = 0.2
# With this many strangers for each member that it keeps, a cluster has become another group.
_MAX_STRANGERS = 2
NEW, STRANGE = -1, -2  # in place of an old id: a new item, and one far from all old clusters


def count_shared(
    clusters: NDArray[np.integer], old: Integers, members: Reals | None = None
) -> Integers:
    """Add up items, or numbers of them, into rows of a cluster, an old id and their members."""
    width = int(old.max(initial=0)) - STRANGE + 1
    pairs, at = np.unique(clusters.astype(np.int64) * width + (old - STRANGE), return_inverse=True)
    totals = np.rint(np.bincount(at, members)).astype(np.int64)
    return np.stack([pairs // width, pairs % width + STRANGE, totals], axis=1)


def merge_shared(*parts: Integers) -> Integers:
    """Add the results of `count_shared`."""
    return count_shared(*np.concatenate(parts).T)


def carry_ids(shared: Integers, count: int, next_id: int) -> Integers:
    """Give each of `count` clusters the old id that it shares most with, or else an unused one.

    Each row of `shared` is a distinct (cluster, old id) with the number of items that have both.
    """
    strange = shared[shared[:, 1] == STRANGE]
    strangers = np.bincount(strange[:, 0], strange[:, 2], count)
    clusters, old, members = shared[shared[:, 1] >= 0].T
    _, old_rank = np.unique(old, return_inverse=True)
    either = np.bincount(clusters, members)[clusters] + np.bincount(old_rank, members)[old_rank]
    overlap = members / (either - members)
    ids = np.full(count, -1, np.int64)
    taken = set()
    fitting = (overlap >= MIN_OVERLAP) & (strangers[clusters] <= _MAX_STRANGERS * members)
    order = np.lexsort((old, clusters, -overlap))
    for pair in order[fitting[order]]:
        if ids[clusters[pair]] < 0 and old[pair] not in taken:
            ids[clusters[pair]] = old[pair]
            taken.add(old[pair])
    born = np.flatnonzero(ids < 0)
    ids[born] = next_id + np.arange(len(born))
    return ids


def displaced(shared: Integers, count: int) -> float:
    """The share of the old items that `carry_ids` leaves under another id."""
    ids = carry_ids(shared, count, int(shared[:, 1].max(initial=0)) + 1)
    clusters, old, members = shared[shared[:, 1] >= 0].T
    return float(members[ids[clusters] != old].sum() / max(members.sum(), 1))
