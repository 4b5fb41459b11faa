"""Train on a bounded sample of an array, drawn evenly from all of its chunks."""

from collections.abc import Callable
from typing import Any, TypeVar

from numpy.typing import NDArray

from unsupervised_core.engine.arrays import Array, on_sample

Result = TypeVar("Result")

# One task holds the sample about three times over, which a worker of 1.5 GiB can afford.
SAMPLE_BYTES = 192 << 20
SAMPLE_ROWS = 500_000


def learn(X: Array, seed: int, train: Callable[[NDArray[Any]], Result]) -> Result:
    rows = min(SAMPLE_ROWS, SAMPLE_BYTES // (X.shape[1] * X.dtype.itemsize))
    return on_sample(X, rows, seed, train)
