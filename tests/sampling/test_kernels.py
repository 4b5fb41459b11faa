from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from unsupervised_core.sampling.kernels import farthest_points, round_robin


@given(st.lists(st.integers(0, 5), max_size=60), st.integers(1, 70), st.integers(0, 60))
def test_strata_give_equally_unless_they_run_out_however_the_rows_are_cut(strata, size, cut):
    strata = np.array(strata, np.int64)
    ranks = np.random.default_rng(0).permutation(len(strata))
    drawn, _ = round_robin(strata, ranks, size)
    counts, sizes = Counter(strata[drawn]), Counter(strata)
    assert len(set(drawn)) == min(size, len(strata))
    assert all(counts[it] >= min(sizes[it], max(counts.values()) - 1) for it in sizes)

    parts = np.split(np.arange(len(strata)), [cut])
    both = np.concatenate([it[round_robin(strata[it], ranks[it], size)[0]] for it in parts])
    assert list(both[round_robin(strata[both], ranks[both], size)[0]]) == list(drawn)


def test_each_pick_is_the_farthest_from_those_before_and_none_comes_twice():
    points = 1e9 + np.random.default_rng(0).normal(size=(80, 3))
    picks = farthest_points(points, 20)
    for at in range(1, 20):
        assert picks[at] == cdist(points, points[picks[:at]]).min(axis=1).argmax()
    assert sorted(farthest_points(np.ones((5, 2)), 5)) == [0, 1, 2, 3, 4]
