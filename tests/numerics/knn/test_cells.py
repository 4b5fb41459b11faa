import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.brute_force import distances_to, mixture
from unsupervised_core.numerics.knn import cells, rounding, routes
from unsupervised_core.numerics.knn.packing import pack


def test_copies_beyond_those_that_a_list_can_hold_are_no_candidates():
    X = mixture(50_000, 16)
    X[5000:] = X[0]
    shard = cells.arrange(X, np.arange(len(X)), 10, seed=0).shard
    candidates = shard.stops(10) - shard.starts[:-1]
    assert candidates.sum() == 5000 + 10
    assert candidates.max() < 5 * cells.CELL_ROWS


def test_a_dense_blob_is_cut_as_finely_as_the_rest():
    X = mixture(20_000, 16)
    X[2000:] = 50 + X[2000:] / 1e4
    shard = cells.arrange(X, np.arange(len(X)), 10, seed=0).shard
    assert np.diff(shard.starts).max() < 5 * cells.CELL_ROWS


def test_the_order_of_the_given_rows_changes_nothing():
    X, order = mixture(3000, 16), np.random.default_rng(0).permutation(3000)
    given_sorted = cells.arrange(X, np.arange(3000), 10, seed=0).shard
    shuffled = cells.arrange(X[order], order, 10, seed=0).shard
    np.testing.assert_equal(vars(shuffled), vars(given_sorted))


@given(st.integers(1, 200), st.floats(-6, 6), st.sampled_from([0, 1e6]))
def test_rounding_moves_a_distance_by_no_more_than_the_errors(dims, exponent, offset):
    X = (mixture(40, dims) * 10**exponent + offset).astype(np.float32)
    grid = rounding.grid_for(X[:10])  # so that some rows are clipped
    rounded = rounding.round_rows(X, grid)
    moved = distances_to(rounded.codes, rounded.codes) - distances_to(X, X) / grid.step
    assert (np.abs(moved) <= (rounded.errors + rounded.errors[:, None]) * (1 + 1e-4)).all()


def test_shards_are_even_and_no_row_is_nearer_than_half_its_shards_gap():
    X = mixture(4000, 12)
    districts = pack(X[:96], X, shards=8)
    homes = routes.homes(districts, X, np.arange(len(X)))
    assert np.bincount(homes).max() <= 1.25 * len(X) / 8
    assert (districts.gaps(X[:200])[:, homes] / 2 <= distances_to(X, X[:200]) + 1e-6).all()
