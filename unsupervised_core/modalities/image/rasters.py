"""Decodes scientific images: those with samples of more than 8 bits, or with many bands.

Pillow cannot read such TIFF files in full, so tifffile does, and every three bands become one
picture. Deep samples of any format get auto-contrast: a linear stretch of the range that is in use
to 8 bits, which leaves out no-data codes such as -9999.
"""

import io
import logging
from collections.abc import Iterator
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from unsupervised_core.limits import MAX_PIXELS, MAX_SIDE
from unsupervised_core.sizes import SIZES

_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2  # TIFF's photometric interpretations
_PREMULTIPLIED_ALPHA, _ALPHA = 1, 2  # TIFF's kinds of extra samples
_GDAL_NODATA = 42113

_SAMPLED_PIXELS = 250_000
# A file that uses this much of its type's range is a picture already. Data of 15 bits uses less.
_FULL_RANGE_SHARE = 0.5
_SATURATED_SHARE = 0.001  # at each end, so that a few hot pixels don't darken the rest
_MAX_CODES = 8  # distinct values at each end that may be no-data codes which no tag declares
_USUAL_CODES = (-9999, -32768)  # even in a mask, whose few values don't show them to be codes
_FLOAT_CODE = 1e30  # no measurement is as large as -3.4e38 and its like

# It logs each odd tag of each file. A file that cannot be read is rejected with its reason.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)


class TooManyBandsError(ValueError):
    pass


def pages_of(data: bytes) -> list[Any]:
    """The file's pages, or none if it is for Pillow to read."""
    if not data.startswith(_SIGNATURES):
        return []
    import tifffile

    pages: list[Any] = []
    with suppress(Exception):  # a viewer shows the pages before a damaged one
        file = tifffile.TiffFile(io.BytesIO(data))
        if _is_raster(file.pages.first):
            pages.extend(file.pages)
    return pages


def _is_raster(page: Any) -> bool:
    is_deep = page.dtype.kind in "if" or page.dtype.itemsize > 1
    has_bands = len(_bands(page)) > (3 if page.photometric == _RGB else 1)
    return page.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB) and (is_deep or has_bands)


def _alpha(page: Any) -> int | None:
    """The band that holds opacity."""
    extras = enumerate(page.extrasamples, page.samplesperpixel - len(page.extrasamples))
    if (page.photometric, page.samplesperpixel, page.extrasamples) == (_RGB, 4, ()):
        return 3
    return next((band for band, kind in extras if kind in (_PREMULTIPLIED_ALPHA, _ALPHA)), None)


def _bands(page: Any) -> list[int]:
    alpha = _alpha(page)
    return [band for band in range(page.samplesperpixel) if band != alpha]


def count_pictures(page: Any) -> int:
    return page.imagedepth * -(-len(_bands(page)) // 3)


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise Image.DecompressionBombError


def pictures(page: Any) -> Iterator[Image.Image]:
    """A picture for every three bands, subsampled if it is large."""
    check_size(width := page.imagewidth, height := page.imagelength)
    if max(page.size, prod(page.chunks)) * page.dtype.itemsize > SIZES.max_raster_bytes:
        raise TooManyBandsError(
            f"the raster's {page.samplesperpixel:,} bands of {page.bitspersample} bits take more "
            f"than {SIZES.max_raster_bytes >> 20} MiB; cut it into tiles, or keep fewer bands"
        )
    step = 1 if width * height <= SIZES.working_pixels else 2
    # (separate bands, depth, height, width, interleaved bands), of which the first or last is 1
    stack = page.asarray(squeeze=False, maxworkers=1)[:, :, ::step, ::step]
    stack = stack[0] if len(stack) == 1 else np.moveaxis(stack[..., 0], 0, -1)
    bands = _bands(page)
    for samples in stack:
        for first in range(0, len(bands), 3):
            yield _picture(page, samples, bands[first : first + 3])


def _picture(page: Any, samples: NDArray[Any], bands: list[int]) -> Image.Image:
    kind, no_data = samples.dtype.kind, None
    white = {"u": 2**page.bitspersample - 1, "f": 1, "b": 1}.get(kind)
    with suppress(TypeError, ValueError):
        no_data = float(page.tags.valueof(_GDAL_NODATA))
    if samples.dtype == np.uint8 and white == 255:
        planes = samples[..., bands]
    elif page.photometric == _RGB and bands == [0, 1, 2]:
        planes = to_8_bits(samples[..., :3], white, no_data)
    else:  # bands need not share a unit
        planes = np.dstack([to_8_bits(samples[..., at : at + 1], white, no_data) for at in bands])
    if page.photometric == _WHITE_IS_ZERO:
        planes = 255 - planes
    # One band is grey, and two are magenta and green.
    picture = Image.fromarray(planes[..., np.arange(3) % len(bands)])
    if (alpha := _alpha(page)) is not None:
        # GDAL writes an alpha of 255 for opaque into bands of any type.
        opacity = np.nan_to_num(samples[..., alpha].astype(np.float32)).clip(0)
        opacity *= 255 / (opacity.max() or 1)
        mode = "RGBa" if _PREMULTIPLIED_ALPHA in page.extrasamples else "RGBA"
        layers = [*picture.split(), Image.fromarray(opacity.round().astype(np.uint8))]
        picture = Image.merge(mode, layers).convert("RGBA")
    if page.photometric == _RGB:
        picture.info["icc_profile"] = page.iccprofile
    orientation = ExifTags.Base.Orientation
    picture.getexif()[orientation] = page.tags.valueof(orientation, 1)
    return picture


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
