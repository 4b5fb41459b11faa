"""What other systems write beside the data, and columns that only look like features."""

import json
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from unsupervised_core.errors import InputError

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


def test_a_date_past_the_year_9999_is_kept_as_text(read, tmp_path):
    far = pa.array([0, 253_402_300_800_000], pa.timestamp("ms"))
    pq.write_table(pa.table({"x": [1.5, 4], "until": far}), tmp_path / "a.parquet")
    days = [cell.split()[0] for cell in read(tmp_path / "a.parquet")["input.until"]]
    assert days == ["1970-01-01", "10000-01-01"]


@pytest.mark.parametrize("form", ["{} {} {} {}", '"{},{},{},{}"', '"({}, {}, {}, {})"'])
def test_vectors_without_brackets_are_not_taken_for_text(read, write, form):
    rows = [[0.5, -1.25, 2.0, i + 0.5] for i in ROWS]
    got = read(write("a.csv", csv_of(id=ROWS, v=[form.format(*row) for row in rows])))
    assert got["content"] == rows


def test_vectors_of_shape_one_by_dims_are_flattened(read, tmp_path):
    rows = np.arange(64.0).reshape(4, 1, 16)
    column = [*rows[:2].tolist(), None, *rows[2:].tolist()]
    pq.write_table(pa.table({"v": column, "label": [1, 2, 2, 1, 1]}), tmp_path / "a.parquet")
    got = read(tmp_path / "a.parquet")
    assert (got["content"], list(got.reasons)) == (rows[:, 0].tolist(), [2])


def test_vectors_that_numpy_abridged_get_a_message(read, write):
    cells = [f'"{np.arange(2000.0) + i}"' for i in ROWS]
    with pytest.raises(InputError, match=r'printed with "\.\.\."'):
        read(write("a.csv", csv_of(id=ROWS, embedding=cells)))


@pytest.mark.parametrize("start", ["gone/", "https://example.com/"])
def test_a_list_of_absent_images_is_not_clustered_by_its_labels(read, write, start):
    table = csv_of(image=[f"{start}{i}.jpg" for i in ROWS], label=["ab"[i % 2] for i in ROWS])
    with pytest.raises(InputError, match=r'names images in "image".*--image-column'):
        read(write("a.csv", table))


def test_sentences_with_tags_in_brackets_are_text(read, write):
    table = csv_of(id=ROWS, message=[f"[{i}] the printer is down again [open]" for i in ROWS])
    assert read(write("a.csv", table)).features == {"message": "text"}


def test_two_rows_of_captions_do_not_turn_numbers_into_categories(read, write):
    got = read(write("a.csv", csv_of(Q1=["Your age", "QID1_TEXT", 31, 45, 22, 31, 60, 19])))
    assert (got.features, list(got.reasons)) == ({"Q1": "number"}, [0, 1])


def test_a_running_number_is_left_out_and_a_year_is_not(read, write):
    x = [i * i % 7 for i in ROWS]
    tickets = csv_of(ticket=range(1001, 1031), userid=[500 + 7 * i for i in ROWS], x=x)
    assert list(read(write("a.csv", tickets)).features) == ["x"]
    assert list(read(write("b.csv", csv_of(year=range(1990, 2020), x=x))).features) == ["year", "x"]


def test_elapsed_times_become_seconds_and_zero_dates_missing(read, write):
    table = csv_of(
        wait=["0:01:05", "1 days 02:00:00", "00:00:01.5"],
        day=["1970-01-02", "0000-00-00", "0000-00-00"],
    )
    assert read(write("a.csv", table), columns=["wait", "day"])["content"] == [
        {"wait": 65, "day": 86_400},
        {"wait": 93_600, "day": None},
        {"wait": 1.5, "day": None},
    ]


def test_a_lone_column_of_phrases_does_not_lose_its_first_row(read, write):
    phrases = "red cotton shirt\nblue denim jacket\nblack leather belt\n"
    with pytest.raises(InputError, match="--no-header"):
        read(write("a.csv", phrases))
    assert len(read(write("b.csv", "Full product name\n" + phrases)).items) == 3


def test_an_object_of_vectors_by_name_is_not_read_sideways(read, write):
    vectors = {f"photo{i}": [i + 0.5, 1.5, -2.0] for i in range(60)}
    got = read(write("a.json", json.dumps(vectors)))
    assert dict(zip(got["id"], got["content"], strict=True)) == vectors
