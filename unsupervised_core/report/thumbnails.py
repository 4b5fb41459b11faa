"""Thumbnails that together fit into a page."""

import io
from math import log2, sqrt

from PIL import Image

TOTAL_BYTES = 12_000_000  # a third more as text
_MOST_BYTES = 4096
_SIDE = 2.4  # A photo with a side of this times √bytes usually fits.
_QUALITY = 55
_ICON = 32  # Up to this side every pixel counts, and keeping them all costs little.
_LEAST_SIDE = 8


def allowance(count: int) -> int:
    """The bytes for each of so many. It falls in steps, so most nights change no thumbnail."""
    return min(_MOST_BYTES, int(2 ** (int(2 * log2(TOTAL_BYTES / count)) / 2)))


def thumbnail(image: Image.Image, limit: int) -> bytes:
    """A WebP file of at most `limit` bytes. The image itself is shrunk."""
    side, exact = round(_SIDE * sqrt(limit)), max(image.size) <= _ICON
    while True:
        image.thumbnail((side, side))
        stream = io.BytesIO()
        # No profile and no EXIF, which may tell where a photo was taken.
        image.save(stream, "WEBP", quality=_QUALITY, lossless=exact, method=3)
        if stream.tell() <= limit or side <= _LEAST_SIDE:
            return stream.getvalue()
        side, exact = int(max(image.size) * min(0.9, sqrt(limit / stream.tell()))), False
        side = max(side, _LEAST_SIDE)


def refitted(data: bytes, limit: int) -> bytes:
    """An earlier thumbnail, made smaller if it has to be."""
    if len(data) <= limit:
        return data
    return thumbnail(Image.open(io.BytesIO(data), formats=["WEBP"]), limit)
