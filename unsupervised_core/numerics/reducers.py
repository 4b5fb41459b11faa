"""The ways to learn a code from a sample of rows. Each gives a Codec, which is only arrays."""

from collections.abc import Callable

import numpy as np

from unsupervised_core.errors import InputError
from unsupervised_core.numerics import autoencoder
from unsupervised_core.numerics.codes import Codec, Layer
from unsupervised_core.types import Floats

RBM_BATCH_ROWS = 32
RBM_STEPS = 20_000
RBM_RATES = 0.1, 0.01  # falling geometrically


def fit_pca(rows: Floats, dims: int, seed: int) -> Codec:
    from sklearn.decomposition import PCA

    if dims > min(rows.shape):
        raise InputError(
            f"PCA of {len(rows):,} items of {rows.shape[1]:,} numbers has at most "
            f"{min(rows.shape):,} components, not {dims:,}. Lower --dims."
        )
    shift = rows.mean(0, np.float64).astype(np.float32)
    with np.errstate(invalid="ignore", divide="ignore"):  # Identical rows have no variance.
        axes = PCA(dims, random_state=seed, copy=False).fit(rows - shift).components_
    encoder = Layer(np.ascontiguousarray(axes.T), np.zeros(dims, np.float32))
    return Codec(shift, np.ones_like(shift), (encoder,), (Layer(axes, np.zeros_like(shift)),))


def fit_rbm(rows: Floats, dims: int, seed: int) -> Codec:
    """A restricted Boltzmann machine. It reads a column's place in its range as a probability."""
    from sklearn import config_context
    from sklearn.neural_network import BernoulliRBM

    low, span = rows.min(0), np.ptp(rows, axis=0)
    span[span == 0] = 1
    random = np.random.default_rng(seed)
    machine = BernoulliRBM(dims, batch_size=RBM_BATCH_ROWS, random_state=seed)
    with config_context(assume_finite=True, skip_parameter_validation=True):
        for machine.learning_rate in np.geomspace(*RBM_RATES, RBM_STEPS).tolist():
            machine.partial_fit(
                (rows[random.integers(len(rows), size=RBM_BATCH_ROWS)] - low) / span
            )
    weights, hidden, visible = (
        np.asarray(it, np.float32)
        for it in (machine.components_, machine.intercept_hidden_, machine.intercept_visible_)
    )
    encoder = Layer(np.ascontiguousarray(weights.T), hidden, "logistic")
    return Codec(low, span, (encoder,), (Layer(weights, visible, "logistic"),))


def fit_autoencoder(rows: Floats, dims: int, seed: int) -> Codec:
    return autoencoder.train(rows, dims, seed).codec


REDUCERS: dict[str, Callable[[Floats, int, int], Codec]] = {
    "autoencoder": fit_autoencoder,
    "pca": fit_pca,
    "rbm": fit_rbm,
}
