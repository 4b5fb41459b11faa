import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

from tests.samples import blobs
from unsupervised_core.labels.pick.kernels import uncertainty as doubt
from unsupervised_core.labels.pick.kernels.herding import herd
from unsupervised_core.labels.pick.kernels.influence import NEIGHBORS, influence_of, links_between


def graph(points):
    lengths, neighbors = KDTree(points).query(points, range(2, min(len(points), NEIGHBORS + 1) + 1))
    return lengths.astype(np.float32), neighbors


def influence(points):
    return influence_of(points.astype(np.float32), *graph(points), seed=0)


def first_round(points, budget):
    return herd(influence(points), np.ones(len(points)), np.zeros(len(points), bool), budget)


def near_matrix(found):
    matrix = np.zeros((len(found.near), len(found.near)))
    np.add.at(matrix, (np.arange(len(matrix))[:, None], found.reached), found.near)
    return matrix


@given(st.integers(2, 60), st.integers(1, 5), st.floats(0, 0.8), st.integers(0, 99))
def test_each_pick_is_the_best_by_a_plain_quadratic_search(items, dims, labelled, seed):
    random = np.random.default_rng(seed)
    found = influence(random.normal(size=(items, dims)))
    weights, taken = random.exponential(size=items), random.random(items) < labelled
    picks = herd(found, weights, taken, 100)
    assert sorted(picks) == np.flatnonzero(~taken).tolist()

    offers = np.hstack([near_matrix(found), found.far[:, found.homes]])
    cover = offers[taken].max(axis=0, initial=0)
    for turn, pick in enumerate(picks):
        totals = np.maximum(offers, cover) @ np.tile(weights, 2)
        assert totals[pick] == pytest.approx(totals[picks[turn:]].max(), rel=1e-6)
        cover = np.maximum(cover, offers[pick])


def test_the_flow_is_personalised_pagerank_but_for_a_trickle():
    points = np.random.default_rng(0).normal(size=(60, 3))
    exact = np.linalg.inv(np.eye(60) - 0.9 * links_between(*graph(points)).toarray())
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


def test_an_outlier_is_no_pick_and_blinds_none():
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


def test_a_quantity_is_most_in_doubt_where_it_changes():
    places = np.linspace(-1, 1, 200)
    neighbors = graph(places[:, None])[1]
    assert abs(places[doubt.of_quantities(np.tanh(20 * places), neighbors).argmax()]) < 0.05
    assert doubt.of_quantities(np.zeros(200), neighbors).min() > 0
