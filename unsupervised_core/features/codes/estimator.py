"""The autoencoder as a scikit-learn transformer."""

from __future__ import annotations

from functools import partial
from numbers import Integral
from typing import Any, Self

import dask
import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array, check_scalar
from sklearn.utils.validation import check_is_fitted

from unsupervised_core.engine.arrays import Array, map_rows
from unsupervised_core.engine.validation import as_input_error, checked_rows, seed_of
from unsupervised_core.errors import InputError
from unsupervised_core.features.codes.kernels import MAX_ROUNDS, train_autoencoder
from unsupervised_core.features.codes.tasks import learn
from unsupervised_core.limits import MAX_DIMS


class Autoencoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A network that learns to rebuild its input from a short code, on NumPy and Dask arrays.

    It has one hidden layer of rectified units on each side of a linear code. It is trained in one
    task, on an even sample of at most 500,000 rows and 192 MiB.

    Args:
        n_components: The length of the code.
        hidden_units: The width of the hidden layers. None is 8 times the code, from 64 to 1024.
        max_iter: The most rounds of training. It stops sooner once held-out rows no longer improve.
        random_state: An integer, a `RandomState` or None.

    Attributes:
        validation_errors_: The mean squared error of the held-out rows after each round. The best
            round is kept.
        n_iter_: The number of rounds.
    """

    def __init__(
        self,
        n_components: int = 32,
        *,
        hidden_units: int | None = None,
        max_iter: int = MAX_ROUNDS,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.hidden_units = hidden_units
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train on a sample of the rows of `X`. `y` is ignored."""
        with as_input_error():
            check_scalar(self.max_iter, "max_iter", Integral, min_val=1)
            for name in ("n_components", *["hidden_units"] * (self.hidden_units is not None)):
                check_scalar(getattr(self, name), name, Integral, min_val=1, max_val=MAX_DIMS)
        X = checked_rows(self, X, reset=True, metric="euclidean")
        seed = seed_of(self.random_state)
        fit = partial(
            train_autoencoder,
            dims=self.n_components,
            seed=seed,
            hidden=self.hidden_units,
            rounds=self.max_iter,
        )
        training = learn(X, seed, fit)
        self.codec_ = training.codec
        self.validation_errors_ = np.array(training.errors)
        self.n_iter_ = len(training.errors)
        self._n_features_out = self.n_components
        return self

    def transform(self, X: Any) -> Array:
        """Each row's code, in float32. A Dask array stays lazy."""
        rows = self._rows(X)
        return map_rows(rows, self.codec_.encode, np.empty((0, self._n_features_out), np.float32))

    def inverse_transform(self, X: Any) -> Array:
        """The rows that these codes rebuild."""
        check_is_fitted(self)
        with as_input_error():
            codes = X.rechunk({1: -1}) if dask.is_dask_collection(X) else check_array(X)
        if codes.shape[1] != self._n_features_out:
            raise InputError(f"A code has {self._n_features_out} dimensions, not {codes.shape[1]}.")
        like = np.empty((0, self.n_features_in_), self.codec_.shift.dtype)
        return map_rows(codes.astype(np.float32), self.codec_.decode, like)

    def reconstruction_error(self, X: Any) -> Array:
        """Each row's mean squared difference from what its code rebuilds."""
        rows = self._rows(X)
        return map_rows(rows, self.codec_.errors, np.empty(0, np.float32))

    def score(self, X: Any, y: Any = None) -> float:
        """The negated mean squared error, so that more is better."""
        return -float(self.reconstruction_error(X).mean())

    def _rows(self, X: Any) -> Array:
        check_is_fitted(self)
        return checked_rows(self, X, reset=False, metric="euclidean")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
