import numpy as np

from unsupervised_core.clustering.kernels.id_matching import (
    NEW,
    NOVEL,
    carry_ids,
    count_overlaps,
    reassigned_share,
)


def test_the_larger_half_of_a_split_keeps_the_id():
    overlaps = np.array([[0, 7, 30], [1, 7, 70], [2, 3, 50]])
    assert carry_ids(overlaps, 3, next_id=10).tolist() == [10, 7, 3]


def test_a_merger_takes_the_id_of_its_larger_part():
    assert carry_ids(np.array([[0, 4, 10], [0, 5, 90]]), 1, next_id=10).tolist() == [5]


def test_a_chance_overlap_carries_no_id():
    # Cluster 1 holds one member of the old cluster 1, whose others went to cluster 0.
    overlaps = np.array([[0, 0, 100], [0, 1, 50], [1, 1, 1]])
    assert carry_ids(overlaps, 2, next_id=2).tolist() == [0, 2]


def test_without_shared_members_every_id_is_new():
    assert carry_ids(np.empty((0, 3), np.int64), 2, next_id=5).tolist() == [5, 6]


def test_a_centroid_that_novel_items_took_over_loses_its_id():
    overlaps = np.array([[0, 0, 40], [0, NOVEL, 200], [1, 1, 40], [1, NEW, 200]])
    assert carry_ids(overlaps, 2, next_id=2).tolist() == [2, 1]


def test_only_old_items_under_another_id_count_as_reassigned():
    overlaps = count_overlaps(np.array([0, 0, 0, 1, 1, 1]), np.array([5, 5, 7, 7, 7, NEW]))
    assert reassigned_share(overlaps, 2) == 1 / 5
