"""Copies of real items, as they turn up in collected data, and edits that are no copies."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image, ImageDraw

from unsupervised_core.modalities.image import matching, open_image
from unsupervised_core.sources.addresses import ADDRESS
from unsupervised_core.sources.records import hash_of


def copy_of_image(image: Image.Image, number: int) -> bytes:
    """A JPEG file: in turn resized, recompressed, cropped by 2 to 8% a side, or all three."""
    random, way, quality = np.random.default_rng(number), number % 4, 90
    image = image.convert("RGB")
    if way in (2, 3):
        left, top, right, bottom = random.uniform(0.02, 0.08, 4) * np.tile(image.size, 2)
        image = image.crop((left, top, image.width - right, image.height - bottom))
    if way in (0, 3):
        scale = random.uniform(0.5, 0.8)
        image = image.resize((round(scale * image.width), round(scale * image.height)))
    if way in (1, 3):
        quality = int(random.integers(30, 70))
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return file.getvalue()


def edit_of_image(image: Image.Image, number: int) -> bytes:
    """A JPEG file that is no copy: in turn with a patch, a price, a cloned part, or a tint."""
    random, way = np.random.default_rng(number), number % 4
    image, side = image.convert("RGB"), max(image.size) // 20
    left, top = (int(random.integers(side, it - 2 * side)) for it in image.size)
    if way == 0:
        image.paste(
            tuple(random.integers(0, 256, 3).tolist()), (left, top, left + side, top + side)
        )
    elif way == 1:
        ImageDraw.Draw(image).text((left, top), "$9", "white", stroke_width=1, stroke_fill="black")
    elif way == 2:
        middle = image.width // 2, image.height // 2
        image.paste(image.crop((left, top, left + side, top + side)), middle)
    else:
        image = Image.blend(image, Image.new("RGB", image.size, "red"), 0.1)
    file = io.BytesIO()
    image.save(file, "JPEG", quality=90)
    return file.getvalue()


def picture_rows(files: Sequence[Path]) -> pa.Table:
    """Image files as `ImageComparer` takes them, each with its row as `key`."""
    contents = [file.read_bytes() for file in files]
    signatures = [matching.signature(open_image(file)) for file in files]
    found = matching.unpack(signatures)
    return pa.table(
        {
            "key": range(len(files)),
            "hash": [hash_of(it) for it in contents],
            "content": pa.array([{"url": str(file)} for file in files], ADDRESS),
            "detail": signatures,
            **{name: found[name].copy() for name in ("area", "bytes")},
        }
    )


def copy_of_text(text: str, number: int) -> str:
    """In turn with a greeting, with a "please", without its articles, or with a letter dropped."""
    words: Sequence[str] = text.split()
    longest = max(words, key=len)
    return [
        f"Hi, {text}",
        f"{text} Please.",
        " ".join(word for word in words if word not in ("a", "an", "the")),
        text.replace(longest, longest[:2] + longest[3:], 1),
    ][number % 4]
