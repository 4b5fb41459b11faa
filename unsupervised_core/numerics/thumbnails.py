"""Tell a copy of a picture from a look-alike, by small grey thumbnails."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

SIDE = 32  # of a stored thumbnail
_COMPARED = 16  # the side at which two are compared, which forgives what the crops below miss
# The stretches of its width or height that a cropped copy may show.
_CROPS = ((0, 1), (0.03, 0.97), (0.06, 0.94), (0.1, 0.9), (0, 0.95), (0.05, 1), (0, 0.9), (0.1, 1))
LEAST_CORRELATION = 0.95  # docs/findings.md has the measurements
_BLANK = 1.0  # grey levels. A picture that varies less has only its brightness to compare.


def same_picture(one: NDArray[np.uint8], other: NDArray[np.uint8]) -> bool:
    """Whether one thumbnail shows the other, or most of it."""
    if min(one.std(), other.std()) < _BLANK:
        return bool(np.abs(one.astype(np.float32) - other).mean() < 2 * _BLANK)
    return correlation(one, other) >= LEAST_CORRELATION


def correlation(one: NDArray[np.uint8], other: NDArray[np.uint8]) -> float:
    """The best correlation of either thumbnail with a crop of the other."""
    these, those = _views(one), _views(other)
    return float(max((these @ those[0]).max(), (those @ these[0]).max()))


def _views(thumbnail: NDArray[np.uint8]) -> NDArray[np.float32]:
    """(crops², pixels), the whole picture first, each centred and at unit length."""
    weights = _weights()
    views = weights @ thumbnail.reshape(SIDE, SIDE).astype(np.float32) @ weights.T
    views = views.reshape(len(_CROPS), _COMPARED, len(_CROPS), _COMPARED).swapaxes(1, 2)
    views = views.reshape(-1, _COMPARED**2)
    views -= views.mean(axis=1, keepdims=True)
    return views / np.maximum(np.linalg.norm(views, axis=1, keepdims=True), 1e-6)


@cache
def _weights() -> NDArray[np.float32]:
    """(crops * compared, side): how much of each stored pixel a compared one covers."""
    edges = np.stack([np.linspace(*crop, _COMPARED + 1) for crop in _CROPS]) * SIDE
    starts, stops, pixels = edges[:, :-1, None], edges[:, 1:, None], np.arange(SIDE)
    covered = np.clip(np.minimum(stops, pixels + 1) - np.maximum(starts, pixels), 0, None)
    return (covered / (stops - starts)).reshape(-1, SIDE).astype(np.float32)
