import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from unsupervised_core.projection.kernels import sample_rows, sample_size


def test_each_of_ten_thousand_clusters_appears_though_one_holds_nearly_all():
    labels = np.concatenate([np.zeros(200_000, np.int64), np.arange(1, 10_000)])
    size = sample_size(dims=4096, clusters=10_000, max_items=8_000)
    chosen = sample_rows(np.arange(len(labels)), labels, size, 10_000, seed=0)
    assert len(chosen) == size
    assert set(labels[chosen]) == set(range(10_000))


def test_a_rare_cluster_gets_enough_points_to_be_seen_and_the_others_their_share():
    labels = np.repeat([0, 1, 2], [75_000, 25_000, 30])
    counts = np.bincount(labels[sample_rows(np.arange(len(labels)), labels, 2000, 3, seed=0)])
    assert counts[2] == 20
    assert 2.6 < counts[0] / counts[1] < 3.4


def test_a_hundredth_more_items_change_about_a_hundredth_of_the_sample():
    keys = np.arange(101_000)
    before, after = (sample_rows(it, it % 50, 5000, 50, seed=0) for it in (keys[:100_000], keys))
    assert 20 < len(np.setdiff1d(after, before)) < 100


@given(st.lists(st.integers(0, 5), min_size=1, max_size=200), st.integers(1, 40), st.integers(1, 5))
def test_the_sample_does_not_depend_on_how_the_items_are_split(labels, size, parts):
    labels, keys = np.array(labels), np.arange(len(labels))

    def among(some):
        return some[sample_rows(some, labels[some], size, 6, seed=1)]

    merged = among(np.concatenate([among(it) for it in np.array_split(keys[::-1], parts)]))
    assert sorted(merged) == among(keys).tolist()
