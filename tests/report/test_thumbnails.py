import io

import numpy as np
import pytest
from PIL import Image

from unsupervised_core.report.thumbnails import TOTAL_BYTES, byte_limit, shrink_to_fit, thumbnail


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


def opened(data):
    return Image.open(io.BytesIO(data))


@pytest.mark.parametrize("count", [1, 1500, 11_000, 60_000])
@pytest.mark.parametrize("size", [(1, 1), (32, 32), (300, 200), (10_000, 20)])
def test_even_noise_fits_into_the_page_however_many_images_there_are(count, size):
    assert count * len(thumbnail(noise(*size), byte_limit(count))) <= TOTAL_BYTES


def test_an_icon_keeps_every_pixel():
    kept = opened(thumbnail(noise(8, 8), 4096)).convert("RGB")
    assert kept.tobytes() == noise(8, 8).tobytes()


def test_a_kept_thumbnail_shrinks_only_when_it_must():
    data = thumbnail(noise(300, 200), 4096)
    assert shrink_to_fit(data, 4096) == data
    assert len(smaller := shrink_to_fit(data, 512)) <= 512
    assert opened(smaller).width / opened(smaller).height == pytest.approx(1.5, abs=0.1)


def test_a_thumbnail_carries_no_metadata():
    exif, stream = Image.Exif(), io.BytesIO()
    exif[0x010E] = "at home"
    noise(200, 200).save(stream, "JPEG", exif=exif)
    assert b"at home" not in thumbnail(opened(stream.getvalue()), 4096)
