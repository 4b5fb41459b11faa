import dask.array as da
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

from unsupervised_core.clustering.estimator import KMeans
from unsupervised_core.errors import InputError

DIGITS = load_digits().data.astype(np.float32)


@pytest.mark.parametrize("wrap", [list, np.float32, lambda X: da.from_array(np.array(X), (3, 1))])
def test_1_2_9_10_have_the_centres_worked_out_by_hand(wrap):
    model = KMeans(2, random_state=0).fit(wrap([[1], [2], [9], [10]]))
    assert sorted(model.cluster_centers_.ravel()) == [1.5, 9.5]
    assert model.inertia_ == 1
    assert model.cluster_centers_[np.asarray(model.labels_), 0].tolist() == [1.5, 1.5, 9.5, 9.5]


@pytest.mark.parametrize("n_clusters", [10, 60])
def test_digits_reach_the_inertia_of_ten_starts_of_scikit_learn(n_clusters):
    reference = cluster.KMeans(n_clusters, n_init=10, random_state=0).fit(DIGITS)
    assert KMeans(n_clusters, random_state=0).fit(DIGITS).inertia_ <= 1.001 * reference.inertia_


def test_given_centres_follow_lloyd_s_rule():
    reference = cluster.KMeans(10, init=DIGITS[:10], tol=0).fit(DIGITS.astype(np.float64))
    model = KMeans(10, init=DIGITS[:10], tol=0).fit(DIGITS)
    np.testing.assert_array_equal(model.labels_, reference.labels_)


def test_centres_of_the_wrong_shape_are_refused():
    with pytest.raises(InputError, match=r"init has the shape \(2, 64\).*\(3, 64\)"):
        KMeans(3, init=DIGITS[:2]).fit(DIGITS)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("wrap", [np.asarray, lambda X: da.from_array(X, (500, 30))])
def test_every_method_agrees_with_brute_force(metric, wrap):
    model = KMeans(10, metric=metric, n_init=1, random_state=0).fit(wrap(DIGITS))
    distances = cdist(DIGITS, model.cluster_centers_, metric)
    least = distances.min(axis=1)
    inertia = (2 * least if metric == "cosine" else least**2).sum()
    np.testing.assert_allclose(model.transform(wrap(DIGITS)), distances, atol=1e-4)
    np.testing.assert_array_equal(model.predict(wrap(DIGITS)), distances.argmin(axis=1))
    np.testing.assert_array_equal(model.labels_, distances.argmin(axis=1))
    assert model.inertia_ == pytest.approx(inertia, rel=1e-5)
    assert model.score(wrap(DIGITS)) == pytest.approx(-inertia, rel=1e-5)


def test_a_filtered_dask_array_of_unknown_length_is_fitted():
    X = da.from_array(np.float32([[1], [2], [-5], [-6], [9], [10]]), (2, 1))
    assert KMeans(2).fit(X[X[:, 0] > 0]).inertia_ == 1


def test_partial_fit_keeps_the_mean_of_all_batches():
    model = KMeans(2, random_state=0).partial_fit([[1], [2], [9], [10]]).partial_fit([[3], [14]])
    assert sorted(model.cluster_centers_.ravel()) == [2, 11]
    assert model.counts_.tolist() == [3, 3]


def test_partial_fit_finds_classes_that_arrive_one_after_another():
    classes = np.repeat(np.arange(6), 200)
    X = np.eye(6)[classes] * 20 + np.random.default_rng(0).normal(size=(1200, 6))
    model = KMeans(6, random_state=0)
    for batch in np.split(X, 12):
        model.partial_fit(batch)
    assert adjusted_rand_score(classes, model.predict(X)) == 1
