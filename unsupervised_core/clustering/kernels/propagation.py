"""Propagate vectors and labels over the k-NN graph, made undirected.

A row is linked to itself, to the rows that it lists and to those that list it, so two rows that
list each other are linked twice.
"""

from math import isqrt
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.numerics.compiled import kernel
from unsupervised_core.types import Floats, Integers

Numbers: TypeAlias = NDArray[np.int32]

_NEIGHBORS = 10  # of each row
_SMOOTHING_STEPS, _VOTES = 16, 4  # Further steps change little.
# The votes of a neighbour that shared the row's cluster in the last run. Border regions would
# otherwise change sides with every few rows that arrive.
_LASTING_VOTES = 3


class Graph(NamedTuple):
    """The links of row i are `links[starts[i] : starts[i + 1]]`."""

    starts: Integers
    links: Numbers

    @classmethod
    def of(cls, neighbors: NDArray[np.integer]) -> Self:
        """From (n, k) lists of row numbers. A number from n on is a row whose list is unknown."""
        return cls(*_undirected(np.ascontiguousarray(neighbors, np.int32)))


def list_length(rows: int) -> int:
    """How many neighbours of each row count. More would reach across the clusters of few rows."""
    return min(_NEIGHBORS, max(isqrt(rows) - 1, 1))


def smooth(rows: Floats, graph: Graph) -> Floats:
    """Replace each row by the mean over its links, several times: a low-pass graph filter."""
    for _ in range(_SMOOTHING_STEPS):
        rows = _mean_over_links(rows, *graph)
    return rows


def vote(labels: NDArray[np.integer], old: NDArray[np.integer], graph: Graph) -> Numbers:
    """Give each row the commonest label among its links, several times (label propagation).

    `old` has each row's cluster in the last run, or a negative number. Rows without a list of their
    own keep their labels, and so does a row in a tie.
    """
    labels, old = np.array(labels, np.int32), np.array(old, np.int64)
    for _ in range(_VOTES):
        labels = _commonest(labels, old, *graph, np.zeros(labels.max() + 1, np.int32))
    return labels


@kernel
def _undirected(neighbors: Numbers) -> tuple[Integers, Numbers]:
    count, width = neighbors.shape
    starts = np.zeros(count + 1, np.int64)
    for i in range(count):
        for j in neighbors[i]:
            if j < count:
                starts[j + 1] += 1
    ends = np.empty(count, np.int64)
    for i in range(count):
        ends[i] = starts[i] + width + 1
        starts[i + 1] += ends[i]
    links = np.empty(starts[count], np.int32)
    for i in range(count):
        links[starts[i]] = i
        for rank in range(width):
            links[starts[i] + 1 + rank] = j = neighbors[i, rank]
            if j < count:
                links[ends[j]] = i
                ends[j] += 1
    return starts, links


@kernel
def _mean_over_links(rows: Floats, starts: Integers, links: Numbers) -> Floats:
    means = np.zeros(rows.shape, np.float32)
    for i in range(len(rows)):
        mean, weight = means[i], np.float32(1 / (starts[i + 1] - starts[i]))
        for at in range(starts[i], starts[i + 1]):
            row = rows[links[at]]
            for j in range(len(row)):
                mean[j] += weight * row[j]
    return means


@kernel
def _commonest(
    labels: Numbers, old: Integers, starts: Integers, links: Numbers, votes: Numbers
) -> Numbers:
    winners = labels.copy()
    for i in range(len(starts) - 1):
        others = 0
        for at in range(starts[i], starts[i + 1]):
            others += labels[links[at]] != labels[i]
        if not others:
            continue
        for j in links[starts[i] : starts[i + 1]]:
            votes[labels[j]] += _LASTING_VOTES if old[i] >= 0 and old[j] == old[i] else 1
        most = 0
        for j in links[starts[i] : starts[i + 1]]:  # The first link is to the row itself.
            if votes[labels[j]] > most:
                most, winners[i] = votes[labels[j]], labels[j]
            votes[labels[j]] = 0
    return winners
