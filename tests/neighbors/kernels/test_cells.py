import numpy as np

from tests.brute_force import distances_to, mixture
from unsupervised_core.neighbors.kernels import cells
from unsupervised_core.neighbors.kernels.shard import QueryBatch


def test_copies_beyond_those_that_a_list_can_hold_are_no_candidates():
    X = mixture(50_000, 16)
    X[5000:] = X[0]
    shard = cells.build_shard(X, np.arange(len(X)), 10, seed=0)[0]
    candidates = shard.stops(10) - shard.starts[:-1]
    assert candidates.sum() == 5000 + 10
    assert candidates.max() < 5 * cells.CELL_ROWS


def test_a_dense_blob_is_cut_as_finely_as_the_rest():
    X = mixture(20_000, 16)
    X[2000:] = 50 + X[2000:] / 1e4
    shard = cells.build_shard(X, np.arange(len(X)), 10, seed=0)[0]
    assert np.diff(shard.starts).max() < 5 * cells.CELL_ROWS


def test_the_order_of_the_given_rows_changes_nothing():
    X, order = mixture(3000, 16), np.random.default_rng(0).permutation(3000)
    given_sorted = cells.build_shard(X, np.arange(3000), 10, seed=0)[0]
    shuffled = cells.build_shard(X[order], order, 10, seed=0)[0]
    np.testing.assert_equal(vars(shuffled), vars(given_sorted))


def updated(X, new, stays=None):
    shard = cells.build_shard(X, np.arange(len(X)), 10, seed=0)[0]
    stays = np.ones(len(X), bool) if stays is None else stays(shard.keys)
    return shard, cells.edit_shard(
        shard, stays, QueryBatch(new, len(X) + np.arange(len(new))), 10, 0
    )[0]


def test_a_small_change_leaves_the_other_rows_in_their_cells():
    X = mixture(5050, 16)
    before, after = updated(X[:5000], X[5000:], lambda keys: keys >= 50)
    assert sorted(after.keys) == list(range(50, 5050))
    np.testing.assert_array_equal(after.vectors, X[after.keys])
    cells_by_key = [it.cells_of(np.argsort(it.keys)) for it in (before, after)]
    np.testing.assert_array_equal(cells_by_key[0][50:], cells_by_key[1][:-50])
    own = distances_to(after.centroids, after.vectors)[range(5000), after.cells_of(np.arange(5000))]
    np.testing.assert_allclose(after.radii, np.maximum.reduceat(own, after.starts[:-1]), rtol=1e-5)


def test_rows_in_a_new_region_get_cells_of_their_own():
    X = mixture(5600, 16)
    _, after = updated(X[:5000], X[5000:] + 100)
    new_cells, old_cells = (
        after.cells_of(np.flatnonzero(it)) for it in (after.keys >= 5000, after.keys < 5000)
    )
    assert not set(new_cells) & set(old_cells)


def test_cells_that_have_thinned_out_are_cut_afresh():
    X = mixture(5000, 16)
    _, after = updated(X, X[:0], lambda keys: keys < 2000)
    assert len(after.centroids) == 2000 // cells.CELL_ROWS
