"""A weighted sample of tonight's rows, and how some centroids share it out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.clustering.kernels.centroids import Centroids, in_metric, winners
from unsupervised_core.clustering.kernels.id_matching import STRANGE, count_shared, displaced
from unsupervised_core.clustering.kernels.second_nearest import squared_lengths
from unsupervised_core.clustering.kernels.separation import members_of
from unsupervised_core.types import Integers, Metric, Reals


@dataclass(frozen=True)
class Poll:
    """Rows that stand for all of tonight's."""

    rows: Reals  # (n, d) of unit length under cosine
    weights: Reals  # (n,) how many rows each stands for
    homes: Integers  # (n,) the centroid that it had last night, or NEW or STRANGE

    def mean(self, places: Integers) -> Reals:
        weights = self.weights[places]
        return np.einsum("i,ij->j", weights, self.rows[places]) / weights.sum()

    def old_weight(self, places: Integers) -> float:
        return float(self.weights[places][self.homes[places] >= 0].sum())


@dataclass(frozen=True)
class Sharing:
    """The clusters of a poll under some centroids."""

    poll: Poll
    centroids: Centroids
    labels: NDArray[np.int32]  # (n,)
    squares: Reals  # (n,)

    @classmethod
    def of(cls, poll: Poll, centroids: Centroids) -> Sharing:
        return cls(poll, centroids, *winners(poll.rows, centroids))

    @property
    def count(self) -> int:
        return len(self.centroids.vectors)

    @cached_property
    def members(self) -> list[Integers]:
        return members_of(self.labels, self.count)

    @cached_property
    def sizes(self) -> Reals:
        return np.bincount(self.labels, self.poll.weights, self.count)

    @cached_property
    def means(self) -> Reals:
        """(k, d) in float64. An empty cluster's is its centroid."""
        means = self.centroids.vectors.astype(np.float64)
        for cluster in np.flatnonzero(self.sizes):
            means[cluster] = self.poll.mean(self.members[cluster])
        return means

    @cached_property
    def errors(self) -> Reals:
        """(k,) each cluster's inertia, once its centroid has moved to its mean."""
        vectors, means = self.centroids.vectors, self.means
        if self.centroids.metric == "cosine":
            lengths = np.sqrt(squared_lengths(means))
            saved = lengths * squared_lengths(in_metric(means, "cosine") - vectors)
        else:
            saved = squared_lengths(means - vectors)
        errors = np.bincount(self.labels, self.poll.weights * self.squares, self.count)
        return np.maximum(errors - self.sizes * saved, 0)

    @cached_property
    def churn(self) -> float:
        """The share of the old rows that would get another id."""
        return displaced(count_shared(self.labels, self.poll.homes, self.poll.weights), self.count)

    @cached_property
    def strangers(self) -> Reals:
        """(k,) the strangers of each cluster that is mostly theirs, and 0 for the others."""
        weights = self.poll.weights * (self.poll.homes == STRANGE)
        strangers = np.bincount(self.labels, weights, self.count)
        return np.where(2 * strangers > self.sizes, strangers, 0)

    @cached_property
    def homeless(self) -> NDArray[np.bool_]:
        """(n,) the strangers in the other clusters."""
        return (self.poll.homes == STRANGE) & (self.strangers[self.labels] == 0)

    def placing(self, clusters: list[int], points: Reals, gone: Sequence[int] = ()) -> Sharing:
        """Put these centroids on these points, and drop others. Numbers past the last add some."""
        vectors, bias = self.centroids.vectors, self.centroids.bias
        more = max(max(clusters) + 1 - self.count, 0)
        vectors = np.pad(vectors, ((0, more), (0, 0)))
        vectors[clusters] = in_metric(points, self.centroids.metric)
        bias = None if bias is None else np.pad(bias, (0, more))
        placed = replace(self.centroids, vectors=vectors, bias=bias)
        return Sharing.of(self.poll, without(placed, list(gone)))

    def without(self, clusters: list[int]) -> Sharing:
        return Sharing.of(self.poll, without(self.centroids, clusters))


def without(centroids: Centroids, clusters: list[int]) -> Centroids:
    bias = None if centroids.bias is None else np.delete(centroids.bias, clusters)
    return replace(centroids, vectors=np.delete(centroids.vectors, clusters, axis=0), bias=bias)


def pooling_cost(sizes: Reals, means: Reals, metric: Metric) -> Reals:
    """The inertia that it adds to give groups one centroid. The first axis counts the groups."""
    total = sizes.sum(axis=0)
    mean = (sizes[..., None] * means).sum(axis=0) / np.maximum(total, 1e-300)[..., None]
    if metric == "cosine":
        apart = (sizes * np.linalg.norm(means, axis=-1)).sum(axis=0)
        return np.maximum(2 * (apart - total * np.linalg.norm(mean, axis=-1)), 0)
    return (sizes * np.square(means - mean).sum(axis=-1)).sum(axis=0)
