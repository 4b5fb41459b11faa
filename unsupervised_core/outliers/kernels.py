"""Outlier scores: the mean distance to an item's nearest items outside its own clump.

Copies vouch for each other, so a clump counts as one item. Lengths here are Euclidean, as
`leaders.to_length` gives them, and `spacing` is the typical length to the tenth neighbour.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.duplicates.kernels import to_length
from unsupervised_core.types import Floats, Integers, Metric

NEIGHBORS = 10  # that a score averages over
CLUMP_ITEMS = 100  # More items than this are a cluster,
CLUMP_SHARE = 0.1  # and so is a larger share of them all.
GAP = 1.5  # The nearest outsider is this many times as far as the farthest member.
# A clump's members are nearly identical: their tenth neighbour is within this share of the spacing.
IDENTICAL = 0.25
# Or they are merely closer than most items, like texts from one template, and the nearest outsider
# is this share of the way to a random item. A small cluster of ordinary items has nearer kin.
UNRELATED = 0.75
# Where this share of the items lives in closed sets, small clusters are ordinary, and a clump must
# be this much tighter than they are.
COMMON = 0.1
TIGHTER = 0.5


def scores(distances: Floats, spacing: float, metric: Metric) -> Floats:
    """Score (n, k) sorted distances to neighbours, leaving out a clump that ends within a list."""
    distances = distances[:, :NEIGHBORS]
    lengths = to_length(distances, metric)
    inner = lengths[:, :-1]
    skipped = _last((lengths[:, 1:] > GAP * inner) & (inner <= spacing))
    outside = np.arange(distances.shape[1]) >= skipped[:, None]
    return distances.mean(axis=1, where=outside, dtype=np.float64).astype(np.float32)


def closed_sets(places: Integers, limit: int) -> Integers:
    """Find small sets of rows that list only each other, as a clump's members do.

    `places` (n, k) holds each row's neighbours, with -1 for one that lies elsewhere; a set may have
    up to half of them there. Returns the size of each set at its first row, and 0 at the others.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    rows, k = places.shape
    elsewhere = places < 0
    starts = np.concatenate([[0], np.cumsum(k - elsewhere.sum(axis=1))])
    graph = csr_array((np.ones(starts[-1]), places[~elsewhere], starts), shape=(rows, rows))
    count, sets = connected_components(graph, connection="strong")
    sizes = np.bincount(sets, minlength=count)
    small = np.flatnonzero(sizes[sets] <= limit)
    leaving = (sets[places[small]] != sets[small, None]) & ~elsewhere[small]
    closed = np.bincount(sets[small], leaving.sum(axis=1), count) == 0
    closed &= np.bincount(sets[small], elsewhere[small].sum(axis=1), count) <= sizes * k / 2
    members = small[closed[sets[small]]]
    firsts = members[np.unique(sets[members], return_index=True)[1]]
    found = np.zeros(rows, np.int64)
    found[firsts] = sizes[sets[firsts]]
    return found


def clump_limit(items: int) -> int:
    return min(CLUMP_ITEMS, int(CLUMP_SHARE * items))


def clump_sizes(lengths: NDArray[Any], spacing: float, apart: float, closed: float) -> Integers:
    """The items in the clump around each of some rows, or 0 where there is none.

    `lengths` (rows, limit + 1) leads to each row's nearest items, itself first. `apart` is the
    typical length between two random items, and `closed` the share of items in closed sets.
    """
    inner, outer = lengths[:, :-1], lengths[:, 1:]
    tenth = np.minimum(inner, lengths[:, : NEIGHBORS + 1][:, -1:])
    alike = tenth <= spacing * (TIGHTER if closed > COMMON else 1)
    tight = (tenth <= IDENTICAL * spacing) | (alike & (outer >= UNRELATED * apart))
    ends = tight & (outer > GAP * inner)
    ends[:, 0] = False
    return _last(ends)


def _last(flags: NDArray[np.bool_]) -> Integers:
    """The columns of each row up to and including its last true one."""
    return (flags * np.arange(1, flags.shape[1] + 1, dtype=np.int16)).max(axis=1, initial=0)
