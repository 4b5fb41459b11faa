import numpy as np
import pytest

from unsupervised_core.modalities.table.matching import same_numbers


def same(one, other):
    return same_numbers(np.array([7.5, one], np.float64), np.array([7.5, other], np.float64))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (1200, 1200.99),
        (np.float32(100.01), np.float32(100.02)),
        (np.float32(100.25), np.float32(100.26)),
        (48.137154321987, 48.137954321123),
        (48.13715, 48.1379543),
        (2.0**30, 2.0**30 + 1),
    ],
)
def test_near_prices_and_coordinates_are_other_numbers(one, other):
    assert not same(one, other)


@pytest.mark.parametrize(
    ("one", "other"),
    [(39.1, 39.0906), (0.1 + 0.2, 0.3), (39.1, np.float32(39.1)), (np.pi, np.float32(np.pi))],
)
def test_a_number_that_went_through_other_units_or_float32_is_the_same(one, other):
    assert same(one, other)
