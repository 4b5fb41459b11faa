"""Softmax regression, fitted by scikit-learn and kept as arrays."""

from __future__ import annotations

import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.labels.predict.kernels.prediction import Guess
from unsupervised_core.numerics.threads import spans
from unsupervised_core.types import Floats, Integers

_LOOSENESS = 100  # scikit-learn's C, for rows whose variances add up to 1
_STEPS = 200
_TILE = 1 << 21  # scores at once
_FOLDS = 5
_TRIED = 1000  # Once so many labels have been held out, more folds would not change the choice.


@dataclass(frozen=True)
class Sample:
    rows: Floats
    targets: NDArray[np.float64]
    weights: NDArray[np.float64]  # the labels that each row stands for

    def __getitem__(self, rows: NDArray[np.bool_]) -> Sample:
        return Sample(self.rows[rows], self.targets[rows], self.weights[rows])

    def __sizeof__(self) -> int:
        return self.rows.nbytes


@dataclass(frozen=True)
class Softmax:
    classes: NDArray[np.float64]  # (c,)
    origin: Floats  # (d,)
    slopes: Floats  # (d, c)
    levels: Floats  # (c,)

    def guess(self, rows: Floats) -> Guess:
        best, confidence = np.empty(len(rows), np.int64), np.empty(len(rows), np.float32)
        for tile in spans(len(rows), 1 + _TILE // max(self.slopes.shape)):
            scores = (rows[tile] - self.origin) @ self.slopes + self.levels
            best[tile] = scores.argmax(axis=1)
            confidence[tile] = 1 / np.exp(scores - scores.max(axis=1, keepdims=True)).sum(axis=1)
        return Guess(self.classes[best], confidence)


def fit(sample: Sample) -> Softmax:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    classes, numbers = np.unique(sample.targets, return_inverse=True)
    origin = sample.rows.mean(axis=0, dtype=np.float64).astype(np.float32)
    slopes = np.zeros((len(origin), len(classes)), np.float32)
    levels = np.zeros(len(classes), np.float32)
    if len(classes) > 1:
        rows = sample.rows - origin
        rows /= (scales := _scales(rows))
        model = LogisticRegression(C=_LOOSENESS, max_iter=_STEPS)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # The last steps change no class.
            warnings.filterwarnings("ignore", "The number of unique classes")
            model.fit(rows, numbers, sample.weights / sample.weights.mean())
        # Of two classes, scikit-learn scores only the second.
        slopes[:, -len(model.coef_) :] = (model.coef_ / scales).T
        levels[-len(model.coef_) :] = model.intercept_
    return Softmax(classes, origin, slopes, levels)


def held_out_error(sample: Sample) -> tuple[float, int]:
    """The share of labels that a model fitted without them gets wrong, and how many were tried."""
    # Dealt out class by class, so that each fold leaves most of a class to learn from.
    folds = np.argsort(np.argsort(sample.targets, kind="stable")) % _FOLDS
    wrong, weight, tried = 0.0, 0.0, 0
    for fold in range(_FOLDS):
        test = sample[folds == fold]
        guess = fit(sample[folds != fold]).guess(test.rows)
        wrong += test.weights[guess.targets != test.targets].sum()
        weight, tried = weight + test.weights.sum(), tried + len(test.rows)
        if tried >= _TRIED:
            break
    return wrong / weight, tried


def rates(counts: Integers, size: int) -> NDArray[np.float64]:
    """The share of each class to draw for about `size` rows. Rare classes are taken whole."""
    rising = np.sort(counts)
    caps = (size - np.cumsum(rising) + rising) / np.arange(len(rising), 0, -1)
    return np.asarray(np.minimum(1, caps.max() / counts))


def _scales(centred: Floats) -> Floats:
    """Wide columns shrink to the median one. Narrow ones stay narrow: most hold only noise."""
    spreads = np.sqrt(np.einsum("ij,ij->j", centred, centred, dtype=np.float64) / len(centred))
    if not spreads.any():
        return np.ones(len(spreads), np.float32)
    scales = np.maximum(spreads, np.median(spreads[spreads > 0]))
    return np.asarray(scales * np.linalg.norm(spreads / scales), np.float32)
