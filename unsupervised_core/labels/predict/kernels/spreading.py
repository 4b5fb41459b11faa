"""Let labels flow along the neighbour graph. An item keeps only its few strongest classes.

In each sweep an unlabelled item takes the weighted mean of its neighbours' scores, and a labelled
one keeps its own (Zhu and Ghahramani, 2002). The sweeps stop long before the scores settle: with
few labels, settled scores are the same everywhere.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from unsupervised_core.labels.predict.kernels.prediction import Guess
from unsupervised_core.numerics.compiled import kernel
from unsupervised_core.types import Floats, Integers

KEPT = 4  # classes an item; keeping all of them gains less than 0.1 points of accuracy
# The farthest neighbour counts e⁻⁴ times as much as a copy. Equal weights lose up to 4 points
# where classes differ in size.
_SHARPNESS = 4
_FAINTEST = 1e-30  # Below it, float32 turns slow and then runs out.
# A class with many labels drowns its neighbours, so each is weighed against its whole score. This
# goes half of the way to the class sizes that the labels show, after so many more for each class.
_EVEN_LABELS = 10
# An item whose scores add up to this share of the mean has its confidence halved: far from every
# label, the strongest class may be the only one that arrived.
_FAINT_SHARE = 0.05


@dataclass(frozen=True)
class Scores:
    """Each item's strongest classes, strongest first. A score of 0 marks an empty place."""

    classes: NDArray[np.int32]  # (n, KEPT)
    values: Floats  # (n, KEPT); they shrink with every step from a label

    @classmethod
    def blank(cls, items: int) -> Scores:
        return cls(np.zeros((items, KEPT), np.int32), np.zeros((items, KEPT), np.float32))

    def __getitem__(self, items: Integers | slice) -> Scores:
        return Scores(self.classes[items], self.values[items])

    def __setitem__(self, items: Integers | slice, scores: Scores) -> None:
        self.classes[items], self.values[items] = scores.classes, scores.values

    def mass(self, classes: int) -> NDArray[np.float64]:
        """Each class's whole score."""
        return np.bincount(self.classes.ravel(), self.values.ravel(), classes).astype(np.float64)


@dataclass(frozen=True)
class Classes:
    """Turns class numbers into scores, and back."""

    counts: Integers  # of labels

    def __len__(self) -> int:
        return len(self.counts)

    def scores(self, targets: NDArray[np.float64]) -> Scores:
        scores = Scores.blank(len(targets))
        scores.classes[:, 0], scores.values[:, 0] = targets, 1
        return scores

    def read(self, scores: Scores, mean: NDArray[np.float64]) -> Guess:
        """`mean` is each class's score, averaged over all items."""
        expected = (self.counts + _EVEN_LABELS) / (self.counts + _EVEN_LABELS).sum()
        gains = np.sqrt(expected * mean.sum() / np.maximum(mean, _FAINTEST))
        values = scores.values * gains[scores.classes]
        best = np.take_along_axis(scores.classes, values.argmax(axis=1)[:, None], axis=1)
        confidence = values.max(axis=1) / (values.sum(axis=1) + _FAINT_SHARE * mean.sum())
        return Guess(best[:, 0].astype(np.float64), confidence.astype(np.float32))


@dataclass(frozen=True)
class Range:
    """A quantity spreads as a blend of two classes: the least label and the greatest."""

    low: float
    high: float

    def __len__(self) -> int:
        return 2

    def scores(self, targets: NDArray[np.float64]) -> Scores:
        shares = (targets - self.low) / (self.high - self.low or 1)
        scores, upper = Scores.blank(len(targets)), shares > 0.5
        scores.classes[:, 0], scores.classes[:, 1] = upper, ~upper
        scores.values[:, 0] = np.maximum(shares, 1 - shares)
        scores.values[:, 1] = np.minimum(shares, 1 - shares)
        return scores

    def read(self, scores: Scores, mean: NDArray[np.float64]) -> Guess:
        values = scores.values.astype(np.float64)
        shares = (values * scores.classes).sum(axis=1) / values.sum(axis=1)
        return Guess.of_quantities(self.low + shares * (self.high - self.low))


def closeness(distances: Floats) -> Floats:
    """(n, k) weights for each item's Euclidean distances, measured against its farthest."""
    farthest = distances[:, -1:]
    ratios = np.divide(distances, farthest, out=np.zeros_like(distances), where=farthest > 0)
    return np.exp(-_SHARPNESS * np.nan_to_num(ratios, nan=1) ** 2)


def steps(
    rows: Integers, columns: Integers, weights: Floats, shape: tuple[int, int]
) -> sparse.csr_array:
    """The links as a matrix whose rows add up to 1. A link that is listed twice counts twice."""
    links = sparse.csr_array((weights, (rows.astype(np.int32), columns.astype(np.int32))), shape)
    links.data /= np.repeat(links.sum(axis=1), np.diff(links.indptr))
    return links


def sweep(links: sparse.csr_array, free: Integers, scores: Scores, times: int) -> Scores:
    """Update the items `free`. All others keep their scores."""
    now, then = (Scores(scores.classes.copy(), scores.values.copy()) for _ in range(2))
    totals = np.zeros(scores.classes.max(initial=0) + 1, np.float32)
    for _ in range(times):
        now, then = then, now
        graph = links.indptr, links.indices, links.data
        _sweep(*graph, free, then.classes, then.values, now.classes, now.values, totals)
    return now


@kernel
def _sweep(
    starts: Integers,
    others: Integers,
    weights: Floats,
    free: Integers,
    old_classes: NDArray[np.int32],
    old_values: Floats,
    classes: NDArray[np.int32],
    values: Floats,
    totals: Floats,
) -> None:
    met = np.empty(len(totals), np.int32)
    for item in free:
        count = 0
        for link in range(starts[item], starts[item + 1]):
            other = others[link]
            for place in range(KEPT):
                share = weights[link] * old_values[other, place]
                if share < _FAINTEST:
                    break
                label = old_classes[other, place]
                if totals[label] == 0:
                    met[count] = label
                    count += 1
                totals[label] += share
        values[item] = 0
        for label in met[:count]:
            total, place = totals[label], KEPT
            totals[label] = 0
            while place and values[item, place - 1] < total:
                place -= 1
                if place < KEPT - 1:
                    values[item, place + 1] = values[item, place]
                    classes[item, place + 1] = classes[item, place]
            if place < KEPT:
                values[item, place], classes[item, place] = total, label
