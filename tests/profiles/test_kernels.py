import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unsupervised_core.profiles.kernels import compare_categories, compare_numbers
from unsupervised_core.profiles.tables import describe

ROWS = st.lists(st.tuples(st.integers(0, 2), st.integers(-1, 4)), min_size=1, max_size=40)
WEIGHTS = np.array([1, 2, 4])


@given(ROWS)
def test_shares_are_those_of_the_items_that_the_rows_stand_for(rows):
    labels, codes = np.array(rows).T
    found, everyone = (
        compare_categories(labels, codes, 1.0 * WEIGHTS),
        codes.repeat(WEIGHTS[labels]),
    )
    pairs = list(zip(found["label"], found["code"], strict=True))
    assert sorted(pairs) == sorted({it for it in rows if it[1] >= 0})
    assert found["share"] == pytest.approx([np.mean(codes[labels == k] == c) for k, c in pairs])
    assert found["overall_share"] == pytest.approx([np.mean(everyone == c) for _, c in pairs])


@given(ROWS)
def test_numbers_get_their_medians_and_cliffs_delta(rows):
    labels, values = np.array([*rows, (0, 1)]).T
    found = compare_numbers(labels, np.where(values < 0, np.nan, values), 1.0 * WEIGHTS)
    labels, values = labels[values >= 0], values[values >= 0]
    everyone = values.repeat(WEIGHTS[labels])
    for at, label in enumerate(found["label"]):
        members = values[labels == label]
        delta = np.sign(members[:, None] - everyone).mean()
        assert [found[it][at] for it in ("median", "overall_median", "score")] == pytest.approx(
            [np.median(members), np.median(everyone), abs(delta)], abs=1e-9
        )


def test_two_medians_get_the_digits_that_tell_them_apart():
    row = {"column": "x", "value": None, "median": 48.85661, "overall_median": 48.85702}
    assert describe(row) == "x: median 48.8566, against 48.857"
    row |= {"median": 123456.7, "overall_median": 0.25}
    assert describe(row) == "x: median 123,500, against 0.25"
