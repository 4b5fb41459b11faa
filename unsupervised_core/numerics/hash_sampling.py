"""Sample rows by a hash of their keys, so that neither their order nor their chunks matter.

The hash is the output function of SplitMix64 (Steele, Lea and Flood, "Fast Splittable Pseudorandom
Number Generators", 2014). The rows with the lowest hashes are a uniform sample, and one that
changes little when rows are added or removed.
"""

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.types import Doubles, Integers


def hash_keys(keys: Integers, seed: int) -> NDArray[np.uint64]:
    """A pseudorandom integer for each key. Distinct keys get distinct ones."""
    mixed = keys.astype(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


def hash_uniform(keys: Integers, seed: int) -> Doubles:
    """The same hashes, as uniform numbers from 0 to 1."""
    return hash_keys(keys, seed) / 2.0**64
