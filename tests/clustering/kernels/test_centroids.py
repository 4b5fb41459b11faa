import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from unsupervised_core.clustering.kernels.centroids import Centroids, assign, nearest_others
from unsupervised_core.numerics.threads import threads


def test_rows_go_to_the_nearest_centroid_at_their_distance():
    centroids = Centroids(np.float32([[0, 0], [10, 0]]), "euclidean")
    found = assign(np.float32([[3, 4], [10, -2]]), centroids)
    assert found.labels.tolist() == [0, 1]
    assert found.distances.tolist() == [5, 2]


def test_cosine_ignores_a_row_s_length():
    centroids = Centroids(np.float32([[1, 0], [0, 1]]), "cosine")
    found = assign(np.float32([[400, 300], [0, 1e-25]]), centroids)
    assert found.labels.tolist() == [0, 1]
    np.testing.assert_allclose(found.distances, [0.2, 0], atol=1e-7)


def test_a_bias_changes_the_winner_but_not_what_a_distance_means():
    centroids = Centroids(np.float32([[0], [10]]), "euclidean", np.float32([0, 30]))
    found = assign(np.float32([[3], [4]]), centroids)  # 9 < 49 - 30, but 16 > 36 - 30
    assert found.labels.tolist() == [0, 1]
    assert found.distances.tolist() == [3, 6]


def test_a_tie_goes_to_the_lowest_number():
    vectors = np.tile(np.eye(2, 32, dtype=np.float32), (40, 1))
    rows = np.tile(np.eye(2, 32, dtype=np.float32), (200, 1))
    assert assign(rows, Centroids(vectors, "euclidean")).labels.tolist() == [0, 1] * 200


def test_no_rows_get_no_labels():
    found = assign(np.empty((0, 2), np.float32), Centroids(np.eye(2, dtype="f4"), "euclidean"))
    assert found.labels.shape == found.distances.shape == (0,)


@given(
    seed=st.integers(0, 1000),
    dims=st.sampled_from([1, 3, 33, 200]),
    count=st.sampled_from([1, 17, 130]),
    offset=st.sampled_from([0, 1e6]),
    widest=st.sampled_from([1, 1e6]),
    outlier=st.sampled_from([1, 1e9]),
    biased=st.booleans(),
)
def test_winners_are_those_of_brute_force(seed, dims, count, offset, widest, outlier, biased):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(400 + count, dims))
    points[::2, 0] += widest
    points[[0, -1]] *= outlier
    rows, vectors = np.split((points + offset).astype(np.float32), [400])
    bias = rng.normal(size=count).astype(np.float32) if biased else None
    found = assign(rows, Centroids(vectors, "euclidean", bias))
    squares = cdist(rows, vectors, "sqeuclidean")
    scores = squares - (bias if biased else 0)
    won = np.arange(400), found.labels
    assert (scores[won] <= scores.min(axis=1) + 1e-5 * squares[won]).all()
    np.testing.assert_allclose(found.distances**2, squares[won], rtol=1e-5)


def test_a_row_s_result_depends_on_neither_its_batch_nor_the_threads():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(9000, 64)).astype(np.float32)
    centroids = Centroids(rows[:100] / np.linalg.norm(rows[:100], axis=1)[:, None], "cosine")
    with threads(3):
        together = assign(rows, centroids)
    alone = [assign(row[None], centroids) for row in rows[::50]]
    assert together.labels[::50].tolist() == [found.labels[0] for found in alone]
    assert together.distances[::50].tolist() == [found.distances[0] for found in alone]


@pytest.mark.parametrize("count", [1, 3, 1600])  # the last needs two tiles
def test_the_nearest_other_centroids_are_those_of_brute_force(count):
    vectors = np.random.default_rng(0).normal(1e4, 1, (count, 5))
    gaps = cdist(vectors, vectors, "sqeuclidean")
    others, squares = nearest_others(vectors, 5)
    np.testing.assert_array_equal(others, gaps.argsort(axis=1)[:, 1:6])
    np.testing.assert_allclose(squares, np.sort(gaps, axis=1)[:, 1:6])
