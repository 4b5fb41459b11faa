import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unsupervised_core.duplicates.kernels import find_leaders


def leaders_of(points, radius, blocks=None, test=lambda leader, member: True):
    points = np.asarray(points, np.float64).reshape(len(points), -1)
    blocks = np.zeros(len(points), np.int64) if blocks is None else np.array(blocks)
    return find_leaders(points, radius, blocks, test).tolist()


def test_a_chain_of_small_steps_is_not_one_group():
    assert leaders_of([0, 0.8, 1.6, 2.4, 3.2], 1) == [0, 0, 2, 2, 4]


def test_a_row_passes_over_a_nearer_leader_that_is_unlike_it():
    assert leaders_of([0, 0.5, 0.4], 1, blocks=[7, 8, 7]) == [0, 1, 0]
    assert leaders_of([0, 0.5, 0.4], 1, test=lambda *pair: pair == (0, 2)) == [0, 1, 0]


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
    assert leaders_of(points, radius) == expected
