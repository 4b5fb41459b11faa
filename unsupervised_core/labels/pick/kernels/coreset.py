"""A weighted sample that stands for all items, and misses no small or remote part of them.

It is priority sampling (Duffield, Lund and Thorup, 2007): the items with the lowest ranks are the
sample, so parts can be sampled apart and joined.
"""

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.numerics.hash_sampling import lots
from unsupervised_core.types import Integers

Shares = NDArray[np.float64]


def importance(items: int, clusters: int, cluster_sizes: Integers, error_shares: Shares) -> Shares:
    """Each item's claim to a place, from its cluster's size and its share of the inertia.

    Half of the places are dealt evenly, a quarter evenly among the clusters, and a quarter to
    items far from their centroid, where a small group may hide in a large cluster.
    """
    return (2 / items + 1 / (clusters * cluster_sizes) + error_shares) / 4


def ranks_of(keys: Integers, claims: Shares, seed: int) -> Shares:
    return lots(keys, seed) / claims


def lowest(ranks: Shares, size: int) -> Integers:
    """The sample's positions, and that of the first item to miss it, in the order of rank."""
    return np.argsort(ranks, kind="stable")[: size + 1]


def weights_of(ranks: Shares, claims: Shares, size: int) -> Shares:
    """How many items each of the sample stands for, given the rows that `lowest` chose."""
    if len(ranks) <= size:
        return np.ones(len(ranks))
    return 1 / np.minimum(claims[:size] * ranks[size], 1)
