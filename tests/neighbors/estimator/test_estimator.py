import pickle

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client
from hypothesis import given
from hypothesis import strategies as st
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.brute_force import check_graph, distances_to, mixture
from unsupervised_core.errors import InputError
from unsupervised_core.neighbors.estimator import NeighborIndex


@parametrize_with_checks([NeighborIndex()])
def test_follows_scikit_learn(estimator, check):
    check(estimator)


def test_points_on_a_line_by_hand():
    index = NeighborIndex(2).fit([[1], [2], [9], [10]])
    distances, positions = index.kneighbors()
    assert positions.tolist() == [[1, 2], [0, 2], [3, 1], [2, 1]]
    assert distances.tolist() == [[1, 8], [1, 7], [1, 7], [1, 8]]
    assert index.kneighbors([[8.0]], 3, return_distance=False).tolist() == [[2, 3, 1]]
    assert index.recall_ == 1


def test_cosine_distance_is_one_minus_the_cosine():
    index = NeighborIndex(3, metric="cosine").fit([[5, 0], [0, 2], [-1, 0], [3, 4]])
    distances, positions = index.kneighbors()
    assert positions[0].tolist() == [3, 1, 2]
    np.testing.assert_allclose(distances[0], [0.4, 1, 2], rtol=1e-6)


@pytest.mark.parametrize("dims", [2, 16])
@pytest.mark.parametrize("rows", [1, 2, 3])
def test_few_rows_get_the_neighbours_that_exist(rows, dims):
    X = mixture(rows, dims)
    index = NeighborIndex().fit(X)
    assert check_graph(X, *index.kneighbors()) == 1
    distances, positions = index.kneighbors(X)
    assert positions.shape == (rows, rows)
    assert positions[:, 0].tolist() == list(range(rows))
    assert not distances[:, 0].any()


@given(st.integers(2, 900), st.sampled_from([1, 3, 9, 20]), st.integers(1, 40), st.integers(2, 5))
def test_equally_near_rows_come_by_position(rows, dims, k, values):
    X = np.random.default_rng(rows).integers(values, size=(rows, dims)).astype(np.float32)
    true = distances_to(X, X)
    np.fill_diagonal(true, np.inf)
    expected = np.argsort(true, axis=1, kind="stable")[:, : min(k, rows - 1)]
    np.testing.assert_array_equal(NeighborIndex(k, recall=1).fit(X).kneighbors()[1], expected)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("recall", [0.7, 0.95])
def test_recall_meets_its_target_and_is_reported(metric, recall):
    X = mixture(12_000, 24)
    index = NeighborIndex(metric=metric, recall=recall).fit(X)
    true = check_graph(X, *index.kneighbors(), metric=metric, rows=2000)
    assert recall <= true < 1
    assert index.recall_ == pytest.approx(true, abs=(1 - recall) / 4)


def test_structureless_data_meets_the_target():
    X = np.random.default_rng(0).normal(size=(10_000, 64)).astype(np.float32)
    assert check_graph(X, *NeighborIndex().fit(X).kneighbors(), rows=1000) >= 0.95


def test_the_reported_recall_is_true_of_structureless_data_in_several_shards(set_sizes):
    set_sizes(shard_bytes=2 << 20)
    X = np.random.default_rng(0).normal(size=(12_000, 128)).astype(np.float32)
    index = NeighborIndex().fit(da.from_array(X))
    true = check_graph(X, *index.kneighbors(), rows=1500)
    assert 0.95 <= true == pytest.approx(index.recall_, abs=0.01)


@pytest.mark.parametrize("k", [1, 200])
def test_another_number_of_neighbours_meets_the_target(k):
    X = mixture(8000, 24)
    lists = NeighborIndex().fit(X).kneighbors(n_neighbors=k)
    assert check_graph(X, *lists, k=k, rows=2000) >= 0.95


@pytest.mark.parametrize("noise", [0, 10])
def test_new_queries_meet_the_target_also_if_unlike_the_rows(noise):
    X, queries = np.split(mixture(13_200, 24), [12_000])
    queries += noise * np.random.default_rng(0).normal(size=queries.shape)
    distances, positions = NeighborIndex().fit(X).kneighbors(da.from_array(queries, chunks=300))
    true = distances_to(X, queries)
    np.testing.assert_allclose(distances, np.take_along_axis(true, positions, axis=1), rtol=1e-5)
    assert (distances <= np.sort(true, axis=1)[:, [9]] * (1 + 1e-6)).mean() >= 0.95


def test_threads_and_chunks_change_nothing():
    X = mixture(9000, 24)
    with dask.config.set(num_workers=1):
        expected = NeighborIndex().fit(X).kneighbors()
    with dask.config.set(num_workers=3):
        np.testing.assert_array_equal(NeighborIndex().fit(X).kneighbors(), expected)
    uneven = da.from_array(X, chunks=((4000, 0, 1, 4999), 7))
    np.testing.assert_array_equal(NeighborIndex().fit(uneven).kneighbors(), expected)


def test_shards_on_a_cluster_give_the_same_answers_as_in_threads(set_sizes):
    set_sizes(shard_bytes=1 << 20)
    X = mixture(9000, 24)

    def answers():
        index = NeighborIndex().fit(da.from_array(X, chunks=(2000, -1)))
        return index, [*index.kneighbors(), *index.kneighbors(X[:50] + 1)]

    _, expected = answers()
    assert check_graph(X, *expected[:2], rows=2000) >= 0.95
    settings = {"host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp://"}
    with Client(n_workers=2, threads_per_worker=1, processes=False, **settings):
        index, found = answers()
        assert len(pickle.dumps(index)) < X.nbytes / 2
    for left, right in zip(found, expected, strict=True):
        np.testing.assert_array_equal(left, right)


def test_later_changes_to_the_array_do_not_reach_the_index():
    X = mixture(100, 16)
    index, original = NeighborIndex().fit(X), X.copy()
    X[:] = 0
    assert check_graph(original, *index.kneighbors()) == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"n_neighbors": 0}, "1 or more"), ({"metric": "l1"}, "cosine"), ({"recall": 95}, "share")],
)
def test_a_wrong_setting_is_explained(settings, message):
    with pytest.raises(InputError, match=message):
        NeighborIndex(**settings).fit(mixture(20, 4))
