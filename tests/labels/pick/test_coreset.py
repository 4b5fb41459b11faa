import numpy as np
import pytest

from unsupervised_core.labels.pick.kernels.coreset import importance, lowest, ranks_of, weights_of


def sample(claims, size, seed=0):
    ranks = ranks_of(np.arange(len(claims)), claims, seed)
    rows = lowest(ranks, size)
    return rows[:size], weights_of(ranks[rows], claims[rows], size)


def test_a_tiny_cluster_is_in_the_sample_with_its_true_weight():
    sizes = np.array([20, 9_980, 90_000])
    clusters = np.repeat(np.arange(3), sizes)
    rows, weights = sample(importance(100_000, 3, sizes[clusters], np.full(100_000, 1e-5)), 1000)
    assert np.bincount(clusters[rows], weights) == pytest.approx(sizes, rel=0.15)


def test_a_remote_group_within_a_large_cluster_is_in_the_sample():
    errors = np.where(np.arange(100_000) < 20, 400.0, 1)
    rows, _ = sample(importance(100_000, 1, np.full(100_000, 100_000), errors / errors.sum()), 1000)
    assert (rows < 20).sum() >= 10


def test_items_that_all_fit_stand_for_themselves():
    rows, weights = sample(np.linspace(0.1, 1, 50), 50)
    assert sorted(rows) == list(range(50))
    assert (weights == 1).all()
