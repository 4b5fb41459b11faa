import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.brute_force import distances_to, mixture
from unsupervised_core.neighbors.kernels import topk
from unsupervised_core.neighbors.kernels.ivf import CELL_ROWS, IVF
from unsupervised_core.neighbors.kernels.recall import recall_of


def test_a_flood_of_copies_takes_no_cells_from_the_other_rows():
    X = mixture(50_000, 16)
    X[5000:] = X[0]
    index = IVF(X, seed=0)
    assert len(index.centroids) == 5000 // CELL_ROWS
    assert np.bincount(index.labels[:5000]).max() < 5 * CELL_ROWS
    assert topk.rows_of(index.graph(3, 0.95)[0][[0, 5001, -1]]).tolist() == [
        [5000, 5001, 5002],
        [0, 5000, 5002],
        [0, 5000, 5001],
    ]


def test_a_dense_blob_is_cut_as_finely_as_the_rest():
    X = mixture(20_000, 16)
    X[2000:] = 50 + X[2000:] / 1e4
    assert np.bincount(IVF(X, seed=0).labels).max() < 5 * CELL_ROWS


def test_an_index_made_again_from_its_cells_gives_the_same_graph():
    X = mixture(9000, 24)
    trained = IVF(X, seed=0)
    np.testing.assert_equal(IVF(X, 0, trained.cells).graph(10, 0.95), trained.graph(10, 0.95))


def test_a_higher_target_gets_a_higher_recall():
    X = mixture(30_000, 24)
    true = np.sort(distances_to(X, X[:500]), axis=1)[:, 1:11]
    recalls = [
        recall_of(topk.distances_of(IVF(X, seed=0).graph(10, target)[0][:500]), true).mean()
        for target in (0.5, 0.99)
    ]
    assert 0.5 <= recalls[0] < 0.99 <= recalls[1]


@given(st.integers(1, 1500), st.integers(1, 40), st.integers(1, 30), st.floats(0, 1))
def test_an_exact_search_finds_all_that_lies_within_a_radius(rows, dims, k, share):
    X, queries = mixture(rows, dims), mixture(20, dims, seed=1)
    true = np.sort(distances_to(X, queries), axis=1)[:, :k]
    radii = np.quantile(true, share, axis=1) * 1.001
    lists = IVF(X, seed=0).search_cells(queries, k, np.inf, radii)
    for found, expected, radius in zip(lists, true, radii, strict=True):
        found = topk.distances_of(found[topk.rows_of(found) != topk.EMPTY])
        np.testing.assert_allclose(found, expected[expected <= radius], rtol=1e-5)
