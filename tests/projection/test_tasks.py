import dask
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits
from sklearn.manifold import trustworthiness
from sklearn.utils import shuffle

from tests.samples import blobs
from unsupervised_core.projection.tasks import lay_out

pytestmark = pytest.mark.slow


def mapped(vectors, old=None, dims=2, metric="euclidean"):
    known = np.full((len(vectors), dims), np.nan, np.float32)
    if old is not None:
        known[: len(old)] = old
    return lay_out(np.asarray(vectors, np.float32), metric, known, seed=0).points


def nearest(points):
    distances = cdist(points, points)
    np.fill_diagonal(distances, np.inf)
    return distances.argmin(axis=1)


@pytest.fixture(scope="module")
def digits():
    """The digits 1 to 9, the map of the first 700, and the zeros."""
    X, y = shuffle(*load_digits(return_X_y=True), random_state=0)  # They come writer by writer.
    return X[y > 0][:900], y[y > 0][:900], mapped(X[y > 0][:700]), X[y == 0][:60]


def test_a_map_keeps_neighbours_together(digits):
    X, _, points, _ = digits
    assert trustworthiness(X[:700], points, n_neighbors=10) >= 0.98


def test_new_items_join_similar_ones_and_move_no_old_one(digits):
    X, y, old, _ = digits
    points = mapped(X, old)
    assert np.array_equal(points[:700], old)
    beside = y[cdist(points[700:], old).argmin(axis=1)]
    assert np.mean(beside == y[700:]) >= 0.95


def test_a_new_topic_gets_one_region_of_its_own(digits):
    X, _, old, zeros = digits
    group = mapped(np.concatenate([X[:700], zeros]), old)[700:]
    width = np.ptp(old, axis=0).max()
    assert 0.02 * width < cdist(group, old).min() < 0.3 * width
    assert 0.05 * width < np.ptp(group, axis=0).max() < 0.4 * width


@pytest.mark.parametrize("dims", [2, 3])
def test_several_new_topics_lie_apart(dims):
    vectors, truth = blobs(210, groups=7)
    order = np.argsort(truth, kind="stable")
    vectors, truth = vectors[order], truth[order]
    points = mapped(vectors, mapped(vectors[:120], dims=dims), dims)
    assert np.array_equal(truth[nearest(points)], truth)


@pytest.mark.parametrize("rows", [1, 2, 3, 50])
@pytest.mark.parametrize(("width", "dims"), [(1, 2), (2, 3), (5, 2)])
def test_few_items_and_few_dimensions_get_distinct_positions(rows, width, dims):
    vectors = np.random.default_rng(0).normal(size=(rows + 1, width))
    points = mapped(vectors, mapped(vectors[:rows], dims=dims), dims)
    assert np.isfinite(points).all()
    assert len(np.unique(points, axis=0)) == rows + 1


@pytest.mark.parametrize("distinct", [1, 4, 60])
def test_equal_vectors_share_a_position_also_on_a_later_night(distinct):
    vectors = blobs(distinct)[0][np.minimum(np.arange(500), distinct - 1)]
    points = mapped(vectors, mapped(vectors[:400]))
    assert np.isfinite(points).all()
    assert len(np.unique(points, axis=0)) == distinct


def test_under_cosine_only_the_direction_counts():
    vectors, truth = blobs(30)
    lengths = 10 ** np.random.default_rng(0).uniform(-3, 3, (30, 1))
    assert np.array_equal(truth[nearest(mapped(vectors * lengths, metric="cosine"))], truth)


def test_a_large_offset_and_a_wild_outlier_leave_the_groups_apart():
    vectors, truth = blobs(150)
    points = mapped(np.concatenate([vectors + 1e6, np.full((1, 8), 1e9)]))[:150]
    assert np.array_equal(truth[nearest(points)], truth)


def test_the_number_of_threads_changes_nothing(digits):
    X, _, points, _ = digits
    with dask.config.set(num_workers=3):
        assert np.array_equal(mapped(X[:700]), points)
