"""Copies of real items, as they turn up in collected data."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image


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
