"""Estimate where one more centroid would save most inertia, and which would be least missed."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from unsupervised_core.clustering.kernels.centroids import (
    Centroids,
    closest_others,
    in_metric,
    robust_centre,
    second_nearest,
    squared_lengths,
    winners,
)
from unsupervised_core.clustering.kernels.id_matching import count_overlaps
from unsupervised_core.clustering.kernels.incremental.weighted_sample import (
    SampleClusters,
    pooling_cost,
)
from unsupervised_core.clustering.kernels.separation import long_axis
from unsupervised_core.numerics.int8 import multiply
from unsupervised_core.types import Integers, Reals

# A new group is sought among the worst served rows, from several seeds, in a few steps each.
_POOL_ROWS, _SEEDS, _STEPS = 2048, 24, 6
_AXIS_ROWS = 128
_FAVOURED_SHARE = 0.77  # of the fair share; above it, a raised conscience would be lowered again


@dataclass(frozen=True)
class Proposal:
    """Rows of the sample that could have a centroid of their own."""

    positions: Integers
    source: int  # the cluster that has most of them now
    gain: float


@dataclass(frozen=True)
class RemovalCosts:
    """What it would cost to dissolve each cluster."""

    costs: Reals  # (k,)
    receivers: Integers  # (k,) the closest other cluster
    gaps: Reals  # (k,) and the squared distance between their means
    pooled: Reals  # (k, d) where that receiver should then stand
    flows: Integers  # rows of a cluster, a second choice, and how many rows have both


def propose_new_clusters(clusters: SampleClusters, random: np.random.Generator) -> list[Proposal]:
    """Groups of badly served rows, from whichever clusters. No two share a row."""
    seeds = _seeds(clusters, random)
    if not len(seeds):
        return []
    labels, squares = winners(clusters.sample.rows, Centroids(seeds, clusters.centroids.metric))
    won = squares < _scores(clusters)
    groups = (np.flatnonzero(won & (labels == seed)) for seed in range(len(seeds)))
    return [_proposal(clusters, positions) for positions in groups if len(positions)]


def propose_split(clusters: SampleClusters, cluster: int, *, even: bool = False) -> Proposal | None:
    """Cut a cluster across its long axis, where that saves most or else into even halves."""
    sample, positions = clusters.sample, clusters.members[cluster]
    if len(positions) < 2:
        return None
    centred = sample.rows[positions] - clusters.means[cluster].astype(sample.rows.dtype)
    axis = long_axis(centred[:: len(positions) // _AXIS_ROWS + 1]).astype(centred.dtype)
    along = np.einsum("ij,j->i", centred, axis).astype(np.float64)
    order = np.argsort(along, kind="stable")
    weights = sample.weights[positions[order]]
    below, moment = weights.cumsum()[:-1], (weights * along[order]).cumsum()[:-1]
    balance = below * (weights.sum() - below)
    merits = np.where(np.diff(along[order]) > 0, balance if even else moment**2 / balance, 0)
    if not merits.any():
        return None
    halves = np.split(positions[order], [merits.argmax() + 1])
    return _proposal(clusters, min(halves, key=sample.old_weight))


def removal_costs(clusters: SampleClusters) -> RemovalCosts:
    """Each cluster either joins its receiver whole, or lets every row go to its second choice."""
    sample, centroids, means = clusters.sample, clusters.centroids, clusters.means
    receivers, gaps = closest_others(np.array(in_metric(means, centroids.metric)))
    sizes = np.stack([clusters.sizes, clusters.sizes[receivers]])
    pairs = np.stack([means, means[receivers]])
    joined = pooling_cost(sizes, pairs, centroids.metric)
    choices, seconds = second_nearest(
        sample.rows, centroids.vectors, clusters.labels, centroids.bias
    )
    scattered = (
        np.bincount(clusters.labels, sample.weights * seconds, clusters.count) - clusters.errors
    )
    pooled = (sizes[..., None] * pairs).sum(axis=0) / np.maximum(sizes.sum(axis=0), 1)[:, None]
    pooled = np.where((joined < scattered)[:, None], pooled, centroids.vectors[receivers])
    flows = count_overlaps(clusters.labels, choices, sample.weights)
    if centroids.bias is not None:  # A receiver has no room for a whole cluster.
        return RemovalCosts(scattered, receivers, gaps, centroids.vectors[receivers], flows)
    return RemovalCosts(np.minimum(joined, scattered), receivers, gaps, pooled, flows)


def favour_novel_units(clusters: SampleClusters) -> Centroids:
    """Raise the conscience of each small unit of novel rows, so that it wins the unclaimed."""
    sample, centroids = clusters.sample, clusters.centroids
    assert centroids.bias is not None
    bias = centroids.bias.copy()
    for unit in np.flatnonzero(clusters.novel_sizes):
        outside = np.flatnonzero(clusters.novel_sizes[clusters.labels] == 0)
        margins = (squared_lengths(sample.rows - centroids.vectors[unit]) - _scores(clusters))[
            outside
        ]
        order = np.argsort(margins, kind="stable")
        weights, unclaimed = sample.weights[outside[order]], clusters.unclaimed[outside[order]]
        fits = clusters.sizes[unit] + weights.cumsum() <= _FAVOURED_SHARE * clusters.sizes.mean()
        merits = np.where(unclaimed, weights, -weights).cumsum() * fits
        if merits.max(initial=0) > 0:
            bias[unit] = margins[order[merits.argmax() :][:2]].mean()
    return replace(centroids, bias=bias)


def _proposal(clusters: SampleClusters, positions: Integers) -> Proposal:
    """Leaving each cluster saves inertia, and giving the parts one centroid costs some."""
    sample, metric, labels = clusters.sample, clusters.centroids.metric, clusters.labels[positions]
    sources = np.unique(labels)
    sizes = np.bincount(labels, sample.weights[positions])[sources]
    means = np.stack([sample.mean(positions[labels == source]) for source in sources])
    rest = np.maximum(clusters.sizes[sources] - sizes, 0).round(6)
    pull = np.divide(sizes, rest, out=np.zeros(len(rest)), where=rest > 0)[:, None]
    rest_means = clusters.means[sources] + pull * (clusters.means[sources] - means)
    saved = pooling_cost(np.stack([sizes, rest]), np.stack([means, rest_means]), metric).sum()
    gain = float(saved - pooling_cost(sizes, means, metric))
    return Proposal(positions, int(sources[sizes.argmax()]), gain)


def _scores(clusters: SampleClusters) -> Reals:
    """The squared distance under which a new centroid, which has no conscience yet, wins a row."""
    bias = clusters.centroids.bias
    return clusters.squares if bias is None else clusters.squares - bias[clusters.labels]


def _seeds(clusters: SampleClusters, random: np.random.Generator) -> Reals:
    """Move seeds to the means of the rows that each would win, and keep the best that differ."""
    sample, metric = clusters.sample, clusters.centroids.metric
    pool = np.argsort(-clusters.squares, kind="stable")[:_POOL_ROWS]
    weights, scores = sample.weights[pool], _scores(clusters)[pool]
    centre = robust_centre(sample.rows[pool]).astype(np.float64)
    rows = sample.rows[pool] - centre
    chances = weights * clusters.squares[pool] ** 2 / random.exponential(size=len(pool))
    picks = np.argsort(-chances, kind="stable")[:_SEEDS]
    # A loose topic has no row that is close to many others, but its mean is.
    won = np.vstack([np.arange(len(pool)) == picks[:, None], clusters.unclaimed[pool]])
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
    return (seeds[kept] + centre).astype(sample.rows.dtype)
