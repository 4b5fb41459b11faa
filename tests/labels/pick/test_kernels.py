import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

from tests.samples import blobs
from unsupervised_core.labels.pick.kernels import (
    graph_neighbors,
    herd,
    importance,
    influence_of,
    lowest_ranks,
    normalized_adjacency,
    quantity_uncertainty,
    sample_weights,
)
from unsupervised_core.numerics.hash_sampling import hash_uniform


def graph(points):
    lengths, neighbors = KDTree(points).query(
        points, range(2, min(len(points), graph_neighbors(len(points)) + 1) + 1)
    )
    return lengths.astype(np.float32), neighbors


def influence(points):
    return influence_of(points.astype(np.float32), *graph(points), seed=0)


def first_round(points, budget):
    return herd(influence(points), np.ones(len(points)), np.zeros(len(points), bool), budget)


def near_matrix(found):
    matrix = np.zeros((len(found.on_reached), len(found.on_reached)))
    np.add.at(matrix, (np.arange(len(matrix))[:, None], found.reached), found.on_reached)
    return matrix


@given(st.integers(2, 60), st.integers(1, 5), st.floats(0, 0.8), st.integers(0, 99))
def test_each_pick_is_the_best_by_a_plain_quadratic_search(items, dims, labelled, seed):
    random = np.random.default_rng(seed)
    found = influence(random.normal(size=(items, dims)))
    weights, taken = random.exponential(size=items), random.random(items) < labelled
    picks = herd(found, weights, taken, 100)
    assert sorted(picks) == np.flatnonzero(~taken).tolist()

    offers = np.hstack([near_matrix(found), found.on_landmarks[:, found.landmark_of]])
    cover = offers[taken].max(axis=0, initial=0)
    for turn, pick in enumerate(picks):
        totals = np.maximum(offers, cover) @ np.tile(weights, 2)
        assert totals[pick] == pytest.approx(totals[picks[turn:]].max(), rel=1e-6)
        cover = np.maximum(cover, offers[pick])


def test_the_local_influence_is_personalised_pagerank_up_to_a_small_residual():
    points = np.random.default_rng(0).normal(size=(60, 3))
    exact = np.linalg.inv(np.eye(60) - 0.9 * normalized_adjacency(*graph(points)).toarray())
    shortfall = exact - near_matrix(influence(points)) ** 2
    assert -1e-6 < shortfall.min() < shortfall.max() < 0.015


def test_labelled_items_count_as_picked():
    points = np.random.default_rng(0).normal(size=(300, 4))
    picks = first_round(points, 30)
    later = herd(influence(points), np.ones(300), np.isin(np.arange(300), picks[:10]), 20)
    assert later.tolist() == picks[10:].tolist()


@pytest.mark.parametrize(("factor", "offset"), [(1, 0), (1e-12, 0), (1e12, 0), (1, 1e6)])
def test_the_first_picks_meet_every_group_at_any_scale(factor, offset):
    points, truth = blobs(600, groups=12)
    assert sorted(truth[first_round(points * factor + offset, 12)]) == list(range(12))


def test_an_outlier_is_not_picked_and_hides_no_group():
    points, truth = blobs(600, groups=12)
    picks = first_round(np.vstack([points, np.full(8, 1e9)]), 12)
    assert sorted(truth[picks]) == list(range(12))


def test_a_small_group_comes_before_the_tenth_item_of_a_large_one():
    points = np.random.default_rng(0).normal(size=(2040, 16))
    points[2000:] += 5
    assert first_round(points, 10).max() >= 2000


def test_equal_points_are_picked_once_each():
    points = np.ones((40, 3), np.float32)
    neighbors = (np.arange(40)[:, None] + np.arange(1, 11)) % 40
    found = influence_of(points, np.zeros((40, 10), np.float32), neighbors, seed=0)
    assert sorted(herd(found, np.ones(40), np.zeros(40, bool), 99)) == list(range(40))


def test_a_quantity_is_most_uncertain_where_it_changes():
    places = np.linspace(-1, 1, 200)
    neighbors = graph(places[:, None])[1]
    assert abs(places[quantity_uncertainty(np.tanh(20 * places), neighbors).argmax()]) < 0.05
    assert quantity_uncertainty(np.zeros(200), neighbors).min() > 0


def sample(importances, size, seed=0):
    ranks = hash_uniform(np.arange(len(importances)), seed) / importances
    rows = lowest_ranks(ranks, size)
    return rows[:size], sample_weights(ranks[rows], importances[rows], size)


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
