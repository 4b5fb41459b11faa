"""Find what makes a picture of little use: it is blurry, dark, blank or tiny.

Each rule asks whether *any* part of the picture is sharp, bright or marked. So a subject before a
soft background, a night scene with lights and a sparse drawing have no defect. The rules look at
about as many pixels as an image model does, whatever the size of the file.
"""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

DEFECTS = ("blurry", "dark", "blank", "tiny")

_PIXELS = 224 * 224
_MIN_SIDE = 32  # A picture with a shorter side is tiny, and has too few pixels to show blur.
_BLANK_RANGE = 12  # levels, within which the noise of a sensor or of JPEG stays at half the size
# A picture is dark if no more than a few stray pixels reach a third of the scale in any channel.
_DARK_LEVEL, _STRAY_SHARE = 85, 0.001
# The differences between adjacent pixels over those between pixels 4 apart are 0.25 on a smooth
# ramp and 0.71 at a perfect edge. An edge blurred by a Gaussian of about one pixel has this ratio.
_LAG, _MIN_SHARPNESS = 4, 0.35


def find_defects(image: Image.Image, original_size: tuple[int, int]) -> tuple[bool, ...]:
    """Whether an RGB picture has each of the `DEFECTS`."""
    factor = max(1, round((image.width * image.height / _PIXELS) ** 0.5))
    small = image.reduce(factor) if factor > 1 else image
    grey, is_tiny = small.convert("L"), min(original_size) < _MIN_SIDE
    # The grey settles most pictures. But colours may differ where it does not, and averaging dims
    # small lights and thin white lines.
    is_blank = all(_is_flat(it if is_tiny else it.reduce(2)) for it in (grey, small))
    is_dark = _is_dark(grey) and _is_dark(image.resize(grey.size, Image.Resampling.NEAREST))
    is_blurry = not (is_tiny or is_blank) and _is_blurry(np.asarray(grey).astype(np.int16))
    return is_blurry, is_dark, is_blank, is_tiny


def _is_flat(image: Image.Image) -> bool:
    return bool(np.diff(np.reshape(image.getextrema(), (-1, 2))).max() <= _BLANK_RANGE)


def _is_dark(image: Image.Image) -> bool:
    bright = np.count_nonzero(np.asarray(image) >= _DARK_LEVEL)
    return bool(bright <= _STRAY_SHARE * image.width * image.height)


def _is_blurry(grey: NDArray[np.int16]) -> bool:
    """Whether the edges are wide along either axis, since a moving camera blurs only one way."""
    return any(
        _edge_strength(it[1:] - it[:-1]) < _MIN_SHARPNESS * _edge_strength(it[_LAG:] - it[:-_LAG])
        for it in (grey, grey.T)
        if len(it) > _LAG
    )


def _edge_strength(differences: NDArray[np.int16]) -> float:
    """The 4-norm, which the strongest edges decide, and neither flat parts nor noise."""
    squares = np.square(differences.ravel("K"), dtype=np.float32)
    return float(squares @ squares / len(squares)) ** 0.25
