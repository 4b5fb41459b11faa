"""Tell a copy of a picture from one that differs in colour or in a small part, pixel by pixel.

Resizing and compressing leave small errors wherever a picture has contrast. An edit leaves a large
one in one place. So the largest difference is held against the typical one, and against a limit.
"""

from collections.abc import Sequence

import numpy as np

from unsupervised_core.modalities.image.alignment import WHOLE, Box, Plane, align, resample
from unsupervised_core.numerics.compiled import kernel
from unsupervised_core.types import Floats

Picture = Sequence[Plane]  # Y, Cb and Cr, each at any resolution

# Coarse first, since that is quick: the pixels in a sample of Y, and the most that a sample may
# differ in Y and in Cb or Cr, of 255 levels. JPEG at quality 30 stays within these. It keeps colour
# at half the resolution, and so does this test.
_SCALES = ((8, 6.0, 5.0), (2, 22.0, 16.0))
_OF_CONTRAST = 0.1  # Resampling errs by up to this share of the contrast around a sample.
_ROUNDING = 3.0  # levels by which any two copies may differ
_PEAK = 5.0  # Compression's largest error is at most this many times its typical one.
_TINT = 2.0  # levels of mean Cb or Cr. Compression's errors cancel out, and a tint's don't.
_FULL_RANGE = 64  # levels. In a fainter picture, such as a mask of classes, less is tolerated.
_LEAST_SAMPLES = 4  # on a side
_ALIGNING_STEPS = 2  # at each scale


def same_picture(part: Picture, whole: Picture, box: Box) -> bool:
    """Whether `part` shows nothing but what `whole` shows in about this box."""
    box, shape = box.copy(), np.minimum(part[0].shape, whole[0].shape)
    # Nothing is tolerated in blank pictures. They may differ in transparency, which is lost here.
    faintness = min(1.0, max(int(np.ptp(it[0])) for it in (part, whole)) / _FULL_RANGE)
    steps = 0 if np.array_equal(box, WHOLE) else _ALIGNING_STEPS
    for pixels, luma_limit, chroma_limit in _SCALES:
        wanted = resample(part[0], WHOLE, *np.maximum(shape // pixels, _LEAST_SAMPLES))
        if _excess(wanted, align(wanted, whole[0], box, steps), luma_limit) >= faintness:
            return False
        size = np.maximum(shape // (2 * pixels), _LEAST_SAMPLES)
        for ours, theirs in zip(part[1:], whole[1:], strict=True):
            views = resample(ours, WHOLE, *size), resample(theirs, box, *size)
            tint = abs(float(views[0].mean() - views[1].mean()))
            if tint > _TINT or _excess(*views, chroma_limit) >= faintness:
                return False
    return True


@kernel
def _excess(one: Floats, other: Floats, limit: float) -> float:
    """The largest difference, as a multiple of what resizing and compressing would explain."""
    height, width = one.shape
    largest = squares = weights = 0.0
    for y in range(height):
        for x in range(width):
            low = high = one[y, x]
            other_low = other_high = other[y, x]
            for v in range(max(0, y - 1), min(height, y + 2)):
                for u in range(max(0, x - 1), min(width, x + 2)):
                    low, high = min(low, one[v, u]), max(high, one[v, u])
                    other_low = min(other_low, other[v, u])
                    other_high = max(other_high, other[v, u])
            contrast = min(high - low, other_high - other_low)
            difference = abs(one[y, x] - other[y, x])
            largest = max(largest, difference - _OF_CONTRAST * contrast)
            squares, weights = squares + contrast * difference**2, weights + contrast
    return largest / min(limit, _ROUNDING + _PEAK * (squares / max(1.0, weights)) ** 0.5)
