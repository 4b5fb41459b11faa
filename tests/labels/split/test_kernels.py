import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unsupervised_core.labels.split.kernels import EXCLUDED, UNASSIGNED, propagate_splits, stratify

TRAIN, VALIDATION, TEST = range(3)
RATIOS = np.array([0.8, 0.1, 0.1])


def propagated(old, new, links):
    is_new = np.arange(len(old) + len(new)) >= len(old)
    return propagate_splits(
        np.array([*old, *new], np.int64), is_new, np.array(links, int).reshape(-1, 2)
    )


@pytest.mark.parametrize(
    ("old", "new", "links", "expected"),
    [
        ([TEST], [UNASSIGNED, UNASSIGNED], [(0, 1), (1, 2)], [TEST, TEST]),
        ([TEST], [TRAIN, UNASSIGNED], [(0, 1), (1, 2)], [EXCLUDED, UNASSIGNED]),
        ([TRAIN, TEST], [UNASSIGNED], [(0, 2), (1, 2)], [EXCLUDED]),
        ([TRAIN, TEST], [UNASSIGNED, UNASSIGNED], [(0, 2), (2, 3), (3, 1)], [TRAIN, EXCLUDED]),
        ([], [TRAIN, UNASSIGNED, TEST], [(0, 1), (1, 2)], [TRAIN, EXCLUDED, TEST]),
    ],
)
def test_a_new_node_follows_one_split_and_is_excluded_between_two(old, new, links, expected):
    assert propagated(old, new, links).splits.tolist() == old + expected


def test_of_two_old_nodes_the_one_in_train_gives_way():
    found = propagated([TEST, TRAIN, TRAIN], [], [(0, 1), (1, 2)])
    assert found.leaks.tolist() == [False, True, False]


@settings(max_examples=200)
@given(
    st.lists(st.integers(0, EXCLUDED), min_size=4, max_size=4),
    st.lists(
        st.sampled_from([UNASSIGNED, UNASSIGNED, UNASSIGNED, TRAIN, TEST, EXCLUDED]),
        min_size=6,
        max_size=6,
    ),
    st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), max_size=12),
)
def test_no_link_ends_on_two_splits_and_no_old_node_moves(old, new, links):
    found = propagated(old, new, links)
    assert found.splits[:4].tolist() == old
    outcomes = np.where(found.splits == UNASSIGNED, -1 - found.roots, found.splits)
    aside = found.leaks | (found.splits == EXCLUDED)
    assert all(aside[a] or aside[b] or outcomes[a] == outcomes[b] for a, b in links)


@pytest.mark.parametrize("size", [1, 2, 3, 7, 40])
def test_clusters_of_any_size_are_even_and_so_is_the_whole_over_many_nights(size):
    clusters = np.repeat(np.arange(50), size)
    by_cluster, overall, counts = np.zeros((50, 3)), np.zeros((2, 3)), np.zeros((50, 3))
    for night in range(1, 8):
        ones = np.ones_like(clusters)
        splits = stratify(clusters, ones, 0 * ones, ones < 0, RATIOS, RATIOS, by_cluster, overall)
        np.add.at(counts, (clusters, splits), 1)
        assert np.abs(counts - night * size * RATIOS).max() < 1.5
        assert np.abs(counts.sum(axis=0) - night * len(clusters) * RATIOS).max() <= 2
