import csv

import pytest
import xlsxwriter

SAYINGS = [f"the parcel number {n} came far too late" for n in range(8)]
SURVEY = {
    "EndDate": [f"2025-02-0{n + 1} 09:00:00" for n in range(8)],
    "ResponseId": [f"R_{n}kq" for n in range(8)],
    "Q1": [n % 5 + 1 for n in range(8)],
    "Q2": SAYINGS,
}
WORDING = ["End Date", "Response ID", "Rate the delivery", "What went wrong?"]
CODES = [f'{{"ImportId":"{name}"}}' for name in ("endDate", "_recordId", "QID1", "QID2_TEXT")]
MEASURES = {"mass": [n + 0.5 for n in range(8)], "height": [n * n for n in range(8)], "Q2": SAYINGS}
FILES = {"id": SURVEY["ResponseId"], "file": [f"{n}.png" for n in range(8)], "Q2": SAYINGS}
OPEN = {"Q1": [f"my answer is number {n} here" for n in range(8)], "Q2": SAYINGS}


@pytest.fixture(params=["csv", "xlsx"])
def sayings(request, read, tmp_path):
    """The texts that are read from a table with some rows put below its names."""

    def run(columns, *top):
        rows, path = [list(columns), *top, *zip(*columns.values(), strict=True)], tmp_path / "a"
        path = path.with_suffix(f".{request.param}")
        if request.param == "csv":
            with path.open("w", newline="", encoding="utf-8") as stream:
                csv.writer(stream).writerows(rows)
        else:
            with xlsxwriter.Workbook(path) as book:
                sheet = book.add_worksheet()
                for line, row in enumerate(rows):
                    sheet.write_row(line, 0, row)
        got = read(path, text_column="Q2")
        assert len(got.items) + len(got.rejects) == len(rows) - 1
        return got["content"]

    return run


@pytest.mark.parametrize(
    ("columns", "top"),
    [
        (SURVEY, [WORDING, CODES]),
        (SURVEY, [WORDING]),
        (SURVEY, [["", "", "Response", "Open-Ended Response"]]),
        (MEASURES, [["kg/m3", "cm", "text"]]),
        (MEASURES, [["[m]", "[m]", "free text"]]),
        (MEASURES, [["Mass", "Height above ground", "Remark"], ["float", "int", "string"]]),
        (OPEN, [["What did you like?", "What went wrong?"]]),
    ],
)
def test_further_header_rows_are_no_items(sayings, columns, top):
    assert sayings(columns, *top) == SAYINGS


@pytest.mark.parametrize(
    ("columns", "first"),
    [
        (SURVEY, ["2025-01-31 09:00:00", "preview", "skipped", "Why so late?"]),
        (SURVEY, ["never", "R_9kq", "skipped", "Why so late?"]),
        (SURVEY, ["", "", "", "it came late"]),
        (MEASURES, ["heavy", 3, "it came late"]),
        (MEASURES, ["pending", "pending", "it came late"]),
        (MEASURES, ["unknown", "n/a", "Why so late?"]),
        (MEASURES, ["heavy", "", "Why so late?"]),
        (FILES, ["logo", "logo.png", "it came late"]),
        (OPEN, ["nothing at all", "Why so late?"]),
    ],
)
def test_an_odd_first_row_is_still_an_item(sayings, columns, first):
    assert sayings(columns, first) == [first[-1], *SAYINGS]


@pytest.mark.parametrize(
    "first", ["Gift card,One size,it was a fine present", "no order,,Where is my parcel now?"]
)
def test_a_first_sentence_beside_short_words_for_no_value_is_an_item(read, tmp_path, first):
    lines = ["product,size,text", first, *(f"X{n},{30 + n},parcel {n} is late" for n in range(20))]
    (tmp_path / "a.csv").write_text("\n".join(lines))
    assert len(read(tmp_path / "a.csv", text_column="text").items) == 21
