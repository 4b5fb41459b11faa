"""Ridge regression for quantities, and multinomial logistic (softmax) regression for classes.

Ridge regression uses all labels. Each chunk gives its mean and scatter matrix, and those are merged
pairwise (Chan, Golub and LeVeque, 1979). The penalty is the one with the greatest marginal
likelihood (MacKay, 1992), which is next to none for an exactly linear target. Generalised
cross-validation (Golub, Heath and Wahba, 1979) estimates the error.

Softmax regression is fitted by scikit-learn on a weighted sample, and kept as plain arrays.
"""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.labels.predict.kernels import ModelOutput
from unsupervised_core.numerics.threads import spans
from unsupervised_core.types import Doubles, Floats, Integers

# Relative to the mean eigenvalue. The least changes nothing that float32 features can tell apart.
_PENALTIES = np.logspace(-11, 5, 65)
_TILE_ROWS = 4096  # widened to float64 at once
_SOFTMAX_C = 100  # scikit-learn's inverse penalty, for rows whose variances add up to 1
_SOFTMAX_ITERATIONS = 200
_TILE_SCORES = 1 << 21
_FOLDS = 5
_ENOUGH_HELD_OUT = 1000  # After so many labels, more folds would not change the choice of model.


@dataclass(frozen=True)
class Moments:
    """The mean and scatter of the features, with the target as a last column."""

    rows: int
    mean: Doubles  # (d + 1,)
    scatter: Doubles  # (d + 1, d + 1), about the mean, so that an offset costs no precision

    def __sizeof__(self) -> int:
        return self.scatter.nbytes


@dataclass(frozen=True)
class RidgeModel:
    origin: Doubles  # (d,)
    coefficients: Doubles  # (d,)
    intercept: float  # at the origin
    error: float  # the estimated mean squared error on a label that is left out

    def predict(self, rows: Floats) -> ModelOutput:
        tiles = spans(len(rows), _TILE_ROWS)
        parts = [(rows[tile] - self.origin) @ self.coefficients for tile in tiles]
        return ModelOutput.of_quantities(self.intercept + np.concatenate(parts))


def moments_of(rows: Floats, targets: Doubles) -> Moments:
    def of_tile(tile: slice) -> Moments:
        both = np.column_stack([rows[tile], targets[tile]])
        both -= (first := both[0].copy())  # A constant column becomes exactly 0.
        both -= (mean := both.mean(axis=0))
        return Moments(len(both), first + mean, both.T @ both)

    return reduce(merge_moments, map(of_tile, spans(len(rows), _TILE_ROWS)))


def merge_moments(total: Moments, *others: Moments) -> Moments:
    for other in others:
        rows, step = total.rows + other.rows, other.mean - total.mean
        between = np.outer(step, step * (total.rows * other.rows / rows))
        mean = total.mean + step * (other.rows / rows)
        total = Moments(rows, mean, total.scatter + other.scatter + between)
    return total


def fit_ridge(total: Moments) -> RidgeModel:
    """Fit with and without standardising, and keep the likelier model.

    Columns in different units need scaling, and pixels or learned codes don't.
    """
    spreads = np.sqrt(np.diag(total.scatter)[:-1])
    if not (spreads.any() and total.scatter[-1, -1]):
        error = total.scatter[-1, -1] * total.rows / max(1, total.rows - 1) ** 2
        return RidgeModel(total.mean[:-1], np.zeros(len(spreads)), total.mean[-1], error)
    scalings = np.ones(len(spreads)), np.where(spreads > 0, spreads, 1)
    return max((_likeliest_ridge(total, scales) for scales in scalings), key=lambda it: it[0])[1]


def _likeliest_ridge(total: Moments, scales: Doubles) -> tuple[float, RidgeModel]:
    """The greatest log marginal likelihood over the penalties, up to constants, and its model."""
    n, squares = total.rows, total.scatter[-1, -1]
    eigenvalues, axes = np.linalg.eigh(total.scatter[:-1, :-1] / np.outer(scales, scales))
    nonzero = eigenvalues > eigenvalues[-1] * 1e-13  # One-hot columns add up to a constant.
    eigenvalues, axes = eigenvalues[nonzero], axes[:, nonzero]
    products = axes.T @ (total.scatter[:-1, -1] / scales)  # of each axis with the target

    penalties = _PENALTIES[:, None] * eigenvalues.mean()
    solutions = products / (eigenvalues + penalties)  # (penalties, axes)
    penalised = np.maximum(squares - solutions @ products, squares * 1e-13)
    evidence = -(n - 1) * np.log(penalised) - np.log1p(eigenvalues / penalties).sum(axis=1)
    best = int(evidence.argmax())

    penalty, solution, rank = penalties[best], solutions[best], len(eigenvalues)
    # The residual in two parts, since one difference would lose it where the fit is exact.
    unexplained = max(0, squares - (products**2 / eigenvalues).sum()) if rank < n - 1 else 0
    residual = unexplained + ((penalty * solution) ** 2 / eigenvalues).sum()
    freedom = max(0, n - 1 - rank) + (penalty / (eigenvalues + penalty)).sum()
    error = n * residual / freedom**2
    model = RidgeModel(total.mean[:-1], axes @ solution / scales, total.mean[-1], error)
    return float(evidence[best]), model


@dataclass(frozen=True)
class LabelledSample:
    rows: Floats
    targets: Doubles
    weights: Doubles  # how many labels each row represents

    def __getitem__(self, rows: NDArray[np.bool_]) -> LabelledSample:
        return LabelledSample(self.rows[rows], self.targets[rows], self.weights[rows])

    def __sizeof__(self) -> int:
        return self.rows.nbytes


@dataclass(frozen=True)
class SoftmaxModel:
    classes: Doubles  # (c,)
    origin: Floats  # (d,)
    coefficients: Floats  # (d, c)
    intercepts: Floats  # (c,)

    def predict(self, rows: Floats) -> ModelOutput:
        classes, probabilities = self.likeliest(rows, 1)
        return ModelOutput(classes[:, 0], probabilities[:, 0])

    def likeliest(self, rows: Floats, count: int) -> tuple[Doubles, Floats]:
        """Each row's likeliest classes and their probabilities, (n, count), the best first."""
        best, shares = (np.empty((len(rows), count), it) for it in (np.int64, np.float32))
        for tile in spans(len(rows), 1 + _TILE_SCORES // max(self.coefficients.shape)):
            scores = (rows[tile] - self.origin) @ self.coefficients + self.intercepts
            odds = np.exp(scores - scores.max(axis=1, keepdims=True))
            totals = odds.sum(axis=1)
            for rank in range(count):  # Past the last class, the probability is 0.
                best[tile, rank] = found = odds.argmax(axis=1)
                shares[tile, rank] = odds[np.arange(len(odds)), found] / totals
                odds[np.arange(len(odds)), found] = 0
        return self.classes[best], shares


def fit_softmax(sample: LabelledSample) -> SoftmaxModel:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    classes, numbers = np.unique(sample.targets, return_inverse=True)
    origin = sample.rows.mean(axis=0, dtype=np.float64).astype(np.float32)
    coefficients = np.zeros((len(origin), len(classes)), np.float32)
    intercepts = np.zeros(len(classes), np.float32)
    if len(classes) > 1:
        rows = sample.rows - origin
        rows /= (scales := _column_scales(rows))
        model = LogisticRegression(C=_SOFTMAX_C, max_iter=_SOFTMAX_ITERATIONS)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # The last steps change no class.
            warnings.filterwarnings("ignore", "The number of unique classes")
            model.fit(rows, numbers, sample.weights / sample.weights.mean())
        # Of two classes, scikit-learn scores only the second.
        coefficients[:, -len(model.coef_) :] = (model.coef_ / scales).T
        intercepts[-len(model.coef_) :] = model.intercept_
    return SoftmaxModel(classes, origin, coefficients, intercepts)


def cross_validate_softmax(sample: LabelledSample) -> tuple[float, int]:
    """The error rate under stratified k-fold cross-validation, and the labels that were tested."""
    folds = np.argsort(np.argsort(sample.targets, kind="stable")) % _FOLDS
    wrong, weight, tested = 0.0, 0.0, 0
    for fold in range(_FOLDS):
        test = sample[folds == fold]
        predicted = fit_softmax(sample[folds != fold]).predict(test.rows)
        wrong += test.weights[predicted.targets != test.targets].sum()
        weight, tested = weight + test.weights.sum(), tested + len(test.rows)
        if tested >= _ENOUGH_HELD_OUT:
            break
    return wrong / weight, tested


def sampling_rates(class_sizes: Integers, size: int) -> Doubles:
    """The share of each class to draw for about `size` rows. Rare classes are taken whole."""
    rising = np.sort(class_sizes)
    caps = (size - np.cumsum(rising) + rising) / np.arange(len(rising), 0, -1)
    return np.asarray(np.minimum(1, caps.max() / class_sizes))


def _column_scales(centred: Floats) -> Floats:
    """Shrink wide columns to the median one. Narrow ones stay narrow, as most hold only noise."""
    spreads = np.sqrt(np.einsum("ij,ij->j", centred, centred, dtype=np.float64) / len(centred))
    if not spreads.any():
        return np.ones(len(spreads), np.float32)
    scales = np.maximum(spreads, np.median(spreads[spreads > 0]))
    return np.asarray(scales * np.linalg.norm(spreads / scales), np.float32)
