import dask.array as da
import numpy as np
import pytest
from sklearn import neighbors
from sklearn.utils.estimator_checks import parametrize_with_checks

import unsupervised_core as uc


@parametrize_with_checks([uc.KNeighborsClassifier(), uc.KNeighborsRegressor()])
def test_follows_scikit_learn(estimator, check):
    check(estimator)


@pytest.fixture(params=["numpy", "dask"])
def given(request):
    if request.param == "numpy":
        return np.asarray
    return lambda array: da.from_array(array, chunks=(170, *array.shape[1:]))


def rows(dims):
    """Fitted rows, and queries of which the first few are copies of those."""
    rng = np.random.default_rng(dims)
    X, queries = rng.normal(size=(500, dims)), rng.normal(size=(200, dims))
    queries[:5] = X[:5]
    return X, queries


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize(("dims", "metric"), [(3, "euclidean"), (20, "euclidean"), (20, "cosine")])
def test_the_exact_classifier_equals_scikit_learns(given, weights, dims, metric):
    X, queries = rows(dims)
    y = np.array(["pear", "007", "apple", "7"])[np.random.default_rng(0).integers(4, size=len(X))]
    settings = {"n_neighbors": 6, "weights": weights, "metric": metric}
    theirs = neighbors.KNeighborsClassifier(**settings).fit(X, y)
    ours = uc.KNeighborsClassifier(**settings, recall=1).fit(given(X), given(y))
    assert ours.classes_.tolist() == theirs.classes_.tolist()
    assert ours.predict(given(queries)).tolist() == theirs.predict(queries).tolist()
    assert ours.predict(None).tolist() == theirs.predict(None).tolist()
    shares = ours.predict_proba(given(queries))
    np.testing.assert_allclose(shares, theirs.predict_proba(queries), atol=1e-6)


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("outputs", [(), (1,), (3,)])
def test_the_exact_regressor_equals_scikit_learns(given, weights, outputs):
    X, queries = rows(20)
    y = np.random.default_rng(0).normal(size=(len(X), *outputs))
    theirs = neighbors.KNeighborsRegressor(7, weights=weights).fit(X, y).predict(queries)
    ours = uc.KNeighborsRegressor(7, weights=weights, recall=1).fit(given(X), given(y))
    np.testing.assert_allclose(ours.predict(given(queries)), theirs, atol=1e-6, strict=True)


def test_wrong_settings_and_targets_are_named():
    with pytest.raises(uc.InputError, match="weights is 'near'"):
        uc.KNeighborsClassifier(weights="near").fit([[0], [1]], [0, 1])
    with pytest.raises(uc.InputError, match="X has 2 rows and y has 3"):
        uc.KNeighborsRegressor().fit([[0], [1]], [0, 1, 2])
