"""What other systems write beside the data, and columns that only look like features."""

from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

ROWS = range(30)


def csv_of(**columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize("rule", ["-,-", "----,-------", "-,"])
def test_dashes_under_the_header_are_no_item(read, write, rule):
    got = read(write("a.csv", f"x,y\n{rule}\n1,5\n-,7\n3,6\n"))
    assert got.reasons == {0: "the line holds only dashes"}
    assert [row["x"] for row in got["content"]] == [1, None, 3]


def test_dashes_under_a_sheets_header_are_no_item(read, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        for line, row in enumerate([("x", "y"), ("-", "-"), (1, 5), (3, 6)]):
            sheet.write_row(line, 0, row)
    got = read(tmp_path / "a.xlsx")
    assert got.reasons == {0: "the row holds only dashes"}
    assert (got["row"], got["input.x"]) == ([1, 2], [1, 3])


def test_phone_numbers_bar_codes_and_postcodes_are_no_quantities(read, write):
    table = csv_of(
        mobile=[i % 4 for i in ROWS],
        phone=[4155550100 + i // 2 * 7 for i in ROWS],
        EAN13=[4006381333931 + 17 * i for i in ROWS],
        zip=[(94110, 10001, 60601)[i % 3] for i in ROWS],
    )
    assert read(write("a.csv", table)).features == {"mobile": "number", "zip": "category"}


def test_a_column_of_figures_is_not_taken_for_the_text(read, write):
    table = csv_of(
        seen=[f"2024 W05 3 10:{i:02} IST +1 d" for i in ROWS], score=[i % 5 for i in ROWS]
    )
    assert read(write("a.csv", table)).features == {"score": "number"}


@pytest.mark.parametrize("delimiter", [" ", ","])
def test_a_text_file_of_numbers_is_a_table(read, tmp_path, delimiter):
    matrix = np.random.default_rng(0).normal(size=(5, 4))
    np.savetxt(tmp_path / "a.txt", matrix, delimiter=delimiter)
    got = read(tmp_path / "a.txt")
    assert [list(row.values()) for row in got["content"]] == matrix.tolist()


def test_a_wide_decimal_is_kept_in_a_type_that_sql_reads(read, tmp_path):
    written = ["1" + "0" * 40 + ".25", "2.50"]
    wide = pa.array(map(Decimal, written), pa.decimal256(76, 2))
    pq.write_table(pa.table({"x": [1.5, 4], "wide": wide}), tmp_path / "a.parquet")
    items = read(tmp_path / "a.parquet", columns=["x"]).items.select(["input.wide"])
    assert duckdb.from_arrow(items).fetchall() == [(cell,) for cell in written]
