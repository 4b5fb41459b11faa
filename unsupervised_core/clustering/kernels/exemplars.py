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


def typical(found: Assignment, contents: NDArray[np.uint64], chunk: int) -> Exemplars:
    """Of each cluster, the rows of a chunk that lie nearest to its centroid."""
    return keep_best(_picks(found, contents, chunk))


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
    order = _by_label(found.labels, found.distances)[::-1]
    picks = _picks(found, contents, chunk)[order[_ranks(found.labels[order]) < tries]]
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


def _picks(found: Assignment, contents: NDArray[np.uint64], chunk: int) -> Exemplars:
    picks = np.zeros(len(contents), _EXEMPLAR)
    picks["label"], picks["score"], picks["content"] = found.labels, found.distances, contents
    picks["chunk"], picks["position"] = chunk, np.arange(len(picks))
    return picks


def _by_label(labels: NDArray[np.int32], scores: Reals) -> Integers:
    bits = np.abs(scores).astype(np.float32).view(np.uint32)  # These sort as the numbers do.
    return np.argsort(labels.astype(np.int64) << 32 | bits, kind="stable")


def _ranks(labels: NDArray[np.int32]) -> Integers:
    """Each label's rank in its run of equal labels."""
    positions = np.arange(len(labels))
    is_first = np.diff(labels, prepend=-1) != 0
    return positions - np.maximum.accumulate(np.where(is_first, positions, 0))
