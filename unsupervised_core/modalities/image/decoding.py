"""Decodes an image to the RGB picture that a viewer shows.

The picture is turned upright by its EXIF orientation, laid on white where it is transparent, and
converted from its colour profile to sRGB. A file of several pages or frames is its first one.

A large JPEG is decoded at a half, a quarter or an eighth of its size, which takes a fraction of the
time, and leaves all that thumbnails and the built-in models need. `in_full` gives every pixel.
"""

import io
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from unsupervised_core.limits import MAX_PIXELS, MAX_SIDE
from unsupervised_core.modalities.base import Unreadable
from unsupervised_core.modalities.image import rasters
from unsupervised_core.sizes import SIZES
from unsupervised_core.sources.readers import pillow_formats

# The least side of a JPEG that is decoded at a lower scale. It is three times a model's 224, the
# size to which a larger picture is first shrunk by a whole factor anyway.
DRAFT_SIDE = 672
_DEEP_GREY = ("I;16", "I;16L", "I;16B", "I;16N", "I", "F")
_TOO_LARGE = Unreadable(f"the image has more than {MAX_PIXELS:,} pixels, or {MAX_SIDE:,} on a side")


@dataclass(frozen=True)
class Original:
    """The file that a picture was decoded from."""

    size: tuple[int, int]  # upright width and height, before any subsampling
    pages: int = 1  # or frames; a raster has one for every three bands
    data: bytes = field(default=b"", repr=False)  # only if it holds more than the picture
    file_bytes: int = 0
    is_draft: bool = False  # whether the picture was decoded at a lower scale

    def further_pages(self) -> Iterator[Image.Image | Unreadable]:
        """Decode each page after the first, one at a time. An unreadable one is the last."""
        return _pages(self.data, start=1) if self.pages > 1 else iter(())


def original(picture: Image.Image) -> Original:
    return picture.info.get("original") or Original(picture.size)


def decode(data: bytes) -> Image.Image | Unreadable:
    """The first page or frame. `original` tells of the rest."""
    return next(_pages(data, start=0, draft=True)) if data else Unreadable("the file is empty")


def in_full(
    value: Image.Image | Unreadable, auto_contrast: bool = True
) -> Image.Image | Unreadable:
    """The picture at its full scale.

    Without `auto_contrast` it has its type's full range, for a store whose vectors were made so.
    """
    if isinstance(value, Unreadable):
        return value
    source = original(value)
    if not (source.is_draft if auto_contrast else source.data):
        return value
    full = next(_pages(source.data, start=0, auto_contrast=auto_contrast))
    return value if isinstance(full, Unreadable) else full


def _pages(
    data: bytes, start: int, auto_contrast: bool = True, draft: bool = False
) -> Iterator[Image.Image | Unreadable]:
    try:
        pictures = _pictures(data, start, auto_contrast, draft)
        while True:
            with warnings.catch_warnings(action="ignore"):  # of odd metadata, and of a large size
                picture = next(pictures, None)
            if picture is None:
                return
            yield picture
    except rasters.TooManyBandsError as error:
        yield Unreadable(str(error))
    except Image.DecompressionBombError:
        yield _TOO_LARGE
    except MemoryError:
        yield Unreadable("the image does not fit in memory")
    except UnidentifiedImageError:
        is_page = data.lstrip()[:15].lower().startswith((b"<!doctype", b"<html"))
        yield Unreadable("the file is " + ("a web page, " if is_page else "") + "not an image")
    except Exception as error:  # the decoders raise errors of many types for damaged files
        yield Unreadable(f"the image is damaged or cut off: {str(error).strip().rstrip('.')}")


def _pictures(data: bytes, start: int, auto_contrast: bool, draft: bool) -> Iterator[Image.Image]:
    if auto_contrast and (pages := rasters.pages_of(data)):
        count = sum(map(rasters.count_pictures, pages))
        shown = ((page, it) for page in pages for it in rasters.pictures(page))
        for page, image in islice(shown, start, None):
            size = page.imagewidth, page.imagelength
            yield _finished(image, Original(size, count, data, len(data)))
        return
    file = Image.open(io.BytesIO(data), formats=pillow_formats())
    frames = _frames(file)
    for frame in frames[start:]:
        file.seek(frame)
        rasters.check_size(*(size := file.size))
        if draft and min(size) >= 2 * DRAFT_SIDE:
            file.draft(None, (DRAFT_SIDE, DRAFT_SIDE))
        is_draft = file.size != size
        deep = _deep_picture(file, data) if auto_contrast else None
        _scale_transparent_colour(file, data)
        image = deep or _loaded(file)
        if image is file and len(frames) > 1:  # the next frame is drawn on this one
            image = file.copy()
        kept = data if deep or is_draft or len(frames) > 1 else b""
        yield _finished(image, Original(size, len(frames), kept, len(data), is_draft))


def _frames(file: Image.Image) -> list[int]:
    """The frames that are pages, starting with the one that a viewer opens."""
    first, count = file.tell(), 1
    if file.format != "MPO":  # a camera's JPEG, whose other frames are previews and depth maps
        with suppress(Exception):  # a viewer shows the first page even if a later one is damaged
            count = getattr(file, "n_frames", 1)
    return [first, *(frame for frame in range(count) if frame != first)]


def _finished(image: Image.Image, source: Original) -> Image.Image:
    with suppress(Exception):  # a viewer shows a photo whose metadata is damaged
        ImageOps.exif_transpose(image, in_place=True)
    image = _as_srgb(image)
    width, height = source.size
    if (image.width > image.height) != (width > height):
        source = replace(source, size=(height, width))
    image.info["original"] = source
    return image


def _deep_picture(file: Image.Image, data: bytes) -> Image.Image | None:
    """The frame with auto-contrast, if its samples have more than 8 bits."""
    if (samples := _deep_samples(file, data)) is None:
        return None
    if file.width * file.height > SIZES.working_pixels:
        samples = samples[::2, ::2]
    colours = 1 if samples.shape[2] < 3 else 3
    shown = rasters.to_8_bits(samples[..., :colours], 1 if file.mode == "F" else 65535)
    if samples.shape[2] > colours:
        shown = np.dstack([shown, (samples[..., colours] >> 8).astype(np.uint8)])
    elif (clear := file.info.get("transparency")) is not None:
        shown[(samples == clear).all(axis=2)] = 255
    image = Image.fromarray(shown[..., 0] if shown.shape[2] == 1 else shown)
    image.info = {key: value for key, value in file.info.items() if key != "transparency"}
    return image


def _deep_samples(file: Any, data: bytes) -> NDArray[Any] | None:
    """(height, width, bands). Of samples in colour, Pillow would keep only the high byte."""
    if file.mode in _DEEP_GREY:
        return np.asarray(file)[..., None]
    if file.format == "PNG" and data[24] == 16 and not file.tell():
        from imagecodecs import png_decode

        return png_decode(data)
    if data.startswith(b"P6") and file.tile[0].args == ("RGB", 65535):
        shape = (file.height, file.width, 3)
        return np.frombuffer(data, ">u2", np.prod(shape), file.tile[0].offset).reshape(shape)
    return None


def _loaded(image: Image.Image) -> Image.Image:
    """Every encoder averages over far more pixels than subsampling leaves out."""
    if image.width * image.height > SIZES.working_pixels:
        image.draft(None, (image.width // 2, image.height // 2))
    image.load()
    if image.width * image.height <= SIZES.working_pixels:
        return image
    return image.resize((image.width // 2, image.height // 2), Image.Resampling.NEAREST)


def _scale_transparent_colour(image: Image.Image, data: bytes) -> None:
    """Pillow brings a PNG's samples to 8 bits, but not the colour that stands for transparent."""
    clear = image.info.get("transparency")
    if image.format != "PNG" or clear is None:
        return
    depth = data[24]
    if image.mode == "L" and depth < 8 and clear < 2**depth:
        image.info["transparency"] = clear * 255 // (2**depth - 1)
    elif image.mode == "RGB" and depth == 16:
        image.info["transparency"] = tuple(value >> 8 for value in clear)


def _as_srgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode in _DEEP_GREY:
        image = _at_full_range(image)
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        image = Image.new("RGB", layer.size, "white")
        image.paste(layer, mask=layer)
    if profile and image.mode in ("RGB", "CMYK"):
        with suppress(ImageCms.PyCMSError, OSError):  # a viewer ignores a profile that is unfit
            source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            if "srgb" not in ImageCms.getProfileDescription(source).lower():
                target = ImageCms.createProfile("sRGB")
                image = ImageCms.profileToProfile(image, source, target, outputMode="RGB") or image
    return image if image.mode == "RGB" else image.convert("RGB")


def _at_full_range(image: Image.Image) -> Image.Image:
    """Scale deep grey, which Pillow would clip to white."""
    values = np.asarray(image)
    scaled: np.ndarray = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
    low, high = min(0.0, float(scaled.min())), float(scaled.max())
    white = max(high, 1.0 if image.mode == "F" else 65535.0)
    scaled = (scaled - low) * (255 / (white - low)) + 0.5
    if (clear := image.info.get("transparency")) is not None:
        scaled[values == clear] = 255
    return Image.fromarray(scaled.astype(np.uint8))
