import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps
from sklearn.datasets import load_sample_image

import unsupervised_core as uc
from tests import needs
from tests.pictures import form
from tests.samples import by_id
from unsupervised_core.modalities.image.defects import DEFECTS, find_defects
from unsupervised_core.pipeline.summary import summarise

PHOTO, FLOWER = (Image.fromarray(load_sample_image(it)) for it in ("china.jpg", "flower.jpg"))


def defects(image):
    found = find_defects(image.convert("RGB"), image.size)
    return [name for name, is_found in zip(DEFECTS, found, strict=True) if is_found]


def blurred(image):
    return image.filter(ImageFilter.GaussianBlur(max(image.size) / 100))


def dimmed(image):
    return ImageEnhance.Brightness(image).enhance(0.2)


def drawn(ground, ink):
    image = Image.new("RGB", (1200, 900), ground)
    ImageDraw.Draw(image).ellipse((300, 200, 700, 600), outline=ink, width=2)
    return image


def night():
    image = dimmed(PHOTO)
    for x in range(40, 600, 60):
        ImageDraw.Draw(image).ellipse((x, 300, x + 7, 307), "orange")
    return image


def noise():
    return Image.fromarray(np.random.default_rng(0).normal(200, 2, (480, 640)).astype(np.uint8))


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        pytest.param(lambda: FLOWER, [], id="soft background"),
        pytest.param(lambda: PHOTO.convert("L"), [], id="grey"),
        pytest.param(lambda: ImageOps.scale(PHOTO, 4), [], id="large"),
        pytest.param(lambda: PHOTO.resize((32, 32)), [], id="small"),
        pytest.param(lambda: PHOTO.crop((0, 200, 640, 233)), [], id="strip"),
        pytest.param(lambda: form(12), [], id="page"),
        pytest.param(lambda: drawn("white", "black"), [], id="drawing"),
        pytest.param(lambda: drawn("black", "white"), [], id="chalk"),
        pytest.param(lambda: drawn((255, 0, 0), (0, 130, 0)), [], id="colours of one grey"),
        pytest.param(night, [], id="night"),
        pytest.param(lambda: blurred(ImageOps.scale(PHOTO, 2)), ["blurry"], id="out of focus"),
        pytest.param(lambda: PHOTO.filter(ImageFilter.BoxBlur((0, 20))), ["blurry"], id="shaken"),
        pytest.param(lambda: dimmed(PHOTO), ["dark"], id="underexposed"),
        pytest.param(noise, ["blank"], id="noise"),
        pytest.param(lambda: Image.new("RGB", (99, 99)), ["dark", "blank"], id="black"),
        pytest.param(lambda: PHOTO.resize((24, 16)), ["tiny"], id="icon"),
        pytest.param(lambda: Image.new("RGB", (1, 1), "blue"), ["blank", "tiny"], id="pixel"),
        pytest.param(lambda: PHOTO.resize((30_000, 4)), ["tiny"], id="line"),
    ],
)
def test_a_picture_has_just_its_own_defects(make, expected):
    assert defects(make()) == expected


def test_planted_defects_are_found_in_real_photos_and_few_others():
    photos = [Image.open(it).convert("RGB") for it in needs.dataset("caltech50").rglob("*.jpg")]
    assert np.mean([bool(defects(it)) for it in photos]) <= 0.01
    assert np.mean(["blurry" in defects(blurred(it)) for it in photos[::10]]) >= 0.95
    assert np.mean(["dark" in defects(dimmed(it)) for it in photos[::10]]) >= 0.95


def test_items_keep_their_defects_from_night_to_night_until_they_are_forgotten(run, tmp_path):
    (folder := tmp_path / "in").mkdir()
    nights = [{"good": PHOTO, "blurry": blurred(PHOTO), "dark": dimmed(FLOWER)}, {"blank": noise()}]
    for pictures in nights:
        for name, picture in pictures.items():
            picture.save(folder / f"{name}.jpg")
        results = run(folder, features="pixels", neighbors=2)
    expected = {f"{it}.jpg": [it] for it in ("blurry", "dark", "blank")} | {"good.jpg": []}
    assert by_id(results, "items", "defects") == expected
    assert summarise(results).facts["Defects"].startswith("1 blank, 1 blurry, 1 dark")

    uc.forget(tmp_path / "store", ["dark.jpg", "blank.jpg"])
    assert summarise(uc.open(tmp_path / "store")).facts["Defects"].startswith("1 blurry;")
