from datetime import date, datetime

import openpyxl
import pytest

from tests.mutants import open_document
from unsupervised_core.errors import InputError

TABLE = [
    ["id", "weight", "day"],
    ["007", 1.234, date(1970, 1, 2)],
    [12345678901, 20, datetime(1970, 1, 3, 0, 1)],
    ["c", "#DIV/0!", None],
    ["d", "2,5", date(1970, 1, 5)],
]
ROWS = [
    {"weight": 1.234, "day": 86400},
    {"weight": 20, "day": 172860},
    {"weight": None, "day": None},
    {"weight": 2.5, "day": 345600},
]


@pytest.fixture
def workbook(tmp_path):
    def save(**sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "a.xlsx")
        return tmp_path / "a.xlsx"

    return save


def test_cells_keep_their_values(read, workbook):
    got = read(workbook(data=TABLE))
    assert (got["content"], got["id"]) == (ROWS, ["007", "12345678901", "c", "d"])


def test_a_title_an_offset_and_totals_do_not_shift_the_table(read, workbook):
    rows = [[], ["Weights"], [], *TABLE[:3], [], *TABLE[3:], ["Total", 23.7]]
    got = read(workbook(data=[[None, *row] for row in rows]))
    assert (got["content"], got["row"]) == (ROWS, [0, 1, 2, 3])
    assert got.reasons == {4: "the row holds totals"}


def test_a_cell_merged_downwards_counts_for_each_row(read, workbook):
    path = workbook(
        data=[[], [None, "site", "x"], [None, "n", 1.5], [None, None, 2], [None, "s", 3]]
    )
    book = openpyxl.load_workbook(path)
    book.active.merge_cells("B3:B4")
    book.save(path)
    assert read(path)["input.site"] == ["n", "n", "s"]


def test_a_sheet_of_notes_is_skipped_and_named(read, workbook):
    got = read(workbook(about=[["Read me"], ["Weights are in kg"]], data=TABLE))
    assert got["content"] == ROWS
    assert 'not "about"' in got.notes


def test_two_tables_get_a_question(read, workbook):
    path = workbook(north=TABLE, south=TABLE[:3])
    with pytest.raises(InputError, match=r'"north" and "south".*--sheet'):
        read(path)
    assert len(read(path, sheet="SOUTH").items) == 2
    with pytest.raises(InputError, match='no sheet "east"'):
        read(path, sheet="east")


def test_a_file_that_is_no_workbook_gets_a_message(read, write):
    with pytest.raises(InputError, match=r"a\.xlsx cannot be read"):
        read(write("a.xlsx", "<html>Sign in</html>"))


def test_a_stray_cell_in_the_far_corner_is_refused_before_memory_runs_out(read, workbook):
    path = workbook(data=TABLE)
    book = openpyxl.load_workbook(path)
    book.active["XFD1048576"] = "x"
    book.save(path)
    with pytest.raises(InputError, match="XFD1048576"):
        read(path)


def test_a_formatted_empty_cell_in_the_far_corner_does_no_harm(read, workbook):
    path = workbook(data=TABLE)
    book = openpyxl.load_workbook(path)
    book.active["XFD1048576"].number_format = "0.00"
    book.save(path)
    assert read(path)["content"] == ROWS


def test_an_open_document_sheet_is_read(read, write):
    got = read(write("a.ods", open_document([["id", "x"], ["007", 1.5], ["7", 4]])))
    assert (got["id"], got["content"]) == (["007", "7"], [{"x": 1.5}, {"x": 4}])
