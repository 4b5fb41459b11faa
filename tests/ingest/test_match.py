import pytest

import unsupervised_core as uc
from tests.samples import Words, by_id, texts, write_csv, write_pictures


def test_ids_stay_as_written_and_keep_their_own_vectors(run, tmp_path):
    ids, body = ["007", "7", "1e5", "NA", "9007199254740993", "a-1"], texts(range(6))
    file = write_csv(tmp_path / "in.csv", ref=ids, text=body)
    results = run(file, id_column="ref", features=Words())
    assert by_id(results, "items", "row") == dict(zip(ids, range(6), strict=True))
    expected = dict(zip(ids, Words().encode(body).tolist(), strict=True))
    assert by_id(results, "features", "vector") == expected


def test_an_inserted_row_moves_no_id_or_key(run, tmp_path):
    body = [*texts(range(9)), *texts([0, 0])]  # three equal items
    first = run(write_csv(tmp_path / "in.csv", text=body), features=Words())
    second = run(write_csv(tmp_path / "in.csv", text=texts([99]) + body), features=Words())

    keys, rows = by_id(first, "items", "key"), by_id(first, "items", "row")
    assert len(keys) == 11
    assert keys.items() < by_id(second, "items", "key").items()
    assert {id: row + 1 for id, row in rows.items()}.items() < by_id(second, "items", "row").items()


def test_a_deleted_items_key_is_never_given_again(run, tmp_path):
    def night(ids):
        file = write_csv(tmp_path / "in.csv", id=[f"t{n}" for n in ids], text=texts(ids))
        return by_id(run(file, features=Words(), id_column="id"), "items", "key")

    first = night(range(6))
    night(range(5))
    assert night([0, 1, 2, 3, 4, 6])["t6"] not in first.values()


def test_one_id_with_two_contents_names_both_places(run, tmp_path):
    write_csv(tmp_path / "a.csv", id=["x", "y", "z"], text=texts([0, 1, 2]))
    write_csv(tmp_path / "b.csv", id=["y"], text=texts([3]))
    job = {"features": Words(), "id_column": "id"}
    with pytest.raises(uc.InputError, match=r'"y".*a.csv \(row 1\).*b.csv \(row 0\).*--on-repeat'):
        run(tmp_path / "*.csv", **job)
    assert not (tmp_path / "store").exists()

    results = run(tmp_path / "*.csv", on_repeat="last", **job)
    assert by_id(results, "features", "vector")["y"] == Words().encode(texts([3]))[0].tolist()
    assert by_id(results, "rejects", "row") == {"y": 1}


def test_identical_repeats_are_harmless_rejects_however_many(run, tmp_path):
    for name in ("monday.csv", "tuesday.csv"):
        write_csv(tmp_path / name, id=[f"t{n}" for n in range(40)], text=texts(range(40)))
    status = run(tmp_path / "*.csv", features=Words(), id_column="id").status()
    assert (status["rows_in"], status["rows_out"], status["rows_rejected"]) == (80, 40, 40)


def test_the_number_of_buckets_changes_nothing(run, tmp_path, set_sizes):
    def two_nights(out):
        for numbers in ([*range(60), 5, 5], [*range(3, 70), 5]):
            file = write_csv(tmp_path / "in.csv", text=texts(numbers))
            results = run(file, features=Words(), out=tmp_path / out)
        return results.table("items")

    one = two_nights("one")
    set_sizes(bucket_rows=7)
    assert two_nights("many").equals(one)


def test_a_renamed_file_keeps_its_key_and_its_vector(run, tmp_path):
    folder = write_pictures(tmp_path / "photos", 30)
    before = by_id(run(folder, features="pixels"), "items", "key")
    for file in list(folder.iterdir()):
        file.rename(folder / f"new-{file.name}")

    results = run(folder, features="pixels")
    assert by_id(results, "items", "key") == {f"new-{id}": key for id, key in before.items()}
    assert results.status()["rows_embedded"] == 0


def test_appending_a_file_of_the_same_name_does_not_replace_the_stored_one(run, tmp_path):
    run(write_pictures(tmp_path / "monday", 4), features="pixels")
    tuesday = write_pictures(tmp_path / "tuesday", 6)
    (tuesday / "5.png").replace(tuesday / "0.png")
    with pytest.raises(uc.InputError, match=r'"0.png".*monday.*tuesday'):
        run(tuesday, features="pixels", append=True)


def test_a_later_row_that_corrects_only_another_column_wins(run, tmp_path):
    columns = {"id": "xyxx", "text": texts([0, 1, 0, 0]), "tag": ["old", "b", "new", "new"]}
    results = run(write_csv(tmp_path / "in.csv", **columns), features=Words(), id_column="id")
    assert by_id(results, "items", "row") == {"x": 2, "y": 1}
    assert results.table("rejects")["row"].to_pylist() == [0, 3]


@pytest.mark.parametrize("append", [False, True])
def test_a_key_follows_its_picture_when_files_trade_names(run, tmp_path, append):
    folder, spare = write_pictures(tmp_path / "photos", 9), write_pictures(tmp_path / "spare", 12)
    before = by_id(run(folder, features="pixels", neighbors=2), "items", "key")
    moves = [(0, "x"), (1, 0), ("x", 1), (2, "moved"), (3, 4), (5, "renamed")]  # 4 is overwritten
    for old, new in moves:
        (folder / f"{old}.png").replace(folder / f"{new}.png")
    (spare / "10.png").replace(folder / "2.png")  # a new image under a name that has come free
    (spare / "11.png").replace(folder / "6.png")  # an edit

    results = run(folder, features="pixels", neighbors=2, append=append)
    keys = by_id(results, "items", "key")
    assert keys.pop("2.png") not in before.values()
    was = {0: 1, 1: 0, "moved": 2, 4: 3, "renamed": 5, 6: 6, 7: 7, 8: 8}
    assert keys == {f"{new}.png": before[f"{old}.png"] for new, old in was.items()}
    counts = results.manifest.counts
    assert (counts.items_new, counts.items_removed, counts.rows_embedded) == (1, 1, 2)
    ids = {key: id for id, key in by_id(results, "items", "key").items()}
    for row in results.table("neighbors").to_pylist():
        assert [row["id"], *row["neighbor_ids"]] == [
            ids[k] for k in (row["key"], *row["neighbor_keys"])
        ]


def test_appending_a_copy_from_another_folder_keeps_the_original(run, tmp_path):
    monday = write_pictures(tmp_path / "monday", 4)
    run(monday, features="pixels", neighbors=0)
    (tmp_path / "tuesday").mkdir()
    (monday / "0.png").rename(tmp_path / "tuesday" / "copy.png")
    results = run(tmp_path / "tuesday", features="pixels", neighbors=0, append=True)
    assert results.status()["items"] == 5
