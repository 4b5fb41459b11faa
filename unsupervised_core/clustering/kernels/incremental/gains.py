"""Where one more centroid would save most, and which one would be least missed."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from unsupervised_core.clustering.kernels.centroids import Centroids, in_metric, middle, winners
from unsupervised_core.clustering.kernels.id_matching import count_shared
from unsupervised_core.clustering.kernels.incremental.weighted_sample import Sharing, pooling_cost
from unsupervised_core.clustering.kernels.second_nearest import (
    closest_others,
    rivals,
    squared_lengths,
)
from unsupervised_core.clustering.kernels.separation import long_axis
from unsupervised_core.numerics.int8 import multiply
from unsupervised_core.types import Integers, Reals

# A new group is sought among the worst served rows, from several seeds, in a few steps each.
_POOL_ROWS, _SEEDS, _STEPS = 2048, 24, 6
_AXIS_ROWS = 128
_WELCOME_SHARE = 0.77  # of the fair share; above it, a raised conscience would be lowered again


@dataclass(frozen=True)
class Bid:
    """Rows that could have a centroid of their own."""

    places: Integers
    source: int  # the cluster that has most of them now
    gain: float


@dataclass(frozen=True)
class Removals:
    """What it would cost to dissolve each cluster."""

    costs: Reals  # (k,)
    heirs: Integers  # (k,) the closest other cluster
    gaps: Reals  # (k,) and the squared distance between their means
    pooled: Reals  # (k, d) where the heir should then stand
    flows: Integers  # rows of a cluster, a second choice, and how many rows have both


def births(sharing: Sharing, random: np.random.Generator) -> list[Bid]:
    """Groups of badly served rows, from whichever clusters. No two share a row."""
    seeds = _seeds(sharing, random)
    if not len(seeds):
        return []
    labels, squares = winners(sharing.poll.rows, Centroids(seeds, sharing.centroids.metric))
    won = squares < _scores(sharing)
    groups = (np.flatnonzero(won & (labels == seed)) for seed in range(len(seeds)))
    return [_price(sharing, places) for places in groups if len(places)]


def split(sharing: Sharing, cluster: int, *, even: bool = False) -> Bid | None:
    """Cut a cluster across its long axis, where that saves most or else into even halves."""
    poll, places = sharing.poll, sharing.members[cluster]
    if len(places) < 2:
        return None
    centred = poll.rows[places] - sharing.means[cluster].astype(poll.rows.dtype)
    axis = long_axis(centred[:: len(places) // _AXIS_ROWS + 1]).astype(centred.dtype)
    along = np.einsum("ij,j->i", centred, axis).astype(np.float64)
    order = np.argsort(along, kind="stable")
    weights = poll.weights[places[order]]
    below, moment = weights.cumsum()[:-1], (weights * along[order]).cumsum()[:-1]
    balance = below * (weights.sum() - below)
    merits = np.where(np.diff(along[order]) > 0, balance if even else moment**2 / balance, 0)
    if not merits.any():
        return None
    halves = np.split(places[order], [merits.argmax() + 1])
    return _price(sharing, min(halves, key=poll.old_weight))


def removals(sharing: Sharing) -> Removals:
    """Each cluster either joins its heir whole, or lets every row go to its second choice."""
    poll, centroids, means = sharing.poll, sharing.centroids, sharing.means
    heirs, gaps = closest_others(np.array(in_metric(means, centroids.metric)))
    sizes, pairs = np.stack([sharing.sizes, sharing.sizes[heirs]]), np.stack([means, means[heirs]])
    joined = pooling_cost(sizes, pairs, centroids.metric)
    choices, seconds = rivals(poll.rows, centroids.vectors, sharing.labels, centroids.bias)
    scattered = np.bincount(sharing.labels, poll.weights * seconds, sharing.count) - sharing.errors
    pooled = (sizes[..., None] * pairs).sum(axis=0) / np.maximum(sizes.sum(axis=0), 1)[:, None]
    pooled = np.where((joined < scattered)[:, None], pooled, centroids.vectors[heirs])
    flows = count_shared(sharing.labels, choices, poll.weights)
    if centroids.bias is not None:  # An heir has no room for a whole cluster.
        return Removals(scattered, heirs, gaps, centroids.vectors[heirs], flows)
    return Removals(np.minimum(joined, scattered), heirs, gaps, pooled, flows)


def welcome(sharing: Sharing) -> Centroids:
    """Raise the conscience of each small unit of strangers, so that it wins those left outside."""
    poll, centroids = sharing.poll, sharing.centroids
    assert centroids.bias is not None
    bias = centroids.bias.copy()
    for unit in np.flatnonzero(sharing.strangers):
        outside = np.flatnonzero(sharing.strangers[sharing.labels] == 0)
        margins = (squared_lengths(poll.rows - centroids.vectors[unit]) - _scores(sharing))[outside]
        order = np.argsort(margins, kind="stable")
        weights, homeless = poll.weights[outside[order]], sharing.homeless[outside[order]]
        fits = sharing.sizes[unit] + weights.cumsum() <= _WELCOME_SHARE * sharing.sizes.mean()
        merits = np.where(homeless, weights, -weights).cumsum() * fits
        if merits.max(initial=0) > 0:
            bias[unit] = margins[order[merits.argmax() :][:2]].mean()
    return replace(centroids, bias=bias)


def _price(sharing: Sharing, places: Integers) -> Bid:
    """Parting from each cluster saves inertia, and giving the parts one centroid costs some."""
    poll, metric, labels = sharing.poll, sharing.centroids.metric, sharing.labels[places]
    sources = np.unique(labels)
    sizes = np.bincount(labels, poll.weights[places])[sources]
    means = np.stack([poll.mean(places[labels == source]) for source in sources])
    rest = np.maximum(sharing.sizes[sources] - sizes, 0).round(6)
    pull = np.divide(sizes, rest, out=np.zeros(len(rest)), where=rest > 0)[:, None]
    rest_means = sharing.means[sources] + pull * (sharing.means[sources] - means)
    saved = pooling_cost(np.stack([sizes, rest]), np.stack([means, rest_means]), metric).sum()
    gain = float(saved - pooling_cost(sizes, means, metric))
    return Bid(places, int(sources[sizes.argmax()]), gain)


def _scores(sharing: Sharing) -> Reals:
    """The squared distance under which a new centroid, which has no conscience yet, wins a row."""
    bias = sharing.centroids.bias
    return sharing.squares if bias is None else sharing.squares - bias[sharing.labels]


def _seeds(sharing: Sharing, random: np.random.Generator) -> Reals:
    """Move seeds to the means of the rows that each would win, and keep the best that differ."""
    poll, metric = sharing.poll, sharing.centroids.metric
    pool = np.argsort(-sharing.squares, kind="stable")[:_POOL_ROWS]
    weights, scores = poll.weights[pool], _scores(sharing)[pool]
    centre = middle(poll.rows[pool]).astype(np.float64)
    rows = poll.rows[pool] - centre
    chances = weights * sharing.squares[pool] ** 2 / random.exponential(size=len(pool))
    picks = np.argsort(-chances, kind="stable")[:_SEEDS]
    # A loose topic has no row that is close to many others, but its mean is.
    won = np.vstack([np.arange(len(pool)) == picks[:, None], sharing.homeless[pool]])
    for _ in range(_STEPS):
        shares = won * weights
        means = multiply(shares, rows) / np.maximum(shares.sum(axis=1, keepdims=True), 1e-300)
        seeds = in_metric(means + centre, metric) - centre
        squares = squared_lengths(rows) - 2 * multiply(rows, np.ascontiguousarray(seeds.T)).T
        savings = np.maximum(scores - squares - squared_lengths(seeds)[:, None], 0)
        won = savings > 0
    kept, free = [], np.ones(len(pool), bool)
    for seed in np.argsort(-(savings * weights).sum(axis=1), kind="stable"):
        if 2 * (won[seed] & free).sum() > won[seed].sum():
            kept.append(seed)
            free &= ~won[seed]
    return (seeds[kept] + centre).astype(poll.rows.dtype)
