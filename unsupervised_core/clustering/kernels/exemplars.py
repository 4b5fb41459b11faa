"""The few members that show what a cluster is: the most typical, and the closest calls."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.clustering.kernels.centroids import Assignment, Centroids, in_metric
from unsupervised_core.clustering.kernels.second_nearest import rivals, squared_lengths
from unsupervised_core.types import Integers, Reals

PICKS = 5
# The least scores are picked. Rows of one `content` are copies, which would show nothing more.
PICK = np.dtype(
    [
        ("label", "i4"),
        ("score", "f4"),
        ("content", "u8"),
        ("chunk", "i4"),
        ("place", "i4"),
        ("rival", "i4"),
    ]
)
Picks: TypeAlias = NDArray[Any]  # of PICK, by label and then by score


def typical(found: Assignment, contents: NDArray[np.uint64], chunk: int) -> Picks:
    """Of each cluster, the rows of a chunk that lie nearest to its centroid."""
    return best_picks(_picks(found, contents, chunk))


def borderline(
    rows: Reals,
    centroids: Centroids,
    found: Assignment,
    contents: NDArray[np.uint64],
    chunk: int,
    tries: int,
) -> Picks:
    """Of each cluster's `tries` farthest rows, those that another centroid most nearly wins."""
    if len(centroids.vectors) == 1:
        return np.empty(0, PICK)
    order = _by_label(found.labels, found.distances)[::-1]
    picks = _picks(found, contents, chunk)[order[_ranks(found.labels[order]) < tries]]
    far, own = in_metric(rows[picks["place"]], centroids.metric), picks["label"]
    picks["rival"], squares = rivals(far, centroids.vectors, own, centroids.bias)
    margins = squares - squared_lengths(far - centroids.vectors[own])
    if centroids.bias is not None:
        margins += centroids.bias[own] - centroids.bias[picks["rival"]]
    picks["score"] = (margins / np.maximum(squares, np.finfo(float).tiny)).clip(0, 1)
    return best_picks(picks)


def best_picks(*parts: Picks) -> Picks:
    """Keep the best few distinct picks of each cluster. A tie goes to the earlier."""
    picks = np.concatenate(parts)
    order = _by_label(picks["label"], picks["score"])
    order = order[np.sort(np.unique(picks["content"][order], return_index=True)[1])]
    return picks[order[_ranks(picks["label"][order]) < PICKS]]


def _picks(found: Assignment, contents: NDArray[np.uint64], chunk: int) -> Picks:
    picks = np.zeros(len(contents), PICK)
    picks["label"], picks["score"], picks["content"] = found.labels, found.distances, contents
    picks["chunk"], picks["place"] = chunk, np.arange(len(picks))
    return picks


def _by_label(labels: NDArray[np.int32], scores: Reals) -> Integers:
    bits = np.abs(scores).astype(np.float32).view(np.uint32)  # These sort as the numbers do.
    return np.argsort(labels.astype(np.int64) << 32 | bits, kind="stable")


def _ranks(labels: NDArray[np.int32]) -> Integers:
    """Each label's place in its run of equal labels."""
    places = np.arange(len(labels))
    return places - np.maximum.accumulate(np.where(np.diff(labels, prepend=-1) != 0, places, 0))
