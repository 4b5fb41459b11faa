"""What every model makes of some items."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.types import Floats


@dataclass(frozen=True)
class Guess:
    targets: NDArray[np.float64]  # class numbers, or quantities
    confidence: Floats  # from 0 to 1; NaN for a quantity

    @classmethod
    def of_quantities(cls, values: NDArray[np.float64]) -> Guess:
        return cls(values, np.full(len(values), np.nan, np.float32))
