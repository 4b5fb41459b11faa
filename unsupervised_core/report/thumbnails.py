"""WebP thumbnails that share one budget of bytes, so that a report's size is bounded."""

import io
from math import log2, sqrt

from PIL import Image

TOTAL_BYTES = 12_000_000  # Base64 adds a third to this.
_MAX_BYTES = 4096
_SIDE = 2.4  # A photo with a side of this times √bytes usually fits.
_QUALITY = 55
_ICON = 32  # An image up to this side is stored losslessly, since every pixel counts.
_MIN_SIDE = 8


def byte_limit(count: int) -> int:
    """The bytes for each of `count` thumbnails. It falls in steps, so most runs shrink none."""
    return min(_MAX_BYTES, int(2 ** (int(2 * log2(TOTAL_BYTES / count)) / 2)))


def bytes_for_side(side: int) -> int:
    """The limit under which a thumbnail has about so many pixels a side."""
    return round((side / _SIDE) ** 2)


def thumbnail(image: Image.Image, limit: int) -> bytes:
    """A WebP file of at most `limit` bytes. The image itself is shrunk."""
    side, lossless = round(_SIDE * sqrt(limit)), max(image.size) <= _ICON
    while True:
        image.thumbnail((side, side))
        stream = io.BytesIO()
        # No profile and no EXIF, which may tell where a photo was taken.
        image.save(stream, "WEBP", quality=_QUALITY, lossless=lossless, method=3)
        if stream.tell() <= limit or side <= _MIN_SIDE:
            return stream.getvalue()
        side, lossless = int(max(image.size) * min(0.9, sqrt(limit / stream.tell()))), False
        side = max(side, _MIN_SIDE)


def shrink_to_fit(data: bytes, limit: int) -> bytes:
    """An earlier thumbnail, made smaller if it has to be."""
    if len(data) <= limit:
        return data
    return thumbnail(Image.open(io.BytesIO(data), formats=["WEBP"]), limit)
