"""Place new items in a map whose old items stay where they are.

An item like the old ones goes where most of its neighbours lie. That would smear a new topic over
whatever it faintly resembles, so items that mostly neighbour each other are drawn as an island, in
the free space nearest to their likes.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from unsupervised_core.projection.kernels.affinities import as_matrix
from unsupervised_core.projection.kernels.tsne import draw
from unsupervised_core.types import Doubles, Floats, Integers

LEAST_ISLAND = 5  # Fewer items neighbour each other by chance.
_ONE_SIDED = 0.2  # what is left of a link that the other item doesn't return
_FRINGE = 0.2  # the share of its links by which a new item joins an island
_SHORE = 0.1  # the least free space around an island, as a share of the map's radius
_TIGHT = 0.6  # Much of a map is empty, so its groups are denser than the whole.
_SITES = 20_000  # that are tried for an island
_SHIFTS = 3


def place(
    vectors: Floats, neighbors: Integers, weights: Doubles, known: Doubles, seed: int
) -> Doubles:
    """Fill in the rows of the (n, dims) positions `known` that are NaN."""
    points = known.copy()
    old = ~np.isnan(known[:, 0])
    if old.all():
        return points
    links, spacing = as_matrix(neighbors, weights), _spacing(known[old])
    random = np.random.default_rng(seed)

    def raise_islands(islands: list[Integers]) -> None:
        placed = ~np.isnan(points[:, 0])
        sea = _Sea(points[placed], sum(map(len, islands)))
        lengths = np.einsum("nd,nd->n", vectors, vectors, dtype=np.float64)
        lengths[~placed] = np.inf
        for rows in islands:
            mean = vectors[rows].mean(axis=0)
            likest = np.argmin(lengths - 2 * np.einsum("nd,d->n", vectors, mean))
            shape = draw(vectors[rows], links[rows][:, rows], known.shape[1], seed)
            points[rows] = sea.settle(shape, near=points[likest])

    if islands := _islands(neighbors, weights, old):
        raise_islands(islands)
    while (waiting := np.isnan(points[:, 0])).any():
        rows = np.flatnonzero(waiting & ~waiting[neighbors].all(axis=1))
        if not len(rows):  # The rest neighbour only each other.
            raise_islands([np.flatnonzero(waiting)])
            break
        pull = np.where(waiting[neighbors[rows]], 0, weights[rows])
        spots = _densest(np.nan_to_num(points[neighbors[rows]]), pull, spacing)
        points[rows] = spots + random.normal(0, spacing / 8, spots.shape)  # so that none hides one
    return points


def _spacing(points: Doubles) -> float:
    """The usual distance from a point to its fifth nearest."""
    some = points[:: -(-len(points) // 1000)]
    return float(np.median(KDTree(points).query(some, [min(6, len(points))])[0])) or 1.0


def _islands(neighbors: Integers, weights: Doubles, old: NDArray[np.bool_]) -> list[Integers]:
    """Groups of new rows from which two steps along the links seldom reach an old one."""
    new = np.flatnonzero(~old)
    returned = (neighbors[neighbors[new]] == new[:, None, None]).any(axis=2)
    steps = weights[new] * np.where(returned, 1, _ONE_SIDED)
    steps /= steps.sum(axis=1, keepdims=True)
    reached = old.astype(np.float64)
    for _ in range(2):
        reached[new] = (steps * reached[neighbors[new]]).sum(axis=1)
    strange = reached < 0.5

    # Only links that are returned hold a topic together. Its fringe then joins it.
    rows, columns = np.nonzero(returned & strange[new, None] & strange[neighbors[new]])
    ends = new[rows], neighbors[new[rows], columns]
    graph = csr_matrix((np.ones(len(rows)), ends), shape=(len(old), len(old)))
    labels = connected_components(graph, directed=False)[1]
    labels[np.bincount(labels)[labels] < LEAST_ISLAND] = -1
    theirs = labels[neighbors[new]]
    first = theirs[np.arange(len(new)), np.argmax(theirs >= 0, axis=1)]
    joins = (labels[new] < 0) & ((steps * (theirs == first[:, None])).sum(axis=1) >= _FRINGE)
    labels[new[joins]] = first[joins]
    found, sizes = np.unique(labels[labels >= 0], return_counts=True)
    return [np.flatnonzero(labels == it) for it in found[np.argsort(-sizes, kind="stable")]]


def _densest(around: Doubles, pull: Doubles, spacing: float) -> Doubles:
    """For each row the mode of its (k, dims) neighbours. Their mean may lie between two groups."""

    def nearness(offsets: Doubles) -> Doubles:
        return 1 / (1 + (offsets**2).sum(axis=-1) / spacing**2)

    support = (nearness(around[:, :, None] - around[:, None]) * pull[:, None]).sum(axis=2)
    spots = around[np.arange(len(around)), np.argmax(support * (pull > 0), axis=1)]
    for _ in range(_SHIFTS):
        shares = pull * nearness(around - spots[:, None]) ** 2
        spots = (shares[..., None] * around).sum(axis=1) / shares.sum(axis=1)[:, None]
    return spots


class _Sea:
    """The free space in and around a map, on a grid of sites."""

    def __init__(self, points: Doubles, coming: int) -> None:
        self._count, self._dims = points.shape
        offsets = points - np.median(points, axis=0)
        self._radius = float(np.quantile(np.linalg.norm(offsets, axis=1), 0.8)) or 1.0
        self._shore = max(_SHORE * self._radius, 5 * self._extent(1))
        # The rim holds all the islands, even if they found no room within.
        rim = 2 * (self._extent(coming) + self._shore)
        steps = round(_SITES ** (1 / self._dims))
        axes = np.linspace(points.min(axis=0) - rim, points.max(axis=0) + rim, steps).T
        self._sites = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, self._dims)
        self._room = KDTree(points).query(self._sites)[0]

    def _extent(self, size: int) -> float:
        """The radius at which so many items lie about as densely as the old ones."""
        return float(_TIGHT * self._radius * (size / self._count) ** (1 / self._dims))

    def settle(self, shape: Doubles, near: Doubles) -> Doubles:
        extent = self._extent(len(shape))
        lack = np.maximum(extent + self._shore - self._room, 0)
        site = self._sites[np.lexsort((np.linalg.norm(self._sites - near, axis=1), lack))[0]]
        self._room = np.minimum(self._room, np.linalg.norm(self._sites - site, axis=1) - extent)
        shape = shape - (shape.min(axis=0) + shape.max(axis=0)) / 2
        return site + shape * (extent / (np.linalg.norm(shape, axis=1).max() or 1))
