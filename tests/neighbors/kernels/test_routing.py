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
    owners, nearest, others = routing.owning_shards(quantizer, X, np.arange(300))
    np.testing.assert_allclose(to_shards[range(300), owners], to_shards.min(axis=1), rtol=1e-6)
    np.testing.assert_allclose(nearest, to_shards.min(axis=1), rtol=1e-6)

    assert (others <= np.sort(to_shards, axis=1)[:, 1] * (1 + 1e-6)).all()

    limits = (2 * np.median(to_shards) * np.random.default_rng(seed).random(300)).astype(np.float32)
    pairs = routing.shards_within(quantizer, X, np.arange(300, dtype=np.int32), limits, exact=True)
    np.testing.assert_array_equal(pairs, np.nonzero(to_shards <= limits[:, None]))


def test_shards_are_even_and_no_row_is_nearer_than_half_its_shards_gap():
    X = mixture(4000, 12)
    quantizer = routing.train_quantizer(X, 96, shards=8)
    owners, *_ = routing.owning_shards(quantizer, X, np.arange(len(X)))
    assert np.bincount(owners).max() <= 1.25 * len(X) / 8
    assert (quantizer.shard_gaps(X[:200])[:, owners] / 2 <= distances_to(X, X[:200]) + 1e-6).all()


def test_borders_between_shards_keep_natural_groups_whole():
    random = np.random.default_rng(0)
    groups = random.integers(200, size=20_000)
    X = (random.normal(size=(200, 16))[groups] + 0.3 * random.normal(size=(20_000, 16))).astype("f")
    quantizer = routing.train_quantizer(X, 400, shards=8)  # two centroids for each group
    owners, *_ = routing.owning_shards(quantizer, X, np.arange(len(X)))
    with_most = sum(np.bincount(owners[groups == group]).max() for group in range(200))
    assert with_most >= 0.99 * len(X)
    assert np.bincount(owners).max() <= 1.25 * len(X) / 8
