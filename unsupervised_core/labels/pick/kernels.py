"""Choose the items to label: priority sampling for the pool, and greedy coverage within it.

The pool is a weighted sample of the items, drawn by priority sampling (Duffield, Lund and Thorup,
2007). The items with the lowest ranks form the sample, so segments can be sampled separately and
merged.

Within the pool, each item is covered as well as its most similar pick covers it, and the next pick
is the one that most raises the weighted sum of that coverage, as in MaxHerding (Bae et al., 2024).
This is a facility location objective, so the lazy greedy algorithm applies (Minoux, 1978).

The similarity, called influence here, has two scales. Locally it is personalised PageRank on the
k-NN graph, which follows the shape of the data. Globally it is a Gaussian kernel of the distance
to k-means landmarks, which shows the regions that have no label yet. Neither depends on the units
of the vectors.
"""

from __future__ import annotations

import heapq
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from unsupervised_core.clustering.kernels.kmeans import QuickKMeans
from unsupervised_core.numerics.compiled import kernel
from unsupervised_core.numerics.distances import squared_distances
from unsupervised_core.numerics.threads import spans
from unsupervised_core.types import Doubles, Floats, Integers

_GRAPH_NEIGHBORS = 30  # With fewer, a label reaches too few items where labels are scarce.
_LINK_DECAY = 2  # A link as long as its ends' farthest weighs e⁻² times as much as one of length 0.
_DAMPING = 0.9  # PageRank's damping factor: a label reaches about ten steps far.
_PUSH_THRESHOLD = 1e-3  # A smaller residual is not pushed, so most items reach about 200 others.
_MAX_REACHED, _MAX_ENTRIES = 256, 2**23  # for one item, and for all of them: 64 MiB
_LANDMARKS = 256
_GAUSSIAN_WIDTH = 2  # in median squared distances; from 0.5 up it hardly matters
_GAUSSIAN_HEIGHT = 0.1  # enough to find a group without labels; more would overrule the graph
# A landmark is fully covered by any pick among this share of the items that are nearest to it.
# Without that limit, the landmarks would keep drawing picks after every region has one.
_COVERING_SHARE = 0.05
_BLOCK_ROWS = 1024  # held in float64 at once
_MIN_UNCERTAINTY = 0.02  # A model can be sure and wrong, above all about a class it has never seen.
_MIN_CHANGE = 0.25  # of the mean change. A prediction may be flat only for lack of labels.


def graph_neighbors(items: int) -> int:
    """The k of a pool's graph. More than √n neighbours would link a small pool's groups."""
    return min(_GRAPH_NEIGHBORS, int(np.ceil(items**0.5)))


def importance(
    items: int, clusters: int, cluster_sizes: Integers, inertia_shares: Doubles
) -> Doubles:
    """Each item's sampling weight, from its cluster's size and its share of the inertia.

    Half of the weight is uniform, a quarter is spread evenly over the clusters, and a quarter goes
    to items far from their centroid, where a small group may hide in a large cluster.
    """
    return (2 / items + 1 / (clusters * cluster_sizes) + inertia_shares) / 4


def lowest_ranks(ranks: Doubles, size: int) -> Integers:
    """The positions of the sample, and then of the first item that missed it, in order of rank."""
    return np.argsort(ranks, kind="stable")[: size + 1]


def sample_weights(ranks: Doubles, importances: Doubles, size: int) -> Doubles:
    """How many items each sampled one represents, given the rows that `lowest_ranks` chose."""
    if len(ranks) <= size:
        return np.ones(len(ranks))
    return 1 / np.minimum(importances[:size] * ranks[size], 1)


def class_uncertainty(confidences: Doubles) -> Doubles:
    return np.maximum(1 - np.nan_to_num(confidences), _MIN_UNCERTAINTY)


def quantity_uncertainty(predicted: Doubles, neighbors: Integers) -> Doubles:
    """A predicted quantity has no confidence. It is least certain where it changes fastest."""
    changes = np.nan_to_num(np.abs(predicted[neighbors] - predicted[:, None]).mean(axis=1))
    return changes + (_MIN_CHANGE * changes.mean() or 1)


@dataclass(frozen=True)
class Influence:
    """How much each item's label would tell about the other items."""

    reached: NDArray[np.int32]  # (n, m): the items that each one reaches in the graph
    on_reached: Floats  # (n, m): its influence on those; 0 marks an empty slot
    on_landmarks: Floats  # (n, landmarks)
    landmark_of: Integers  # (n,): the landmark that represents each item


def herd(influence: Influence, weights: Doubles, taken: NDArray[np.bool_], budget: int) -> Integers:
    """Pick at most `budget` items, best first. Those `taken` count as picked already."""
    landmark_weights = np.bincount(influence.landmark_of, weights).astype(np.float64)
    landmarks = np.arange(len(landmark_weights), dtype=np.int32)
    item_coverage = np.zeros(len(weights), np.float32)
    landmark_coverage = np.zeros(len(landmarks), np.float32)

    def gain(item: int) -> float:
        near = _gain(influence.reached[item], influence.on_reached[item], item_coverage, weights)
        far = _gain(landmarks, influence.on_landmarks[item], landmark_coverage, landmark_weights)
        return near + far

    def cover(item: int) -> None:
        np.maximum.at(item_coverage, influence.reached[item], influence.on_reached[item])
        np.maximum(landmark_coverage, influence.on_landmarks[item], out=landmark_coverage)

    for item in np.flatnonzero(taken).tolist():
        cover(item)
    # A gain can only fall, so an old one is an upper bound and only the highest is recomputed.
    heap = [(-np.inf, item, -1) for item in np.flatnonzero(~taken).tolist()]
    picks: list[int] = []
    while heap and len(picks) < budget:
        _, item, computed_at = heap[0]
        if computed_at < len(picks):
            heapq.heapreplace(heap, (-gain(item), item, len(picks)))
        else:
            heapq.heappop(heap)
            cover(item)
            picks.append(item)
    return np.array(picks, np.int64)


@kernel
def _gain(
    targets: NDArray[np.int32], influences: Floats, coverage: Floats, weights: Doubles
) -> float:
    total = 0.0
    for slot, target in enumerate(targets):
        total += max(influences[slot] - coverage[target], 0) * weights[target]
    return total


def influence_of(points: Floats, distances: Floats, neighbors: Integers, seed: int) -> Influence:
    """Compute the influence of two or more points, from (n, k) Euclidean neighbour distances."""
    graph = normalized_adjacency(distances, neighbors)
    shape = len(points), min(_MAX_REACHED, _MAX_ENTRIES // len(points), len(points))
    reached, scores = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
    _personalized_pagerank(graph.indptr, graph.indices, graph.data, reached, scores)
    # The strongest score decides an item's class, so a weak one is worth more than its amount.
    return Influence(reached, np.sqrt(scores, out=scores), *_landmark_influence(points, seed))


def normalized_adjacency(distances: Floats, neighbors: Integers) -> sparse.csr_array:
    """The symmetric, normalised k-NN graph. Each link is scaled by the spacing at its two ends."""
    items, k = neighbors.shape
    wide = distances.astype(np.float64)
    spacing = wide[:, -1:] * wide[neighbors, -1]
    ratios = np.divide(wide**2, spacing, out=np.where(wide > 0, np.inf, 0), where=spacing > 0)
    weights = np.exp(-_LINK_DECAY * ratios).ravel()
    links = sparse.csr_array((weights, neighbors.ravel(), np.arange(items + 1) * k), (items, items))
    links = links + links.T
    scale = sparse.diags_array(np.maximum(links.sum(axis=1), 1e-30) ** -0.5)
    return (scale @ links @ scale).tocsr()


@kernel
def _personalized_pagerank(
    indptr: Integers,
    indices: Integers,
    weights: Doubles,
    reached: NDArray[np.int32],
    scores: Floats,
) -> None:
    """Fill `reached` and `scores` by the push algorithm (Andersen, Chung and Lang, 2006)."""
    items, capacity = reached.shape
    # An item's residual and its slot in `reached` are valid for the source in `last_source`.
    residual, slots, last_source = np.zeros(items), np.full(items, -1), np.full(items, -1)
    queue = np.empty(items, np.int64)  # a ring buffer, which holds no item twice
    for source in range(items):
        residual[source], last_source[source], slots[source], queue[0] = 1, source, -1, source
        head, tail, waiting, count = 0, 1, 1, 0
        while waiting:
            item, waiting = queue[head], waiting - 1
            head = head + 1 if head + 1 < items else 0
            if slots[item] < 0:
                if count == capacity:
                    continue
                slots[item], reached[source, count] = count, item
                count += 1
            amount, residual[item] = residual[item], 0
            scores[source, slots[item]] += amount
            for link in range(indptr[item], indptr[item + 1]):
                other = indices[link]
                if last_source[other] != source:
                    residual[other], last_source[other], slots[other] = 0, source, -1
                before = residual[other]
                residual[other] += _DAMPING * amount * weights[link]
                if before < _PUSH_THRESHOLD <= residual[other]:
                    queue[tail], waiting = other, waiting + 1
                    tail = tail + 1 if tail + 1 < items else 0
        for slot in range(count):
            scores[source, slot] += residual[reached[source, slot]]


def _landmark_influence(points: Floats, seed: int) -> tuple[Floats, Integers]:
    """Each point's Gaussian similarity to every k-means landmark, and its own landmark."""
    labels = QuickKMeans(points, seed).labels(min(_LANDMARKS, len(points) // 2))
    _, landmark_of, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    blocks = spans(len(points), _BLOCK_ROWS)
    # Dot products would lose small distances beside a large offset.
    origin = np.median(points[:: len(blocks)], axis=0).astype(np.float64)
    sums = np.zeros((len(sizes), points.shape[1]))
    for rows in blocks:
        np.add.at(sums, landmark_of[rows], points[rows] - origin)
    landmarks = sums / sizes[:, None]

    def squares(rows: slice) -> Doubles:
        return squared_distances(points[rows] - origin, landmarks).clip(min=0)

    # The median, since one outlier can set the mean.
    width = _GAUSSIAN_WIDTH * np.median(squares(slice(None, None, len(blocks)))) or 1
    similarities = np.empty((len(points), len(landmarks)), np.float32)
    for rows in blocks:
        similarities[rows] = _GAUSSIAN_HEIGHT * np.exp(-squares(rows) / width)
    enough = np.quantile(similarities[:: len(blocks)], 1 - _COVERING_SHARE, axis=0)
    return np.minimum(similarities, enough, out=similarities), landmark_of
