import dask.array as da
import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.utils.estimator_checks import parametrize_with_checks

import unsupervised_core as uc
from unsupervised_core.features.codes.kernels import MAX_ROUNDS, DenseLayer, gradients


def curve(rows, seed=0):
    """A bent line in five dimensions, in order along it."""
    along = np.sort(np.random.default_rng(seed).uniform(-1, 1, rows))
    return np.stack([along, along**2, along**3, np.cos(3 * along), np.sin(2 * along)], axis=1)


@parametrize_with_checks([uc.Autoencoder(2, hidden_units=8, max_iter=1)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_backpropagation_matches_finite_differences():
    random = np.random.default_rng(0)
    shapes = {(3, 4): "relu", (4, 2): "linear", (2, 5): "relu", (5, 3): "linear"}
    layers = tuple(
        DenseLayer(random.normal(size=s), random.normal(size=s[1]), a) for s, a in shapes.items()
    )
    batch = random.normal(size=(6, 3))

    def loss():
        rows = batch
        for layer in layers:
            rows = layer(rows)
        return np.square(rows - batch).sum(1).mean() / 2

    arrays = [array for layer in layers for array in (layer.weights, layer.bias)]
    for array, slopes in zip(arrays, gradients(layers, batch), strict=True):
        for at in np.ndindex(array.shape):
            before = loss()
            array[at] += 1e-7
            assert slopes[at] == pytest.approx((loss() - before) / 1e-7, rel=1e-3, abs=1e-3)
            array[at] -= 1e-7


def test_one_number_captures_a_curve_that_pca_cannot():
    train, test = curve(2000), curve(300, seed=1)
    model = uc.Autoencoder(1, random_state=0).fit(train)
    pca = PCA(1).fit(train)

    errors = np.square(model.inverse_transform(model.transform(test)) - test).mean(1)
    assert (
        errors.mean() < 0.05 * np.square(pca.inverse_transform(pca.transform(test)) - test).mean()
    )
    assert model.reconstruction_error(test) == pytest.approx(errors, rel=1e-4)


def test_training_stops_early_where_there_is_nothing_to_learn():
    noise = np.random.default_rng(0).normal(size=(300, 20))
    assert uc.Autoencoder(2, random_state=0).fit(noise).n_iter_ < MAX_ROUNDS / 5


def test_a_dask_array_gives_the_numpy_answer_and_stays_lazy():
    rows = curve(600)
    lazy = da.from_array(rows, chunks=(70, 2))
    models = [uc.Autoencoder(2, max_iter=2, random_state=0).fit(it) for it in (rows, lazy)]
    codes = models[1].transform(lazy)
    assert isinstance(codes, da.Array)
    assert codes.compute() == pytest.approx(models[0].transform(rows), abs=1e-5)
    assert models[1].inverse_transform(codes).compute().shape == rows.shape


@pytest.mark.parametrize(("scale", "offset"), [(1e6, 0), (1e-6, 0), (1, 1e9)])
def test_units_and_offsets_do_not_matter(scale, offset):
    def error(rows):
        return -uc.Autoencoder(2, max_iter=3, random_state=0).fit(rows).score(rows)

    assert error(curve(500) * scale + offset) / scale**2 == pytest.approx(
        error(curve(500)), rel=0.3
    )
