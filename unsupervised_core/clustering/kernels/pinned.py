"""Clusters that people have merged or split, whose old members no fit or vote may change.

Such a cluster is *pinned*. Only new rows join it, if one of its *anchors* is nearer than any other
cluster's centroid. A merged cluster has an anchor for each part, since its mean may lie elsewhere.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.clustering.kernels.centroids import (
    Assignment,
    Centroids,
    assign,
    in_metric,
)
from unsupervised_core.clustering.kernels.kmeans import train
from unsupervised_core.numerics.distances import to_euclidean
from unsupervised_core.types import Doubles, Floats, Integers, Metric

_USUAL_SHARE = 0.95  # of a cluster's members lie within its radius
_CHANCE_ROWS = 5  # beyond twice the share that chance puts outside a radius


@dataclass(frozen=True)
class Members:
    """Of some clusters, the totals and a uniform sample of the members."""

    sizes: Integers  # (p,)
    sums: Doubles  # (p, d)
    labels: Integers  # (n,) of the sampled rows
    draws: Doubles  # (n,) Those of each cluster that are least are kept.
    rows: Floats  # (n, d) of unit length under cosine

    @classmethod
    def merged(cls, quota: int, *parts: Members) -> Members:
        labels, draws, rows = (
            np.concatenate([getattr(it, name) for it in parts])
            for name in ("labels", "draws", "rows")
        )
        order = np.lexsort((draws, labels))
        kept = order[np.arange(len(order)) - np.searchsorted(labels[order], labels[order]) < quota]
        sizes, sums = (np.sum([getattr(it, name) for it in parts], 0) for name in ("sizes", "sums"))
        return cls(sizes, sums, labels[kept], draws[kept], rows[kept])


@dataclass(frozen=True)
class Shapes:
    """Where some clusters lie."""

    ids: Integers  # (p,) sorted
    centroids: Centroids  # their means
    anchors: Floats  # (m, d)
    owners: Integers  # (m,) the cluster id of each anchor
    radii: Doubles  # (m,) Euclidean

    @classmethod
    def of(cls, members: Members, parts: Mapping[int, int], metric: Metric, seed: int) -> Shapes:
        """`parts` has the number of anchors by id, in the order of `members`. Empty ones go."""
        labels = np.flatnonzero(members.sizes)
        ids = np.array(list(parts), np.int64)[labels]
        means = (members.sums[labels] / members.sizes[labels, None]).astype(np.float32)
        means = np.array(in_metric(means, metric))
        anchors, owners, radii = [means[:0]], [], []
        for label, cluster, mean in zip(labels, ids.tolist(), means, strict=True):
            rows = members.rows[members.labels == label]
            count = min(parts[cluster], len(rows))
            own = train(rows, count, metric, seed, None)[0].vectors if count > 1 else mean[None]
            distances = to_euclidean(assign(rows, Centroids(own, metric)).distances, metric)
            anchors.append(own)
            owners += [cluster] * count
            radii += [np.quantile(distances, _USUAL_SHARE)] * count
        found = np.concatenate(anchors), np.array(owners, np.int64), np.array(radii)
        return cls(ids, Centroids(means, metric), *found)

    def covers(self, rows: Floats, old_ids: Integers) -> NDArray[np.bool_]:
        """The members, and the new rows that will join them. No other centroid is fitted to these.

        New rows up to twice an anchor's radius count too, unless they are many enough for a topic.
        """
        metric, new = self.centroids.metric, np.flatnonzero(old_ids < 0)
        near = assign(rows[new], Centroids(self.anchors, metric))
        distances, radii = to_euclidean(near.distances, metric), self.radii[near.labels]
        inside, around = distances <= radii, distances <= 2 * radii
        by_chance = 2 * (1 - _USUAL_SHARE) * inside.sum() + _CHANCE_ROWS
        covered = np.isin(old_ids, self.ids)
        covered[new] = around if around.sum() - inside.sum() <= by_chance else inside
        return covered

    def after(self, others: Centroids) -> Centroids:
        """The other clusters' centroids, and then these."""
        bias = others.bias
        if bias is not None:
            bias = np.append(bias, np.full(len(self.ids), np.median(bias) if len(bias) else 0))
        vectors = np.concatenate([others.vectors, self.centroids.vectors])
        return Centroids(vectors, others.metric, bias)


@dataclass(frozen=True)
class Pinned:
    """The pinned clusters among a run's centroids."""

    ids: Integers  # (p,) sorted
    labels: Integers  # (p,) their numbers among the centroids
    anchors: Floats  # (m, d)
    owners: Integers  # (m,) the cluster id of each anchor

    def labels_of(self, ids: Integers) -> Integers:
        return self.labels[np.searchsorted(self.ids, ids)]


def nearest(
    rows: Floats, old_ids: Integers, centroids: Centroids, pinned: Pinned | None
) -> Assignment:
    """Each row's cluster, and the distance to the nearest centroid or anchor that is open to it."""
    if pinned is None:
        return assign(rows, centroids)
    others = np.delete(np.arange(len(centroids.vectors)), pinned.labels)
    labels, distances = np.zeros(len(rows), np.int32), np.full(len(rows), np.inf, np.float32)
    if len(others):
        found = assign(rows, centroids.take(others))
        labels[:], distances = others[found.labels], found.distances
    is_member = np.isin(old_ids, pinned.ids)
    open_rows = np.flatnonzero(is_member | (old_ids < 0) | (not len(others)))
    near = assign(rows[open_rows], Centroids(pinned.anchors, centroids.metric))
    joins = near.distances < distances[open_rows]
    labels[open_rows[joins]] = pinned.labels_of(pinned.owners)[near.labels[joins]]
    distances[open_rows[joins]] = near.distances[joins]
    labels[is_member] = pinned.labels_of(old_ids[is_member])
    return Assignment(labels, distances)
