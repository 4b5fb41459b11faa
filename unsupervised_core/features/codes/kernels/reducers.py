"""The ways to learn a code from a sample of rows. Each gives a Codec, which is only arrays."""

from collections.abc import Callable

import numpy as np

from unsupervised_core.errors import InputError
from unsupervised_core.features.codes.kernels import autoencoder, rbm
from unsupervised_core.features.codes.kernels.codec import Codec, Layer
from unsupervised_core.types import Floats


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


def fit_autoencoder(rows: Floats, dims: int, seed: int) -> Codec:
    return autoencoder.train(rows, dims, seed).codec


REDUCERS: dict[str, Callable[..., Codec]] = {
    "autoencoder": fit_autoencoder,
    "pca": fit_pca,
    "rbm": rbm.train,
}
