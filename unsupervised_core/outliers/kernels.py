"""The k-NN distance score, and the rules that say what a micro-cluster is.

A micro-cluster is a small, tight set of items with a clear gap around it. One that ends within a
neighbour list shows as a jump in that list's distances. A larger one fills its members' lists, so
it shows as a closed set: a strongly connected component of the k-NN graph that no edge leaves.

`spacing` is the median Euclidean distance from an item to its tenth neighbour.
"""

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.numerics.distances import to_euclidean
from unsupervised_core.types import Doubles, Floats, Integers, Metric

NEIGHBORS = 10  # that a score averages over
_MAX_ITEMS, _MAX_SHARE = 100, 0.1  # More items, or a larger share of all, are an ordinary cluster.
_GAP = 1.5  # The nearest outsider is this many times as far as the farthest member.
# Either the members are nearly identical, with a tenth neighbour within this share of the spacing.
_IDENTICAL = 0.25
# Or they are merely closer than the spacing, like texts from one template, and the nearest outsider
# is this share of the way to a random item. A small cluster of ordinary items has nearer outsiders.
_UNRELATED = 0.75
# Where this share of all items lies in closed sets, small clusters are ordinary, and the members of
# a micro-cluster must be this much closer than the spacing.
_COMMON, _TIGHTER = 0.1, 0.5


def knn_scores(distances: Floats, spacing: float, metric: Metric) -> Floats:
    """Score (n, k) sorted distances, leaving out a micro-cluster that ends within a list."""
    distances = distances[:, :NEIGHBORS]
    euclidean = to_euclidean(distances, metric)
    inner = euclidean[:, :-1]
    skipped = _length_to_last_true((euclidean[:, 1:] > _GAP * inner) & (inner <= spacing))
    outside = np.arange(distances.shape[1]) >= skipped[:, None]
    return distances.mean(axis=1, where=outside, dtype=np.float64).astype(np.float32)


def are_crowded(distances: Floats, spacing: float, metric: Metric) -> NDArray[np.bool_]:
    """Which of the (n, k) lists hold only items that are nearly identical with their own."""
    return np.asarray(to_euclidean(distances[:, -1], metric) <= _IDENTICAL * spacing)


def closed_sets(neighbors: Integers, limit: int) -> Integers:
    """Find the sets of up to `limit` rows that list only each other as neighbours.

    `neighbors` (n, k) holds row numbers, and -1 for a neighbour in another file. Up to half of a
    set's neighbours may be such. Returns each set's size at its first row, and 0 at other rows.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    rows, k = neighbors.shape
    elsewhere = neighbors < 0
    starts = np.concatenate([[0], np.cumsum(k - elsewhere.sum(axis=1))])
    graph = csr_array((np.ones(starts[-1]), neighbors[~elsewhere], starts), shape=(rows, rows))
    count, sets = connected_components(graph, connection="strong")
    sizes = np.bincount(sets, minlength=count)
    small = np.flatnonzero(sizes[sets] <= limit)
    leaving = (sets[neighbors[small]] != sets[small, None]) & ~elsewhere[small]
    closed = np.bincount(sets[small], leaving.sum(axis=1), count) == 0
    closed &= np.bincount(sets[small], elsewhere[small].sum(axis=1), count) <= sizes * k / 2
    members = small[closed[sets[small]]]
    firsts = members[np.unique(sets[members], return_index=True)[1]]
    found = np.zeros(rows, np.int64)
    found[firsts] = sizes[sets[firsts]]
    return found


def max_micro_cluster(items: int) -> int:
    return min(_MAX_ITEMS, int(_MAX_SHARE * items))


def max_spread(spacing: float, closed_share: float) -> float:
    """The farthest that the tenth neighbour of a micro-cluster's member can be."""
    return spacing * (_TIGHTER if closed_share > _COMMON else 1)


def micro_cluster_sizes(
    distances: Doubles, spacing: float, random_distance: float, closed_share: float
) -> Integers:
    """The size of the micro-cluster around each of some items, or 0 where there is none.

    `distances` holds the Euclidean distances from each item to its nearest items, itself first.
    `random_distance` is the median between two random items, and `closed_share` is the share of
    all items that lie in closed sets.
    """
    inner, outer = distances[:, :-1], distances[:, 1:]
    tenth = np.minimum(inner, distances[:, : NEIGHBORS + 1][:, -1:])
    close = tenth <= max_spread(spacing, closed_share)
    tight = (tenth <= _IDENTICAL * spacing) | (close & (outer >= _UNRELATED * random_distance))
    ends = tight & (outer > _GAP * inner)
    ends[:, 0] = False
    return _length_to_last_true(ends)


def _length_to_last_true(flags: NDArray[np.bool_]) -> Integers:
    return (flags * np.arange(1, flags.shape[1] + 1, dtype=np.int16)).max(axis=1, initial=0)
