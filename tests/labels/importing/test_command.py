import json

import pandas as pd
import pytest

import unsupervised_core as uc
from tests import queueing
from tests.queueing import ACTIVE, IDS, fill, give, labels_of, problems_of, queue
from tests.samples import Words, texts, write_csv
from unsupervised_core.store.commits import current
from unsupervised_core.store.files import Files

LABELS = ["NA", "None", "0", "007", "=1+1", "'=1+1", "'tis", "-5", "null", *ACTIVE]
EXPECTED = dict(zip(IDS, LABELS, strict=True))


@pytest.fixture
def store(once, scheduler, tmp_path):
    return queueing.awkward_store(once, scheduler, tmp_path)


def written(store, text, name="labels.csv"):
    (path := store.parent / name).write_text(text)
    return path


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_any_table_gives_its_ids_and_labels_as_written(store, tmp_path, suffix):
    frame, path = pd.DataFrame({"Ticket": IDS, "Class": LABELS}), tmp_path / f"labels.{suffix}"
    if suffix == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        getattr(frame, f"to_{suffix}")(path)
    found = uc.import_labels(store, path, classes=["NA"])
    assert labels_of(store) == EXPECTED
    assert found.notes == (
        'The ids are in the column "Ticket".',
        'The labels are in the column "Class".',
    )


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "jsonl"])
def test_exported_labels_come_back_the_same_into_another_copy(
    store, once, scheduler, tmp_path, suffix
):
    uc.import_labels(store, fill(queue(store, tmp_path / "q.csv").path, LABELS))
    uc.open(store).export("labels", to=str(path := tmp_path / f"out.{suffix}"))
    other = queueing.awkward_store(once, scheduler, tmp_path / "other")
    uc.import_labels(other, path, classes=["NA"])
    assert labels_of(other) == EXPECTED
    assert uc.import_labels(store, path).unchanged == len(IDS)


def test_predictions_do_not_come_back_as_peoples_labels(store, tmp_path):
    give(store, given := {"007": "cat", "7": "dog"})
    uc.predict(store)
    results = uc.open(store)
    results.export("predictions", tmp_path / "bare.csv")
    with pytest.raises(uc.InputError, match="seem to be predictions"):
        uc.import_labels(store, tmp_path / "bare.csv")
    results.export("predictions", tmp_path / "marked.csv", with_input=True)
    found = uc.import_labels(store, tmp_path / "marked.csv")
    assert (found.unchanged, found.predicted, labels_of(store)) == (2, len(IDS) - 2, given)


def test_a_suggestion_that_is_copied_is_unescaped_and_a_typed_apostrophe_stays(store, tmp_path):
    give(store, {"NA": "=1+1"})
    path = queue(store, tmp_path / "q.csv", ["007", "7"], ["=1+1"] * 2).path
    uc.import_labels(store, fill(path, [queueing.rows_of(path)[0]["suggestion"], "'-ish"]))
    assert labels_of(store) == {"NA": "=1+1", "007": "=1+1", "7": "'-ish"}


def test_importing_twice_changes_nothing(store):
    give(store, {"7": "cat"})
    commit = current(Files.at(store))
    assert give(store, {"7": "cat"}).unchanged == 1
    assert current(Files.at(store)) == commit


def test_faulty_rows_are_listed_and_the_others_count(store):
    give(store, {"7": "old"}, "first.csv")
    rows = ["007,cat", "007,cat", "7,cat", "7,dog", "8,cat", "NA,  ", "1e5,#N/A", "Żółć,a,b"]
    found = uc.import_labels(store, written(store, "\n".join(["id,label", *rows])))
    assert labels_of(store) == {"007": "cat", "7": "old"}
    assert (found.new, found.blank, found.is_unusable) == (1, 1, False)
    assert found.left_out["row"].to_pylist() == [4, 2, 3, 6, 7]
    assert problems_of(found) == [
        ("unknown", "8", "cat"),
        ("conflict", "7", "cat"),
        ("conflict", "7", "dog"),
        ("unreadable", "1e5", "#N/A"),
        ("unreadable", None, None),
    ]


def test_look_alikes_stay_apart_and_are_listed_until_they_are_merged(store):
    give(store, {"007": "top up", "7": "top up", "NA": "Other", "Żółć": "other"}, "first.csv")
    labels = {"=1+1": "Top  up", "1e5": "Dog", "../x": "dog", "{{x}} $x": "dog"}
    found = give(store, labels)
    assert labels.items() <= labels_of(store).items()
    assert found.look_alikes == ({"dog": 2, "Dog": 1}, {"top up": 2, "Top  up": 1})
    merged = give(store, labels, merge_spellings=True)
    assert (merged.corrected, merged.look_alikes) == (2, ())
    assert [labels_of(store)[id] for id in labels] == ["top up", "dog", "dog", "dog"]


def test_spaces_around_a_label_are_removed_with_a_note(store):
    found = give(store, {"007": "cat", "7": "cat\xa0"})
    assert labels_of(store) == {"007": "cat", "7": "cat"}
    assert found.notes == ('Spaces around a label are no part of it: read "cat\\xa0" as "cat".',)


def test_an_old_file_undoes_a_correction_only_on_request(store):
    give(store, {"7": "cat"}, "old.csv")
    give(store, {"7": "lynx"}, "new.csv")
    found = give(store, {"7": "cat"}, "old.csv")
    assert (problems_of(found), found.is_unusable) == ([("outdated", "7", "cat")], False)
    assert give(store, {"7": "cat"}, "old.csv", overwrite=True).corrected == 1


def test_a_blank_keeps_a_label_and_a_withdrawal_takes_it(store):
    give(store, {"7": "cat", "007": "dog"})
    assert give(store, {"7": ""}).labels == 2
    assert uc.import_labels(store, written(store, "id\n7\n"), withdraw=True).withdrawn == 1
    assert labels_of(store) == {"007": "dog"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("number,label\n7,cat\n", "--id-column"),
        ("id,first,second\n7,cat,dog\n", "--label-column"),
        ("id,body\n7,a text is no label\n", "--label-column"),
        ("id,cluster\n7,3\n", "--label-column"),
        ("id,category,price\n7,toys,3\n", "--label-column"),
        ("", "is empty"),
    ],
)
def test_columns_that_are_unclear_are_asked_for(store, text, message):
    with pytest.raises(uc.InputError, match=message):
        uc.import_labels(store, written(store, text))


def test_named_columns_win(store):
    file = written(store, "id,label,number,second\n007,cat,7,dog\n")
    uc.import_labels(store, file, id_column="NUMBER", label_column="second")
    assert labels_of(store) == {"7": "dog"}
    with pytest.raises(uc.InputError, match=r'no column "third".*--label-column'):
        uc.import_labels(store, file, label_column="third")


def test_two_columns_without_a_header_are_ids_and_labels(store):
    uc.import_labels(store, written(store, "007,cat\n7,dog\n"))
    assert labels_of(store) == {"007": "cat", "7": "dog"}


def test_json_may_list_a_label_and_bring_the_first_one_late(store, set_sizes):
    set_sizes(batch_rows=1)
    records = [{"id": "NA"}, {"id": "007", "label": ["cat"]}, {"id": 7, "label": 2.0}]
    uc.import_labels(store, written(store, "\n".join(map(json.dumps, records)), "labels.jsonl"))
    assert labels_of(store) == {"007": "cat", "7": "2"}


def test_rows_without_ids_are_matched_by_their_content(run, tmp_path):
    a, b, c = texts(range(3))
    results = run(write_csv(tmp_path / "in.csv", text=[a, b, a, c]), features=Words())
    ids = results.table("items").sort_by("row")["id"].to_pylist()
    columns = {"Text": [f" {b}", a, a, b, "unseen"], "label": ["x", "", "y", "x", "z"]}
    file = write_csv(tmp_path / "labels.csv", id=range(5), **columns)
    found = uc.import_labels(tmp_path / "store", file)
    assert labels_of(tmp_path / "store") == {ids[1]: "x", ids[2]: "y"}
    assert found.left_out.select(["row", "problem"]).to_pylist() == [
        {"row": 4, "problem": "unknown"}
    ]


@pytest.mark.parametrize("name", ["kind", "Label"])
def test_a_column_that_feeds_the_features_gives_no_labels(run, tmp_path, name):
    file = write_csv(tmp_path / "in.csv", id=list("abcd"), size=[1.5, 2, 9, 8], **{name: "xyxy"})
    run(file, id_column="id", features="table", columns=["size", name])
    store = tmp_path / "store"
    shown = "input_Label" if name == "Label" else name
    for path, column in (file, None), (file, name), (queue(store, tmp_path / "q.csv").path, shown):
        if column or name == "Label":
            with pytest.raises(uc.InputError, match=r"feeds the features.*run.* --label-column"):
                uc.import_labels(store, path, label_column=column)
    uc.import_labels(store, fill(tmp_path / "q.csv", ["mine"]))
    uc.open(store).export("labels", tmp_path / "out.csv", with_input=True)
    assert uc.import_labels(store, tmp_path / "out.csv").unchanged == 1


@pytest.mark.parametrize("copy", ["q (1).csv", "q(12).csv", "q - Copy (2).csv", "q copy 2.csv"])
def test_a_copy_of_an_old_file_undoes_no_correction_but_another_file_does(store, copy):
    give(store, {"7": "cat"}, "q.csv")
    give(store, {"7": "lynx"}, "fixes.csv")
    assert problems_of(give(store, {"7": "cat", "007": "dog"}, copy)) == [("outdated", "7", "cat")]
    assert give(store, {"7": "cat"}, "q2.csv").corrected == 1


def test_a_table_gives_the_same_labels_imported_or_as_a_label_column(run, tmp_path):
    cells = ["NA", "NULL", "\\N", "NaN", " <NA>", "#REF!", "3.0", "2.5", "None", "07.0"]
    ids = [f"r{number}" for number in range(len(cells))]
    file = write_csv(tmp_path / "in.csv", id=ids, text=texts(range(len(ids))), kind=cells)
    job = {"features": Words(), "id_column": "id", "text_column": "text"}
    run(file, **job)
    give(store := tmp_path / "store", {"r0": "mine"})
    found = uc.import_labels(store, file, label_column="kind")
    expected = {"r0": "mine", "r6": "3", "r7": "2.5", "r8": "None", "r9": "07.0"}
    assert labels_of(store) == expected
    assert (found.blank, problems_of(found)) == (5, [("unreadable", "r5", "#REF!")])
    assert any('"NA"' in note and "--class" in note for note in found.notes)
    run(file, label_column="kind", **job)
    assert labels_of(store) == expected


def test_a_word_for_a_missing_value_is_a_class_once_somebody_has_meant_it(store, tmp_path):
    uc.import_labels(store, fill(queue(store, tmp_path / "q.csv", ["7"]).path, ["NA"]))
    give(store, {"007": "NA", "1e5": "NULL", "NA": "1.0"}, classes=["NULL", "1.0"])
    assert labels_of(store) == {"7": "NA", "007": "NA", "1e5": "NULL", "NA": "1.0"}


def test_a_queue_whose_blanks_r_has_filled_gives_the_typed_labels(store, tmp_path):
    path = fill(queue(store, tmp_path / "q.csv").path, ["3.0", "#N/A", *["NA"] * len(IDS)])
    assert uc.import_labels(store, path).blank == len(IDS) - 2
    assert labels_of(store) == {"007": "3"}


def test_numbers_are_spelled_alike_imported_or_as_a_label_column(run, tmp_path):
    columns = {"id": list("abcd"), "text": texts(range(4)), "kind": [1.234, 1e-7, 2e15, None]}
    pd.DataFrame(columns).to_parquet(file := tmp_path / "in.parquet")
    run(file, features=Words(), id_column="id", text_column="text", label_column="kind")
    assert uc.import_labels(tmp_path / "store", file).unchanged == 3


def test_merging_reaches_the_spellings_that_only_the_store_has(store):
    give(store, {"007": "Dog", "NA": "Cat", "Żółć": "cat"}, "first.csv")
    labels = {"7": "dog", "1e5": "dog"}
    assert give(store, labels).look_alikes
    merged = give(store, labels, merge_spellings=True)
    assert merged.corrections.to_pylist() == [{"id": "007", "label": "dog", "was": "Dog"}]
    assert (merged.corrected, merged.unchanged, merged.look_alikes) == (1, 2, ())
    assert give(store, {"007": "Dog"}, "first.csv").unchanged == 1
    assert labels_of(store) == labels | {"007": "dog", "NA": "Cat", "Żółć": "cat"}


@pytest.mark.parametrize("merges", [[True], [False, True]])
def test_importing_a_file_again_splits_no_merged_spellings(store, merges):
    labels = {"007": "Dog", "7": "dog", "1e5": "dog"}
    for merge in merges:
        give(store, labels, merge_spellings=merge)
    for name, merge in ("labels.csv", False), ("labels (1).csv", False), ("labels.csv", True):
        assert give(store, labels, name, merge_spellings=merge).unchanged == 3
    assert labels_of(store) == dict.fromkeys(labels, "dog")
    assert give(store, labels, overwrite=True).corrected == 1
    give(store, {"007": "lynx"}, "fixes.csv")
    assert problems_of(give(store, labels, merge_spellings=True)) == [("outdated", "007", "dog")]


@pytest.mark.parametrize("with_input", [False, True])
def test_a_second_look_that_a_spreadsheet_saved_corrects_the_right_item(run, tmp_path, with_input):
    ids = ["007", "7", *(f"v{number}" for number in range(38))]
    places = [number % 2 * 100 + number / 50 for number in range(40)]
    run(write_csv(tmp_path / "in.csv", id=ids, x=places, key=places), id_column="id")
    labels = {id: "ab"[number % 2] for number, id in enumerate(ids)}
    give(store := tmp_path / "store", labels | {"007": "b"})
    uc.predict(store)
    uc.open(store).export("second_look", path := tmp_path / "look.csv", with_input=with_input)
    (row,) = queueing.rows_of(path)
    assert "neighbor_keys" not in row
    uc.import_labels(store, queueing.save(path, [row | {"id": "7", "label": "a"}]))
    assert labels_of(store) == labels


@pytest.mark.parametrize("labels", [("=1+1", "dog", "lynx"), ("1.25", "7.5", "3.5")])
def test_a_prediction_that_somebody_has_typed_over_is_listed(store, tmp_path, labels):
    give(store, {"007": labels[0], "7": labels[1]})
    uc.predict(store)
    uc.open(store).export("predictions", path := tmp_path / "out.csv", with_input=True)
    rows = queueing.rows_of(path)
    rows[2]["label"] = labels[2]
    found = uc.import_labels(store, queueing.save(path, rows))
    assert (problems_of(found), found.predicted) == ([("predicted", "=1+1", labels[2])], 13)
    rows[2]["label_source"] = "given"
    assert uc.import_labels(store, queueing.save(path, rows)).new == 1


@pytest.mark.parametrize(("answer", "label"), [(True, {"1e5": "NA"}), (False, {})])
def test_na_among_codes_is_a_question(store, answer, label):
    regions = {"007": "EMEA", "7": "APAC"}
    with pytest.raises(uc.InputError, match="--na-label or --no-na-label"):
        give(store, regions | {"1e5": "NA"})
    assert labels_of(store) == {}
    give(store, regions | {"1e5": "NA"}, na_label=answer)
    assert labels_of(store) == regions | label


def test_na_in_a_label_column_is_asked_about_once(run, tmp_path):
    def night(regions, **job):
        ids, body = list("abcd")[: len(regions)], texts(range(len(regions)))
        file = write_csv(tmp_path / "in.csv", id=ids, text=body, region=regions)
        run(
            file, id_column="id", text_column="text", features=Words(), label_column="region", **job
        )
        return labels_of(tmp_path / "store")

    regions = ["EMEA", "APAC", "NA", "NA"]
    with pytest.raises(uc.InputError, match="--na-label"):
        night(regions[:3])
    assert night(regions[:3], na_label=False) == {"a": "EMEA", "b": "APAC"}
    assert night(regions[:3], na_label=True) == dict(zip("abc", regions, strict=False))
    assert night(regions) == dict(zip("abcd", regions, strict=True))


CELLS = {"a": 1.234, "b": "cat", "c": "1.2340", "d": 7, "e": -0.125}
WRITTEN = {"a": "1.234", "b": "cat", "c": "1.2340", "d": "7", "e": "-0.125"}


@pytest.mark.parametrize("suffix", [".xlsx", ".jsonl"])
def test_a_number_among_words_is_the_label_as_written(run, tmp_path, suffix):
    frame = pd.DataFrame({"id": list(CELLS), "text": texts(range(5)), "tag": list(CELLS.values())})
    file = tmp_path / f"in{suffix}"
    if suffix == ".xlsx":
        frame.to_excel(file, index=False)
    else:
        frame.to_json(file, orient="records", lines=True)
    run(file, id_column="id", text_column="text", features=Words(), label_column="tag")
    assert labels_of(tmp_path / "store") == WRITTEN
    assert uc.import_labels(tmp_path / "store", file).unchanged == len(CELLS)
