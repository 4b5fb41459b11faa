"""How much each item still needs a label, beside the others, as the current predictions see it."""

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.types import Integers

Numbers = NDArray[np.float64]

_LEAST = 0.02  # A model can be sure and wrong, above all about a class that it has never seen.
_LEAST_CHANGE = 0.25  # of the mean. A prediction may be flat only for lack of labels.


def of_classes(confidences: Numbers) -> Numbers:
    return np.maximum(1 - np.nan_to_num(confidences), _LEAST)


def of_quantities(predicted: Numbers, neighbors: Integers) -> Numbers:
    """A quantity has no confidence. It is least certain where it changes fastest."""
    changes = np.nan_to_num(np.abs(predicted[neighbors] - predicted[:, None]).mean(axis=1))
    return changes + (_LEAST_CHANGE * changes.mean() or 1)
