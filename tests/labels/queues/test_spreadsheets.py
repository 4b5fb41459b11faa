import codecs
import io

import openpyxl
import pandas as pd
import pytest
from PIL import Image

import unsupervised_core as uc
from tests.queueing import IDS, TEXTS, fill, give, labels_of, libreoffice, queue, rows_of, save
from tests.samples import Words, blobs, write_csv

LABELS = [f"żółć {number}" for number in range(len(IDS))]
EXPECTED = dict(zip(IDS, LABELS, strict=True))


def test_a_csv_queue_shows_the_texts_in_the_given_order_and_no_other_column(store, tmp_path):
    path = queue(store, tmp_path / "q.csv", ["7", "Żółć", "007"], ["a", "b", "a"]).path
    rows = rows_of(path)
    assert path.read_bytes().startswith(codecs.BOM_UTF8)
    assert list(rows[0]) == ["id", "label", "body", "suggestion", "confidence", "cluster", "key"]
    assert [(row["id"], row["label"], row["body"], row["suggestion"]) for row in rows] == [
        ("7", "", TEXTS[1], "a"),
        ("Żółć", "", TEXTS[8], "b"),
        ("007", "", TEXTS[0], "a"),
    ]


def test_no_cell_of_a_queue_is_a_formula(store, tmp_path):
    give(store, {"7": "=SUM(1)"})
    suggestions = ["=SUM(1)"] * len(IDS)
    cells = [
        c
        for r in rows_of(queue(store, tmp_path / "q.csv", IDS, suggestions).path)
        for c in r.values()
    ]
    assert not [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))]
    book = openpyxl.load_workbook(queue(store, tmp_path / "q.xlsx", IDS, suggestions).path)
    assert "f" not in {cell.data_type for sheet in book for row in sheet for cell in row}
    assert [cell.value for cell in book["queue"]["A"][1:10]] == IDS[:9]
    assert book["queue"]["C"][-1].value == "<r>rich</r>"


def test_a_sheet_keeps_what_is_typed_as_text_and_offers_labels_without_insisting(store, tmp_path):
    give(store, {"7": "dog", "007": "Cat", "NA": "dog"})
    book = openpyxl.load_workbook(queue(store, tmp_path / "q.xlsx", classes=["bird"]).path)
    sheet = book.worksheets[0]
    (offer,) = sheet.data_validations.dataValidation
    assert (str(offer.sqref), offer.showErrorMessage) == (f"B2:B{len(IDS) + 1}", False)
    assert offer.formula1 == "choices!$A$1:$A$3"
    assert [cell.value for cell in book["choices"]["A"]] == ["bird", "Cat", "dog"]
    assert sheet.column_dimensions["B"].number_format == "@"
    assert sheet["C2"].alignment.wrap_text


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_queue_that_pandas_fills_and_saves_labels_the_right_items(store, tmp_path, suffix):
    path = queue(store, tmp_path / f"q.{suffix}", ["007", "7", "1e5"]).path
    frame = pd.read_csv(path) if suffix == "csv" else pd.read_excel(path, engine="openpyxl")
    assert frame["id"].tolist() == [7, 7, 100000]
    frame["label"] = [3, None, 0]
    frame.to_csv(path) if suffix == "csv" else frame.to_excel(path)
    assert uc.import_labels(store, path).blank == 1
    assert labels_of(store) == {"007": "3", "1e5": "0"}


def test_a_queue_that_libreoffice_saves_again_gives_the_same_labels(store, tmp_path):
    filled = fill(queue(store, tmp_path / "a.csv").path, LABELS)
    book = openpyxl.load_workbook(queue(store, tmp_path / "b.xlsx").path)
    for cell, label in zip(book["queue"]["B"][1:], LABELS, strict=True):
        cell.value = label
    book.save(tmp_path / "b.xlsx")
    saved = libreoffice("csv:Text - txt - csv (StarCalc):44,34,76", filled, tmp_path / "b.xlsx")
    saved += libreoffice("ods", filled, tmp_path / "b.xlsx")
    assert "\n007," not in saved[0].read_text(), "it has mangled that id"
    for number, file in enumerate(saved):
        found = uc.import_labels(store, file)
        assert (found.unchanged if number else found.new, len(found.left_out)) == (len(IDS), 0)
        assert labels_of(store) == EXPECTED


@pytest.mark.parametrize("bom", ["\ufeff", "ï»¿"])
def test_a_bom_that_has_got_into_the_first_name_is_no_part_of_it(store, tmp_path, bom):
    uc.import_labels(store, save(tmp_path / "q.csv", [{f'{bom}"id"': "7", "label": "café"}]))
    assert labels_of(store) == {"7": "café"}


@pytest.mark.parametrize("has_key", [True, False])
def test_semicolons_a_bom_a_title_and_other_columns_change_nothing(store, tmp_path, has_key):
    rows = rows_of(fill(queue(store, tmp_path / "q.csv").path, LABELS))
    names = ["label", "body", "id", *["key"] * has_key]
    rows = [{"Notes": "", **{name.title(): row[name] for name in names}} for row in rows[::-1]]
    path = save(tmp_path / "saved.CSV", rows, delimiter=";")
    path.write_bytes(codecs.BOM_UTF8 + b"Round 1;;;\r\n;;;\r\n" + path.read_bytes())
    uc.import_labels(store, path)
    assert labels_of(store) == EXPECTED


def test_a_rows_own_label_id_and_key_are_not_taken_for_ours(run, tmp_path):
    own = {name: [1.5, 2.5, 9.5, 8.5] for name in ("Label", "key", "ID", "salary")}
    file = write_csv(tmp_path / "in.csv", name=list("abcd"), **own)
    run(file, id_column="name", features="table", columns=list(own)[:3], exclude="salary")
    path = queue(tmp_path / "store", tmp_path / "q.csv").path
    header = ["id", "label", "input_Label", "input_key", "input_ID", "cluster", "key"]
    assert list(rows_of(path)[0]) == header
    uc.import_labels(tmp_path / "store", fill(path, ["x"]))
    assert labels_of(tmp_path / "store") == {"a": "x"}


def test_a_vector_is_shown_by_its_other_columns_but_for_the_excluded(run, tmp_path):
    vectors = [str(it.tolist()) for it in blobs(4)[0]]
    columns = {"id": list("abcd"), "vector": vectors, "title": list("wxyz"), "salary": [1] * 4}
    run(write_csv(tmp_path / "in.csv", **columns), exclude="salary")
    (row,) = rows_of(queue(tmp_path / "store", tmp_path / "q.csv", ["c"]).path)
    assert (list(row), row["title"]) == (["id", "label", "title", "cluster", "key"], "y")


def test_a_text_too_long_for_a_cell_is_cut(run, tmp_path):
    file = write_csv(tmp_path / "in.csv", text=["😀 " * 30_000, "short"])
    run(file, features=Words(), text_column="text")
    sheet = openpyxl.load_workbook(queue(tmp_path / "store", tmp_path / "q.xlsx").path)["queue"]
    assert sheet["C2"].value.endswith("😀 …")
    assert 20_000 < len(sheet["C2"].value.encode("utf-16-le")) // 2 <= 32_767


def test_each_picture_lies_in_its_items_row_and_a_lost_one_says_so(pictures, tmp_path):
    store, folder = pictures
    ids = ["blue.tiff", "red #1.png", "gone.png", "box.zip/green.png"]
    sheet = openpyxl.load_workbook(queue(store, tmp_path / "q.xlsx", ids).path)["queue"]
    colours = {
        sheet.cell(it.anchor._from.row + 1, 1).value: Image.open(io.BytesIO(it._data()))
        for it in sheet._images
    }
    strongest = {
        id: max(range(3), key=it.getpixel((0, 0)).__getitem__) for id, it in colours.items()
    }
    assert strongest == {"red #1.png": 0, "box.zip/green.png": 1, "blue.tiff": 2}
    assert sheet["C4"].value == "cannot be read"
    addresses = [row["image"] for row in rows_of(queue(store, tmp_path / "q.csv", ids).path)]
    assert addresses[1::2] == [f"{folder}/red #1.png", f"{folder}/box.zip: green.png"]
