"""Duplicates are never stale, even on the nights that only update the neighbour graph."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import unsupervised_core as uc
from tests.pictures import scenery
from tests.samples import Words, by_id, write_csv, write_vectors
from unsupervised_core.duplicates.records import Findings
from unsupervised_core.neighbors.records import StoredIndex

THRESHOLD = 0.01


@pytest.fixture
def night(run, tmp_path, set_sizes):
    """Run on the folder `in`, and check that the graph has had so many updates since its build."""
    set_sizes(exact_search_rows=10, file_settle_seconds=0)
    (tmp_path / "in").mkdir()

    def night(updates, **job):
        results = run(tmp_path / "in", recall=0.6, **job)
        assert results.manifest.section(StoredIndex).updates == updates
        return results

    return night


@pytest.fixture
def vectors(night, tmp_path, set_sizes):
    """Write one file of named vectors, and run. The groups must be those of a brute force."""
    set_sizes(segment_rows=500)
    files = {}

    def vectors(updates, name, rows, **job):
        files[name] = rows
        write_vectors(tmp_path / f"in/{name}.parquet", list(rows.values()), list(rows))
        results = night(updates, id_column="id", duplicate_distance=THRESHOLD, **job)
        ids, X = zip(*(it for rows in files.values() for it in rows.items()), strict=True)
        near = cdist(X, X) <= THRESHOLD
        expected = {ids[at]: ids[near[at].argmax()] for at in np.flatnonzero(near.sum(axis=1) > 1)}
        assert by_id(results, "duplicates", "kept_id") == expected
        assert by_id(results, "items", "keep") == {it: expected.get(it, it) == it for it in ids}
        findings, groups = results.manifest.section(Findings), len(set(expected.values()))
        assert (findings.duplicate_groups, findings.duplicates) == (groups, len(expected) - groups)
        return results

    return vectors


def draw(name, count):
    rows = np.random.default_rng(list(name.encode())).normal(size=(count, 8)).astype(np.float32)
    return {f"{name}{at}": row for at, row in enumerate(rows)}


def flood(name, vector, count=12):
    return {f"{name}{at}": vector for at in range(count)}


@pytest.mark.parametrize("in_one_task", [True, False])
def test_a_history_of_nights_has_the_groups_of_a_fresh_run(
    vectors, night, tmp_path, set_sizes, in_one_task
):
    set_sizes(max_small_segments=2)
    if not in_one_task:
        set_sizes(duplicate_single_task_rows=0, bucket_rows=200, duplicate_partition_rows=8)
    a, b, c = draw("a", 2000), draw("b", 5), draw("c", 5)
    a |= {"near": a["a3"] + 1e-3, "same": a["a700"], "same again": a["a1500"]}
    vectors(0, "a", a)
    b |= {"b near": a["a10"] + 1e-3, "b same": a["a1200"], "b third": a["a3"] - 1e-3}
    # These list only each other.
    vectors(1, "b", b | flood("x", a["a1900"] + 1e-3) | {"b by copies": a["a700"] + 1e-3})
    vectors(2, "c", c)
    vectors(3, "d", {"d near": b["b0"] + 1e-3} | flood("y", c["c0"] + 1e-3))
    del a["a3"]
    vectors(4, "a", a)
    last = vectors(5, "e", {"e near": a["near"] + 1e-4, "e same": a["a1900"]})

    fresh = night(0, out=tmp_path / "fresh", id_column="id", duplicate_distance=THRESHOLD)
    for column in ("kept_id", "kind", "distance"):
        assert by_id(last, "duplicates", column) == by_id(fresh, "duplicates", column)
    exact = [it.manifest.section(Findings).exact_duplicates for it in (last, fresh)]
    assert exact[0] == exact[1]


def test_items_that_are_edited_into_copies_of_each_other_find_their_original(vectors):
    a = draw("a", 4000)
    vectors(0, "a", a)
    vectors(1, "a", a | {f"a{at}": a["a5"] + 1e-3 + at * 1e-8 for at in range(100, 112)})


def test_new_items_are_scored_and_old_ones_keep_their_scores(vectors):
    a, b, junk = draw("a", 2000), draw("b", 5), np.full(8, 9, np.float32)
    first = by_id(vectors(0, "a", a | flood("x", junk)), "items", "outlier_score")
    second = by_id(
        vectors(1, "b", b | flood("y", junk, 2) | flood("z", -junk)), "items", "outlier_score"
    )

    assert {id: second[id] for id in first} == first
    X = list((a | b).values())
    true = np.sort(cdist(X[-5:], X), axis=1)[:, 1:11].mean(axis=1)
    np.testing.assert_allclose([second[id] for id in b], true, rtol=1e-5)
    for id, vector in {"y0": junk, "z0": -junk}.items():
        assert second[id] == pytest.approx(np.sort(cdist([vector], X))[0, :10].mean(), rel=0.01)


def test_forgetting_mends_the_groups_of_every_night(vectors, night, tmp_path):
    a = draw("a", 2000)
    a["near"] = a["a3"] + 1e-3
    first = vectors(0, "a", a)
    vectors(1, "b", {"third": a["a3"] + 2e-3})
    uc.forget(tmp_path / "store", ["a3"])

    assert by_id(uc.open(tmp_path / "store", run=first.manifest.run), "duplicates", "keep") == {}
    expected = {"near": "near", "third": "near"}
    assert by_id(uc.open(tmp_path / "store"), "duplicates", "kept_id") == expected
    assert (
        by_id(night(1, id_column="id", duplicate_distance=THRESHOLD), "duplicates", "kept_id")
        == expected
    )


def test_respelled_and_polite_texts_join_their_stored_originals(night, tmp_path):
    letters = np.random.default_rng(0).choice(list("abcdefgh"), (400, 12, 4))
    old = [" ".join(map("".join, words)) for words in letters]
    job = {"features": Words(), "id_column": "id", "duplicate_distance": 0.1}
    write_csv(tmp_path / "in/a.csv", id=[f"t{at}" for at in range(400)], text=old)
    night(0, **job)
    # The first lies far from its original, so only its hash can tell.
    write_csv(
        tmp_path / "in/b.csv",
        id=["loud", "polite"],
        text=[old[5].upper() + "!", f"please {old[9]}"],
    )
    expected = {"t5": "t5", "loud": "t5", "t9": "t9", "polite": "t9"}
    assert by_id(night(1, **job), "duplicates", "kept_id") == expected
    write_csv(tmp_path / "in/c.csv", id=["again"], text=[f"Please {old[9]}."])
    assert by_id(night(2, **job), "duplicates", "kept_id") == expected | {"again": "t9"}


def test_a_larger_picture_takes_over_from_its_stored_copy(night, tmp_path):
    for number in range(100):
        scenery(number).resize((120, 90)).save(tmp_path / f"in/{number}.jpg")
    night(0, features="pixels")
    scenery(7).resize((200, 150)).save(tmp_path / "in/medium.jpg")
    found = by_id(night(1, features="pixels"), "duplicates", "kept_id")
    assert found == dict.fromkeys(["7.jpg", "medium.jpg"], "medium.jpg")
    scenery(7).save(tmp_path / "in/large.jpg")
    found = by_id(night(2, features="pixels"), "duplicates", "kept_id")
    assert found == dict.fromkeys(["7.jpg", "medium.jpg", "large.jpg"], "large.jpg")


def test_a_night_writes_only_the_files_of_the_groups_that_it_changes(vectors):
    a = draw("a", 2000)
    first = vectors(0, "a", a).manifest.tables["items"]
    second = vectors(1, "b", draw("b", 2)).manifest.tables["items"]
    third = vectors(2, "c", {"near": a["a700"] + 1e-3}).manifest.tables["items"]
    assert second[:4] == first
    assert [it in second for it in third] == [True, False, True, True, True, False]
