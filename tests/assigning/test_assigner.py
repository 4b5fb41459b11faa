import io
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image, ImageOps

import unsupervised_core as uc
from tests import stores, teaching
from tests.command import Command
from tests.pictures import scenery
from tests.samples import Words, blobs, by_id, texts, write_csv, write_vectors
from unsupervised_core.store.arrays import to_matrix
from unsupervised_flows.cli import cli

FOOTER = "This message is confidential and is meant only for the person to whom it is addressed."


def snapshot(store):
    return {it: it.read_bytes() for it in store.rglob("*") if it.is_file()}


@pytest.fixture
def field(once, scheduler, tmp_path):
    return teaching.field(once, scheduler, tmp_path)


@pytest.mark.parametrize("job", [{"vote": True}, {"vote": False, "reduce": "pca"}])
def test_new_items_get_what_the_next_small_night_gives_them(
    run, scheduler, set_sizes, job, tmp_path
):
    set_sizes(exact_search_rows=100)  # A store that is searched exactly renews all its lists.
    # Without gaps between the clusters, a vote and the nearest centroid often disagree.
    X = np.random.default_rng(0).normal(size=(3030, 6)).astype(np.float32)
    X[-1] += 9
    # In a run, new items that list each other would also vote on each other.
    lists = np.linalg.norm(X[3000:, None] - X, axis=2).argsort(axis=1)[:, 1:11]
    X = np.delete(X, 3000 + np.flatnonzero((lists >= 3000).any(axis=1)), axis=0)
    job |= {"clusters": 8, "themes": 2}
    run(write_vectors(tmp_path / "in.parquet", X[:3000]), **job)
    uc.merge_clusters(tmp_path / "store", [0, 1], scheduler=scheduler)
    before, files = uc.open(tmp_path / "store"), snapshot(tmp_path / "store")
    assigned, vectors = before.assign(X[3000:]), before.embed(X[3000:])
    assert snapshot(tmp_path / "store") == files

    after = run(write_vectors(tmp_path / "in.parquet", X), **job)
    new = np.argsort(after.table("items")["row"])[3000:]
    items = after.table("items").take(new)
    assert assigned.select(["cluster", "theme"]) == items.select(["cluster", "theme"])
    assert assigned["distance"].to_numpy() == pytest.approx(items["distance"].to_numpy(), rel=1e-5)
    assert assigned["novel"].to_numpy().mean() == after.status()["novelty"]["far_share"] > 0
    assert vectors == pytest.approx(after.array().compute()[new], abs=1e-5)
    assert np.array_equal(after.array().compute(), to_matrix(after.table("features")["vector"]))
    centroids = to_matrix(before.table("clusters")["centroid"])
    nearest = np.linalg.norm(vectors[:, None] - centroids, axis=2).argmin(axis=1)
    if job["vote"]:
        assert before.table("clusters")["cluster"].take(nearest) != assigned["cluster"]


def test_texts_are_cleaned_compared_and_accounted_for(run, tmp_path):
    own = [f"{text} with {n} more words" for n, text in enumerate(texts(range(40)))]
    stored = [f"{text}. {FOOTER}" for text in own]
    file = write_csv(tmp_path / "in.csv", id=[f"t{n}" for n in range(40)], body=stored)
    results = run(file, features=Words(), clusters=3, duplicate_distance=0.3)
    given = {
        stored[4]: ("t4", "t4"),
        stored[5].upper() + "!": ("t5", "t5"),  # with quite another vector
        f"Hello, {stored[6]}": ("t6", "t6"),
        stored[7].replace("with", "the with"): (None, "t7"),
        stored[8].replace("with", "not with"): (None, None),
        " ": (None, None),
        str(file): (None, None),
    }
    found = results.assign(list(given), encoder=Words()).to_pydict()
    assert list(zip(found["duplicate_of"], found["near_duplicate_of"], strict=True)) == [
        *given.values()
    ]
    assert found["rejected"] == [None] * 5 + ["the text is empty", None]
    assert found["cluster"][::5] == [by_id(results, "items", "cluster")["t4"], None]
    assert results.embed([stored[4]], encoder=Words())[0] == pytest.approx(
        results.array()[4].compute()
    )
    assert results.assign([], encoder=Words()).column_names == list(found)

    (tmp_path / "letters").mkdir()
    for name in "ab":
        (tmp_path / "letters" / f"{name}.txt").write_text(stored[9])
    for items, ids in [
        ({"items": [{"id": "x", "body": stored[9]}]}, ["x"]),
        ({"items": pd.DataFrame({"id": [7], "mail": stored[9]}), "text_column": "mail"}, ["7"]),
        ({"input": tmp_path / "letters"}, ["a.txt", "b.txt"]),
    ]:
        found = results.assign(**items, encoder=Words())
        assert found["id"].to_pylist() == ids
        assert set(found["duplicate_of"].to_pylist()) == {"t9"}
    for items, message in [
        ("rose", "even for one"),
        ([3], "holds texts"),
        (None, "either"),
        (pd.DataFrame({"mail": ["rose"]}), 'no column "body"'),
        ([""], r"\(row 0\) gets no vector: the text is empty"),
    ]:
        with pytest.raises(uc.InputError, match=message):
            results.embed(items, encoder=Words())

    uc.forget(tmp_path / "store", ["t4"])
    assert results.assign([stored[4]], encoder=Words())["duplicate_of"].to_pylist() == [None]


def test_an_image_is_a_path_or_bytes_or_a_picture_and_is_compared_by_its_pixels(run, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for seed in range(6):
        scenery(seed).save(folder / f"{seed}.png")
    results = run(folder, features="pixels")
    scenery(1).resize((200, 150)).save(smaller := io.BytesIO(), "JPEG", quality=92)
    images = [folder / "0.png", smaller.getvalue(), scenery(2), ImageOps.mirror(scenery(3))]
    images += [scenery(4).resize((600, 450), Image.Resampling.LANCZOS), b"no image", "absent.png"]
    found = results.assign(images).to_pydict()
    assert found["duplicate_of"] == ["0.png", "1.png", "2.png", None, "4.png", None, None]
    assert [bool(it) for it in found["rejected"]] == [False] * 5 + [True] * 2
    found = results.assign(input=folder).to_pydict()
    assert found["id"] == found["duplicate_of"] == [f"{seed}.png" for seed in range(6)]
    assert found["cluster"] == [by_id(results, "items", "cluster")[it] for it in found["id"]]


def test_a_row_is_read_in_the_stores_notation_and_another_id_makes_it_no_copy(run, tmp_path):
    numbers = blobs(60, dims=2)[0].astype(float).round(2)
    rows = pd.DataFrame({"id": [f"r{n}" for n in range(60)], "colour": ["red", "blue"] * 30})
    rows = rows.assign(mass=[f"{it} kg" for it in numbers[:, 0]], size=numbers[:, 1])
    results = run(rows, clusters=3)
    row = rows.iloc[7].to_dict()
    bare = {name: it for name, it in row.items() if name != "id"}
    found = results.assign([row, bare, row | {"id": "new"}, row | {"size": "large"}]).to_pydict()
    assert found["duplicate_of"] == ["r7", "r7", None, None]
    assert found["near_duplicate_of"] == ["r7", "r7", "r7", None]
    assert found["cluster"] == [by_id(results, "items", "cluster")["r7"]] * 3 + [None]
    assert (found["id"][3], '"size"' in found["rejected"][3]) == ("r7", True)


def test_labels_come_from_the_neighbours_but_never_from_the_test_split(field):
    assert "label" not in uc.open(field).assign(teaching.X[:1]).column_names
    teaching.give(field, range(300), teaching.CLASSES[:300])
    uc.split(field)
    splits = by_id(uc.open(field), "splits", "split")
    held_out = [row for row in range(300) if splits[f"v{row}"] == "test"]
    teaching.give(field, held_out, ["secret"] * len(held_out))
    uc.predict(field)
    found = uc.open(field).assign(teaching.X[:600] + 0.05).to_pandas()
    is_right = found["label"] == teaching.CLASSES[:600]
    assert is_right.mean() > 0.9
    assert "secret" not in set(found["label"])
    assert found["confidence"][is_right].mean() > found["confidence"][~is_right].mean() + 0.1

    teaching.give(field, range(300), teaching.X[:300, 0])
    uc.predict(field, task="quantities")
    found = uc.open(field).assign(teaching.X[600:900] + 0.05)
    assert np.corrcoef(found["label"], teaching.X[600:900, 0])[0, 1] > 0.9


def test_workers_threads_and_the_command_give_the_same_rows(field, scheduler, set_sizes, tmp_path):
    X = np.vstack([teaching.X[:250] + 0.1, teaching.X[2000:2049], np.full((1, 10), np.nan)])
    results, file = uc.open(field), tmp_path / "new.npy"
    np.save(file, X)
    whole = results.assign(X).drop_columns(["source", "row"])
    assert whole["duplicate_of"].drop_null().to_pylist() == [f"v{n}" for n in range(2000, 2049)]
    with ThreadPoolExecutor(4) as pool:
        alone = list(pool.map(uc.open(field).assign, X[:20]))
    assert [it["cluster"][0] for it in alone] == list(whole["cluster"][:20])

    set_sizes(assign_rows=32, read_task_bytes=4000, file_settle_seconds=0)
    for items in X, da.from_array(X, chunks=(100, 10)), file:
        assert results.assign(items, scheduler=scheduler).drop_columns(["source", "row"]) == whole
    command = ["assign", str(field), str(file), "--scheduler", scheduler, "--json", "--to"]
    done = CliRunner().invoke(cli, [*command, str(to := tmp_path / "out.parquet")])
    assert json.loads(done.stdout).items() >= {"rows": 300, "rejected": 1, "duplicates": 49}.items()
    assert list(pd.read_parquet(to)["row"]) == list(range(300))
    with pytest.raises(uc.InputError, match="would be lost"):
        results.assign_to(to, to)


def test_a_service_imports_neither_dask_nor_prefect_and_only_reads(field, bucket, s3_requests):
    teaching.give(field, range(30), teaching.CLASSES[:30])
    uc.predict(field)
    stores.copy(field, bucket)
    s3_requests.clear()
    script = f"""
import sys, unsupervised_core as uc
results, vector = uc.open({bucket!r}), {teaching.X[5].tolist()}
results.embed([vector]), results.search(vector=vector)
print(*results.assign([vector]).select(["duplicate_of", "label"]).to_pylist()[0].values())
print({{"dask", "distributed", "prefect"}} & sys.modules.keys())
"""
    done = Command("-c", script, cwd=field, program=sys.executable).finish()
    assert done.stdout.split() == ["v5", teaching.CLASSES[5], "set()"]
    assert {method for method, _ in s3_requests} <= {"GET", "HEAD"}
