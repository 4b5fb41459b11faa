import numpy as np
import pytest
from scipy.spatial.distance import cdist

from unsupervised_core.clustering.kernels.second_nearest import nearest_others


@pytest.mark.parametrize("count", [1, 3, 1600])  # the last needs two tiles
def test_the_nearest_other_centroids_are_those_of_brute_force(count):
    vectors = np.random.default_rng(0).normal(1e4, 1, (count, 5))
    gaps = cdist(vectors, vectors, "sqeuclidean")
    others, squares = nearest_others(vectors, 5)
    np.testing.assert_array_equal(others, gaps.argsort(axis=1)[:, 1:6])
    np.testing.assert_allclose(squares, np.sort(gaps, axis=1)[:, 1:6])
