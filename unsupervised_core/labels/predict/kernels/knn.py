"""k-nearest-neighbour classification and regression, and the labels that their neighbours dispute.

Every function takes the (n, k) targets of each row's nearest labelled neighbours, nearest first.
A class wins by a weighted vote, and a quantity is a weighted mean. The confidence in a class is its
share among ten neighbours whose weights fall steeply with distance, however many of them voted.

Disputed labels are found as in edited nearest neighbours (Wilson, 1972): a class is disputed if
at least three neighbours share another one that clearly outweighs it. A quantity is disputed if it
lies eight median absolute deviations from its neighbours' median.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from unsupervised_core.labels.predict.kernels import ModelOutput
from unsupervised_core.types import Doubles, Floats, Integers

CONFIDENCE_NEIGHBORS = 10  # that judge a prediction or a label, however many vote
_CONFIDENCE_POWER = 6  # A neighbour a tenth farther than the nearest counts about half.
MIN_DISPUTING = 3  # One or two neighbours may be wrong themselves, or merely the nearest there are.
# A class is disputed if a rival has this share of the weight, plus so many times its own share.
_RIVAL_SHARE, _RIVAL_FACTOR = 0.45, 1.75
_MAX_DEVIATIONS = 8  # median absolute deviations; about 5 standard ones


@dataclass(frozen=True)
class VotingRule:
    neighbors: int
    by_distance: bool
    is_classifier: bool

    def predict(self, targets: Doubles, distances: Floats) -> ModelOutput:
        voters = targets[:, : self.neighbors]
        weights = vote_weights(distances[:, : self.neighbors], self.by_distance)
        if not self.is_classifier:
            return ModelOutput.of_quantities(weighted_mean(voters, weights))
        chosen = _vote(voters, weights)
        return ModelOutput(chosen, _support(targets, distances, chosen))


def vote_weights(distances: Floats, by_distance: bool) -> Doubles:
    """Equal weights, or 1 / distance. By distance, a row's exact copies alone decide for it."""
    if not by_distance:
        return np.ones(distances.shape)
    copies = distances == 0
    inverse = 1 / np.where(copies, 1, distances.astype(np.float64))
    return np.where(copies.any(axis=1, keepdims=True), copies, inverse)


def weighted_mean(values: NDArray[Any], weights: Doubles) -> Doubles:
    """Average (n, k) or (n, k, outputs) values over the neighbours."""
    return np.asarray((np.einsum("nk,nk...->n...", weights, values).T / weights.sum(axis=1)).T)


def vote_shares(classes: Integers, weights: Doubles, class_count: int) -> sparse.csr_array:
    """(n, class_count): each class's share of the vote."""
    rows, k = classes.shape
    votes = sparse.csr_array(
        (weights.flatten(), classes.flatten(), np.arange(rows + 1) * k), (rows, class_count)
    )
    votes.sum_duplicates()
    votes.data /= np.repeat(weights.sum(axis=1), np.diff(votes.indptr))
    return votes


def winners(votes: sparse.csr_array) -> Integers:
    """Each row's strongest class; on a tie, the first."""
    starts = votes.indptr[:-1]
    best = np.repeat(np.maximum.reduceat(votes.data, starts), np.diff(votes.indptr))
    leaders = np.flatnonzero(votes.data == best)
    return np.asarray(votes.indices[leaders[np.searchsorted(leaders, starts)]], np.int64)


def disputed_classes(
    own: Doubles, others: Doubles, distances: Floats
) -> tuple[Integers, Doubles, Floats]:
    """The disputed rows, their neighbours' class, and a score up to 1 that is higher if surer."""
    # Copies would silence the other neighbours, and two of them could only blame each other.
    distances = np.maximum(distances, distances[:, MIN_DISPUTING - 1 : MIN_DISPUTING])
    rivals = _vote(others, _steep_weights(distances))
    mine, theirs = (_support(others, distances, it) for it in (own, rivals))
    has_enough = (others == rivals[:, None]).sum(axis=1) >= MIN_DISPUTING
    rows = np.flatnonzero((theirs >= _RIVAL_SHARE + _RIVAL_FACTOR * mine) & has_enough)
    return rows, rivals[rows], (theirs - mine)[rows]


def disputed_quantities(own: Doubles, others: Doubles) -> tuple[Integers, Doubles, Floats]:
    """The disputed rows, their neighbours' median, and a score as for classes."""
    medians = np.median(others, axis=1)
    gaps = np.abs(own - medians)
    # Where most labels equal their neighbours', the median gap is 0 and any other would stand out.
    usual = max(np.median(gaps), np.quantile(gaps, 0.9) / 2.5)
    deviations = np.median(np.abs(others - medians[:, None]), axis=1)
    allowed = _MAX_DEVIATIONS * np.maximum(deviations, usual)
    rows = np.flatnonzero(gaps > allowed)
    return rows, medians[rows], (1 - allowed[rows] / gaps[rows] / 2).astype(np.float32)


def _vote(targets: Doubles, weights: Doubles) -> Doubles:
    classes = targets.astype(np.int64)
    return winners(vote_shares(classes, weights, classes.max() + 1)).astype(np.float64)


def _steep_weights(distances: Floats) -> Doubles:
    """Weights that add up to 1, and fall steeply with the distance."""
    weights = vote_weights(distances, by_distance=True)
    weights = (weights / weights.max(axis=1, keepdims=True)) ** _CONFIDENCE_POWER
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _support(classes: Doubles, distances: Floats, chosen: Doubles) -> Floats:
    """The chosen class's weight among all neighbours. Its share of one vote would always be 1."""
    agreeing = _steep_weights(distances) * (classes == chosen[:, None])
    return np.asarray(np.minimum(agreeing.sum(axis=1), 1), np.float32)
