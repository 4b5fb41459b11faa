"""Compares two pictures: first by their small grey thumbnails, and then pixel by pixel.

`locate` crops one thumbnail until it lines up with the other, by the Gauss-Newton steps of Lucas
and Kanade (1981), and then their edges must agree. Light and shade alone would take any two shirts
on a plain ground for the same picture.

`same_picture` tells a copy from a picture that differs in colour or in a small part. Resizing and
compressing leave small errors wherever a picture has contrast, and an edit leaves a large one in
one place. So the largest difference is held against the typical one, and against a limit.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.numerics.compiled import kernel
from unsupervised_core.types import Doubles, Floats

Plane: TypeAlias = NDArray[np.uint8]  # (height, width)
Box: TypeAlias = Doubles  # top, bottom, left and right, as shares of the height and the width

SIDE = 32  # of a stored thumbnail
TINY = 48  # Pictures up to this side have so little detail that some crop would fit any look-alike.
WHOLE = np.array([0.0, 1.0, 0.0, 1.0])
_MARGIN = 0.13  # that a copy may have lost on each side
_SHADE_SIDE, _EDGE_SIDE = 8, 16  # at which two are aligned, first roughly and then finely
_STEPS = 3  # at each of those
# The least correlations, which docs/performance.md has measurements for. The first two save time.
_UNALIGNED, _SHADE = 0.4, 0.93
_EDGES = 0.99
_EDGES_CROPPED = 0.96  # Cropping moves the pixels' borders, which changes the edges a little.
_CROPPED = 0.12  # the four margins together, from which on it counts in full
_BLANK = 1.0  # grey levels. A picture that varies less has only its brightness to compare.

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


def locate(part: Plane, whole: Plane, *, may_crop: bool) -> "Box | None":
    """Where the thumbnail `whole` shows the thumbnail `part`, if it does."""
    box = WHOLE.copy()
    return box if _locate(part, whole, box, may_crop) else None


@kernel
def _locate(part: Plane, whole: Plane, box: Box, may_crop: bool) -> bool:
    if min(part.std(), whole.std()) < _BLANK:
        return bool(abs(part.mean() - whole.mean()) < 2 * _BLANK)
    if _correlation(part, whole) < _UNALIGNED:
        return False
    uncropped, wanted = box.copy(), resample(part, box, _EDGE_SIDE, _EDGE_SIDE)
    edges = _edges(wanted)
    is_uncropped = _correlation(edges, _edges(resample(whole, box, *wanted.shape))) >= _EDGES
    if not may_crop:
        return is_uncropped
    rough = resample(part, box, _SHADE_SIDE, _SHADE_SIDE)
    box += _MARGIN / 3 * np.array([1, -1, 1, -1])
    if _correlation(rough, align(rough, whole, box, _STEPS)) >= _SHADE:
        found = _correlation(edges, _edges(align(wanted, whole, box, _STEPS)))
        lost = min(1.0, np.abs(box - uncropped).sum() / _CROPPED)
        if found >= _EDGES + lost * (_EDGES_CROPPED - _EDGES):
            return True
    box[:] = uncropped
    return is_uncropped


@kernel
def align(wanted: Floats, whole: Plane, box: Box, steps: int) -> Floats:
    """Move the sides of `box` towards where `whole` shows `wanted`, and return what it shows."""
    height, width = wanted.shape
    seen = resample(whole, box, height, width)
    for _ in range(steps):
        normal, slopes = np.zeros((4, 5)), np.empty(5)
        for y in range(1, height - 1):
            for x in range(1, width - 1):
                down = (seen[y + 1, x] - seen[y - 1, x]) * height / 2
                across = (seen[y, x + 1] - seen[y, x - 1]) * width / 2
                low, right = (y + 0.5) / height, (x + 0.5) / width
                slopes[0], slopes[1] = down * (1 - low), down * low
                slopes[2], slopes[3] = across * (1 - right), across * right
                slopes[4] = wanted[y, x] - seen[y, x]
                for row in range(4):
                    for column in range(5):
                        normal[row, column] += slopes[row] * slopes[column]
        moves = _solve(normal)
        for side in range(4):
            moved = box[side] + moves[side] * (box[side | 1] - box[side & 2])
            least = (1 - _MARGIN) * (side % 2)
            box[side] = min(max(moved, least), least + _MARGIN)
        seen = resample(whole, box, height, width)
    return seen


@kernel
def resample(plane: Plane, box: Box, height: int, width: int) -> Floats:
    """What lies within the box, at this size, through a triangle filter."""
    tops, downs = _taps(box[0], box[1], plane.shape[0], height)
    lefts, acrosses = _taps(box[2], box[3], plane.shape[1], width)
    view, line = np.empty((height, width), np.float32), np.empty(plane.shape[1], np.float32)
    for y in range(height):
        line[:] = 0
        for tap in range(downs.shape[1]):
            weight, row = downs[y, tap], plane[tops[y] + tap]
            for x in range(len(line)):
                line[x] += weight * row[x]
        for x in range(width):
            total = np.float32(0)
            for tap in range(acrosses.shape[1]):
                total += acrosses[x, tap] * line[lefts[x] + tap]
            view[y, x] = total
    return view


@kernel
def _taps(start: float, stop: float, length: int, count: int) -> tuple[Any, Floats]:
    """For each of `count` samples, its first pixel and the weights from there on."""
    start, stop = start * length, stop * length
    step = (stop - start) / count
    radius = max(step, 1.0)
    firsts = np.empty(count, np.int64)
    weights = np.empty((count, min(length, int(2 * radius) + 1)), np.float32)
    for at in range(count):
        centre, total = start + step * (at + 0.5), 0.0
        firsts[at] = min(max(0, int(centre - radius + 0.5)), length - weights.shape[1])
        for tap in range(weights.shape[1]):
            pixel = firsts[at] + tap
            inside = max(0.0, min(pixel + 1.0, stop) - max(float(pixel), start))
            weights[at, tap] = inside * max(0.0, 1 - abs(pixel + 0.5 - centre) / radius)
            total += weights[at, tap]
        for tap in range(weights.shape[1]):
            weights[at, tap] /= total
    return firsts, weights


@kernel
def _solve(system: Doubles) -> Doubles:
    """Gauss-Jordan elimination of (4, 5) normal equations. A side with no slope stays put."""
    for pivot in range(4):
        system[pivot, pivot] += 1.0
        for row in range(4):
            factor = (row != pivot) * system[row, pivot] / system[pivot, pivot]
            for column in range(5):
                system[row, column] -= factor * system[pivot, column]
    return np.array([system[row, 4] / system[row, row] for row in range(4)])


@kernel
def _edges(view: Floats) -> Floats:
    edges = np.empty((view.shape[0] - 2, view.shape[1] - 2), np.float32)
    for y, x in np.ndindex(*edges.shape):
        around = view[y, x + 1] + view[y + 2, x + 1] + view[y + 1, x] + view[y + 1, x + 2]
        edges[y, x] = view[y + 1, x + 1] - around / 4
    return edges


@kernel
def _correlation(one: Any, other: Any) -> float:
    these, those = one.ravel(), other.ravel()
    a = b = aa = bb = ab = 0.0
    for at in range(len(these)):
        x, y = float(these[at]), float(those[at])
        a, b, aa, bb, ab = a + x, b + y, aa + x * x, bb + y * y, ab + x * y
    count = len(these)
    return (ab - a * b / count) / max(1e-6, (aa - a * a / count) * (bb - b * b / count)) ** 0.5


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
