"""The demo's data: scikit-learn's 1,797 handwritten digits, written out as image files."""

import numpy as np
from PIL import Image
from platformdirs import user_cache_path
from sklearn.datasets import load_digits

from unsupervised_core.job import Job

DARKEST = 16  # the digits' scale of ink


def digits_job(out: str) -> Job:
    """The folder names tell which digit each image shows. The job sees only the pixels."""
    folder = user_cache_path("unsupervised") / "digits"
    digits = load_digits()
    for number, (ink, digit) in enumerate(zip(digits.images, digits.target, strict=True)):
        path = folder / f"digit-{digit}" / f"{number:04d}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.round(255 - ink * 255 / DARKEST).astype(np.uint8)).save(path)
    return Job(inputs=folder, out=out, clusters=10, features="pixels")
