from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unsupervised_core.errors import InputError
from unsupervised_core.sources.columns import numbers
from unsupervised_core.types import Column

DAYS = [datetime(2024, 1, 2, tzinfo=UTC).timestamp(), datetime(2024, 3, 25, tzinfo=UTC).timestamp()]


@pytest.fixture
def column(read, write):
    """Read these cells as the column `x` of a table."""

    def run(*cells, separator=",", **settings):
        lines = [f'k{i}{separator}"{cell}"' for i, cell in enumerate(cells)]
        path = write("a.csv", "\n".join([f"id{separator}x", *lines]))
        got = read(path, columns=["x"], **settings)
        return [row["x"] for row in got["content"]], got.reasons

    return run


@pytest.mark.parametrize(
    "cells",
    [
        ("1234.5", "-3"),
        ("1.2345e3", " -3.0 "),
        ("1,234.5", "(3)"),
        ("1.234,5", "3-"),
        ("1\xa0234,5", "\u22123"),
        ("1'234.50", "-3"),
        ("$1,234.50", "-$3"),
        ("1234,5 €", "-3 €"),
        ("1234.5 kg", "-3kg"),
        ("\uff11234.5", "-3"),
    ],
)
def test_numbers_are_read_however_they_are_spelled(column, cells):
    assert column(*cells) == ([1234.5, -3], {})


@given(st.lists(st.integers(-(10**12), 10**12), min_size=1), st.sampled_from(".,"))
def test_grouped_numbers_come_back(cents, mark):
    swap = str.maketrans(".,", ",.") if mark == "," else {}
    cells = [f"{cent / 100:,.2f}".translate(swap) for cent in cents]
    parsed = numbers.parse(pa.array(cells), Column("x", "number", decimal=mark))
    assert parsed.values.tolist() == [cent / 100 for cent in cents]


def test_other_values_of_the_column_settle_a_thousand(column):
    assert column("1,234", "2.5")[0] == [1234, 2.5]
    assert column("1,234", "2,5")[0] == [1.234, 2.5]
    assert column("1.234", "2,5")[0] == [1234, 2.5]
    assert column("1.234", "7")[0] == [1.234, 7]


@pytest.mark.parametrize(("cell", "separator"), [("1,234", ","), ("1.234", ";")])
def test_an_open_decimal_mark_gets_a_question(column, cell, separator):
    with pytest.raises(InputError, match=rf'"{cell}".*--decimal'):
        column(cell, "7", separator=separator)
    assert column(cell, "7", separator=separator, decimal=cell[1])[0] == [1.234, 7]


def test_missing_values_are_null_and_stray_values_are_rejects(column):
    values, reasons = column("1", "", "NA", "n/a", "NaN", "#VALUE!", "2", "ca. 3", "inf", "4")
    assert values == [1, None, None, None, None, None, 2, 4]
    assert reasons == {
        7: '"ca. 3" in "x" is not a number',
        8: '"x" holds infinity or a vast number',
    }


def test_another_unit_is_not_taken_for_the_same(column):
    assert column("1 kg", "2 kg", "500 g", "3 kg") == (
        [1, 2, 3],
        {2: '"500 g" in "x" is not a number of kg'},
    )


@pytest.mark.parametrize(
    "cells",
    [
        ("2024-01-02", "2024-03-25"),
        ("2024/01/02", "2024/3/25"),
        ("02/01/2024", "25/03/2024"),
        ("1/2/24", "3/25/24"),
        ("02.01.2024", "25.03.2024"),
        ("2 Jan 2024", "March 25, 2024"),
        ("2024-01-02T01:00:00+01:00", "2024-03-25 00:00:00Z"),
        ("1/2/2024 12:00 AM", "3/25/2024 0:00"),
        ("2024-01-02 00:00:00+00", "2024-03-24 19:00:00.000-05"),
        ("2024/01/02 1:00:00 AM GMT+1", "2024/03/24 8:30:00 PM GMT-3:30"),
        ("2024-01-02 01:00:00 CET", "2024-03-24 17:00 PDT"),
        ("Tue Jan 02 00:00:00 +0000 2024", "Mon Mar 25 02:00:00 EET 2024"),
        ("Tue Jan  2 00:00:00 2024", "2024-03-25 05:30:00 +0530 IST"),
        ("02/Jan/24 12:00 AM", "25/Mar/2024:01:00:00 +0100"),
        ("Tue Jan 02 2024 09:00:00 GMT+0900 (Japan Standard Time)", "March 25, 2024 at 12:00 AM"),
    ],
)
def test_dates_become_unix_seconds(column, cells):
    assert column(*cells) == (DAYS, {})


@pytest.mark.parametrize(
    "cells", [("45293", "45376.0"), ("20240102", "20240325"), ("2024-01-02", "45376")]
)
def test_numbers_are_dates_only_under_a_name_that_says_so(read, write, cells):
    rows = zip(cells, ("45293,45293", "45376,45376"), strict=True)
    path = write("a.csv", "\n".join(["order_date,pay,sales_to_date", *map(",".join, rows)]))
    got = read(path)
    assert got.features == {"order_date": "date", "pay": "number", "sales_to_date": "number"}
    assert [row["order_date"] for row in got["content"]] == DAYS


def test_serials_stay_as_they_are_without_features(read, write):
    got = read(write("a.csv", "date,x\n45293,1\n45376,5\n"), features="none")
    assert got["content"] == [[45293, 1], [45376, 5]]


def test_words_for_no_value_are_missing_however_many(column):
    values, reasons = column("1", "unknown", "Unknown", "TBD", "..", "Not available", "2")
    assert (values, reasons) == ([1, None, None, None, None, None, 2], {})


def test_an_open_date_order_gets_a_question(column):
    with pytest.raises(InputError, match=r'"01/02/2024".*--date-order'):
        column("01/02/2024", "03/04/2024")
    assert column("01/02/2024", "03/04/2024", date_order="mdy")[0][0] == DAYS[0]


def test_a_later_file_is_read_with_the_earlier_order_and_mark(read, write):
    first = read(write("a.csv", "day;x\n25/03/2024;2,5\n26/03/2024;3\n"))
    later = read(write("b.csv", "day;x\n02/01/2024;1.234\n"), previous=first.layout)
    assert later["content"] == [{"day": DAYS[0], "x": 1234}]


def test_spellings_of_one_category_are_merged(column):
    values, _ = column(
        "Köln", "KÖLN", " Köln.", "Ko\u0308ln", "NA", "None", "a", "A", features="table"
    )
    assert values == ["Köln"] * 4 + [None, "None", "a", "A"]


def test_typed_times_and_decimals_become_numbers(read, tmp_path):
    columns = {
        "wait": [timedelta(minutes=1), None, timedelta(0)],
        "at": [time(0, 0, 2), time(1), None],
        "price": [Decimal("1.234"), Decimal("2.500"), None],
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    got = read(tmp_path / "a.parquet", decimal=",")
    assert got["content"][:2] == [
        {"wait": 60, "at": 2, "price": 1.234},
        {"wait": None, "at": 3600, "price": 2.5},
    ]
    assert got["input.wait"] == [60, None, 0]


def test_a_row_has_one_hash_in_any_format_and_column_order(read, write, tmp_path):
    columns = {"x": [1, 25], "day": [date(2024, 1, 2), date(2024, 3, 25)], "ok": ["y", "n"]}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    typed = read(tmp_path / "a.parquet")
    assert [row["day"] for row in typed["content"]] == DAYS
    written = read(write("a.csv", "OK;Day;X\ny;02.01.2024;1,0\nn;25.03.2024;2,5e1\n"))
    assert written["hash"] == typed["hash"]
    assert len(set(typed["hash"])) == 2
