"""Turn what users pass to an estimator into finite rows of floats, NumPy or Dask."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, get_args

import dask
import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import InvalidParameterError
from sklearn.utils.validation import validate_data

from unsupervised_core.engine.arrays import Array, chunk_rows, thread_count
from unsupervised_core.engine.devices.routing import placed
from unsupervised_core.errors import InputError
from unsupervised_core.numerics.compiled import kernel
from unsupervised_core.numerics.threads import parallel_map, spans, threads
from unsupervised_core.types import DeviceName, Metric

_LARGEST = float(np.finfo(np.float32).max)


class _InvalidArgumentError(InputError, InvalidParameterError):
    """An `InputError`, and also what scikit-learn's users catch: a ValueError and a TypeError."""


@contextmanager
def as_input_error() -> Iterator[None]:
    """Turn the error of one of scikit-learn's checks into an `InputError`."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise _InvalidArgumentError(str(error)) from None


def checked_rows(estimator: BaseEstimator, X: Any, *, reset: bool, metric: Metric) -> Array:
    """Validate X, and record its columns (`reset`) or compare them with those of the fit.

    The result is float32 where that holds every value of X's type, and float64 otherwise. A Dask
    array stays lazy, so a bad row raises when its chunk is computed.
    """
    if not dask.is_dask_collection(X):
        with as_input_error():
            X = validate_data(estimator, X, reset=reset, dtype="numeric", ensure_all_finite=False)
            X = X.astype(np.float64) if X.dtype == object else X
        with threads(thread_count()):
            return _checked(X, 0, metric)
    if hasattr(X, "to_dask_array"):
        X = X.to_dask_array(lengths=True)
    if X.ndim != 2:
        raise InputError(f"X has {X.ndim} dimensions, not 2. Reshape it to (rows, columns).")
    if X.dtype.kind not in "biuf":
        raise InputError(f"X holds {X.dtype}, not real numbers. Convert it with astype(float).")
    if np.isnan(X.shape).any():
        X = X.copy().compute_chunk_sizes()
    if 0 in X.shape:
        raise InputError(f"X has the shape {X.shape}. It needs at least one row and one column.")
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    limit = chunk_rows(X.shape[1])
    lengths = [part.stop - part.start for whole in X.chunks[0] for part in spans(whole, limit)]
    X = X.rechunk((tuple(lengths), -1))
    return X.map_blocks(_checked_block, metric, meta=np.empty((0, 0), _real_type(X.dtype)))


@contextmanager
def on_device_for(X: Array, device: Any) -> Iterator[str]:
    """Work with an estimator's `device`, where arrays like X are computed. Yield the one in use."""
    if device not in get_args(DeviceName):
        names = ", ".join(get_args(DeviceName))
        raise _InvalidArgumentError(f"device is {device!r}. Choose from {names}.")
    scheduler = "sync" if isinstance(X, np.ndarray) else None
    with placed(device, scheduler) as name, threads(thread_count()):
        yield name


def seed_of(random_state: Any) -> int:
    """A seed from scikit-learn's `random_state`. A whole number is its own seed, as `--seed` is."""
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    with as_input_error():
        return int(check_random_state(random_state).randint(2**31))


def _real_type(dtype: np.dtype[Any]) -> type:
    return np.float32 if np.can_cast(dtype, np.float32) else np.float64


def _checked_block(block: NDArray[Any], metric: Metric, block_info: Any = None) -> NDArray[Any]:
    return _checked(block, block_info[0]["array-location"][0][0], metric)


def _checked(X: NDArray[Any], first_row: int, metric: Metric) -> NDArray[Any]:
    rows: NDArray[Any] = np.ascontiguousarray(X, _real_type(X.dtype)).view()
    rows.flags.writeable = False
    parts = spans(len(rows), chunk_rows(rows.shape[1]) // 4 + 1)
    bad_rows = parallel_map(lambda part: _first_bad_row(rows[part], metric == "cosine"), parts)
    for part, bad in zip(parts, bad_rows, strict=True):
        if bad >= 0:
            row = part.start + bad
            raise InputError(f"Row {first_row + row} of X {_explain(rows[row])}")
    return rows


def _explain(row: NDArray[Any]) -> str:
    if np.isnan(row).any():
        return "contains NaN. Drop such rows, or fill them in."
    if row.any():
        return "contains infinity or a value too large for float32. Drop such rows, or scale them."
    return 'is all zeros, so it has no direction. Drop such rows, or use metric="euclidean".'


@kernel
def _first_bad_row(rows: NDArray[Any], needs_direction: bool) -> int:
    largest = rows.dtype.type(_LARGEST)
    for i in range(len(rows)):
        usable = filled = np.int32(0)
        for j in range(rows.shape[1]):
            usable = np.int32(usable + (abs(rows[i, j]) <= largest))
            filled = np.int32(filled + (rows[i, j] != 0))
        if usable < rows.shape[1] or (needs_direction and not filled):
            return i
    return -1
