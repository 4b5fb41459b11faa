import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from unsupervised_core.clustering.kernels.centroids import Centroids
from unsupervised_core.clustering.kernels.lloyd import cluster_stats, merge_stats, move_to_means
from unsupervised_core.clustering.kernels.repeated_rows import distinct_rows

CENTROIDS = Centroids(np.float32([[0], [10], [99]]), "euclidean")


def test_the_stats_hold_what_each_centroid_wins():
    stats = cluster_stats(np.float32([[1], [3], [9], [4]]), CENTROIDS)
    assert stats.counts.tolist() == [3, 1, 0]
    assert stats.errors.tolist() == [26, 1, 0]
    assert (stats.nearest[0], stats.farthest[0]) == (1, 4)
    assert stats.far_gains[0] == 16 + (9 - 1)


def test_a_centroid_moves_to_its_mean_and_stays_if_it_won_nothing():
    stats = cluster_stats(np.float32([[1], [2], [9]]), CENTROIDS)
    assert move_to_means(CENTROIDS, stats).vectors.tolist() == [[1.5], [9], [99]]
    assert move_to_means(CENTROIDS, stats, np.array([1, 3, 5])).vectors.tolist() == [
        [1],
        [9.75],
        [99],
    ]


def test_opposite_rows_leave_a_cosine_centroid_in_place():
    centroids = Centroids(np.float32([[0, 1]]), "cosine")
    stats = cluster_stats(np.float32([[1, 0], [-1, 0]]), centroids)
    assert move_to_means(centroids, stats).vectors.tolist() == [[0, 1]]


@given(st.lists(st.integers(-20, 120), min_size=2, max_size=40), st.data())
def test_chunks_add_up_to_the_sums_of_numpy(values, data):
    rows = np.float32(values)[:, None]
    cut = data.draw(st.integers(1, len(rows) - 1))
    stats = merge_stats(
        [cluster_stats(rows[:cut], CENTROIDS), cluster_stats(rows[cut:], CENTROIDS)]
    )
    differences = rows - CENTROIDS.vectors.T
    won = np.eye(3)[abs(differences).argmin(axis=1)]
    assert stats.counts.tolist() == won.sum(axis=0).tolist()
    assert stats.shifts.ravel().tolist() == (won * differences).sum(axis=0).tolist()


def test_the_two_zeros_are_one_row():
    assert distinct_rows(np.float32([[0], [-0.0], [1], [1]]), 5).tolist() == [[0], [1]]
