import http.server
import shutil
import tempfile
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import unsupervised_core as uc
from tests.samples import Words, blobs, by_id, texts, write_csv, write_pictures, write_vectors
from unsupervised_core.pipeline.run import Run


def test_a_second_night_embeds_only_new_text_and_lists_the_old_segment(run, tmp_path):
    first = run(write_csv(tmp_path / "in.csv", text=texts(range(90))), features=Words())
    second = run(write_csv(tmp_path / "in.csv", text=texts(range(100))), features=Words())

    status = second.status()
    assert (status["rows_embedded"], status["rows_reused"], status["items_new"]) == (10, 90, 10)
    assert status["tables"]["features"][0] == first.status()["tables"]["features"][0]
    assert len(first.table("features")) == 90


def test_an_edit_beside_the_text_is_stored_without_embedding(run, tmp_path):
    run(write_csv(tmp_path / "in.csv", text=texts(range(6)), tag="aabbcc"), features=Words())
    file = write_csv(tmp_path / "in.csv", text=texts(range(6)), tag="aabbcd")
    results = run(file, features=Words())

    assert results.status()["rows_embedded"] == 0
    results.export("items", tmp_path / "out.jsonl", with_input=True)
    assert '"tag": "d"' in (tmp_path / "out.jsonl").read_text()


def test_another_encoder_makes_every_vector_again_also_of_appended_items(run, tmp_path):
    run(write_csv(tmp_path / "a.csv", text=texts(range(20))), features=Words())
    file = write_csv(tmp_path / "b.csv", text=texts(range(20, 30)))
    results = run(file, features=Words("salt"), append=True)

    assert results.status()["rows_embedded"] == 30
    stored = results.table("features")["vector"].to_pylist()
    assert sorted(stored) == sorted(Words("salt").encode(texts(range(30))).tolist())


@settings(max_examples=5)
@given(
    nights=st.lists(
        st.dictionaries(st.sampled_from("abcdefgh"), st.integers(0, 5), min_size=1),
        min_size=2,
        max_size=3,
    ),
    append=st.booleans(),
)
def test_after_any_history_each_id_has_the_vector_of_its_text(scheduler, nights, append):
    expected, keys = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        for night in nights:
            stored = set(expected.values())
            expected = (expected if append else {}) | night
            file = write_csv(Path(folder, "in.csv"), id=list(night), text=texts(night.values()))
            job = {"features": Words(), "id_column": "id", "append": append, "clusters": 1}
            results = uc.run(uc.Job(inputs=file, out=f"{folder}/s", scheduler=scheduler, **job))

            vectors = Words().encode(texts(expected.values())).tolist()
            assert by_id(results, "features", "vector") == dict(zip(expected, vectors, strict=True))
            assert results.status()["rows_embedded"] == sum(n not in stored for n in night.values())
            before, keys = keys, by_id(results, "items", "key")
            assert all(keys[id] == key for id, key in before.items() if id in keys)


def test_every_id_keeps_its_own_results_across_files_and_segments(run, tmp_path, set_sizes):
    set_sizes(segment_rows=37)
    vectors, truth = blobs(200)
    ids = [f"v{number}" for number in range(200)]
    (tmp_path / "in").mkdir()
    for name, rows in {"10": slice(0, 120), "3": slice(0, 0), "2": slice(120, 200)}.items():
        write_vectors(
            tmp_path / f"in/part-{name}.parquet", vectors[rows], ids[rows], row_group_size=16
        )

    results = run(tmp_path / "in", clusters=3, neighbors=1)

    assert len(results.files_of("features")) > 5
    assert by_id(results, "features", "vector") == dict(zip(ids, vectors.tolist(), strict=True))
    clusters = by_id(results, "items", "cluster")
    assert len({(clusters[id], group) for id, group in zip(ids, truth, strict=True)}) == 3
    apart = np.linalg.norm(vectors[:, None] - vectors, axis=2) + np.diag([np.inf] * 200)
    nearest = {id: [ids[other]] for id, other in zip(ids, apart.argmin(1), strict=True)}
    assert by_id(results, "neighbors", "neighbor_ids") == nearest


def test_bad_vectors_are_rejected_with_their_reasons(run, tmp_path):
    good = blobs(20, dims=3)[0].tolist()
    rows = [*good, [0, 0, 0], [1, float("nan"), 2], [1, 2], None]
    results = run(write_vectors(tmp_path / "in.parquet", rows), metric="cosine")

    reasons = by_id(results, "rejects", "reason")
    assert sorted(reasons) == ["v20", "v21", "v22", "v23"]
    assert "zeros" in reasons["v20"]
    assert (results.status()["rows_in"], results.status()["rows_out"]) == (24, 20)


def test_a_broken_image_is_rejected_and_the_run_goes_on(run, tmp_path):
    folder = write_pictures(tmp_path / "photos", 8)
    (folder / "3.png").write_bytes((folder / "3.png").read_bytes()[:60])
    results = run(folder, features="pixels")
    assert list(by_id(results, "rejects", "reason")) == ["3.png"]
    assert len(results.table("items")) == 7


def test_a_failed_runs_finished_segments_are_reused(run, tmp_path):
    folder = write_pictures(tmp_path / "photos", 40)
    for number in range(12):
        (folder / f"{number}.png").write_bytes((folder / f"{number}.png").read_bytes()[:60])
    with pytest.raises(uc.UnsupervisedError, match="--max-rejected"):
        run(folder, features="pixels")

    results = run(folder, features="pixels", max_rejected=0.5)
    assert (results.status()["rows_embedded"], results.status()["rows_reused"]) == (0, 28)
    fresh = run(folder, features="pixels", max_rejected=0.5, out=tmp_path / "fresh")
    assert results.table("features").equals(fresh.table("features"))


def test_a_tables_transform_stays_fixed_until_refit(run, tmp_path):
    def night(weights, **job):
        ids = [f"p{number}" for number in range(len(weights))]
        file = write_csv(tmp_path / "in.csv", id=ids, weight=weights)
        return run(file, id_column="id", **job)

    weights = [10.5, 11.5, 30.5, 33.5]
    first = night(weights)
    centres = sorted(it["weight"] for it in first.table("clusters")["center"].to_pylist())
    assert centres == pytest.approx([11, 32])
    vector = by_id(first, "features", "vector")["p0"]
    assert by_id(night([*weights, 90.5]), "features", "vector")["p0"] == vector
    assert by_id(night([*weights, 90.5], refit=True), "features", "vector")["p0"] != vector


def test_word2vec_exports_its_words_and_embeds_queries(run, tmp_path):
    file = write_csv(tmp_path / "in.csv", text=texts(range(300)))
    run(file, features="word2vec", clusters=3)
    results = run(file, features="word2vec", clusters=3)
    assert {"garden", "wallet"} <= set(results.table("words")["word"].to_pylist())
    assert all("rose" in it for it in results.search(text="rose soil")["preview"].to_pylist())


def test_columns_may_be_listed_with_commas_unless_one_is_named_so(run, tmp_path):
    columns = {"a": [1.5, 2, 9], "b": [3.5, 1, 7], "c": [0.5, 4, 1], "b,c": [2.5, 8, 3]}
    file = write_csv(tmp_path / "in.csv", **columns)
    for number, (listed, names) in enumerate({"a, C": ["a", "c"], "b,c": ["b,c"]}.items()):
        for embedded in (3, 0):
            status = run(file, columns=listed, out=tmp_path / str(number)).status()
            assert (status["columns"], status["rows_embedded"]) == (names, embedded)


def test_an_encoder_that_cannot_travel_is_refused_at_once(run, tmp_path):
    with pytest.raises(uc.InputError, match="cannot be sent to the workers"):
        run(write_csv(tmp_path / "in.csv", text=texts(range(5))), features=Words(threading.Lock()))


def test_a_signed_address_is_read_and_not_stored(run, tmp_path):
    archive = shutil.make_archive(tmp_path / "shard", "tar", write_pictures(tmp_path / "photos", 4))
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=Path(archive).parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        results = run(
            f"http://127.0.0.1:{server.server_port}/shard.tar?sig=S3CRET", features="pixels"
        )
        server.shutdown()
    assert results.status()["rows_out"] == 4
    for file in (tmp_path / "store").rglob("*.*"):
        stored = pq.read_table(file).to_pylist() if file.suffix == ".parquet" else file.read_bytes()
        assert "S3CRET" not in str(stored), file


def test_a_compressed_archive_is_not_read_again_to_find_duplicates(scheduler, tmp_path):
    folder = write_pictures(tmp_path / "photos", 8)
    Image.open(folder / "0.png").save(folder / "copy.bmp")
    archive = shutil.make_archive(tmp_path / "shard", "gztar", folder)
    job = {"features": "pixels", "clusters": 2, "report": False, "scheduler": scheduler}

    def gone_once_embedded(stage, context, state):
        if stage.__name__ == "cluster":
            Path(archive).unlink()
        return stage(context, state)

    with Run(uc.Job(inputs=archive, out=tmp_path / "store", **job)) as it:
        ids = it.execute(gone_once_embedded).table("duplicates")["id"].to_pylist()
    assert sorted(id.rpartition("/")[2] for id in ids) == ["0.png", "copy.bmp"]


def test_a_header_in_another_case_shows_no_excluded_column(run, tmp_path):
    ages, secrets = [20.5, 21.5, 60.5, 61.5], ["s1", "s2", "s3", "s4"]
    run(write_csv(tmp_path / "in.csv", age=ages, ssn=secrets), exclude="ssn")
    file = write_csv(tmp_path / "in.csv", AGE=[age + 2 for age in ages], SSN=secrets)
    examples = run(file, exclude="ssn").table("clusters")["examples"].to_pylist()
    assert sorted(it for some in examples for it in some) == [f"age={age + 2}" for age in ages]
