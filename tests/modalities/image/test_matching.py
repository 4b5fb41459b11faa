import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from benchmarks.planted import copy_of_image, edit_of_image, picture_rows
from tests.pictures import form, scenery
from unsupervised_core.modalities.image import ImageModality
from unsupervised_core.modalities.image.matching import ImageComparer
from unsupervised_core.types import Layout


@pytest.fixture
def is_copy(tmp_path):
    """Whether the second picture could be dropped in favour of the first."""

    def is_copy(*pair):
        files = [tmp_path / "kept", tmp_path / "other"]
        for file, it in zip(files, pair, strict=True):
            file.write_bytes(it) if isinstance(it, bytes) else it.save(file, "PNG")
        with ImageComparer(picture_rows(files), ImageModality(Layout("image", "path"))) as pictures:
            return pictures.is_copy(0, 1)

    return is_copy


def jpeg(image, quality):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return file.getvalue()


@pytest.mark.parametrize("number", range(8))
def test_resizing_compressing_and_cropping_make_a_copy_and_a_small_edit_does_not(is_copy, number):
    photo = scenery(number)
    assert is_copy(photo, copy_of_image(photo, number))
    assert not is_copy(photo, edit_of_image(photo, number))


def test_the_whole_picture_is_no_copy_of_its_crop(is_copy):
    crop = scenery(0).crop((15, 10, 290, 215))
    assert is_copy(scenery(0), crop)
    assert not is_copy(crop, scenery(0))


@pytest.mark.parametrize("side", [28, 200])
def test_other_colours_of_the_same_brightness_are_no_copy(is_copy, side):
    photo = scenery(1).resize((side, side))
    luma, blue, red = photo.convert("YCbCr").split()
    assert is_copy(photo, jpeg(photo, 95))
    assert not is_copy(photo, Image.merge("YCbCr", [luma, red, blue]).convert("RGB"))
    assert not is_copy(photo, ImageOps.grayscale(photo))
    assert not is_copy(photo, ImageEnhance.Brightness(photo).enhance(0.8))


def test_a_faint_tint_of_the_whole_picture_is_no_copy(is_copy):
    warmer = np.clip(np.asarray(scenery(2)) + np.array([5, 0, -5]), 0, 255).astype(np.uint8)
    assert not is_copy(jpeg(scenery(2), 90), jpeg(Image.fromarray(warmer), 90))


@pytest.mark.parametrize("total", ["236.50", "235.60", "23.550", "235,50", "235.50 paid"])
def test_a_page_that_differs_in_one_character_is_no_copy(is_copy, total):
    assert not is_copy(form("235.50"), form(total))
    assert not is_copy(jpeg(form("235.50"), 75), jpeg(form(total), 75))


def test_a_page_that_is_compressed_or_smaller_is_a_copy(is_copy):
    assert is_copy(form("1"), jpeg(form("1"), 50))
    assert is_copy(form("1"), jpeg(form("1").resize((372, 526)), 80))


def test_faint_and_blank_pictures_are_not_all_alike(is_copy):
    masks = np.zeros((2, 100, 100), np.uint8)
    masks[0, 20:50, 20:50], masks[1, 20:50, 20:50] = 1, 2
    assert not is_copy(*map(Image.fromarray, masks))
    icons = [Image.new("RGBA", (64, 64), (255, 255, 255, 0)) for _ in range(2)]
    ImageDraw.Draw(icons[0]).ellipse((8, 8, 56, 56), "white")
    ImageDraw.Draw(icons[1]).rectangle((8, 8, 56, 56), "white")
    assert not is_copy(*icons)
