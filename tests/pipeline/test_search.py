import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import unsupervised_core as uc
from tests import teaching
from tests.samples import Words, blobs, by_id, texts, write_csv, write_pictures, write_vectors


def test_every_kind_of_query_finds_what_brute_force_finds(run, tmp_path):
    vectors, _ = blobs(300, dims=24)
    results = run(write_vectors(tmp_path / "in.parquet", vectors), clusters=3, neighbors=0)
    apart = np.linalg.norm(vectors[:2, None] - vectors, axis=2)
    nearest = [[f"v{n}" for n in row] for row in apart.argsort(1)]

    hits = results.search(vector=vectors[0], top=4)
    assert hits["id"].to_pylist() == nearest[0][:4]
    assert hits["distance"].to_numpy() == pytest.approx(np.sort(apart[0])[:4], rel=1e-5)
    clusters = by_id(results, "items", "cluster")
    assert hits["cluster"].to_pylist() == [clusters[id] for id in nearest[0][:4]]
    assert results.search(id="v1", top=3)["id"].to_pylist() == nearest[1][1:4]
    assert len(results.search(id="v1", top=1000)) == 299

    assert results.search(vector=vectors[:2], top=1)["id"].to_pylist() == ["v0", "v1"]

    np.save(tmp_path / "queries.npy", vectors[:2])
    for file in (tmp_path / "queries.npy", write_vectors(tmp_path / "q.parquet", vectors[:2])):
        hits = results.search(input=file, top=2)
        assert hits["id"].to_pylist() == nearest[0][:2] + nearest[1][:2]
        assert hits["query_row"].to_pylist() == [0, 0, 1, 1]


def test_the_index_in_memory_finds_what_the_stored_one_finds(once, scheduler, tmp_path):
    results = uc.open(teaching.field(once, scheduler, tmp_path))
    queries = np.random.default_rng(0).normal(size=(50, 10)) * 2
    cold = results.search(vector=queries, top=12)
    for shard in results.index().record.shards:
        (tmp_path / "store" / shard.rows.path).unlink()
    assert results.search(vector=queries, top=12) == cold


def test_a_list_of_queries_finds_what_each_finds_alone(run, tmp_path):
    results = run(write_csv(tmp_path / "in.csv", text=texts(range(12))), features=Words())
    ids = results.table("items")["id"].to_pylist()
    for option, queries in {"text": ["rose soil", "bank delay"], "id": [ids[7], ids[0]]}.items():
        alone = [results.search(**{option: it}, top=3, encoder=Words()) for it in queries]
        hits = results.search(**{option: queries}, top=3, encoder=Words())
        assert hits["query_row"].to_pylist() == [0, 0, 0, 1, 1, 1]
        assert hits.drop_columns("query_row") == pa.concat_tables(alone)

    assert ids[0] in results.search(id=ids[3], top=11)["id"].to_pylist()
    uc.forget(tmp_path / "store", [ids[0]])
    assert set(results.search(id=ids[3], top=11)["id"].to_pylist()) == set(ids[1:]) - {ids[3]}


def test_an_image_finds_itself_from_a_file_or_a_folder(run, tmp_path):
    folder = write_pictures(tmp_path / "photos", 9)
    results = run(folder, features="pixels")
    assert results.search(image=folder / "4.png", top=1)["id"].to_pylist() == ["4.png"]
    assert results.search(input=folder, top=1)["id"].to_pylist() == [f"{n}.png" for n in range(9)]


def test_a_file_of_queries_takes_a_jobs_reading_settings(run, tmp_path):
    (tmp_path / "in.csv").write_text("text\ncafé au lait\nrose garden\n", encoding="cp1252")
    results = run(tmp_path / "in.csv", features=Words(), encoding="cp1252")
    hits = results.search(input=tmp_path / "in.csv", top=1, encoder=Words(), encoding="cp1252")
    assert hits["preview"].to_pylist() == ["café au lait", "rose garden"]


def test_a_query_that_cannot_be_answered_says_why(run, tmp_path):
    results = run(write_csv(tmp_path / "in.csv", text=texts(range(9))), features=Words())
    for query, message in [
        ({}, "one thing"),
        ({"id": "nobody"}, 'No item has the id "nobody"'),
        ({"image": "a.png"}, "holds texts"),
        ({"text": "rose", "top": 0}, "--top"),
        ({"text": " "}, "empty"),
        ({"text": "rose"}, "pass that object again"),
        ({"text": "rose", "encoder": Words("other")}, "not the one"),
    ]:
        with pytest.raises(uc.InputError, match=message):
            results.search(**query)


def test_an_excluded_column_is_in_no_preview_of_vectors_on_any_night(run, tmp_path):
    columns = {"v": blobs(6)[0].tolist(), "title": list("abcdef"), "SSN": ["hush"] * 6}
    for job in ({}, {"exclude": "ssn"}, {"seed": 1}):
        results = run(write_csv(tmp_path / "in.csv", **columns), neighbors=0, **job)
        shown = results.search(vector=columns["v"][0], top=6)["preview"].to_pylist()
        shown += pc.list_flatten(results.table("clusters")["examples"]).to_pylist()
        assert set(shown) == {f"title={it}{'' if job else ', SSN=hush'}" for it in "abcdef"}
