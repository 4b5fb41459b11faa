import numpy as np
import pytest
from scipy.spatial.distance import cdist

from unsupervised_core.numerics import distances

ROWS = np.random.default_rng(0).normal(size=(20, 5)).astype(np.float32)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_conversions_agree_with_scipy(metric):
    points = distances.to_euclidean_space(ROWS, metric)
    expected, lengths = cdist(ROWS[:5], ROWS[5:], metric), cdist(points[:5], points[5:])
    squares = distances.squared_distances(points[:5], points[5:])
    np.testing.assert_allclose(distances.from_euclidean(lengths, metric), expected)
    np.testing.assert_allclose(distances.to_euclidean(expected, metric), lengths)
    np.testing.assert_allclose(distances.from_squared_euclidean(squares, metric), expected)
    np.testing.assert_allclose(distances.to_squared_euclidean(expected, metric), lengths**2)


@pytest.mark.parametrize("normalise", [distances.unit_rows, distances.to_unit_float64])
def test_a_row_gets_length_one_unless_it_is_zero(normalise):
    unit = normalise(np.array([[3, 4], [0, 0]], np.float32))
    np.testing.assert_allclose(unit, [[0.6, 0.8], [0, 0]], rtol=1e-6)
