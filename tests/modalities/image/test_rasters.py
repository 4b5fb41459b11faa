"""Images of deep samples or many bands show the picture that they were made from."""

import io

import numpy as np
import png
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from unsupervised_core.modalities.image import decoding
from unsupervised_core.modalities.image.rasters import to_8_bits

# Every band has each value from 0 to 255 six times.
COLOUR = np.random.default_rng(0).permuted(np.tile(np.arange(256), (3, 6)), axis=1)
COLOUR = COLOUR.T.reshape(32, 48, 3)
GREY = COLOUR[..., :1]


def tiff(samples, **options):
    stream = io.BytesIO()
    bands = samples.shape[-1]
    usual = {"photometric": "rgb" if bands == 3 else "minisblack"}
    usual |= {"planarconfig": "contig"} if bands > 1 else {}
    tifffile.imwrite(stream, samples.squeeze(), **usual | options)
    return stream.getvalue()


def deep_png(samples):
    stream, (height, width, bands) = io.BytesIO(), samples.shape
    writer = png.Writer(width, height, greyscale=bands < 3, alpha=bands in (2, 4), bitdepth=16)
    writer.write(stream, samples.reshape(height, -1).tolist())
    return stream.getvalue()


def deep_netpbm(samples):
    height, width, bands = samples.shape
    head = f"P{5 if bands == 1 else 6} {width} {height} 65535\n"
    return head.encode() + samples.astype(">u2").tobytes()


WRITERS = {
    "tiff": tiff,
    "lzw": lambda it: tiff(it, compression="lzw", predictor=True),
    "tiled": lambda it: tiff(it, compression="zstd", tile=(16, 16), bigtiff=True, byteorder=">"),
    "png": deep_png,
    "netpbm": deep_netpbm,
}


def seen(data):
    return np.asarray(decoding.decode(data)).astype(int)


def is_near(found, expected):
    return np.abs(np.asarray(found) - expected).max() <= 2


@pytest.mark.parametrize("form", WRITERS)
@pytest.mark.parametrize("picture", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (4, 0), (16, 0), (64, 0), (3, 30_000)])
def test_a_narrow_range_in_sixteen_bits_is_stretched(form, picture, gain, offset):
    assert is_near(seen(WRITERS[form]((picture * gain + offset).astype(np.uint16))), picture)


@pytest.mark.parametrize("form", WRITERS)
def test_a_sixteen_bit_photo_of_modest_contrast_is_left_as_it_is(form):
    photo = COLOUR * 2 // 3 + 40
    assert is_near(seen(WRITERS[form]((photo * 257).astype(np.uint16))), photo)


@pytest.mark.parametrize("picture", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize(
    ("kind", "gain", "offset", "code"),
    [
        ("f4", 1 / 255, 0, -9999),
        ("f4", 30, 0, -9999),
        ("f4", 1e-9, 0, -3.4028235e38),
        ("f4", 0.1, 270, 0),
        ("f8", 1e-3, 1e6, -1.797e308),
        ("f2", 1 / 128, -1, np.nan),
        ("i2", 8, -1000, -32768),
        ("i4", 1000, -5000, -(2**31)),
    ],
)
def test_pixels_without_data_are_black_and_leave_the_rest_alone(picture, kind, gain, offset, code):
    samples = np.vstack([picture * gain + offset, np.full((100, *picture.shape[1:]), code)])
    found = seen(tiff(samples.astype(kind), compression="deflate"))
    assert is_near(found[:32], picture)
    assert not found[32:].any()


def test_gdals_tag_names_a_code_that_is_close_to_the_data():
    samples = np.vstack([GREY, np.full_like(GREY, 300)]).astype(np.uint16)
    found = seen(tiff(samples, extratags=[(42113, "s", 0, "300")]))
    assert is_near(found, np.vstack([GREY, 0 * GREY]))


@pytest.mark.parametrize("code", [-9999, -32768])
def test_the_classes_of_a_mask_stay_apart_beside_a_code(code):
    classes = np.array([[code, 0, 1, 2, 3]] * 2, np.int16)[..., None]
    assert seen(tiff(classes))[0, :, 0].tolist() == [0, 0, 85, 170, 255]


def test_a_hot_pixel_does_not_darken_the_rest():
    samples = (GREY * 16).astype(np.uint16)
    samples[0, 0] = 65535
    assert is_near(seen(tiff(samples))[1:], GREY[1:])


@pytest.mark.parametrize("kind", ["u1", "u2", "f4"])
@pytest.mark.parametrize("count", [4, 5, 13])
@pytest.mark.parametrize("planar", ["contig", "separate"])
def test_many_bands_show_the_first_three_and_the_rest_are_pages(kind, count, planar):
    samples = np.dstack([COLOUR, *[255 - GREY] * (count - 3)]).astype(kind)
    samples = samples if planar == "contig" else np.moveaxis(samples, 2, 0)
    picture = decoding.decode(tiff(samples, planarconfig=planar, photometric="minisblack"))
    rest = list(decoding.original(picture).further_pages())
    assert is_near(picture, COLOUR)
    assert len(rest) == decoding.original(picture).pages - 1 == (count - 1) // 3
    assert all(is_near(page, 255 - GREY) for page in rest)


def test_two_bands_are_magenta_and_green_each_at_its_own_scale():
    samples = COLOUR[..., :2] * [1000.0, 0.001]
    assert is_near(seen(tiff(samples)), COLOUR[..., [0, 1, 0]])


def test_a_raster_too_large_for_memory_is_refused_for_its_bands(set_sizes):
    set_sizes(max_raster_bytes=1000)
    assert "200 bands" in decoding.decode(tiff(np.zeros((4, 4, 200), np.float32))).reason


@pytest.mark.parametrize("write", [deep_png, lambda it: tiff(it, photometric="rgb")])
def test_transparent_parts_of_a_narrow_range_lie_on_white(write):
    opaque = GREY > 99
    samples = np.dstack([COLOUR * 4, opaque * 65535]).astype(np.uint16)
    assert is_near(seen(write(samples)), np.where(opaque, COLOUR, 255))


def test_a_raster_is_turned_and_inverted_as_its_tags_say():
    turned = [(274, "H", 1, 6)]  # Its left side is the top.
    picture = decoding.decode(tiff(GREY.astype("u2"), photometric="miniswhite", extratags=turned))
    assert is_near(picture, 255 - np.rot90(GREY, -1))
    assert decoding.original(picture).size == (32, 48)


@pytest.mark.parametrize("form", WRITERS)
def test_a_deep_file_that_is_cut_off_is_rejected(form):
    assert "cut off" in decoding.decode(WRITERS[form](COLOUR.astype(np.uint16))[:-900]).reason


@pytest.mark.parametrize("form", ["TIFF", "PNG"])
def test_a_dark_eight_bit_picture_stays_dark(form):
    stream = io.BytesIO()
    Image.fromarray((COLOUR // 16).astype(np.uint8)).save(stream, form)
    np.testing.assert_array_equal(seen(stream.getvalue()), COLOUR // 16)


@given(st.lists(st.floats(width=32), min_size=1, max_size=40))
def test_of_two_measurements_the_greater_is_never_darker(values):
    samples = np.sort(np.array(values, np.float32))
    shown = to_8_bits(samples.reshape(1, -1, 1), 1).ravel().astype(int)
    assert (np.diff(shown[(np.abs(samples) < 1e29) & (samples != -9999)]) >= 0).all()
    assert not shown[~np.isfinite(samples)].any()
