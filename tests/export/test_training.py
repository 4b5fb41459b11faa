import json
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import unsupervised_core as uc
from tests import labelled
from tests.labelled import CLASSES, GIVEN, give
from tests.samples import blobs, by_id, write_csv, write_pictures, write_vectors
from unsupervised_core.pipeline.summary import summarise


@pytest.fixture
def store(once, scheduler, tmp_path):
    return labelled.labelled(once, scheduler, tmp_path)


def exported(store, table, suffix=".parquet", notes=None):
    path = store.parent / "out" / f"{table}{suffix}"
    say = (notes if notes is not None else []).append
    count = uc.open(store).export(table, path, with_input=True, say=say)
    read = {".parquet": pd.read_parquet, ".csv": pd.read_csv}[suffix]
    rows = read(path)
    assert len(rows) == count
    return rows.set_index("id")


def test_validation_and_test_have_given_labels_only(store):
    results, notes = uc.open(store), []
    splits, predicted = by_id(results, "splits", "split"), by_id(results, "predictions", "label")
    rows = exported(store, "splits", notes=notes)

    expected = {id: (predicted[id], "predicted") for id in splits if splits[id] == "train"}
    expected |= {id: (label, "given") for id, label in GIVEN.items()}
    assert {id: (it.label, it.label_source) for id, it in rows.iterrows()} == expected
    assert rows["split"].to_dict() == {id: splits[id] for id in expected}
    assert set(rows["split"]) == {"train", "validation", "test"}
    assert (rows["confidence"][rows["label_source"] == "given"] == 1).all()
    assert list(rows) == [
        *("split", "label", "label_source", "confidence"),
        *("text", "input_Split", "input_confidence"),
    ]
    assert notes[0].startswith(f"Left out: {len(splits) - len(expected)} of validation and test")


def test_every_table_of_items_tells_the_same_labels(store):
    rows, items = exported(store, "splits"), exported(store, "items")
    assert exported(store, "predictions").equals(rows)
    assert exported(store, "labels").equals(rows[rows["label_source"] == "given"])
    assert len(items) == labelled.ITEMS
    assert items.dropna(subset="label")[list(rows)].equals(rows)
    assert items[items["label"].isna()][["label_source", "confidence"]].isna().all(axis=None)


def test_no_label_of_validation_or_test_reaches_train(store):
    before = exported(store, "splits").query("split == 'train'")
    held = exported(store, "splits").query("split != 'train'").index
    give(store, dict.fromkeys(held, CLASSES[2]))
    notes = []
    exported(store, "splits", notes=notes)
    assert "older than some labels" in notes[-1]
    uc.predict(store)
    assert exported(store, "splits").query("split == 'train'").equals(before)


def test_a_table_that_is_not_there_yet_names_its_command(once, scheduler, tmp_path):
    store = labelled.unlabelled(once, scheduler, tmp_path)
    commands = {"labels": "label import", "predictions": "label predict", "splits": "split"}
    for table, command in commands.items():
        with pytest.raises(uc.InputError, match=f"`unsupervised {command}` makes it"):
            exported(store, table)
    uc.split(store)
    rows = exported(store, "splits")
    assert (len(rows), list(rows)) == (150, ["split", "text", "input_Split", "confidence"])


def test_quantities_and_a_tables_numbers_are_numbers(run, tmp_path):
    sizes = [f"{n},5" for n in range(19)] + ["NA"]
    prices = [f"{2 * n},25 €" if n % 2 else "" for n in range(20)]
    file = write_csv(tmp_path / "in.csv", id=[f"r{n}" for n in range(20)], size=sizes, cost=prices)
    run(file, label_column="cost", id_column="id", features="table")
    given = {f"r{n}": 2 * n + 0.25 for n in range(1, 20, 2)}
    assert exported(tmp_path / "store", "labels")["label"].to_dict() == given

    uc.predict(tmp_path / "store", model="linear")
    rows = exported(tmp_path / "store", "predictions")
    assert list(rows) == ["label", "label_source", "confidence", "size"]
    assert rows["label"][list(given)].to_dict() == given
    assert rows["label"].notna().sum() == 20
    np.testing.assert_array_equal(rows["size"], [*np.arange(19) + 0.5, np.nan])


def test_a_bridge_between_two_splits_is_left_out_and_vectors_come_along(run, tmp_path):
    vectors = blobs(40)[0]
    job = {"duplicate_distance": 0.15, "metric": "euclidean"}
    step = np.eye(8, dtype=np.float32)[0] * 0.1
    vectors = np.concatenate([vectors, vectors + 2 * step])
    run(write_vectors(tmp_path / "v.parquet", vectors), **job)
    give(store := tmp_path / "store", {f"v{n}": "abc"[n % 3] for n in range(40)})
    uc.predict(store)
    uc.split(store, ratios="40/30/30")
    vectors = np.concatenate([vectors, vectors[:40] + step])
    results = run(write_vectors(tmp_path / "v.parquet", vectors), **job)
    excluded = {id for id, it in by_id(results, "splits", "split").items() if it == "excluded"}
    give(store, {min(excluded): "a"})

    assert results.status()["splits"]["newly_excluded"] == len(excluded)
    assert dict(summarise(results).facts)["Excluded"].startswith(f"{len(excluded)} new items")
    for table in ("splits", "predictions", "labels"):
        rows = exported(store, table)
        assert not excluded & set(rows.index)
        assert all((it == vectors[int(id[1:])]).all() for id, it in rows["vector"].items())
    assert exported(store, "items")["label"][list(excluded)].isna().all()


def test_pictures_open_from_anywhere_whatever_held_them(run, tmp_path, monkeypatch):
    pictures = [it.read_bytes() for it in sorted(write_pictures(tmp_path / "all", 7).iterdir())]
    (folder := tmp_path / "in").mkdir()
    with (
        zipfile.ZipFile(folder / "a.zip", "w") as zipped,
        tarfile.open(folder / "b.tgz", "w:gz") as tar,
    ):
        for n in (0, 1):
            zipped.writestr(f"{n}.png", pictures[n])
            tar.add(tmp_path / f"all/{n + 2}.png", f"{n + 2}.png")
    for n in (4, 5, 6):
        (folder / f"{n}.png").write_bytes(pictures[n])
    monkeypatch.chdir(tmp_path)
    run("in", features="pixels", neighbors=2)
    uc.split(store := tmp_path / "store")
    (folder / "6.png").unlink()
    monkeypatch.chdir("/")

    rows = exported(store, "splits", notes=(notes := []))
    found = {id: it["bytes"] or Path(it["path"]).read_bytes() for id, it in rows["image"].items()}
    assert found == {id: pictures[int(Path(id).stem)] for id in found}
    assert (len(found), notes) == (6, ["Left out: 1 whose image is gone or has changed."])
    note = pq.read_schema(tmp_path / "out/splits.parquet").metadata[b"huggingface"]
    assert json.loads(note)["info"]["features"]["image"] == {"_type": "Image"}
    paths = exported(store, "splits", ".csv")["image"]
    assert {id: Path(it).read_bytes() for id, it in paths.items()} == found
    with pytest.raises(uc.InputError, match="next run would read them"):
        uc.open(store).export("splits", folder / "out.csv", with_input=True)


def test_pictures_inside_a_table_come_out_as_bytes(run, tmp_path):
    pictures = [it.read_bytes() for it in sorted(write_pictures(tmp_path / "all", 4).iterdir())]
    cells = [{"bytes": it, "path": "gone.png"} for it in pictures]
    pq.write_table(pa.table({"id": list("abcd"), "image": cells}), tmp_path / "in.parquet")
    run(tmp_path / "in.parquet", features="pixels", id_column="id", neighbors=2)
    give(tmp_path / "store", {"b": "cat", "d": "dog"})
    images = exported(tmp_path / "store", "labels")["image"]
    assert {id: it["bytes"] for id, it in images.items()} == {"b": pictures[1], "d": pictures[3]}


def test_vectors_that_float32_would_blur_are_exported_as_they_were_given(run, tmp_path):
    times = 1.7e9 + np.arange(40.0).reshape(20, 2)
    pq.write_table(pa.table({"vector": times.tolist()}), tmp_path / "v.parquet")
    assert run(tmp_path / "v.parquet").status()["origin"]
    uc.split(tmp_path / "store")
    assert np.array_equal(np.stack(exported(tmp_path / "store", "splits")["vector"]), times)


def test_columns_that_seem_to_hold_the_answer_are_only_among_the_items(run, tmp_path):
    own = {"size": [1.5, 2, 9, 8], "class": "ppqq", "label": "aabb", "target": ["a", "", "", "b"]}
    file = write_csv(tmp_path / "in.csv", id=list("wxyz"), **own)
    run(file, id_column="id", features="table")
    uc.import_labels(store := tmp_path / "store", file)
    rows = exported(store, "labels", notes=(notes := []))
    assert list(rows) == ["label", "label_source", "confidence", "size", "class"]
    assert '"label" and "target"' in notes[0]
    assert {"input_label", "target"} < set(exported(store, "items"))
