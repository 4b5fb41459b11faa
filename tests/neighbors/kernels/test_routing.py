import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.brute_force import distances_to, mixture
from unsupervised_core.neighbors.kernels import routing as routes
from unsupervised_core.neighbors.kernels.coarse_quantizer import Districts


@given(st.integers(1, 100), st.floats(-6, 6), st.sampled_from([1, 1e6]), st.integers(0, 9))
def test_homes_and_visits_are_those_of_exact_distances(dims, exponent, outlier, seed):
    X = (mixture(300, dims, seed) * 10**exponent).astype(np.float32)
    X[[0, -1]] *= np.float32(outlier)
    districts = Districts(X[:40], np.arange(40) // 4, np.ones(40, np.int64))
    to_shards = distances_to(X[:40], X).reshape(300, 10, 4).min(axis=2)
    homes = routes.homes(districts, X, np.arange(300))
    np.testing.assert_array_equal(homes, to_shards.argmin(axis=1))

    gaps, rng = to_shards - to_shards.min(axis=1, keepdims=True), np.random.default_rng(seed)
    by_row, by_shard = (np.median(gaps) * rng.random(count) for count in (300, 10))
    wanted = gaps < np.maximum(by_row[:, None], by_shard)
    wanted[range(300), homes] = False
    np.testing.assert_array_equal(
        routes.visits(districts, X, homes, by_row, by_shard), np.nonzero(wanted)
    )
