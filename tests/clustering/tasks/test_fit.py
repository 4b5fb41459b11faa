import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from hypothesis import given
from hypothesis import strategies as st

from unsupervised_core.clustering.kernels.centroids import Centroids, assign
from unsupervised_core.clustering.tasks.fit import fit
from unsupervised_core.clustering.tasks.rows import StoredRows
from unsupervised_core.errors import InputError

both_methods = pytest.mark.parametrize("method", ["kmeans", "competitive"])


def mixture(n_rows, dims=32, count=12, seed=0):
    centres = np.random.default_rng(0).normal(0, 0.6, (count, dims))
    rng = np.random.default_rng(seed)
    return (rng.choice(centres, n_rows) + rng.normal(size=(n_rows, dims))).astype(np.float32)


@pytest.fixture(scope="module")
def client():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@both_methods
@pytest.mark.parametrize("n_rows", [3000, 50_000], ids=["in the sample", "beyond the sample"])
def test_neither_threads_nor_worker_processes_change_the_result(client, method, n_rows):
    X = da.from_array(mixture(n_rows), ((1, 999, *[(n_rows - 1000) // 5] * 5), -1))
    results = []
    for setting in [{"num_workers": 1}, {"num_workers": 3}, {"scheduler": client}]:
        with dask.config.set(setting):
            results.append(fit(X, 9, method=method, metric="cosine", seed=3, restarts=1))
    for other in results[1:]:
        np.testing.assert_array_equal(other.vectors, results[0].vectors)
        np.testing.assert_array_equal(other.bias, results[0].bias)


def test_rows_beyond_the_sample_count_in_the_centroids():
    X = mixture(100_000, dims=4, count=1)
    found = fit(da.from_array(X, (30_000, -1)), 1, metric="euclidean", seed=0)
    np.testing.assert_allclose(found.vectors[0], X.mean(axis=0, dtype=np.float64), atol=1e-6)


def test_memory_follows_the_chunk_and_not_the_array():
    X = da.random.default_rng(0).random((1_500_000, 32), np.float32, chunks=(20_000, -1))
    with dask.config.set(num_workers=2):
        fit(X[:40_000], 4, metric="euclidean", seed=0)  # compiling takes memory too
        tracemalloc.start()
        try:
            fit(X, 4, metric="euclidean", seed=0, max_passes=1)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert peak < X.nbytes / 4


@both_methods
def test_a_start_that_already_fits_stays_exactly_as_it_is(method):
    X = mixture(4000)
    first = fit(X, 12, method=method, metric="euclidean", seed=0, restarts=1)
    again = fit(X, 12, method=method, metric="euclidean", seed=1, start=first)
    np.testing.assert_array_equal(again.vectors, first.vectors)


@both_methods
def test_old_rows_keep_their_cluster_when_the_data_grows(method):
    old, new = mixture(4500), mixture(500, seed=1)
    first = fit(old, 12, method=method, metric="cosine", seed=0, restarts=1)
    grown = da.from_array(np.concatenate([new, old]), (2000, -1))
    second = fit(grown, 12, method=method, metric="cosine", seed=1, start=first)
    assert (assign(old, first).labels == assign(old, second).labels).mean() > 0.98


@both_methods
def test_a_starting_centroid_whose_rows_are_gone_finds_others(method):
    X = np.float32([[0], [1], [10], [11], [20], [21]])
    start = Centroids(np.float32([[0], [500], [15]]), "euclidean")
    found = fit(X, 3, method=method, metric="euclidean", seed=0, start=start)
    labels = assign(X, found).labels.tolist()
    assert labels in ([0, 0, 1, 1, 2, 2], [0, 0, 2, 2, 1, 1])
    np.testing.assert_allclose(found.vectors[labels[::2], 0], [0.5, 10.5, 20.5], atol=0.02)


def test_a_start_of_another_shape_is_refused():
    start = Centroids(np.zeros((2, 3), np.float32), "euclidean")
    with pytest.raises(InputError, match=r"\(2, 3\).*--refit"):
        fit(mixture(50), 2, metric="euclidean", seed=0, start=start)


@both_methods
@given(
    values=st.lists(st.integers(-4, 4), min_size=1, max_size=30),
    passes=st.sampled_from([1, 300]),
    started=st.booleans(),
    data=st.data(),
)
def test_no_cluster_ends_empty(method, values, passes, started, data):
    X = np.float32(values)[:, None] ** 5
    count = data.draw(st.integers(1, len(set(values))))
    start = Centroids(np.zeros((count, 1), np.float32), "euclidean") if started else None
    settings = {"start": start, "restarts": 1, "max_passes": passes}
    found = fit(X, count, method=method, metric="euclidean", seed=0, **settings)
    assert set(assign(X, found).labels) == set(range(count))


class Chunk:
    def __init__(self, rows):
        self.rows = lambda: rows


def test_stored_chunks_give_the_fit_of_the_same_array_though_a_task_takes_several():
    X = mixture(50_000, dims=4)
    chunks = np.array_split(X, 70)
    stored = StoredRows(list(map(Chunk, chunks)), list(map(len, chunks)), 4, "euclidean")
    found, expected = (fit(it, 5, metric="euclidean", seed=0, tolerance=1e-3) for it in (stored, X))
    np.testing.assert_allclose(found.vectors, expected.vectors, atol=1e-5)
