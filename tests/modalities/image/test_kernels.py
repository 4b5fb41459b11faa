import io

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.neighbors import NearestNeighbors

from benchmarks.planted import copy_of_image
from tests import needs
from unsupervised_core.modalities.image import ImageModality
from unsupervised_core.modalities.image.kernels import WHOLE, align, resample
from unsupervised_core.modalities.image.matching import ImageComparer, signature
from unsupervised_core.types import Layout


def same(*images):
    rows = pa.table({"detail": [signature(image.convert("RGB")) for image in images]})
    return ImageComparer(rows, ImageModality(Layout("image", "path"))).look_alike(0, 1)


@given(shape=st.tuples(*[st.integers(1, 70)] * 2), size=st.tuples(*[st.integers(1, 70)] * 2))
def test_resampling_agrees_with_pillow(shape, size):
    plane = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    expected = Image.fromarray(np.float32(plane)).resize(size[::-1], Image.Resampling.BILINEAR)
    np.testing.assert_allclose(resample(plane, WHOLE, *size), expected, atol=0.01)


@given(margins=st.tuples(*[st.integers(0, 12)] * 4))
def test_aligning_finds_the_sides_of_a_crop(margins):
    noise = np.random.default_rng(0).integers(0, 256, (5, 5), np.uint8)
    whole = np.array(Image.fromarray(noise).resize((200, 200), Image.Resampling.BICUBIC))
    top, bottom, left, right = margins
    part, box = whole[top : 200 - bottom, left : 200 - right].copy(), WHOLE.copy()
    align(resample(part, WHOLE, 32, 32), whole, box, 5)
    np.testing.assert_allclose(200 * box, [top, 200 - bottom, left, 200 - right], atol=0.1)


def test_a_photo_matches_its_copies_and_no_other_photo_of_its_kind():
    files = sorted(needs.dataset("caltech50").glob("*/*"))
    for number in range(8):
        photo, other = (Image.open(file) for file in files[100 * number : 100 * number + 2])
        copy = Image.open(io.BytesIO(copy_of_image(photo, number)))
        assert same(photo, copy)
        assert same(copy, photo)
        assert not same(photo, other)


def test_blank_pictures_match_by_their_brightness():
    white, black = (Image.new("RGB", (40, 30), colour) for colour in ("white", "black"))
    assert same(white, white.resize((9, 9)))
    assert not same(white, black)


def test_handwritten_digits_are_not_copies_of_their_nearest_look_alikes():
    pixels = (15 * load_digits().data).astype(np.uint8)
    nearest = NearestNeighbors(n_neighbors=1).fit(pixels).kneighbors()[1][:, 0]
    images = [Image.fromarray(it.reshape(8, 8)) for it in pixels]
    assert not any(same(images[at], images[other]) for at, other in enumerate(nearest))
    assert same(images[0], images[0].point(lambda grey: grey * 0.9))
