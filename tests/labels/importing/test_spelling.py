import csv

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unsupervised_core.labels.importing import spelling
from unsupervised_core.store.output_files import write_csv


@given(st.lists(st.text("'=+-@ 1a", min_size=1, max_size=4), min_size=1, max_size=8))
def test_unescaping_our_own_csv_gives_back_every_text(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "escaped.csv"
    write_csv(pa.table({"text": texts}).to_reader(), path)
    cells = [cell for (cell,) in csv.reader(path.read_text().splitlines()[1:])]
    for known in ((), texts):
        changes = spelling.unescape(pa.chunked_array([cells]), known, may_be_ours=True)
        assert [changes.get(cell, cell) for cell in cells] == texts


@pytest.mark.parametrize(
    ("labels", "known", "expected"),
    [
        (["3.0", "10.0"], [], {"3.0": "3", "10.0": "10"}),
        (["3.0", "2.5"], [], {}),
        (["3.0", "2.5"], ["3"], {"3.0": "3"}),
        (["3.0", "3"], [], {}),
        (["3.0"], ["3.0"], {}),
        (["3"], ["3.0"], {"3": "3.0"}),
        (["007", "1.10", "007.0"], ["7"], {}),
    ],
)
def test_a_whole_number_keeps_one_spelling(labels, known, expected):
    assert spelling.whole_numbers(labels, known) == expected


@pytest.mark.parametrize(
    ("labels", "separator", "decimal", "expected"),
    [
        (["2,5", "3"], ";", None, {"2,5": "2.5"}),
        (["2,5", "3"], ",", None, {}),
        (["2,5", "cat"], ";", None, {}),
        (["2,5"], ";", ".", {}),
        (["1,234"], ";", None, {}),
        (["1,234"], ",", ",", {"1,234": "1.234"}),
    ],
)
def test_a_comma_is_a_decimal_mark_only_where_that_is_plain(labels, separator, decimal, expected):
    assert spelling.decimal_points(labels, separator, decimal) == expected
