"""Pick the members that show what a cluster is: the most typical, and the borderline ones."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.clustering.kernels.centroids import (
    Assignment,
    Centroids,
    in_metric,
    second_nearest,
    squared_lengths,
)
from unsupervised_core.numerics.compiled import kernel
from unsupervised_core.types import Integers, Reals

_PER_CLUSTER = 5  # of each kind, for each cluster
# The least scores are picked. Rows of one `content` hash are copies, which show nothing more.
_EXEMPLAR = np.dtype(
    [
        ("label", "i4"),
        ("score", "f4"),
        ("content", "u8"),
        ("chunk", "i4"),
        ("position", "i4"),
        ("second", "i4"),
    ]
)
Exemplars: TypeAlias = NDArray[Any]  # records of that type, by label and then by score
NONE: Exemplars = np.empty(0, _EXEMPLAR)


def typical(found: Assignment, contents: NDArray[np.uint64], chunk: int, k: int) -> Exemplars:
    """Of each cluster, the rows of a chunk that lie nearest to its centroid."""
    positions = _least(found.labels, found.distances, contents, k, _PER_CLUSTER)
    return keep_best(_picks(found, contents, chunk, positions))


def borderline(
    rows: Reals,
    centroids: Centroids,
    found: Assignment,
    contents: NDArray[np.uint64],
    chunk: int,
    tries: int,
) -> Exemplars:
    """Of each cluster's `tries` farthest rows, those that another centroid most nearly wins."""
    if len(centroids.vectors) == 1:
        return NONE
    positions = _least(found.labels, -found.distances, contents, len(centroids.vectors), tries)
    picks = _picks(found, contents, chunk, positions)
    far, own = in_metric(rows[picks["position"]], centroids.metric), picks["label"]
    picks["second"], squares = second_nearest(far, centroids.vectors, own, centroids.bias)
    margins = squares - squared_lengths(far - centroids.vectors[own])
    if centroids.bias is not None:
        margins += centroids.bias[own] - centroids.bias[picks["second"]]
    picks["score"] = (margins / np.maximum(squares, np.finfo(float).tiny)).clip(0, 1)
    return keep_best(picks)


def keep_best(*parts: Exemplars) -> Exemplars:
    """Keep the best few distinct picks of each cluster. A tie goes to the earlier."""
    picks = np.concatenate(parts)
    order = _by_label(picks["label"], picks["score"])
    order = order[np.sort(np.unique(picks["content"][order], return_index=True)[1])]
    return picks[order[_ranks(picks["label"][order]) < _PER_CLUSTER]]


def _picks(found: Assignment, contents: NDArray[np.uint64], chunk: int, at: Integers) -> Exemplars:
    picks = np.zeros(len(at), _EXEMPLAR)
    picks["label"], picks["score"] = found.labels[at], found.distances[at]
    picks["content"], picks["chunk"], picks["position"] = contents[at], chunk, at
    return picks


@kernel
def _least(
    labels: NDArray[np.int32], scores: Reals, contents: NDArray[np.uint64], k: int, count: int
) -> Integers:
    """The positions of up to `count` distinct rows of each label, the least scores first."""
    best, held = np.full((k, count + 1), -1), np.zeros(k, np.int64)
    for i in range(len(labels)):
        own, at = best[labels[i]], held[labels[i]]
        while at and scores[own[at - 1]] > scores[i]:
            at -= 1
        if at < count and not (at and contents[own[at - 1]] == contents[i]):
            for place in range(held[labels[i]], at, -1):
                own[place] = own[place - 1]
            own[at], own[count], held[labels[i]] = i, -1, min(held[labels[i]] + 1, count)
    return best.ravel()[best.ravel() >= 0]


def _by_label(labels: NDArray[np.int32], scores: Reals) -> Integers:
    bits = np.abs(scores).astype(np.float32).view(np.uint32)  # These sort as the numbers do.
    return np.argsort(labels.astype(np.int64) << 32 | bits, kind="stable")


def _ranks(labels: NDArray[np.int32]) -> Integers:
    """Each label's rank in its run of equal labels."""
    positions = np.arange(len(labels))
    is_first = np.diff(labels, prepend=-1) != 0
    return positions - np.maximum.accumulate(np.where(is_first, positions, 0))
