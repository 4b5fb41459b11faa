"""From the labels of each row's nearest neighbours to a prediction. Columns go nearest first."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from unsupervised_core.labels.predict.kernels.prediction import Guess
from unsupervised_core.types import Floats, Integers

JURY = 10  # neighbours that judge a prediction or a label, however many vote
_JURY_POWER = 6  # A neighbour a tenth farther than the nearest counts about half.


@dataclass(frozen=True)
class Poll:
    """How the neighbours decide."""

    neighbors: int
    by_distance: bool
    is_class: bool

    def guess(self, targets: NDArray[np.float64], distances: Floats) -> Guess:
        voters = targets[:, : self.neighbors]
        weights = weigh(distances[:, : self.neighbors], self.by_distance)
        if not self.is_class:
            return Guess.of_quantities(mean(voters, weights))
        chosen = vote(voters, weights)
        return Guess(chosen, support(targets, distances, chosen))


def weigh(distances: Floats, by_distance: bool) -> NDArray[np.float64]:
    """Equal weights, or 1 / distance. Then a row that has copies listens to those alone."""
    if not by_distance:
        return np.ones(distances.shape)
    copies = distances == 0
    inverse = 1 / np.where(copies, 1, distances.astype(np.float64))
    return np.where(copies.any(axis=1, keepdims=True), copies, inverse)


def mean(values: NDArray[Any], weights: NDArray[np.float64]) -> NDArray[np.float64]:
    """Average (n, k) or (n, k, outputs) values over the neighbours."""
    return np.asarray((np.einsum("nk,nk...->n...", weights, values).T / weights.sum(axis=1)).T)


def shares(classes: Integers, weights: NDArray[np.float64], count: int) -> sparse.csr_array:
    """(n, count): each class's share of the vote."""
    rows, k = classes.shape
    votes = sparse.csr_array(
        (weights.flatten(), classes.flatten(), np.arange(rows + 1) * k), (rows, count)
    )
    votes.sum_duplicates()
    votes.data /= np.repeat(weights.sum(axis=1), np.diff(votes.indptr))
    return votes


def winners(votes: sparse.csr_array) -> Integers:
    """Each row's strongest class; of equally strong ones, the first."""
    starts = votes.indptr[:-1]
    best = np.repeat(np.maximum.reduceat(votes.data, starts), np.diff(votes.indptr))
    leaders = np.flatnonzero(votes.data == best)
    return np.asarray(votes.indices[leaders[np.searchsorted(leaders, starts)]], np.int64)


def vote(targets: NDArray[np.float64], weights: NDArray[np.float64]) -> NDArray[np.float64]:
    classes = targets.astype(np.int64)
    return winners(shares(classes, weights, classes.max() + 1)).astype(np.float64)


def jury_weights(distances: Floats) -> NDArray[np.float64]:
    """Weights that add up to 1, and fall steeply with the distance."""
    weights = weigh(distances, by_distance=True)
    weights = (weights / weights.max(axis=1, keepdims=True)) ** _JURY_POWER
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def support(classes: NDArray[Any], distances: Floats, chosen: NDArray[Any]) -> Floats:
    """How much of each row's jury has the chosen class. A lone voter's share would always be 1."""
    agreeing = jury_weights(distances) * (classes == chosen[:, None])
    return np.asarray(np.minimum(agreeing.sum(axis=1), 1), np.float32)
