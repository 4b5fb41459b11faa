"""Files that lie among the data and are not it: old snapshots, backups and metadata."""

import gzip
import io
import json

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.mutants import sound_files, zipped
from unsupervised_core.errors import InputError

LOGS = {
    "Delta": "_delta_log/00000000000000000000.json",
    "Hudi": ".hoodie/hoodie.properties",
    "Iceberg": "metadata/00003-9a1c-4e.metadata.json",
    "Lance": "_versions/1.manifest",
}
LIVE, OLD = b"x\n1.5\n2.5\n", b"x\n7.5\n8.5\n"
PNG = sound_files()["a.png"]


def parquet():
    pq.write_table(pa.table({"x": [1.5, 2.5]}), stream := io.BytesIO())
    return stream.getvalue()


def put(place, files):
    for name, content in files.items():
        with fsspec.open(f"{place}/{name}", "wb") as stream:
            stream.write(content)
    return place


@pytest.mark.parametrize("form", LOGS)
def test_a_tables_files_are_refused_from_any_path(read, place, form):
    put(f"{place}/lake/sales", {LOGS[form]: b"{}", "data/day=1/a.parquet": parquet()})
    inside = [*[""] * (form == "Hudi"), "/data", "/data/day=1/a.parquet", "/data/*/*.parquet"]
    for path in ["", "/**/*.parquet", "/*/data", *(f"/sales{it}" for it in inside)]:
        with pytest.raises(InputError, match=f"lake/sales is an? {form} table"):
            read(f"{place}/lake{path}")


def test_a_table_format_is_refused_through_a_link_and_in_a_zip(read, write, tmp_path):
    files = {LOGS["Hudi"]: b"", "a.parquet": parquet()}
    put(tmp_path / "sales", files)
    (tmp_path / "link.parquet").symlink_to(tmp_path / "sales/a.parquet")
    for path in (tmp_path / "link.parquet", write("sales.zip", zipped(files))):
        with pytest.raises(InputError, match="Hudi table"):
            read(path)


def test_ordinary_folders_named_data_and_metadata_are_read(read, place):
    put(place, {"data/a.parquet": parquet(), "metadata/a.parquet.metadata.json": b"{}"})
    put(place, {f"sales/{LOGS['Delta']}": b"{}", "_versions/notes.txt": b"1"})
    assert read(f"{place}/data")["input.x"] == [1.5, 2.5]
    assert read(f"{place}/**/*.parquet")["input.x"] == [1.5, 2.5]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("may.zip", zipped({"other.csv": OLD})),
        ("sales.csv.gz", gzip.compress(OLD)),
        ("backups/2025/all.csv", OLD),
        ("old/sales.csv", OLD),
        ("sales_backup_2025-05-01.csv", OLD),
        ("sales.bak.csv", OLD),
        ("sales - Copy (2).csv", OLD),
        ("Copy of sales.csv", OLD),
    ],
)
def test_a_backup_is_skipped_unless_it_is_named(read, tmp_path, name, content):
    folder = put(tmp_path / "in", {"sales.csv": LIVE, name: content})
    got = read(folder)
    assert got["input.x"] == ["1.5", "2.5"]
    assert f'backups: "{name}"' in got.notes
    assert len(read([folder, folder / name]).items) == 4


@pytest.mark.parametrize(
    "names",
    [
        ("cars_new.csv", "cars_old.csv"),
        ("restore_jobs.csv", "backup_jobs.csv"),
        ("sales.csv", "sales (1).csv"),
        ("sales.csv", "sales_gold.csv"),
        ("kind=live/a.csv", "kind=backup/a.csv"),
        ("backup/1.csv", "backup/2.csv"),
    ],
)
def test_data_that_only_sounds_like_a_backup_is_read(read, tmp_path, names):
    assert len(read(put(tmp_path / "in", dict(zip(names, (LIVE, OLD), strict=True)))).items) == 4


def test_a_zip_beside_its_description_is_the_data(read, tmp_path):
    files = {"rows.zip": zipped({"rows.csv": LIVE}), "data_dictionary.csv": b"name,means\nx,y\n"}
    assert read(put(tmp_path / "in", files))["input.x"] == ["1.5", "2.5"]


def test_a_backup_of_photos_is_skipped_but_a_loose_copy_is_an_item(read, tmp_path):
    names = ["a copy.png", "a.png", "backup/a.png"]
    files = dict.fromkeys(names, PNG) | {"photos-backup.zip": zipped({"a.png": PNG})}
    assert sorted(read(put(tmp_path / "in", files))["id"]) == names


def many(suffix, count=12, size=3000):
    return {f"files/{n}.{suffix}": bytes(size) for n in range(count)}


INDEX = b"file,seconds\n" + b"".join(b"f%d,%d.5\n" % (n, n) for n in range(12))
INFO = json.dumps({"name": "a dataset", "rows": 12}).encode()


@pytest.mark.parametrize(
    ("form", "files"),
    [
        ("MDS", {"train/shard.0.mds": b"x", "train/state.json": INFO}),
        ("TFRecord", {"a.tfrecord-00000-of-00001": bytes(9000), "label.labels.txt": b"cat\ndog"}),
        ("HDF5", {"vectors.h5": bytes(9000), "names.csv": INDEX}),
        ("SQLite", {"shop.sqlite": bytes(9000), "tables.csv": INDEX}),
        ("ORC", {"000000_0": b"ORC\x11" + bytes(9000), "run.json": INFO}),
        ("Avro", {"part-0.avro": b"Obj\x01"}),
        ("audio", many("wav") | {"metadata.csv": INDEX}),
        ("audio", {"clips.zip": zipped(many("flac")), "metadata.csv": INDEX}),
        ("PDF", many("PDF", size=9) | {"index.csv": INDEX, "logo.png": PNG}),
        (".xyz", many("xyz") | {"config.json": INFO}),
    ],
)
def test_data_in_a_format_that_is_not_read_is_refused_by_name(read, tmp_path, form, files):
    folder = put(tmp_path / "in", files)
    for inputs in (folder, sorted(folder.iterdir())):  # as a shell expands in/*
        with pytest.raises(InputError, match=f"{form} files"):
            read(inputs)


@pytest.mark.parametrize(
    "others",
    [
        many("pdf", count=2, size=90_000),
        {"rows.sqlite": bytes(2 * len(INDEX))},
        {"model.pt": bytes(90_000), "rows.csv.bak": bytes(90_000)} | many("py"),
    ],
)
def test_a_table_beside_manuals_a_copy_or_code_is_the_data(read, tmp_path, others):
    assert len(read(put(tmp_path / "in", {"rows.csv": INDEX} | others)).items) == 12


def test_photos_beside_their_raw_files_and_a_named_index_are_read(read, tmp_path):
    photos = {f"{n}.png": PNG for n in range(6)}
    assert len(read(put(tmp_path / "photos", photos | many("cr2", size=90_000))).items) == 6
    folder = put(tmp_path / "clips", many("wav") | {"metadata.csv": INDEX})
    assert len(read(folder / "metadata.csv").items) == 12


@pytest.mark.parametrize(
    ("suffix", "save", "shape"),
    [("npy", np.save, 5), ("npy", np.save, (1, 5)), ("npz", np.savez, 5)],
)
def test_a_file_of_one_vector_is_one_item_named_by_its_path(read, tmp_path, suffix, save, shape):
    vectors = {f"{'ab'[n % 2]}/v{n}.{suffix}": np.arange(5.0) + n for n in range(6)}
    folder = put(tmp_path / "in", {"a/README": b"x", "b/labels.csv": INDEX})
    for name, vector in vectors.items():
        save(folder / name, vector.reshape(shape).astype(np.float16))
    save(folder / f"short.{suffix}", np.ones(3))
    got = read(folder)
    assert dict(zip(got["id"], got["content"], strict=True)) == {
        name: vector.tolist() for name, vector in vectors.items()
    }
    assert got.rejects["id"].to_pylist() == [f"short.{suffix}"]
    assert read(folder, previous=got.layout).items.equals(got.items)


def test_one_flat_array_is_a_column_and_several_lengths_get_a_question(read, tmp_path):
    for length in (3, 4):
        np.save(tmp_path / f"{length}.npy", np.arange(length) / 2)
    assert read(tmp_path / "3.npy")["content"] == [[0], [0.5], [1]]
    with pytest.raises(InputError, match="lengths from 3 to 4"):
        read(tmp_path / "*.npy")


REVIEWS = b"text\n" + b"".join(b"the parcel came %d days late\n" % n for n in range(40))
PAIRS = b"id,kind\n" + b"".join(b"r%d,k%d\n" % (n, n % 3) for n in range(40))


@pytest.mark.parametrize(
    "others",
    [{"mlflow.db": bytes(90_000)}, {"net.h5": bytes(90_000)}, many("pdf", 8), many("html", 8)],
)
def test_a_table_of_items_is_the_data_beside_larger_files(read, tmp_path, others):
    assert len(read(put(tmp_path / "in", {"reviews.csv": REVIEWS} | others)).items) == 40


@pytest.mark.parametrize(
    "files",
    [
        {"a.h5": bytes(90_000), "rows.csv": PAIRS},
        {"a.h5": bytes(90_000), "train_metadata.csv": REVIEWS},
        many("wav", 40) | {"train.csv": REVIEWS},
    ],
)
def test_a_long_table_may_still_only_describe_the_data(read, tmp_path, files):
    with pytest.raises(InputError, match="that format is not read"):
        read(put(tmp_path / "in", files))


def test_a_saved_model_is_not_the_data(read, tmp_path):
    files = {"rows.csv": INDEX, "best_model.h5": bytes(90_000)}
    assert len(read(put(tmp_path / "in", files)).items) == 12


@pytest.mark.parametrize("note", [{"summary.json": INFO}, {"about.txt": b"made last week"}])
def test_a_note_beside_a_large_file_of_any_format_is_not_the_data(read, tmp_path, note):
    with pytest.raises(InputError, match=r"\.pkl files"):
        read(put(tmp_path / "in", {"train.pkl": bytes(9000)} | note))


def test_an_archive_is_the_data_beside_a_small_table_that_is_unlike_it(read, tmp_path):
    files = {"data.zip": zipped({"all.csv": REVIEWS}), "new.csv": b"text\nthe box was wet\n"}
    assert len(read(put(tmp_path / "alike", files)).items) == 1
    files["new.csv"] = b"stars,text\n1,the box was wet\n"
    assert len(read(put(tmp_path / "unlike", files), text_column="text").items) == 41


def test_archived_rows_are_data(read, tmp_path):
    files = {"tickets.csv": LIVE, "tickets_archived.csv": OLD}
    assert len(read(put(tmp_path / "in", files)).items) == 4
