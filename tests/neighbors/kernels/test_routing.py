import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.brute_force import distances_to, mixture
from unsupervised_core.neighbors.kernels import routing
from unsupervised_core.neighbors.kernels.coarse_quantizer import CoarseQuantizer


@given(st.integers(1, 100), st.floats(-6, 6), st.sampled_from([1, 1e6]), st.integers(0, 9))
def test_owners_and_probed_shards_are_those_of_exact_distances(dims, exponent, outlier, seed):
    X = (mixture(300, dims, seed) * 10**exponent).astype(np.float32)
    X[[0, -1]] *= np.float32(outlier)
    quantizer = CoarseQuantizer(X[:40], np.arange(40) // 4, np.ones(40, np.int64))
    to_shards = distances_to(X[:40], X).reshape(300, 10, 4).min(axis=2)
    owners = routing.owning_shards(quantizer, X, np.arange(300))
    np.testing.assert_array_equal(owners, to_shards.argmin(axis=1))

    gaps, rng = to_shards - to_shards.min(axis=1, keepdims=True), np.random.default_rng(seed)
    by_row, by_shard = (np.median(gaps) * rng.random(count) for count in (300, 10))
    wanted = gaps < np.maximum(by_row[:, None], by_shard)
    wanted[range(300), owners] = False
    np.testing.assert_array_equal(
        routing.shards_to_probe(quantizer, X, owners, by_row, by_shard), np.nonzero(wanted)
    )


def test_shards_are_even_and_no_row_is_nearer_than_half_its_shards_gap():
    X = mixture(4000, 12)
    quantizer = routing.group_into_shards(X[:96], X, shards=8)
    owners = routing.owning_shards(quantizer, X, np.arange(len(X)))
    assert np.bincount(owners).max() <= 1.25 * len(X) / 8
    assert (quantizer.shard_gaps(X[:200])[:, owners] / 2 <= distances_to(X, X[:200]) + 1e-6).all()
