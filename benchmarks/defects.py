"""Plant defects in photos, and count those found: `python -m benchmarks.defects DATA/caltech50`.

Every fifth photo is altered in each way, and saved as a JPEG of quality 75. The first rows are
changes that are no defects, so they give the false alarms.
"""

import argparse
import io
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from scipy.ndimage import uniform_filter1d

from unsupervised_core.modalities.image import decoding
from unsupervised_core.modalities.image.defects import DEFECTS, find_defects

RANDOM = np.random.default_rng(0)


def noisy(image: Image.Image) -> Image.Image:
    noise = RANDOM.normal(0, 2, (image.height, image.width, 1))
    return Image.fromarray((np.asarray(image) + noise).round().clip(0, 255).astype(np.uint8))


def scaled(image: Image.Image, factor: float) -> Image.Image:
    return ImageOps.scale(image, factor)


def blurred(image: Image.Image, share: float) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(share * max(image.size)))


CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "Grey": lambda it: it.convert("L"),
    "4 times as large": lambda it: scaled(it, 4),
    "32 pixels high or wide": lambda it: ImageOps.cover(it, (32, 32)),
    "Its outlines on white": lambda it: it.convert("L").filter(ImageFilter.CONTOUR),
    "Shadows crushed (gamma 4)": lambda it: it.point(lambda level: 255 * (level / 255) ** 4),
    "Gaussian blur of 0.5% of the side": lambda it: blurred(it, 0.005),
    "Of 1%, with noise": lambda it: noisy(blurred(it, 0.01)),
    "Of 3%": lambda it: blurred(it, 0.03),
    "Motion blur of 15 pixels": lambda it: Image.fromarray(uniform_filter1d(np.asarray(it), 15, 1)),
    "A quarter as bright, with noise": lambda it: noisy(ImageEnhance.Brightness(it).enhance(0.25)),
    "One colour, with noise": lambda it: noisy(it.resize((1, 1)).resize(it.size)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    files = [it.read_bytes() for it in sorted(parser.parse_args().photos.rglob("*.jpg"))]
    print(f"| Photos | {' | '.join(DEFECTS)} | Any | CPU time over decoding's |")
    print("|---|" + "--:|" * (len(DEFECTS) + 2))
    measure("Unchanged", files)
    photos = [Image.open(io.BytesIO(it)).convert("RGB") for it in files[::5]]
    for name, change in CHANGES.items():
        measure(name, [as_jpeg(change(it)) for it in photos])


def as_jpeg(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def measure(name: str, files: list[bytes]) -> None:
    found, seconds = [], np.zeros(2)
    for data in files:
        start = time.process_time()
        image = decoding.decode(data)
        assert isinstance(image, Image.Image)
        decoded = time.process_time()
        found.append(find_defects(image, image.size))
        seconds += decoded - start, time.process_time() - decoded
    shares = " | ".join(f"{it:.1%}" for it in (*np.mean(found, 0), np.any(found, 1).mean()))
    print(f"| {name} | {shares} | {seconds[1] / seconds[0]:.1f} |", flush=True)


if __name__ == "__main__":
    main()
