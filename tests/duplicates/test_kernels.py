import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unsupervised_core.duplicates.kernels import follow


def led(points, radius, marks=None, alike=lambda leader, member: True):
    points = np.asarray(points, np.float64).reshape(len(points), -1)
    marks = np.zeros(len(points), np.int64) if marks is None else np.array(marks)
    return follow(points, radius, marks, alike).tolist()


def test_a_chain_of_small_steps_is_not_one_group():
    assert led([0, 0.8, 1.6, 2.4, 3.2], 1) == [0, 0, 2, 2, 4]


def test_a_row_passes_over_a_nearer_leader_that_is_unlike_it():
    assert led([0, 0.5, 0.4], 1, marks=[7, 8, 7]) == [0, 1, 0]
    assert led([0, 0.5, 0.4], 1, alike=lambda *pair: pair == (0, 2)) == [0, 1, 0]


@pytest.mark.parametrize("offset", [0, 1e6])
@given(seed=st.integers(0, 999), rows=st.integers(1, 600), radius=st.floats(0, 1.5))
def test_each_row_joins_the_nearest_earlier_leader(offset, seed, rows, radius):
    points = offset + np.random.default_rng(seed).normal(size=(rows, 3))
    leaders, expected = [], []
    for row, point in enumerate(points):
        lengths = np.linalg.norm(points[leaders] - point, axis=1)
        if len(lengths) and lengths.min() <= radius:
            expected.append(leaders[lengths.argmin()])
        else:
            leaders.append(row)
            expected.append(row)
    assert led(points, radius) == expected
