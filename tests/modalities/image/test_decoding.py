import io
import os
import tarfile
import zipfile

import fsspec
import numpy as np
import pillow_heif
import png
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests import needs
from tests.faults import serve
from unsupervised_core.errors import InputError
from unsupervised_core.modalities import modality_of
from unsupervised_core.modalities.image import AUTO_CONTRAST, decoding, open_image
from unsupervised_core.types import Layout

COLOURS = [(200, 30, 30), (30, 200, 30), (30, 30, 200)]


def encoded(image, form="PNG", **options):
    stream = io.BytesIO()
    image.save(stream, form, **options)
    return stream.getvalue()


def plain(colour, form="PNG", size=(16, 16)):
    return encoded(Image.new("RGB", size, colour), form)


def colours(pictures):
    return [image.getpixel((0, 0)) for image in pictures]


@pytest.fixture
def seen(write):
    return lambda data: np.asarray(open_image(write("a.img", data))).astype(int)


def test_all_eight_orientations_show_one_picture(read):
    upright, *others = [
        np.asarray(i, float) for i in read(needs.dataset("exif-orientation")).load()
    ]
    assert len(others) == 7
    turned = np.abs(upright - upright[::-1, ::-1]).mean()
    assert all(np.abs(other - upright).mean() < turned / 10 for other in others)


def test_the_png_suite_agrees_with_another_decoder(read):
    folder = needs.dataset("pngsuite")
    got = read(folder)
    assert len(got.items) == len(list(folder.glob("*.png")))
    for name, image in zip(got["id"], got.load(), strict=True):
        width, height, rows, info = png.Reader(bytes=(folder / name).read_bytes()).asRGBA()
        rgba = np.array(list(rows), float).reshape(height, width, 4) / (2 ** info["bitdepth"] - 1)
        on_white = 255 * (rgba[..., :3] * rgba[..., 3:] + 1 - rgba[..., 3:])
        assert np.abs(np.asarray(image) - on_white).max() <= 2, name


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "HEIF"])
def test_each_format_is_read_by_its_content(read, write, tmp_path, form):
    pillow_heif.register_heif_opener()
    for name in (f"a.{form.replace('HEIF', 'heic')}", "b.JPG"):
        write(f"in/{name}", plain(COLOURS[0], form))
    assert np.abs(np.array(colours(read(tmp_path / "in").load())) - [COLOURS[0]] * 2).max() <= 4


@pytest.mark.parametrize("size", [(1, 1), (10_000, 20)])
def test_extreme_shapes_are_read(seen, size):
    assert seen(plain("red", size=size)).shape == (*size[::-1], 3)


def test_cmyk_shows_its_colour(seen):
    cyan = seen(encoded(Image.new("CMYK", (8, 8), (255, 0, 0, 0)), "JPEG"))
    assert np.abs(cyan - (0, 255, 255)).max() <= 3


@pytest.mark.parametrize("form", ["PNG", "TIFF"])
def test_sixteen_bits_are_scaled_and_not_clipped(seen, form):
    grey = Image.fromarray(np.array([[0, 257 * 100, 65535]], np.uint16))
    assert seen(encoded(grey, form))[0, :, 0].tolist() == [0, 100, 255]


def test_a_dark_drawing_on_a_clear_ground_lies_on_white(seen):
    drawing = Image.new("RGBA", (2, 1), (0, 0, 0, 0))
    drawing.putpixel((0, 0), (0, 0, 0, 255))
    assert seen(encoded(drawing)).tolist() == [[[0, 0, 0], [255, 255, 255]]]


def test_bad_files_get_their_reasons_and_the_rest_are_read(read, write, tmp_path):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8))
    write("in/0.jpg", b"")
    write("in/1.jpg", encoded(noise, "JPEG")[:1500])
    write("in/2.jpg", "<!DOCTYPE html><p>Not found")
    write("in/3.png", encoded(Image.new("1", (12_000, 12_000))))
    write("in/4.png", plain(COLOURS[0]))
    (tmp_path / "in/5.png").symlink_to("gone")
    got = read(tmp_path / "in")
    cut, page, vast, good = got.load()
    assert ["cut off" in cut.reason, "web page" in page.reason, "pixels" in vast.reason] == [
        True
    ] * 3
    assert colours([good]) == COLOURS[:1]
    assert got.rejects.select(["id", "reason"]).to_pydict() == {
        "id": ["0.jpg", "5.png"],
        "reason": ["the file is empty", "the file cannot be read: No such file or directory"],
    }


@pytest.mark.parametrize("name", ["gone.png", "a.txt", "."])
def test_a_query_that_is_no_image_gets_a_message(write, tmp_path, name):
    write("a.txt", "words")
    with pytest.raises(InputError, match="cannot be read"):
        open_image(tmp_path / name)


def test_odd_names_are_read_once_each(read, write, tmp_path):
    names = ["a b", "c[1]", "d#1", "e%20", "f😀", os.fsdecode(b"g\xff")]
    for shade, name in enumerate(names):
        write(f"in/{name}.png", plain((shade, 0, 0)))
    got = read(tmp_path / "in")
    assert got["id"] == [f"{name}.png" for name in [*names[:-1], "g\\xff"]]
    assert colours(got.load()) == [(shade, 0, 0) for shade in range(6)]


def test_an_image_that_changed_since_it_was_read_is_not_loaded(read, write, tmp_path):
    paths = [write(f"in/{i}.png", plain(colour)) for i, colour in enumerate(COLOURS)]
    got = read(tmp_path / "in")
    paths[0].write_bytes(plain("black"))
    paths[1].unlink()
    changed, gone, same = got.load()
    assert "changed" in changed.reason
    assert "cannot be read" in gone.reason
    assert colours([same]) == COLOURS[2:]


def test_captions_and_a_table_beside_photos_are_passed_over(read, write, tmp_path):
    for i, colour in enumerate(COLOURS):
        write(f"in/cats/{i}.png", plain(colour))
        write(f"in/cats/{i}.txt", "a cat")
    write("in/labels.csv", "file,label\ncats/0.png,cat\n")
    got = read(tmp_path / "in")
    assert got["id"] == ["cats/0.png", "cats/1.png", "cats/2.png"]
    assert "Passed over" in got.notes
    assert read(tmp_path / "in", features="minilm").load() == ["a cat"] * 3


def test_figures_beside_a_table_do_not_make_an_image_job(read, write, tmp_path):
    write("in/a.csv", "x\n" + "1.5\n2.5\n" * 100)
    write("in/plot.png", plain("red", "BMP", (64, 64)))
    assert len(read(tmp_path / "in").items) == 200
    write("in/other-plot.png", plain("red"))
    with pytest.raises(InputError, match="Name the files to read"):
        read(tmp_path / "in")


def archive(path, members):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as zipped:
            for name, data in members.items():
                zipped.writestr(name, data)
        return path
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as tarred:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tarred.addfile(info, io.BytesIO(data))
    if path.suffix == ".zst":
        path.write_bytes(pa.compress(path.read_bytes(), "zstd", asbytes=True))
    return path


MEMBERS = {
    "./a/0.png": plain(COLOURS[0]),
    "a/0.cls": b"3",
    "__MACOSX/._0.png": b"junk",
    "../1.png": plain(COLOURS[1]),
    "b/2.png": plain(COLOURS[2]),
}


@pytest.mark.parametrize("name", ["s.zip", "s.tar", "s.tar.gz", "s.tar.zst"])
def test_a_shard_is_read_and_can_be_fetched_again(read, tmp_path, name, set_sizes):
    set_sizes(read_task_bytes=100)
    got = read(archive(tmp_path / name, MEMBERS))
    assert got["id"] == [f"{name}/{member}" for member in ("a/0.png", "../1.png", "b/2.png")]
    assert (got["row"], colours(got.load())) == ([0, 3, 4], COLOURS)
    assert "passed over (1 seen)" in got.notes
    stored = got.items.select(["content", "hash"]).take([1, 2, 0])
    assert colours(modality_of(got.layout).load(stored)) == [*COLOURS[1:], COLOURS[0]]


@pytest.mark.parametrize(("name", "size"), [("s.zip", 200), ("s.tar", 2048), ("s.tar.gz", 200)])
def test_a_half_copied_shard_fails(read, write, tmp_path, name, size):
    data = archive(tmp_path / name, MEMBERS).read_bytes()
    with pytest.raises(InputError, match="cannot be read"):
        read(write(name, data[:size]))


def test_an_archive_that_unpacks_past_the_limit_is_refused(read, tmp_path, set_sizes):
    set_sizes(small_unpacked_bytes=1000)
    with pytest.raises(InputError, match="unpacks to more than 500 times"):
        read(archive(tmp_path / "s.zip", {"a.bmp": bytes(5_000_000)}))


@pytest.mark.parametrize("is_struct", [True, False])
def test_image_bytes_in_parquet_are_read_and_can_be_fetched_again(read, tmp_path, is_struct):
    cells = [plain(colour) for colour in COLOURS]
    if is_struct:
        cells = [{"bytes": data, "path": f"{i}.png"} for i, data in enumerate(cells)]
    table = pa.table({"image": [cells[0], None, *cells[1:]], "label": [0, 1, 1, 2]})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=2)
    got = read(tmp_path / "a.parquet")
    assert (colours(got.load()), got["input.label"]) == (COLOURS, [0, 1, 2])
    assert got.reasons == {1: "the row has no image"}
    stored = got.items.drop_columns("payload").take([2, 0, 1])
    assert colours(modality_of(got.layout).load(stored)) == [COLOURS[2], *COLOURS[:2]]


def test_a_column_of_paths_starts_at_the_table(read, write, tmp_path):
    paths = [write(f"in/photos/{i}.png", plain(colour)) for i, colour in enumerate(COLOURS)]
    cells = ["photos/0.png", paths[1], "photos\\2.png", "gone.png", "photos", "nowhere://a.png"]
    table = write("in/a.csv", "file,label\n" + "".join(f"{cell},x\n" for cell in cells))
    got = read(table)
    assert colours(got.load()) == COLOURS
    assert [why.partition(": ")[2] for why in got.reasons.values()] == [
        "No such file or directory",
        "it is not a regular file",
        "a URL is fetched only from a column that --image-column names",
    ]


@pytest.mark.parametrize("absolute", [False, True])
def test_a_table_finds_its_images_in_another_folder(read, write, absolute):
    paths = [write(f"img/{i}.png", plain(colour)) for i, colour in enumerate(COLOURS)]
    cells = paths if absolute else [f"../img/{path.name}" for path in paths]
    rows = "".join(f"{cell},{at}.5,{2 * at}.5,a\n" for at, cell in enumerate(cells))
    assert colours(read(write("meta/a.csv", f"path,width,height,camera\n{rows}")).load()) == COLOURS


def test_only_a_named_column_leads_out_of_a_remote_input(read, bucket):
    rows = b"file,label\n0.png,x\n../in-private/1.png,x\n"
    given = {"in/0.png": plain(COLOURS[0]), "in-private/1.png": plain(COLOURS[1]), "in/a.csv": rows}
    for path, data in given.items():
        fsspec.filesystem("s3").pipe_file(f"{bucket}/{path}", data)
    found = read(f"{bucket}/in/a.csv")
    assert colours(found.load()) == COLOURS[:1]
    assert ["--image-column" in why for why in found.reasons.values()] == [True]
    named = read(f"{bucket}/in/a.csv", image_column="file")
    assert colours(named.load()) == COLOURS[:2]
    assert read(f"{bucket}/in/a.csv", previous=named.layout)["hash"] == named["hash"]


def test_a_table_on_the_web_does_not_hand_its_secrets_to_its_images(read):
    files = {"/a/t.csv": b"file,n\n../b/x#1.png,1\n", "/b/x%231.png": plain(COLOURS[0])}
    with serve(lambda it: (200, {}, files[it.path.partition("?")[0]])) as web:
        signed = web.url.replace("//", "//me:secret@") + "/a/t.csv?key=secret/1"
        got = read(signed, image_column="file")
        assert [place["url"] for place in got["content"]] == [f"{web.url}/b/x%231.png"]


def test_a_host_that_is_down_costs_only_its_rows_and_is_soon_left_alone(read, write, set_sizes):
    set_sizes(storage_retry_seconds=0.001)
    with serve(lambda it: (200, {}, plain(COLOURS[0]))) as up, serve(None) as down:
        down.fault = lambda it: "drop"
        urls = [f"{host.url}/{n}.png" for n in range(20) for host in (down, up)]
        got = read(write("a.csv", "\n".join(["file", *urls])), image_column="file")
    assert (got["row"], list(got.reasons)) == (list(range(1, 40, 2)), list(range(0, 40, 2)))
    assert {request.path for request in down.seen} == {"/0.png", "/1.png", "/2.png"}


@pytest.mark.parametrize("form", ["JPEG", "PNG"])
def test_a_very_large_image_is_subsampled_and_still_turned(seen, set_sizes, form):
    set_sizes(working_pixels=1000)
    image, exif = Image.new("RGB", (80, 40), "black"), Image.Exif()
    image.paste("white", (0, 0, 40, 40))
    exif[0x0112] = 6  # Its left side is the top.
    grey = seen(encoded(image, form, exif=exif))[..., 0]
    assert (grey.shape, grey[:16].min() > 240, grey[24:].max() < 15) == ((40, 20), True, True)
    assert decoding.original(decoding.decode(encoded(image, form, exif=exif))).size == (40, 80)


def test_a_large_jpeg_is_decoded_as_a_draft_unless_the_encoder_needs_every_pixel():
    noise = np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6
    data = encoded(Image.fromarray(noise).resize((2000, 1400)), "JPEG", exif=exif, quality=95)
    shown = Image.open(io.BytesIO(data)).rotate(-90, expand=True)
    draft = decoding.decode(data)
    assert (draft.size, decoding.original(draft).size) == ((700, 1000), (1400, 2000))
    assert np.abs(np.asarray(draft, int) - np.asarray(shown.reduce(2))).mean() < 1

    def given(**settings):
        modality = modality_of(Layout("image", "path"))
        return next(iter(modality.for_encoder([draft], AUTO_CONTRAST | settings)))

    assert given(crop=[224, 224], precision="int8") is given(side=32) is draft
    exact = {"crop": [224, 224], "precision": "float32"}
    for settings in [{}, {"crop": [384, 384]}, exact, {"side": 32, "auto_contrast": False}]:
        assert given(**settings).tobytes() == shown.tobytes()


@pytest.mark.parametrize("form", ["TIFF", "GIF", "PNG", "WEBP"])
def test_every_page_of_a_file_can_be_decoded(form):
    first, *rest = [Image.new("RGB", (16, 12), colour) for colour in COLOURS]
    picture = decoding.decode(
        encoded(first, form, save_all=True, append_images=rest, lossless=True)
    )
    original = decoding.original(picture)
    assert (original.size, original.pages) == ((16, 12), 3)
    assert colours([picture, *original.further_pages()]) == COLOURS
