import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from unsupervised_core.clustering.kernels.centroids import Centroids
from unsupervised_core.clustering.kernels.statistics import distinct, merge, move, tally

CENTROIDS = Centroids(np.float32([[0], [10], [99]]), "euclidean")


def test_a_tally_holds_what_each_centroid_wins():
    total = tally(np.float32([[1], [3], [9], [4]]), CENTROIDS)
    assert total.counts.tolist() == [3, 1, 0]
    assert total.errors.tolist() == [26, 1, 0]
    assert (total.nearest[0], total.farthest[0]) == (1, 4)
    assert total.relief[0] == 16 + (9 - 1)


def test_a_centroid_moves_to_its_mean_and_stays_if_it_won_nothing():
    total = tally(np.float32([[1], [2], [9]]), CENTROIDS)
    assert move(CENTROIDS, total).vectors.tolist() == [[1.5], [9], [99]]
    assert move(CENTROIDS, total, np.array([1, 3, 5])).vectors.tolist() == [[1], [9.75], [99]]


def test_opposite_rows_leave_a_cosine_centroid_in_place():
    centroids = Centroids(np.float32([[0, 1]]), "cosine")
    total = tally(np.float32([[1, 0], [-1, 0]]), centroids)
    assert move(centroids, total).vectors.tolist() == [[0, 1]]


@given(st.lists(st.integers(-20, 120), min_size=2, max_size=40), st.data())
def test_chunks_add_up_to_the_sums_of_numpy(values, data):
    rows = np.float32(values)[:, None]
    cut = data.draw(st.integers(1, len(rows) - 1))
    total = merge([tally(rows[:cut], CENTROIDS), tally(rows[cut:], CENTROIDS)])
    differences = rows - CENTROIDS.vectors.T
    won = np.eye(3)[abs(differences).argmin(axis=1)]
    assert total.counts.tolist() == won.sum(axis=0).tolist()
    assert total.shifts.ravel().tolist() == (won * differences).sum(axis=0).tolist()


def test_the_two_zeros_are_one_row():
    assert distinct(np.float32([[0], [-0.0], [1], [1]]), 5).tolist() == [[0], [1]]
