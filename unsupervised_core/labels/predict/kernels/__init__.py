"""The models' arithmetic: arrays in, arrays out. A target is a class's number, or a quantity."""

from typing import NamedTuple, Self

import numpy as np

from unsupervised_core.types import Doubles, Floats


class ModelOutput(NamedTuple):
    """What any of the models predicts for some rows."""

    targets: Doubles
    confidence: Floats  # from 0 to 1, and not calibrated; NaN for a quantity

    @classmethod
    def of_quantities(cls, values: Doubles) -> Self:
        return cls(values, np.full(len(values), np.nan, np.float32))
