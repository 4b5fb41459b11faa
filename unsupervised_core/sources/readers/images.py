"""Recognises an image by its first bytes. The image modality decodes it."""

from functools import cache

# Pillow knows more formats, some of which it hands to other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "PPM", "AVIF", "HEIF")


@cache
def pillow_formats() -> list[str]:
    """The formats that Pillow may open."""
    import pillow_heif
    from PIL import Image

    pillow_heif.register_heif_opener(decode_threads=1)
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


def looks_like_image(data: bytes) -> bool:
    from PIL import Image

    return any((accept := Image.OPEN[name][1]) and accept(data[:16]) for name in pillow_formats())
