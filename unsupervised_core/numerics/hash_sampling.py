"""Draw lots by key, so that a sample depends on neither the order of the rows nor their chunks."""

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.types import Integers


def scramble(keys: Integers, seed: int) -> NDArray[np.uint64]:
    """A random-looking number for each key, distinct for distinct keys (SplitMix64)."""
    mixed = keys.astype(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


def lots(keys: Integers, seed: int) -> NDArray[np.float64]:
    """The same numbers as shares from 0 to 1."""
    return scramble(keys, seed) / 2.0**64
