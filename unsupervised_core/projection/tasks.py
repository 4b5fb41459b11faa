"""Lay out vectors that one task holds: find their neighbours, then draw a map or extend one."""

from dataclasses import dataclass

import numpy as np

from unsupervised_core.neighbors.tasks.in_memory import HeldIndex
from unsupervised_core.projection.kernels.affinities import as_matrix, weights_of
from unsupervised_core.projection.kernels.placement import place
from unsupervised_core.projection.kernels.tsne import draw
from unsupervised_core.types import Floats, Integers, Metric

# With 10 neighbours a map is as trustworthy, but its clusters fall into crumbs.
DRAWING_NEIGHBORS = 30
PLACING_NEIGHBORS = 15  # also for a small map, where 30 would reach into other groups
SMALL = 300
RECALL = 0.95
AXES = ("x", "y", "z")
SHOWN_NEIGHBORS = 10


@dataclass(frozen=True)
class Drawing:
    points: Floats  # (n, dims)
    neighbors: Integers  # (n, k) rows with other vectors than the row's own, nearest first
    distances: Floats  # (n, k)


def lay_out(vectors: Floats, metric: Metric, known: Floats, seed: int) -> Drawing:
    """Give a position to each row for which the (n, dims) array `known` has NaN.

    Equal vectors share one, and count once, so that a heap of copies cannot crowd out the rest.
    """
    old = ~np.isnan(known[:, 0])
    firsts, twins = _distinct(vectors, np.argsort(~old, kind="stable"))
    if len(firsts) == 1:
        points = np.nan_to_num(known[firsts])[twins]
        none = np.empty((len(vectors), 0))
        return Drawing(points, none.astype(np.int64), none.astype(np.float32))

    vectors = vectors[firsts]
    k = PLACING_NEIGHBORS if old.any() or len(vectors) < SMALL else DRAWING_NEIGHBORS
    distances, neighbors = HeldIndex.of(vectors, metric, k, RECALL, seed).neighbors_of_rows(k)
    weights = weights_of(distances.astype(np.float64) ** (1 if metric == "cosine" else 2))
    if metric == "cosine":
        vectors /= np.sqrt(np.einsum("nd,nd->n", vectors, vectors, dtype=np.float64))[:, None]
    vectors -= vectors.mean(axis=0, dtype=np.float64)
    if old.any():
        found = place(vectors, neighbors, weights, known[firsts].astype(np.float64), seed)
    else:
        found = draw(vectors, as_matrix(neighbors, weights), known.shape[1], seed)
    points = np.where(old[:, None], known, found[twins].astype(np.float32))
    return Drawing(points, firsts[neighbors][twins], distances[twins])


def _distinct(vectors: Floats, order: Integers) -> tuple[Integers, Integers]:
    """The first row of each vector in this order, and for every row the number of its vector."""
    seen: dict[bytes, int] = {}
    twins = np.empty(len(vectors), np.int64)
    twins[order] = [seen.setdefault(vectors[row].tobytes(), len(seen)) for row in order]
    return order[np.unique(twins[order], return_index=True)[1]], twins
