import shutil

import unsupervised_core as uc
from tests.queueing import fill, labels_of, problems_of, queue, rows_of, save
from tests.samples import Words, texts, write_csv, write_pictures


def test_a_key_outlasts_a_move_a_later_night_and_a_new_name(run, tmp_path):
    folder = write_pictures(tmp_path / "photos", 4)
    run(folder, features="pixels")
    path = fill(queue(tmp_path / "store", tmp_path / "q.csv").path, "abcd")
    moved = shutil.move(tmp_path / "store", tmp_path / "moved")
    (folder / "0.png").rename(folder / "renamed.png")
    (folder / "1.png").write_bytes((write_pictures(tmp_path / "more", 6) / "5.png").read_bytes())
    (folder / "2.png").unlink()
    run(folder, features="pixels", out=moved)
    found = uc.import_labels(moved, path)
    assert labels_of(moved) == {"renamed.png": "a", "1.png": "b", "3.png": "d"}
    assert problems_of(found) == [("unknown", "2.png", "c")]


def test_another_stores_key_counts_only_for_the_same_id_and_content(run, tmp_path):
    for name, numbers in {"ours": [0, 1, 2], "theirs": [0, 7, 8]}.items():
        file = write_csv(tmp_path / f"{name}.csv", id=list("abc"), text=texts(numbers))
        run(file, out=tmp_path / name, features=Words(), text_column="text")
    path = fill(queue(tmp_path / "theirs", tmp_path / "q.csv").path, "xyz")
    found = uc.import_labels(tmp_path / "ours", path)
    assert labels_of(tmp_path / "ours") == {"a": "x"}
    assert problems_of(found) == [("unknown", "b", "y"), ("unknown", "c", "z")]


def test_a_mangled_key_labels_no_other_item(store, tmp_path):
    (row,) = rows_of(queue(store, tmp_path / "q.csv", ["007"]).path)
    key = row["key"]
    mangled = [key.replace("k0", "k1", 1), key[:-1], key[:2], "0"]  # k1 is the item "7"
    rows = [{"id": "7", "label": "wrong", "key": it} for it in mangled]
    rows += [{"id": "7", "label": "right", "key": f" {key.upper()}"}]
    rows += [{"id": "NA", "label": "added by hand", "key": ""}]
    found = uc.import_labels(store, save(tmp_path / "q.csv", rows))
    assert labels_of(store) == {"007": "right", "NA": "added by hand"}
    assert problems_of(found) == [("unknown", "7", "wrong")] * 4
    assert "key is changed" in found.left_out["detail"][0].as_py()
