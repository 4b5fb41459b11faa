"""Label propagation over the k-NN graph (Zhu and Ghahramani, 2002), with sparse scores.

In each sweep an unlabelled item takes the weighted mean of its neighbours' class scores, and a
labelled item keeps its own. An item stores only its four strongest classes, so memory does not grow
with the number of classes. The sweeps stop long before the scores converge: with few labels, the
converged scores are the same everywhere.

A classifier may give each item a prior. That is one more neighbour, whose scores never change: the
dongle node of Zhu, Ghahramani and Lafferty (2003).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from unsupervised_core.labels.predict.kernels import ModelOutput
from unsupervised_core.labels.predict.kernels.regression import SoftmaxModel
from unsupervised_core.numerics.compiled import kernel
from unsupervised_core.types import Doubles, Floats, Integers

SWEEPS = 32  # From 20 to 60, the accuracy hardly changes.
KEPT_CLASSES = 4  # per item; keeping all of them gains less than 0.1 points of accuracy
# The farthest neighbour counts e⁻⁴ times as much as a copy. Equal weights lose up to 4 points
# where classes differ in size.
_LINK_DECAY = 4
_MIN_SCORE = 1e-30  # Below it, float32 turns slow and then underflows.
# A class with many labels drowns its neighbours. So class mass normalisation moves each class's
# total score half of the way to its share of the labels, after adding so many to every class.
_PRIOR_LABELS = 10
# An item whose scores add up to this share of the mean has its confidence halved: far from every
# label, the strongest class may be the only one that arrived.
_FAINT_SHARE = 0.05
# Every item has a prior and few have a label, so a label must be this much stronger to travel.
LABEL_OVER_PRIOR = 8


@dataclass(frozen=True)
class ClassScores:
    """Each item's strongest classes, strongest first. A score of 0 marks an empty slot."""

    classes: NDArray[np.int32]  # (n, KEPT_CLASSES)
    values: Floats  # (n, KEPT_CLASSES); they shrink with every step from a label

    @classmethod
    def blank(cls, items: int) -> ClassScores:
        return cls(
            np.zeros((items, KEPT_CLASSES), np.int32), np.zeros((items, KEPT_CLASSES), np.float32)
        )

    @classmethod
    def ranked(cls, classes: NDArray[np.int32], values: Floats) -> ClassScores:
        order = np.argsort(-values, axis=1, kind="stable")
        return cls(np.take_along_axis(classes, order, 1), np.take_along_axis(values, order, 1))

    def __getitem__(self, items: Integers | slice) -> ClassScores:
        return ClassScores(self.classes[items], self.values[items])

    def __setitem__(self, items: Integers | slice, scores: ClassScores) -> None:
        self.classes[items], self.values[items] = scores.classes, scores.values

    def mass(self, classes: int) -> Doubles:
        """Each class's total score."""
        return np.bincount(self.classes.ravel(), self.values.ravel(), classes).astype(np.float64)


@dataclass(frozen=True)
class ClassCoding:
    """Turns class numbers into scores, and scores into predictions."""

    counts: Integers  # the labels of each class

    def __len__(self) -> int:
        return len(self.counts)

    def encode(self, targets: Doubles) -> ClassScores:
        scores = ClassScores.blank(len(targets))
        scores.classes[:, 0], scores.values[:, 0] = targets, 1
        return scores

    def probabilities(self, scores: ClassScores, mean: Doubles) -> ClassScores:
        """`mean` is each class's score over all items. A faint item's add up to less than 1."""
        expected = (self.counts + _PRIOR_LABELS) / (self.counts + _PRIOR_LABELS).sum()
        gains = np.sqrt(expected * mean.sum() / np.maximum(mean, _MIN_SCORE))
        values = scores.values * gains[scores.classes]
        values /= values.sum(axis=1, keepdims=True) + _FAINT_SHARE * mean.sum()
        return ClassScores.ranked(scores.classes, values.astype(np.float32))

    def decode(self, scores: ClassScores, mean: Doubles | None) -> ModelOutput:
        """Without a `mean`, the scores are probabilities already."""
        scores = scores if mean is None else self.probabilities(scores, mean)
        return ModelOutput(scores.classes[:, 0].astype(float), scores.values[:, 0].clip(max=1))


@dataclass(frozen=True)
class QuantityCoding:
    """A quantity spreads as a blend of two classes: the least label and the greatest."""

    low: float
    high: float

    def __len__(self) -> int:
        return 2

    def encode(self, targets: Doubles) -> ClassScores:
        shares = (targets - self.low) / (self.high - self.low or 1)
        scores, upper = ClassScores.blank(len(targets)), shares > 0.5
        scores.classes[:, 0], scores.classes[:, 1] = upper, ~upper
        scores.values[:, 0] = np.maximum(shares, 1 - shares)
        scores.values[:, 1] = np.minimum(shares, 1 - shares)
        return scores

    def decode(self, scores: ClassScores, mean: Doubles | None) -> ModelOutput:
        values = scores.values.astype(np.float64)
        shares = (values * scores.classes).sum(axis=1) / values.sum(axis=1)
        return ModelOutput.of_quantities(self.low + shares * (self.high - self.low))


Coding = ClassCoding | QuantityCoding


@dataclass(frozen=True)
class Classifier:
    """A model of the vectors, whose probabilities join the propagation."""

    model: SoftmaxModel
    # Of its prior beside an item's neighbours, from 0 to 1. A self-trained model gives no prior.
    prior_weight: float = 0

    def scores(self, rows: Floats) -> ClassScores:
        classes, values = self.model.likeliest(rows, KEPT_CLASSES)
        return ClassScores(classes.astype(np.int32), values)


def link_weights(distances: Floats) -> Floats:
    """(n, k) Gaussian weights of Euclidean distances, scaled by each item's farthest neighbour."""
    farthest = distances[:, -1:]
    ratios = np.divide(distances, farthest, out=np.zeros_like(distances), where=farthest > 0)
    return np.exp(-_LINK_DECAY * np.nan_to_num(ratios, nan=1) ** 2)


def transition_matrix(
    rows: Integers, columns: Integers, weights: Floats, shape: tuple[int, int]
) -> sparse.csr_array:
    """The links as a matrix whose rows add up to 1. A link that is listed twice counts twice."""
    links = sparse.csr_array((weights, (rows.astype(np.int32), columns.astype(np.int32))), shape)
    links.data /= np.repeat(links.sum(axis=1), np.diff(links.indptr))
    return links


def with_priors(
    links: sparse.csr_array, scores: ClassScores, priors: ClassScores, weight: float
) -> tuple[sparse.csr_array, ClassScores]:
    """Add a node for each row's prior, with this share of the weight of the row's links."""
    own = sparse.eye_array(len(priors.values), dtype=np.float32, format="csr")
    links = sparse.hstack([links * (1 - weight), own * weight], "csr", np.float32)
    classes = np.vstack([scores.classes, priors.classes])
    return links, ClassScores(classes, np.vstack([scores.values, priors.values]))


def sweep(
    links: sparse.csr_array, unlabelled: Integers, scores: ClassScores, times: int
) -> ClassScores:
    """Update the `unlabelled` items so many times. All others keep their scores."""
    current, previous = (ClassScores(scores.classes.copy(), scores.values.copy()) for _ in range(2))
    totals = np.zeros(scores.classes.max(initial=0) + 1, np.float32)
    for _ in range(times):
        current, previous = previous, current
        old, new = (previous.classes, previous.values), (current.classes, current.values)
        _sweep(links.indptr, links.indices, links.data, unlabelled, *old, *new, totals)
    return current


@kernel
def _sweep(
    indptr: Integers,
    indices: Integers,
    weights: Floats,
    unlabelled: Integers,
    old_classes: NDArray[np.int32],
    old_values: Floats,
    classes: NDArray[np.int32],
    values: Floats,
    totals: Floats,
) -> None:
    seen = np.empty(len(totals), np.int32)
    for item in unlabelled:
        count = 0
        for link in range(indptr[item], indptr[item + 1]):
            other = indices[link]
            for slot in range(KEPT_CLASSES):
                share = weights[link] * old_values[other, slot]
                if share < _MIN_SCORE:
                    break
                label = old_classes[other, slot]
                if totals[label] == 0:
                    seen[count] = label
                    count += 1
                totals[label] += share
        values[item] = 0
        for label in seen[:count]:
            total, slot = totals[label], KEPT_CLASSES
            totals[label] = 0
            while slot and values[item, slot - 1] < total:
                slot -= 1
                if slot < KEPT_CLASSES - 1:
                    values[item, slot + 1] = values[item, slot]
                    classes[item, slot + 1] = classes[item, slot]
            if slot < KEPT_CLASSES:
                values[item, slot], classes[item, slot] = total, label
