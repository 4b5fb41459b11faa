import openpyxl
import pytest

import unsupervised_core as uc
from tests.queueing import fill, give, queue, rows_of
from unsupervised_core.labels.queues import writing


@pytest.mark.parametrize("suffix", writing.SUFFIXES)
@pytest.mark.parametrize("first", [["007"], []])
def test_a_queue_that_nobody_has_filled_is_replaced(store, tmp_path, suffix, first):
    before = queue(store, tmp_path / f"q{suffix}", first).path.read_bytes()
    assert queue(store, tmp_path / f"q{suffix}", classes=["cat"]).path.read_bytes() != before


def test_a_filled_queue_is_kept_until_its_labels_are_imported(store, tmp_path):
    path = fill(queue(store, tmp_path / "q.csv").path, ["cat ", "dog"])
    with pytest.raises(uc.InputError, match=r"2 label\(s\) that the store lacks"):
        queue(store, path)
    uc.import_labels(store, path)
    with pytest.raises(uc.InputError, match=r"1 label\(s\)"):
        queue(store, fill(path, ["cat", "wolf"]))
    give(store, {"7": "corrected elsewhere"})
    queue(store, fill(path, ["cat", "dog"]))
    assert not any(row["label"] for row in rows_of(path))


def test_a_filled_sheet_is_replaced_only_on_request(store, tmp_path):
    book = openpyxl.load_workbook(path := queue(store, tmp_path / "q.xlsx").path)
    book["queue"]["B2"] = "cat"
    book.save(path)
    with pytest.raises(uc.InputError, match="--overwrite"):
        queue(store, path)
    assert (
        openpyxl.load_workbook(queue(store, path, overwrite=True).path)["queue"]["B2"].value is None
    )


@pytest.mark.parametrize("name", ["q.csv", "q.xlsx", "q.json", "q.xml"])
def test_a_file_of_the_users_own_is_kept(store, tmp_path, name):
    (own := tmp_path / name).write_text("id,key,label\n7,secret,\n")
    with pytest.raises(uc.InputError, match=name):
        queue(store, tmp_path / name.replace("xml", "json"))
    assert own.read_text() == "id,key,label\n7,secret,\n"


def test_a_config_that_the_person_has_edited_is_kept(store, tmp_path):
    config = queue(store, tmp_path / "q.json", classes=["cat"]).config
    config.write_text(config.read_text().replace("cat", "lynx"))
    with pytest.raises(uc.InputError, match="written or edited"):
        queue(store, tmp_path / "q.json")


def test_more_items_than_a_format_holds_are_refused(store, tmp_path, set_sizes):
    set_sizes(label_studio_tasks=3)
    with pytest.raises(uc.InputError, match="holds 3 items"):
        queue(store, tmp_path / "q.json")
