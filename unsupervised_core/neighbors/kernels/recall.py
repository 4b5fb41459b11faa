"""Estimate recall from a sample of queries whose true neighbours are known."""

from bisect import bisect_left
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.types import Floats

STANDARD_ERRORS = 2.5  # by which a sample's recall must clear a target


def recall_of(found: Floats, true: Floats) -> NDArray[np.float64]:
    """Each query's share of (q, k) found distances that are within the true ones. Ties count."""
    return (found <= true[:, -1:] * np.float32(1 + 1e-6)).mean(axis=1)


def lower_bound(recalls: NDArray[Any], standard_errors: float = STANDARD_ERRORS) -> float:
    """A recall that all queries very likely reach on average, given a sample's."""
    # The second term stands for the spread that a sample without a miss does not show.
    variance = (recalls.var() + 0.1 / len(recalls)) / len(recalls)
    return float(recalls.mean() - standard_errors * variance**0.5)


def least_setting(
    needs: NDArray[Any], misses: float, standard_errors: float = STANDARD_ERRORS
) -> Any:
    """The least setting that reaches enough neighbours, given the (q, k) settings that each needs.

    It is infinite if the sample is too small to vouch for so few misses.
    """
    settings = np.unique(needs)

    def suffices(at: int) -> bool:
        return lower_bound((needs <= settings[at]).mean(axis=1), standard_errors) >= 1 - misses

    at = bisect_left(range(len(settings)), True, key=suffices)
    return np.inf if at == len(settings) else settings[at].item()
