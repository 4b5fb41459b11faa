import io

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.neighbors import NearestNeighbors

from benchmarks.planted import copy_of_image
from tests import needs
from unsupervised_core.blocks.findings.signatures import thumbnail
from unsupervised_core.numerics.findings.thumbnails import same_picture


def same(*images):
    return same_picture(*(np.frombuffer(thumbnail(image), np.uint8) for image in images))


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
