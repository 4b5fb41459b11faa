"""Choose the items of a map, so that every cluster appears and tomorrow's choice is much alike."""

import numpy as np

from unsupervised_core.numerics.hash_sampling import scramble
from unsupervised_core.types import Integers

MOST_ITEMS = 20_000  # One core draws them in well under ten seconds.
MOST_IMAGES = 8_000  # Each brings a thumbnail into the page.
_MOST_VALUES = 2**24  # of the vectors: 64 MiB, which one task holds about five times over
_SPOT = 20  # points, which make even a rare cluster visible


def sample_size(dims: int, clusters: int, *, images: bool) -> int:
    usual = min(MOST_IMAGES if images else MOST_ITEMS, _MOST_VALUES // dims)
    return max(usual, min(clusters, MOST_ITEMS))


def choose(keys: Integers, labels: Integers, size: int, clusters: int, seed: int) -> Integers:
    """The positions of at most `size` rows: a few of each cluster, and the rest at random.

    Choosing from parts, and again from what they chose, gives the rows of one choice from all.
    """
    if len(keys) <= size:
        return np.arange(len(keys))
    by_lot = np.argsort(scramble(keys, seed))
    by_cluster = np.argsort(labels[by_lot], kind="stable")
    grouped = labels[by_lot][by_cluster]
    ranks = np.empty(len(keys), np.int64)
    ranks[by_cluster] = np.arange(len(keys)) - np.searchsorted(grouped, grouped)
    assured = np.clip(size // (2 * clusters), 1, _SPOT)
    return np.sort(by_lot[np.argsort(ranks >= assured, kind="stable")[:size]])
