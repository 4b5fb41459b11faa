"""Exact intervals from a uniform sample. Whatever it says nothing about counts both ways."""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Outcome:
    """Of the sample's items."""

    right: int
    wrong: int
    skipped: int


@dataclass(frozen=True)
class Population:
    items: int
    labelled: int  # They count as right. The sample's right and wrong items are among them.
    later: int  # at most so many of them could have been drawn, were not, and got a label since
    unseen: int  # unlabelled items that could not have been drawn


def accuracy(sample: Outcome, whole: Population, level: float) -> tuple[float, float, float]:
    """The share of all items that are labelled or rightly predicted: estimate, low, high."""
    known, predicted = sample.right + sample.wrong, whole.items - whole.labelled
    reached = predicted - whole.unseen
    pool, drawn = reached + known + whole.later, known + sample.skipped
    fewest = _fewest(pool, drawn, sample.right, level)
    most = pool - _fewest(pool, drawn, sample.wrong, level)
    # The items that were labelled later may have been the easy ones, or the hard ones.
    low = min(reached, max(0, fewest - sample.right - whole.later))
    high = min(reached, most - sample.right) + whole.unseen
    estimate = float(np.clip(predicted * sample.right / known, low, high))
    given, items = whole.labelled, whole.items
    return (given + estimate) / items, (given + low) / items, (given + high) / items


def median(
    values: NDArray[np.float64], skipped: int, level: float
) -> tuple[float, float, float] | None:
    """The median that the values were drawn from: estimate, low, high. None if they are too few."""
    from scipy.stats import binom

    beyond = int(binom.ppf((1 - level) / 2, len(values) + skipped, 0.5)) - skipped
    if beyond < 1:
        return None
    rising = np.sort(values)
    return float(np.median(rising)), float(rising[beyond - 1]), float(rising[-beyond])


def _fewest(pool: int, drawn: int, hits: int, level: float) -> int:
    """The fewest hits in the pool that would not make so many in the sample a surprise."""
    from scipy.stats import hypergeom

    def is_plausible(total: int) -> bool:
        return bool(hypergeom.sf(hits - 1, pool, total, drawn) > (1 - level) / 2)

    return bisect_left(range(pool + 1), True, hits, key=is_plausible)
