"""Linear regression from sums over chunks, with as much ridge as the labels call for."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.labels.predict.kernels.prediction import Guess
from unsupervised_core.numerics.threads import spans
from unsupervised_core.types import Floats

# Relative to the mean eigenvalue. The least changes nothing that float32 features can tell apart.
_RIDGES = np.logspace(-11, 5, 65)
_TILE = 4096  # rows widened to float64 at once


@dataclass(frozen=True)
class Moments:
    """Of the features, and the target as a last column. Centred, so that no offset blurs them."""

    rows: int
    mean: NDArray[np.float64]  # (d + 1,)
    scatter: NDArray[np.float64]  # (d + 1, d + 1)

    def __add__(self, other: Moments) -> Moments:
        rows, step = self.rows + other.rows, other.mean - self.mean
        between = np.outer(step, step * (self.rows * other.rows / rows))
        mean = self.mean + step * (other.rows / rows)
        return Moments(rows, mean, self.scatter + other.scatter + between)

    def __sizeof__(self) -> int:
        return self.scatter.nbytes


@dataclass(frozen=True)
class Line:
    origin: NDArray[np.float64]  # (d,)
    slopes: NDArray[np.float64]  # (d,)
    level: float  # at the origin
    error: float  # the mean squared error on a label left out, by generalised cross-validation

    def guess(self, rows: Floats) -> Guess:
        parts = [(rows[tile] - self.origin) @ self.slopes for tile in spans(len(rows), _TILE)]
        return Guess.of_quantities(self.level + np.concatenate(parts))


def moments(rows: Floats, targets: NDArray[np.float64]) -> Moments:
    def of(tile: slice) -> Moments:
        both = np.column_stack([rows[tile], targets[tile]])
        both -= (first := both[0].copy())  # A constant column becomes exactly 0.
        both -= (mean := both.mean(axis=0))
        return Moments(len(both), first + mean, both.T @ both)

    return reduce(Moments.__add__, map(of, spans(len(rows), _TILE)))


def merge(*parts: Moments) -> Moments:
    return reduce(Moments.__add__, parts)


def fit(total: Moments) -> Line:
    """The likeliest line. Columns in different units want scaling, and pixels or codes don't."""
    spreads = np.sqrt(np.diag(total.scatter)[:-1])
    if not (spreads.any() and total.scatter[-1, -1]):
        error = total.scatter[-1, -1] * total.rows / max(1, total.rows - 1) ** 2
        return Line(total.mean[:-1], np.zeros(len(spreads)), total.mean[-1], error)
    scalings = np.ones(len(spreads)), np.where(spreads > 0, spreads, 1)
    return max((_ridge(total, scales) for scales in scalings), key=lambda it: it[0])[1]


def _ridge(total: Moments, scales: NDArray[np.float64]) -> tuple[float, Line]:
    """The ridge with the greatest marginal likelihood, which is next to none for an exact line."""
    n, squares = total.rows, total.scatter[-1, -1]
    strengths, axes = np.linalg.eigh(total.scatter[:-1, :-1] / np.outer(scales, scales))
    real = strengths > strengths[-1] * 1e-13  # The columns of a category add up to a constant.
    strengths, axes = strengths[real], axes[:, real]
    pulls = axes.T @ (total.scatter[:-1, -1] / scales)

    ridges = _RIDGES[:, None] * strengths.mean()
    steps = pulls / (strengths + ridges)  # (ridges, axes)
    penalised = np.maximum(squares - steps @ pulls, squares * 1e-13)
    evidence = -(n - 1) * np.log(penalised) - np.log1p(strengths / ridges).sum(axis=1)
    best = int(evidence.argmax())

    ridge, step = ridges[best], steps[best]
    # The residual in two parts, since a difference would lose it where the line meets every label.
    beyond = max(0, squares - (pulls**2 / strengths).sum()) if len(strengths) < n - 1 else 0
    residual = beyond + ((ridge * step) ** 2 / strengths).sum()
    freedom = max(0, n - 1 - len(strengths)) + (ridge / (strengths + ridge)).sum()
    line = Line(total.mean[:-1], axes @ step / scales, total.mean[-1], n * residual / freedom**2)
    return float(evidence[best]), line
