"""How much one item's label would tell about the other items, at two scales.

Nearby, it is how much of the label would flow to each along the neighbour graph, which follows the
shape of the data. From afar, it is a Gaussian of the distance to a landmark, which stands for the
items around it. That one sees which parts of the data have no label yet.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from unsupervised_core.clustering.kernels.kmeans import Drafts
from unsupervised_core.duplicates.kernels import squared_lengths
from unsupervised_core.numerics.compiled import kernel
from unsupervised_core.numerics.threads import spans
from unsupervised_core.types import Floats, Integers

NEIGHBORS = 20  # With 10, a label reaches too few items where labels are scarce.
_ONWARD = 0.9  # the share that flows on at each step, so a label reaches about ten steps far
_TRICKLE = 1e-3  # Less is not passed on. That leaves most items with about 200 that they reach.
_MOST_REACHED, _MOST_ENTRIES = 256, 2**23  # for one item, and for all: 64 MiB
_SHARPNESS = 2  # A link as long as its ends' farthest counts e⁻² times as much as one of length 0.
_LANDMARKS = 256
_WIDTH = 2  # of the Gaussian, in median squared distances. From 0.5 up it hardly matters.
# The Gaussian's height. Enough to find a group that has no label; more would overrule the graph.
_HEIGHT = 0.1
_BLOCK = 1024  # rows that are held in float64 at once


@dataclass(frozen=True)
class Influence:
    reached: NDArray[np.int32]  # (n, m) the items that each one reaches
    near: Floats  # (n, m) how strongly; 0 marks an empty place
    far: Floats  # (n, landmarks)
    homes: Integers  # (n,) the landmark that stands for each item


def influence_of(points: Floats, lengths: Floats, neighbors: Integers, seed: int) -> Influence:
    """For two or more points, with (n, k) Euclidean distances to their neighbours."""
    links = links_between(lengths, neighbors)
    shape = len(points), min(_MOST_REACHED, _MOST_ENTRIES // len(points), len(points))
    reached, flows = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
    _flow(links.indptr, links.indices, links.data, reached, flows)
    # What decides a class is whose flow is strongest, so a weak one is worth more than its amount.
    return Influence(reached, np.sqrt(flows, out=flows), *_from_afar(points, seed))


def links_between(lengths: Floats, neighbors: Integers) -> sparse.csr_array:
    """The symmetric, normalised graph. Each link is measured against the spacing at its ends."""
    items, k = neighbors.shape
    wide = lengths.astype(np.float64)
    spacing = wide[:, -1:] * wide[neighbors, -1]
    ratios = np.divide(wide**2, spacing, out=np.where(wide > 0, np.inf, 0), where=spacing > 0)
    weights = np.exp(-_SHARPNESS * ratios).ravel()
    links = sparse.csr_array((weights, neighbors.ravel(), np.arange(items + 1) * k), (items, items))
    links = links + links.T
    scale = sparse.diags_array(np.maximum(links.sum(axis=1), 1e-30) ** -0.5)
    return (scale @ links @ scale).tocsr()


@kernel
def _flow(
    starts: Integers,
    others: Integers,
    shares: NDArray[np.float64],
    reached: NDArray[np.int32],
    flows: Floats,
) -> None:
    """Personalised PageRank from each item, by pushing (Andersen, Chung and Lang, 2006)."""
    items, most = reached.shape
    held, visitor = np.zeros(items), np.full(items, -1)  # what waits at an item, and from whom
    places = np.full(items, -1)
    queue = np.empty(items, np.int64)  # a ring, which holds no item twice
    for source in range(items):
        held[source], visitor[source], places[source], queue[0] = 1, source, -1, source
        head, tail, waiting, count = 0, 1, 1, 0
        while waiting:
            item, waiting = queue[head], waiting - 1
            head = head + 1 if head + 1 < items else 0
            if places[item] < 0:
                if count == most:
                    continue
                places[item], reached[source, count] = count, item
                count += 1
            amount, held[item] = held[item], 0
            flows[source, places[item]] += amount
            for link in range(starts[item], starts[item + 1]):
                other = others[link]
                if visitor[other] != source:
                    held[other], visitor[other], places[other] = 0, source, -1
                before = held[other]
                held[other] += _ONWARD * amount * shares[link]
                if before < _TRICKLE <= held[other]:
                    queue[tail], waiting = other, waiting + 1
                    tail = tail + 1 if tail + 1 < items else 0
        for place in range(count):
            flows[source, place] += held[reached[source, place]]


def _from_afar(points: Floats, seed: int) -> tuple[Floats, Integers]:
    labels = Drafts(points, seed).labels(min(_LANDMARKS, len(points) // 2))
    _, homes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    blocks = spans(len(points), _BLOCK)
    # Products would lose small distances beside a large offset.
    origin = np.median(points[:: len(blocks)], axis=0).astype(np.float64)
    sums = np.zeros((len(sizes), points.shape[1]))
    for rows in blocks:
        np.add.at(sums, homes[rows], points[rows] - origin)
    landmarks = sums / sizes[:, None]

    def squares(rows: slice) -> NDArray[np.float64]:
        return squared_lengths(points[rows] - origin, landmarks).clip(min=0)

    # A median, since one outlier can set a mean.
    width = _WIDTH * np.median(squares(slice(None, None, len(blocks)))) or 1
    far = np.empty((len(points), len(landmarks)), np.float32)
    for rows in blocks:
        far[rows] = _HEIGHT * np.exp(-squares(rows) / width)
    return far, homes
