import numpy as np
import pytest

from unsupervised_core.labels.predict.kernels.regression import fit_ridge, merge_moments, moments_of


def problem(rows, dims, noise):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows + 2000, dims)).astype(np.float32)
    return X, X @ random.normal(size=dims) + noise * random.normal(size=len(X))


def test_chunks_add_up_to_least_squares():
    X, y = problem(3000, 5, noise=0.5)
    parts = map(moments_of, np.split(X, [1, 4500]), np.split(y, [1, 4500]))
    model = fit_ridge(merge_moments(*parts))
    both = np.column_stack([X, np.ones(len(X))])
    np.testing.assert_allclose(
        model.predict(X).targets, both @ np.linalg.lstsq(both, y)[0], atol=2e-3
    )
    assert model.error == pytest.approx(0.25, rel=0.1)


@pytest.mark.parametrize("rows", [40, 61, 80])
def test_about_as_many_noisy_labels_as_columns_still_beat_the_mean(rows):
    X, y = problem(rows, 60, noise=3)
    model = fit_ridge(moments_of(X[:rows], y[:rows]))
    assert np.mean((model.predict(X[rows:]).targets - y[rows:]) ** 2) < 0.8 * y.var()
