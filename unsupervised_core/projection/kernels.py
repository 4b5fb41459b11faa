"""Sample the items of a map, fit a t-SNE to them, and place new items in an existing map.

A fit runs openTSNE's optimiser on a ready neighbour graph, from a start on the principal axes.

When a map is extended, its old points stay where they are. A new item that resembles old ones goes
to the mode of its neighbours' positions, which mean shift finds. That would smear a new topic over
whatever it faintly resembles. So a group of new items that mostly neighbour each other gets a small
t-SNE of its own, in the free space nearest to the old item that it is most like.
"""

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from unsupervised_core.numerics.hash_sampling import hash_keys
from unsupervised_core.types import Doubles, Floats, Integers

MAX_ITEMS = 20_000  # One core fits them in well under ten seconds.
_MAX_VALUES = 2**24  # of the vectors: 64 MiB, which one task holds about five times over
_VISIBLE_POINTS = 20  # which make even a rare cluster visible

_PCA_ONLY_ROWS = 40  # So few points show as well on their principal axes, without openTSNE.
_PCA_SAMPLE_ROWS, _PCA_STEPS = 2_000, 12
# Exaggeration and steps. Easing off slowly keeps groups whole, and keeps the map small, which makes
# a step cheap. The last phase lets each group open up.
_PHASES = ((12, 80), (4, 60), (2, 110), (1, 50))
# From here on, a plane's forces are cheaper to interpolate on a grid than to sum by Barnes-Hut.
_FFT_ROWS = 1_000

_MIN_GROUP = 5  # Fewer new items neighbour each other by chance.
_ONE_WAY_WEIGHT = 0.2  # what is left of an edge that is not mutual
_JOINING_SHARE = 0.2  # of its edges, by which a new item joins a new group
_MARGIN = 0.1  # the least free space around a new group, as a share of the map's radius
_GROUP_SCALE = 0.6  # Much of a map is empty, so its groups are denser than the whole.
_GRID_SITES = 20_000  # that are tried for a new group
_MEAN_SHIFT_STEPS = 3


def sample_size(dims: int, clusters: int, max_items: int = MAX_ITEMS) -> int:
    """How many items a map shows. With very many clusters, there is room for one of each."""
    return max(min(max_items, _MAX_VALUES // dims), min(clusters, MAX_ITEMS))


def sample_rows(keys: Integers, labels: Integers, size: int, clusters: int, seed: int) -> Integers:
    """The positions of at most `size` rows: a few of each cluster, and the rest by hash sampling.

    Sampling from parts, and again from their samples, gives the same rows as sampling from all.
    """
    if len(keys) <= size:
        return np.arange(len(keys))
    by_hash = np.argsort(hash_keys(keys, seed))
    by_cluster = np.argsort(labels[by_hash], kind="stable")
    grouped = labels[by_hash][by_cluster]
    ranks = np.empty(len(keys), np.int64)
    ranks[by_cluster] = np.arange(len(keys)) - np.searchsorted(grouped, grouped)
    assured = np.clip(size // (2 * clusters), 1, _VISIBLE_POINTS)
    return np.sort(by_hash[np.argsort(ranks >= assured, kind="stable")[:size]])


def gaussian_weights(squares: Doubles) -> Doubles:
    """Weights for (n, k) squared distances, nearest first. Each row adds up to 1."""
    beyond = squares - squares[:, :1]
    width = beyond.mean(axis=1, keepdims=True)
    weights = np.exp(-beyond / np.where(width > 0, width, 1))
    return weights / weights.sum(axis=1, keepdims=True)


def affinity_matrix(neighbors: Integers, weights: Doubles) -> csr_matrix:
    rows, k = neighbors.shape
    starts = np.arange(rows + 1) * k
    return csr_matrix((weights.flatten(), neighbors.flatten(), starts), shape=(rows, rows))


def fit_tsne(vectors: Floats, affinities: csr_matrix, dims: int, seed: int) -> Doubles:
    """(n, dims) positions for n distinct, centred vectors."""
    random = np.random.default_rng(seed)
    start = _principal_components(vectors, dims, random)
    start /= start[:, 0].std() or 1
    if len(vectors) <= _PCA_ONLY_ROWS:
        return start * np.sqrt(len(vectors))

    from openTSNE import TSNEEmbedding
    from openTSNE.affinity import PrecomputedAffinities

    # One thread, since the order of a sum would change the whole picture.
    embedding = TSNEEmbedding(
        1e-4 * (start + random.normal(0, 0.01, start.shape)),
        PrecomputedAffinities(affinities + affinities.T),
        negative_gradient_method="fft" if dims == 2 and len(vectors) >= _FFT_ROWS else "bh",
        # Coarser than openTSNE's defaults, for half the time and the same trustworthiness.
        ints_in_interval=1.5,
        min_num_intervals=25,
        theta=0.8,
        n_jobs=1,
    )
    for exaggeration, steps in _PHASES:
        embedding.optimize(steps, exaggeration=exaggeration, inplace=True)
    return np.array(embedding)


def _principal_components(vectors: Floats, dims: int, random: np.random.Generator) -> Doubles:
    """PCA by subspace iteration. Unlike BLAS, `einsum` adds in one order on any machine."""
    sample = vectors[:: -(-len(vectors) // _PCA_SAMPLE_ROWS)].astype(np.float64)
    mean = sample.mean(axis=0)
    sample -= mean
    axes = random.normal(size=(min(dims, vectors.shape[1]), vectors.shape[1]))
    for _ in range(_PCA_STEPS):
        axes = np.einsum("an,nd->ad", np.einsum("nd,ad->an", sample, axes), sample)
        axes = np.ascontiguousarray(np.linalg.qr(axes.T)[0].T)
    projected = np.einsum("nd,ad->na", vectors, axes) - np.einsum("d,ad->a", mean, axes)
    return np.pad(projected, ((0, 0), (0, dims - len(axes))))


def extend_map(
    vectors: Floats, neighbors: Integers, weights: Doubles, known: Doubles, seed: int
) -> Doubles:
    """Fill in the rows of the (n, dims) positions `known` that are NaN."""
    points = known.copy()
    old = ~np.isnan(known[:, 0])
    if old.all():
        return points
    affinities, spacing = affinity_matrix(neighbors, weights), _spacing(known[old])
    random = np.random.default_rng(seed)

    def place_groups(groups: list[Integers]) -> None:
        placed = ~np.isnan(points[:, 0])
        free = _FreeSpace(points[placed], sum(map(len, groups)))
        squared_norms = np.einsum("nd,nd->n", vectors, vectors, dtype=np.float64)
        squared_norms[~placed] = np.inf
        for rows in groups:
            mean = vectors[rows].mean(axis=0)
            nearest = np.argmin(squared_norms - 2 * np.einsum("nd,d->n", vectors, mean))
            shape = fit_tsne(vectors[rows], affinities[rows][:, rows], known.shape[1], seed)
            points[rows] = free.insert(shape, near=points[nearest])

    if groups := _novel_groups(neighbors, weights, old):
        place_groups(groups)
    while (waiting := np.isnan(points[:, 0])).any():
        rows = np.flatnonzero(waiting & ~waiting[neighbors].all(axis=1))
        if not len(rows):  # The rest neighbour only each other.
            place_groups([np.flatnonzero(waiting)])
            break
        usable = np.where(waiting[neighbors[rows]], 0, weights[rows])
        modes = _mean_shift(np.nan_to_num(points[neighbors[rows]]), usable, spacing)
        points[rows] = modes + random.normal(0, spacing / 8, modes.shape)  # so that none hides one
    return points


def _spacing(points: Doubles) -> float:
    """The median distance from a point to its fifth nearest."""
    sample = points[:: -(-len(points) // 1000)]
    fifth = scipy.spatial.KDTree(points).query(sample, [min(6, len(points))])[0]
    return float(np.median(fifth)) or 1.0


def _novel_groups(neighbors: Integers, weights: Doubles, old: NDArray[np.bool_]) -> list[Integers]:
    """Groups of new rows from which a random walk of two steps seldom reaches an old row."""
    new = np.flatnonzero(~old)
    mutual = (neighbors[neighbors[new]] == new[:, None, None]).any(axis=2)
    steps = weights[new] * np.where(mutual, 1, _ONE_WAY_WEIGHT)
    steps /= steps.sum(axis=1, keepdims=True)
    reached = old.astype(np.float64)
    for _ in range(2):
        reached[new] = (steps * reached[neighbors[new]]).sum(axis=1)
    novel = reached < 0.5

    # Only mutual edges hold a topic together. The items on its fringe then join it.
    rows, columns = np.nonzero(mutual & novel[new, None] & novel[neighbors[new]])
    ends = new[rows], neighbors[new[rows], columns]
    graph = csr_matrix((np.ones(len(rows)), ends), shape=(len(old), len(old)))
    labels = scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
    labels[np.bincount(labels)[labels] < _MIN_GROUP] = -1
    theirs = labels[neighbors[new]]
    first = theirs[np.arange(len(new)), np.argmax(theirs >= 0, axis=1)]
    joins = (labels[new] < 0) & ((steps * (theirs == first[:, None])).sum(axis=1) >= _JOINING_SHARE)
    labels[new[joins]] = first[joins]
    found, sizes = np.unique(labels[labels >= 0], return_counts=True)
    return [np.flatnonzero(labels == it) for it in found[np.argsort(-sizes, kind="stable")]]


def _mean_shift(around: Doubles, weights: Doubles, spacing: float) -> Doubles:
    """For each row the mode of its (k, dims) neighbours. Their mean may lie between two groups."""

    def cauchy(offsets: Doubles) -> Doubles:
        return 1 / (1 + (offsets**2).sum(axis=-1) / spacing**2)

    density = (cauchy(around[:, :, None] - around[:, None]) * weights[:, None]).sum(axis=2)
    modes = around[np.arange(len(around)), np.argmax(density * (weights > 0), axis=1)]
    for _ in range(_MEAN_SHIFT_STEPS):
        shares = weights * cauchy(around - modes[:, None]) ** 2
        modes = (shares[..., None] * around).sum(axis=1) / shares.sum(axis=1)[:, None]
    return modes


class _FreeSpace:
    """A grid of sites in and around a map, with the distance from each to the nearest point."""

    def __init__(self, points: Doubles, new_points: int) -> None:
        self._count, self._dims = points.shape
        offsets = points - np.median(points, axis=0)
        self._radius = float(np.quantile(np.linalg.norm(offsets, axis=1), 0.8)) or 1.0
        self._margin = max(_MARGIN * self._radius, 5 * self._extent(1))
        # The border has room for all new groups, even if they find none within the map.
        border = 2 * (self._extent(new_points) + self._margin)
        steps = round(_GRID_SITES ** (1 / self._dims))
        axes = np.linspace(points.min(axis=0) - border, points.max(axis=0) + border, steps).T
        self._sites = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, self._dims)
        self._room = scipy.spatial.KDTree(points).query(self._sites)[0]

    def _extent(self, size: int) -> float:
        """The radius at which so many items lie about as densely as the old ones."""
        return float(_GROUP_SCALE * self._radius * (size / self._count) ** (1 / self._dims))

    def insert(self, shape: Doubles, near: Doubles) -> Doubles:
        """Scale a group's own map, and move it to the nearest site that has room for it."""
        extent = self._extent(len(shape))
        lack = np.maximum(extent + self._margin - self._room, 0)
        site = self._sites[np.lexsort((np.linalg.norm(self._sites - near, axis=1), lack))[0]]
        self._room = np.minimum(self._room, np.linalg.norm(self._sites - site, axis=1) - extent)
        shape = shape - (shape.min(axis=0) + shape.max(axis=0)) / 2
        return site + shape * (extent / (np.linalg.norm(shape, axis=1).max() or 1))
