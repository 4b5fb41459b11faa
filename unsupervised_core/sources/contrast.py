"""Auto-contrast: brings samples of more than 8 bits to the 8 bits of a picture."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_SAMPLED_PIXELS = 250_000
# A file that uses this much of its type's range is a picture already. Data of 15 bits uses less.
_FULL_RANGE_SHARE = 0.5
_SATURATED_SHARE = 0.001  # at each end, so that a few hot pixels don't darken the rest
_MAX_CODES = 8  # distinct values at each end that may be no-data codes which no tag declares
_USUAL_CODES = (-9999, -32768)  # even in a mask, whose few values don't show them to be codes
_FLOAT_CODE = 1e30  # no measurement is as large as -3.4e38 and its like


def to_8_bits(
    samples: NDArray[Any], white: float | None, no_data: float | None = None
) -> NDArray[np.uint8]:
    """Scale (height, width, bands) samples, all bands alike. A pixel with no data is black.

    `white` is the value that stands for white in the samples' type, if there is one.
    """
    step = int(np.ceil((samples.shape[0] * samples.shape[1] / _SAMPLED_PIXELS) ** 0.5))
    seen = samples[::step, ::step]
    low, high = _black_and_white(seen[_has_data(seen, no_data)].astype(np.float64), white)
    result = np.empty(samples.shape, np.uint8)
    rows = max(1, _SAMPLED_PIXELS // samples.shape[1])
    for top in range(0, len(samples), rows):  # float64 copies of a whole scene would not fit
        block = samples[top : top + rows]
        values = np.where(_has_data(block, no_data), block.astype(np.float64), low)
        result[top : top + rows] = (values.clip(low, high) - low) / (high - low) * 255 + 0.5
    return result


def _has_data(samples: NDArray[Any], no_data: float | None) -> NDArray[np.bool_]:
    found = ~np.isin(samples, _USUAL_CODES)
    if samples.dtype.kind == "f":
        found &= np.abs(samples) < np.float32(_FLOAT_CODE)
    return found if no_data is None else found & (samples != no_data)


def _black_and_white(values: NDArray[np.float64], white: float | None) -> tuple[float, float]:
    if not len(values):
        return 0, 1
    low, high = _range_in_use(values)
    is_in_range = white is not None and 0 <= low <= high <= white
    if white and is_in_range and (low == high or high - low >= _FULL_RANGE_SHARE * white):
        return 0, white
    if low == high:
        return min(0, low), max(1, high)
    kept = values[(low <= values) & (values <= high)]
    black, bright = np.quantile(kept, [_SATURATED_SHARE, 1 - _SATURATED_SHARE])
    return (black, bright) if black < bright else (low, high)


def _range_in_use(values: NDArray[np.float64]) -> tuple[float, float]:
    """The least and greatest value, not counting codes such as -9999.

    A code may fill most of a raster, but it is only one of its distinct values, and lies further
    from the others than these lie apart.
    """
    levels = np.unique(values)
    ends = min(_MAX_CODES, len(levels) // 10)
    low, high = levels[ends], levels[-1 - ends]
    levels = levels[(low - (high - low) <= levels) & (levels <= high + (high - low))]
    return levels[0], levels[-1]
