import dask.array as da
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from unsupervised_core.clustering.estimator import CompetitiveLearning


def classic(n_clusters, **settings):
    return CompetitiveLearning(n_clusters, batch_size=1, similarity="dot", **settings)


def test_the_classic_rule_takes_the_steps_worked_out_by_hand():
    model = classic(2, init=[[0.4, 0], [0, 0.3]], conscience_rate=0.2)
    # 0.4 beats 0. Then 0.46 - 0.2 loses to 0.3. Then 0.92 - 0.2 beats 0.2 - 0.2.
    steps = [
        ([1, 0], [[0.46, 0], [0, 0.3]], [-0.2, 0]),
        ([1, 1], [[0.46, 0], [0.1, 0.37]], [-0.2, -0.2]),
        ([2, 0], [[0.614, 0], [0.1, 0.37]], [-0.4, -0.2]),
    ]
    for row, weights, conscience in steps:
        model.partial_fit([row])
        np.testing.assert_allclose(model.cluster_centers_, weights)
        np.testing.assert_allclose(model.conscience_, conscience)


@pytest.mark.parametrize("wrap", [np.asarray, lambda X: da.from_array(X, (70, -1))])
def test_the_classic_rule_is_a_plain_loop_from_uniform_weights(wrap):
    X = np.random.default_rng(0).normal(size=(200, 5))
    weights, conscience = np.random.RandomState(4).uniform(-0.5, 0.5, (6, 5)), np.zeros(6)
    for x in [*X, *X]:
        winner = np.argmax(weights @ x + conscience)
        weights[winner] += 0.1 * (x - weights[winner])
        conscience[winner] -= 0.001
    model = classic(6, max_iter=2, random_state=4).fit(wrap(X))
    np.testing.assert_allclose(model.cluster_centers_, weights)
    np.testing.assert_array_equal(model.labels_, np.argmax(X @ weights.T + conscience, axis=1))


def test_the_conscience_revives_a_unit_that_never_won():
    X = np.tile([[1, 0.3], [1, -0.3]], (500, 1))
    start = [[0.5, 0], [-0.5, 0]]
    without = classic(2, init=start, conscience_rate=0).fit(X)
    assert without.cluster_centers_[1].tolist() == [-0.5, 0]
    assert without.counts_.tolist() == [1000, 0]
    assert classic(2, init=start, conscience_rate=0.01).fit(X).counts_.tolist() == [500, 500]


def test_the_default_similarity_does_not_favour_long_vectors():
    settings = {"init": [[1.0], [10.0]], "batch_size": 1, "max_iter": 1}
    by_distance = CompetitiveLearning(2, **settings).fit([[2.0]])
    by_dot = CompetitiveLearning(2, similarity="dot", **settings).fit([[2.0]])
    np.testing.assert_allclose(by_distance.cluster_centers_, [[1.1], [10]])
    np.testing.assert_allclose(by_dot.cluster_centers_, [[1], [9.2]])


def test_the_winners_of_a_batch_are_found_before_any_unit_moves():
    model = CompetitiveLearning(2, init=[[0.0], [10.0]], batch_size=2, conscience_rate=100)
    assert model.partial_fit([[1.0], [1.0]]).conscience_.tolist() == [-200, 0]


def skewed(dims, n_rows, shares):
    rng = np.random.default_rng(0)
    centres = rng.normal(0, 10, (len(shares), dims))
    return (rng.choice(centres, n_rows, p=shares) + rng.normal(size=(n_rows, dims))).astype("f4")


@pytest.mark.parametrize(
    ("X", "n_clusters"),
    [
        pytest.param(skewed(2, 3000, [0.9, 0.05, 0.05]), 3, id="one large group"),
        pytest.param(skewed(40, 3000, [0.6, 0.3, 0.07, 0.03]), 10, id="many columns"),
        pytest.param(skewed(3, 60_000, [0.7, 0.2, 0.1]), 8, id="beyond the sample"),
        pytest.param(np.random.default_rng(0).lognormal(size=(5000, 2)), 40, id="long tails"),
    ],
)
def test_uneven_groups_are_cut_into_even_clusters(X, n_clusters):
    model = CompetitiveLearning(n_clusters, n_init=1, random_state=0).fit(X)
    shares = np.bincount(model.labels_, minlength=n_clusters) / (len(X) / n_clusters)
    assert 0.6 < shares.min() <= shares.max() <= 1.25
    scores = model.conscience_ - cdist(X, model.cluster_centers_, "sqeuclidean") / 2
    assert (model.predict(X) == scores.argmax(axis=1)).mean() > 0.999


def test_a_stream_of_batches_evens_the_clusters_out():
    X = skewed(2, 12_000, [0.8, 0.2])
    model = CompetitiveLearning(2, random_state=0).partial_fit(skewed(2, 200, [0.5, 0.5]))
    for batch in np.split(X, 40):
        model.partial_fit(batch)
    assert np.bincount(model.predict(X)).max() < 0.7 * len(X)
