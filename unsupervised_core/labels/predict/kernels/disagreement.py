"""Which labels disagree with those of their nearest labelled neighbours."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.labels.predict.kernels import voting
from unsupervised_core.types import Floats, Integers

# A class is in doubt if another has this share of the jury, plus so many times its own share.
_UNITED, _OUTWEIGHED = 0.45, 1.75
_WITNESSES = 3  # One or two neighbours may be wrong themselves, or merely the nearest there are.
_DEVIATIONS = 8  # median deviations; about 5 standard ones


@dataclass(frozen=True)
class Dissent:
    rows: Integers
    suggestions: NDArray[np.float64]
    scores: Floats  # up to 1; the higher, the likelier the label is wrong


def among_classes(
    own: NDArray[np.float64], others: NDArray[np.float64], distances: Floats
) -> Dissent:
    # Copies would silence the rest of the jury, and two of them could only blame each other.
    distances = np.maximum(distances, distances[:, _WITNESSES - 1 : _WITNESSES])
    weights = voting.jury_weights(distances)
    rivals = voting.vote(others, weights)
    mine, theirs = (voting.support(others, distances, it) for it in (own, rivals))
    witnesses = (others == rivals[:, None]).sum(axis=1)
    rows = np.flatnonzero((theirs >= _UNITED + _OUTWEIGHED * mine) & (witnesses >= _WITNESSES))
    return Dissent(rows, rivals[rows], (theirs - mine)[rows])


def among_quantities(own: NDArray[np.float64], others: NDArray[np.float64]) -> Dissent:
    """A quantity is in doubt if it lies far out beside its neighbours' spread and the usual gap."""
    middle = np.median(others, axis=1)
    gaps = np.abs(own - middle)
    # Where most labels equal their neighbours', the median gap is 0 and any other would stand out.
    usual = max(np.median(gaps), np.quantile(gaps, 0.9) / 2.5)
    allowed = _DEVIATIONS * np.maximum(np.median(np.abs(others - middle[:, None]), axis=1), usual)
    rows = np.flatnonzero(gaps > allowed)
    return Dissent(rows, middle[rows], (1 - allowed[rows] / gaps[rows] / 2).astype(np.float32))


def can_judge(neighbors: int) -> bool:
    return neighbors >= _WITNESSES
