"""An item is marked as a copy only if dropping it loses nothing."""

import shutil
import tarfile
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageOps

import unsupervised_core as uc
from tests.pictures import form, scenery
from tests.samples import Words, blobs, by_id, texts, write_csv
from tests.store import specimen
from unsupervised_core.duplicates import stage
from unsupervised_core.engine.tasks import Executor
from unsupervised_core.sources import addresses

ROWS = 24  # The second half has the features of the first.
FEATURES = {
    "weight": [10.5 + 3.25 * (7 * at % 12) for at in range(ROWS)],
    "tier": ["gold", "basic", "trial"] * (ROWS // 3),
}
TIMES = [f"2031-03-{1 + at:02d} 04:00:00" for at in range(ROWS)]


def dropped(results):
    """The id of each item that is not kept, and that of the one that is kept for it."""
    return {id: kept for id, kept in by_id(results, "duplicates", "kept_id").items() if id != kept}


def dropped_rows(results):
    rows = by_id(results, "items", "row")
    return {rows[id]: rows[kept] for id, kept in dropped(results).items()}


def folder_of(tmp_path, pictures):
    (folder := tmp_path / "in").mkdir(exist_ok=True)
    for name, picture in pictures.items():
        picture.save(folder / name)
    return folder


@pytest.mark.parametrize(
    ("name", "cells", "job"),
    [
        ("member_id", [f"m-{at}" for at in range(ROWS)], {}),
        ("id", range(1, ROWS + 1), {}),
        ("invoice", range(1, ROWS + 1), {}),
        ("mail", [f"person{at}@example.com" for at in range(ROWS)], {"neighbors": 0}),
        ("ordered_at", TIMES, {"exclude": "ordered_at"}),
        ("load_time", [200 + 7 * at for at in range(ROWS)], {"exclude": "load_time"}),
        ("row", [3, 9] * 6 + [5, 20] * 6, {"exclude": "row"}),
    ],
)
def test_rows_with_equal_features_and_other_cells_are_no_copies(run, tmp_path, name, cells, job):
    assert dropped(run(write_csv(tmp_path / "in.csv", **{name: cells}, **FEATURES), **job)) == {}


@pytest.mark.parametrize(
    "bookkeeping",
    [
        {"Row No.": range(1, ROWS + 1)},
        {"row_id": range(1, ROWS + 1)},
        {"line_no": [3 * at + at % 2 + 40 for at in range(ROWS)], "dw_insert_ts": TIMES},
        {"": range(ROWS), "_loaded_at": TIMES},
        {
            "index": [5 * at % ROWS for at in range(ROWS)],
            "etlTimestamp": range(10**9, 10**9 + ROWS),
        },
    ],
)
def test_rows_that_differ_in_a_row_number_or_load_time_are_copies(
    run, tmp_path, bookkeeping, set_sizes
):
    set_sizes(segment_rows=10)
    secret = [f"s{at % 12}" for at in range(ROWS - 1)] + ["other"]
    file = write_csv(tmp_path / "in.csv", **bookkeeping, **FEATURES, secret=secret)
    assert dropped_rows(run(file, exclude="secret")) == {at + 12: at for at in range(11)}


def test_rows_a_cent_apart_are_no_copies_but_a_converted_number_is(run, tmp_path):
    prices = [100 * at + 0.25 for at in range(1, 21)] + [700.26, 900.2500305]
    results = run(write_csv(tmp_path / "in.csv", price=prices), duplicate_distance=0.01)
    assert dropped_rows(results) == {21: 8}


def test_equal_vectors_are_copies_under_two_ids_but_not_with_other_cells(run, tmp_path):
    X = blobs(20)[0]
    columns = {
        "id": [f"v{at}" for at in range(24)],
        "vector": list(np.concatenate([X, X[:2], X[2:4] + 1e-4])),
        "shop": ["north"] * 20 + ["north", "south"] * 2,
    }
    pq.write_table(pa.table(columns), tmp_path / "in.parquet")
    assert dropped(run(tmp_path / "in.parquet")) == {"v20": "v0", "v22": "v2"}


def test_texts_are_confirmed_by_their_words_however_near_their_vectors(run, tmp_path):
    notice = " ".join(f"term{a}{b}" for a in "abcdefghijkl" for b in "abcdefghijkl")
    bodies = ["the value is x - y", "the value is x / y", "THE VALUE IS  X - Y", "the value is x"]
    rows = [f"{it}\n{notice}" for it in bodies] + [f"{notice}\n{it}" for it in bodies]
    file = write_csv(tmp_path / "in.csv", text=rows + texts(range(9)))
    assert dropped_rows(run(file, features=Words(), duplicate_distance=2)) == {2: 0, 6: 4}


class Thumbnails:
    def encode(self, batch):
        return np.array([np.ravel(it.resize((8, 6))) for it in batch], np.float32) - 128


def test_a_users_image_model_finds_a_cropped_copy(run, tmp_path):
    pictures = {f"{at}.jpg": scenery(at) for at in range(12)}
    pictures["copy.jpg"] = scenery(3).crop((24, 18, 300, 225)).resize((184, 138))
    results = run(folder_of(tmp_path, pictures), features=Thumbnails())
    assert dropped(results) == {"copy.jpg": "3.jpg"}


def test_a_users_text_model_finds_a_copy_with_a_greeting(run, tmp_path):
    rows = [f"where is the parcel with the number {at} now" for at in range(20)]
    file = write_csv(tmp_path / "in.csv", text=[*rows, f"Hello, {rows[5]}"])
    assert dropped_rows(run(file, features=Words())) == {20: 5}


def test_recolourings_and_forms_in_one_layout_are_no_copies(run, tmp_path):
    grey = scenery(0).convert("L")
    pictures = {f"{it}.png": ImageOps.colorize(grey, "black", it) for it in ("red", "teal", "gray")}
    pictures |= {f"form{total}.png": form(total) for total in (15, 16, 18)}
    folder = folder_of(tmp_path, pictures | {"again.jpg": form(16).resize((500, 707))})
    assert dropped(run(folder, features="pixels")) == {"again.jpg": "form16.png"}


def test_files_with_one_cover_are_copies_only_if_their_further_pages_agree(run, tmp_path):
    folder = folder_of(tmp_path, {"cover.tif": form(0)})
    for name, last, compression in [("a", 2, "raw"), ("b", 3, "raw"), ("c", 2, "packbits")]:
        pages = {"append_images": [form(1), form(last)], "compression": compression}
        form(0).save(folder / f"{name}.tif", save_all=True, **pages)
    assert dropped(run(folder, features="pixels", clusters=1)) == {"c.tif": "a.tif"}


def test_a_narrow_range_of_deep_values_makes_no_copies(run, tmp_path):
    planes = (np.array(scenery(at).convert("L"), np.uint16) * 4 for at in range(5))
    folder = folder_of(tmp_path, {f"{at}.tif": Image.fromarray(it) for at, it in enumerate(planes)})
    assert dropped(run(folder, features="pixels")) == {}


def test_a_larger_picture_takes_over_its_group_and_the_split(run, tmp_path):
    small = {f"a{at}.jpg": scenery(at).resize((120, 90)) for at in range(6)}
    medium = {f"b{at}.jpg": scenery(at).resize((200, 150)) for at in range(6)}
    first = run(folder_of(tmp_path, small | medium), features="pixels")
    assert dropped(first) == dict(zip(small, medium, strict=True))
    uc.split(tmp_path / "store", "1/1/1")
    before = by_id(uc.open(tmp_path / "store"), "splits", "split")

    second = run(folder_of(tmp_path, {"c0.jpg": scenery(0)}), features="pixels")
    assert dropped(second) == dropped(first) | {"a0.jpg": "c0.jpg", "b0.jpg": "c0.jpg"}
    assert by_id(second, "splits", "split") == before | {"c0.jpg": before["a0.jpg"]}
    keys, group = (by_id(second, "items", it) for it in ("key", "duplicate_group"))
    assert group["a0.jpg"] == keys["c0.jpg"]


def test_copies_in_a_compressed_archive_are_confirmed_in_one_pass(run, tmp_path, monkeypatch):
    photos = {f"{at}.png": scenery(at) for at in range(4)}
    folder = folder_of(tmp_path, photos | {f"{at}.jpg": scenery(at) for at in range(4)})
    archive = shutil.make_archive(tmp_path / "shard", "gztar", folder)
    passes, walk = [], addresses._contents

    def here(runner, step, *rest):
        monkeypatch.setattr(addresses, "_contents", lambda *it: passes.append(it) or walk(*it))
        return stage.find_duplicates(replace(runner, executor=Executor(scheduler="sync")), *rest)

    monkeypatch.setattr(stage, "run_search", here)
    found = dropped(run(archive, features="pixels"))
    assert sorted((a[-5:], b[-5:]) for a, b in found.items()) == [
        (f"{at}.jpg", f"{at}.png") for at in range(4)
    ]
    assert len(passes) == 1


def test_a_released_stores_signatures_serve_a_split_and_are_then_made_again(tmp_path, scheduler):
    with tarfile.open(specimen.RELEASED / "format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    assert sum(uc.split(tmp_path / "stores/pictures").items.values()) == 8
    Image.open(tmp_path / "pictures/0.png").save(tmp_path / "pictures/copy.bmp")
    results = specimen.run(tmp_path, "pictures", scheduler=scheduler, report=False)
    assert set(by_id(results, "duplicates", "keep")) == {"0.png", "copy.bmp"}
    splits = by_id(results, "splits", "split")
    assert splits["copy.bmp"] == splits["0.png"]


@pytest.mark.parametrize("kind", ["rows", "texts", "pictures"])
def test_near_duplicates_that_are_no_copies_still_share_a_split(run, tmp_path, kind):
    """Items 12 to 23 differ a little from items 0 to 11. The last six arrive after the split."""

    def night(count):
        if kind == "rows":
            cells = {name: it[:count] for name, it in FEATURES.items()}
            ids = [f"m{at:02d}" for at in range(count)]
            return run(write_csv(tmp_path / "in.csv", id=ids, **cells))
        if kind == "texts":
            rows = [*texts(range(12)), *(f"the {it}" for it in texts(range(12)))][:count]
            file = write_csv(
                tmp_path / "in.csv", id=[f"t{at:02d}" for at in range(count)], text=rows
            )
            return run(file, features=Words(), duplicate_distance=0.1)
        pictures = {f"{at:02d}.png": scenery(at % 12) for at in range(count)}
        for picture in list(pictures.values())[12:]:
            picture.paste("white", (100, 100, 106, 106))
        return run(folder_of(tmp_path, pictures), features="pixels")

    night(18)
    uc.split(tmp_path / "store", "1/1/1")
    results = night(24)
    splits = [it for _, it in sorted(by_id(results, "splits", "split").items())]
    assert dropped(results) == {}
    assert splits[:12] == splits[12:]
    assert set(splits) == {"train", "validation", "test"}


@pytest.mark.parametrize(
    "cell",
    [lambda at: bytes([200, at]) * 1000, lambda at: [float(at)] * 40],
    ids=["bytes", "numbers"],
)
def test_cells_that_are_too_bulky_to_store_still_tell_rows_apart(run, tmp_path, cell):
    rows = {"width": [1.5, 9.5] * 10, "attachment": [cell(at % 19) for at in range(1, 21)]}
    rows["width"][-1] = rows["width"][0]
    pq.write_table(pa.table(rows), tmp_path / "in.parquet")
    items = run(tmp_path / "in.parquet", features="table", columns=["width"]).table("items")
    assert [it["row"] for it in items.to_pylist() if not it["keep"]] == [19]
