"""Tell a copy of a picture from a look-alike, by small grey thumbnails.

One thumbnail is cropped until it lines up with the other, and then their edges must agree. Light
and shade alone would take any two shirts on a plain ground for copies.
"""

from functools import cache
from itertools import product
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Image: TypeAlias = NDArray[np.float32]
Crops: TypeAlias = NDArray[np.float64]  # (c, 2) stretches of the width or the height, from 0 to 1

SIDE = 32  # of a stored thumbnail
BYTES = SIDE**2 + 1  # its pixels, and the image's own longer side, up to 255
_TINY = 48  # Such images have so little detail that some crop would fit any look-alike.
_WHOLE = np.array([[0.0, 1.0]])
_MARGINS = (0, 0.035, 0.07, 0.105)  # that a copy may have lost on each side
_CROPS = np.array([(start, 1 - end) for start, end in product(_MARGINS, repeat=2)])
_NUDGES = np.array(list(product((0, -1, 1), repeat=2)))
_STEPS = (0.016, 0.006)  # by which the best of those crops is refined
_SHADE_SIDE, _EDGE_SIDE = 12, 16  # at which two are compared
# The least correlations, which docs/findings.md has measurements for. The first two save time.
_UNALIGNED, _SHADE = 0.4, 0.93
EDGES = 0.99
EDGES_CROPPED = 0.96  # Cropping moves the pixels' borders, which changes the edges a little.
_CROPPED = 0.12  # the four margins together, from which on it counts in full
_BLANK = 1.0  # grey levels. A picture that varies less has only its brightness to compare.


def same_picture(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> bool:
    """Whether one thumbnail shows the other, or most of it."""
    one, other = (it[:-1].reshape(SIDE, SIDE).astype(np.float32) for it in (first, second))
    if min(one.std(), other.std()) < _BLANK:
        return bool(np.abs(one - other).mean() < 2 * _BLANK)
    if _unit(one[None])[0] @ _unit(other[None])[0] < _UNALIGNED:
        return False
    if max(first[-1], second[-1]) <= _TINY:
        fine = _fixed_weights()[2]
        these, those = (_edges(_views(it, fine, fine))[0] for it in (one, other))
        return bool(these @ those >= EDGES)
    return _is_crop(one, other) or _is_crop(other, one)


def _is_crop(part: Image, whole: Image) -> bool:
    uncropped, cropped, fine = _fixed_weights()
    shades = _unit(_views(whole, cropped, cropped)) @ _unit(_views(part, uncropped, uncropped))[0]
    if shades.max() < _SHADE:
        return False
    rows, columns = _CROPS[list(divmod(int(shades.argmax()), len(_CROPS)))]
    wanted = _edges(_views(part, fine, fine))[0]
    for step in _STEPS:
        heights, widths = (np.clip(it + step * _NUDGES, 0, 1) for it in (rows, columns))
        views = _views(whole, _weights(heights, _EDGE_SIDE), _weights(widths, _EDGE_SIDE))
        edges = _edges(views) @ wanted
        best = divmod(int(edges.argmax()), len(_NUDGES))
        rows, columns = heights[best[0]], widths[best[1]]
    lost = 2 - np.ptp(rows) - np.ptp(columns)
    return bool(edges.max() >= np.interp(lost, (0, _CROPPED), (EDGES, EDGES_CROPPED)))


def _views(image: Image, heights: Image, widths: Image) -> Image:
    """(heights * widths, side, side): the image resampled by each pair of weights."""
    side = heights.shape[1]
    views = heights.reshape(-1, SIDE) @ image @ widths.reshape(-1, SIDE).T
    return views.reshape(len(heights), side, -1, side).swapaxes(1, 2).reshape(-1, side, side)


def _weights(crops: Crops, side: int) -> Image:
    """(crops, side, SIDE): a triangle filter around each resampled pixel."""
    widths = SIDE * np.diff(crops) / side
    centres = SIDE * crops[:, :1] + widths * (np.arange(side) + 0.5)
    offsets = (centres[:, :, None] - np.arange(SIDE) - 0.5) / widths[:, :, None]
    weights = np.maximum(0, 1 - np.abs(offsets))
    return (weights / weights.sum(axis=2, keepdims=True)).astype(np.float32)


@cache
def _fixed_weights() -> tuple[Image, Image, Image]:
    return (
        _weights(_WHOLE, _SHADE_SIDE),
        _weights(_CROPS, _SHADE_SIDE),
        _weights(_WHOLE, _EDGE_SIDE),
    )


def _edges(views: Image) -> Image:
    around = views[:, 2:, 1:-1] + views[:, :-2, 1:-1] + views[:, 1:-1, 2:] + views[:, 1:-1, :-2]
    return _unit(views[:, 1:-1, 1:-1] - around / np.float32(4))


def _unit(views: Image) -> Image:
    """Rows whose products are correlations."""
    rows = views.reshape(len(views), -1)
    rows = rows - rows.mean(axis=1, keepdims=True)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-6)
