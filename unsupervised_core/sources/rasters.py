"""Reads the TIFF files that Pillow cannot read in full: those of deep samples or of many bands."""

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
from unsupervised_core.sources.contrast import to_8_bits

MAX_RASTER_BYTES = 6 * MAX_PIXELS  # as much as the largest photo takes in 16-bit RGB
_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2  # TIFF's photometric interpretations
_PREMULTIPLIED_ALPHA, _ALPHA = 1, 2  # TIFF's kinds of extra samples
_GDAL_NODATA = 42113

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


def pictures(page: Any, max_pixels: int) -> Iterator[Image.Image]:
    """A picture for every three bands, thinned if it has more than `max_pixels`."""
    width, height = page.imagewidth, page.imagelength
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise Image.DecompressionBombError
    if max(page.size, prod(page.chunks)) * page.dtype.itemsize > MAX_RASTER_BYTES:
        raise TooManyBandsError(
            f"the raster's {page.samplesperpixel:,} bands of {page.bitspersample} bits take more "
            f"than {MAX_RASTER_BYTES >> 20} MiB; cut it into tiles, or keep fewer bands"
        )
    step = 1 if width * height <= max_pixels else 2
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
