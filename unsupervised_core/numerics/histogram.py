"""Approximate quantiles of distances that lie in many chunks, from a log-linear histogram.

A bin is the leading bits of a float32, so a quantile is within 1% at any scale.
"""

import numpy as np

from unsupervised_core.types import Integers, Reals

_DROPPED = 16  # A bin is a float32's exponent and first 7 bits.


def histogram(distances: Reals) -> Integers:
    """Count the distances in each bin. The counts of two chunks add up."""
    bits = np.abs(distances).astype(np.float32).view(np.uint32)
    return np.bincount(bits >> _DROPPED, minlength=2 ** (31 - _DROPPED))


def quantile(counts: Integers, share: float) -> float:
    """The upper edge of the bin by which this share of the distances is reached."""
    index = int(np.searchsorted(counts.cumsum(), share * counts.sum()))
    edge = np.uint32(index and ((index + 1) << _DROPPED) - 1).view(np.float32)
    return float(np.fmin(edge, np.finfo(np.float32).max))
