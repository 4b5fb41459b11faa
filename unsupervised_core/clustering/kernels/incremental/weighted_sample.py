"""An importance sample of this run's rows, and its clusters under some centroids."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.clustering.kernels.centroids import (
    Centroids,
    in_metric,
    squared_lengths,
    winners,
)
from unsupervised_core.clustering.kernels.id_matching import NOVEL, count_overlaps, reassigned_share
from unsupervised_core.clustering.kernels.separation import rows_by_label
from unsupervised_core.types import Integers, Metric, Reals


@dataclass(frozen=True)
class WeightedSample:
    """Rows that stand for all of this run's."""

    rows: Reals  # (n, d) of unit length under cosine
    weights: Reals  # (n,) how many rows each stands for
    previous: Integers  # (n,) its centroid in the last run, or NEW or NOVEL

    def mean(self, positions: Integers) -> Reals:
        weights = self.weights[positions]
        return np.einsum("i,ij->j", weights, self.rows[positions]) / weights.sum()

    def old_weight(self, positions: Integers) -> float:
        return float(self.weights[positions][self.previous[positions] >= 0].sum())


@dataclass(frozen=True)
class SampleClusters:
    """The clusters of a weighted sample under some centroids."""

    sample: WeightedSample
    centroids: Centroids
    labels: NDArray[np.int32]  # (n,)
    squares: Reals  # (n,)

    @classmethod
    def of(cls, sample: WeightedSample, centroids: Centroids) -> SampleClusters:
        return cls(sample, centroids, *winners(sample.rows, centroids))

    @property
    def count(self) -> int:
        return len(self.centroids.vectors)

    @cached_property
    def members(self) -> list[Integers]:
        return rows_by_label(self.labels, self.count)

    @cached_property
    def sizes(self) -> Reals:
        return np.bincount(self.labels, self.sample.weights, self.count)

    @cached_property
    def means(self) -> Reals:
        """(k, d) in float64. An empty cluster's is its centroid."""
        means = self.centroids.vectors.astype(np.float64)
        for cluster in np.flatnonzero(self.sizes):
            means[cluster] = self.sample.mean(self.members[cluster])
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
        errors = np.bincount(self.labels, self.sample.weights * self.squares, self.count)
        return np.maximum(errors - self.sizes * saved, 0)

    @cached_property
    def churn(self) -> float:
        """The share of the old rows that would get another id."""
        overlaps = count_overlaps(self.labels, self.sample.previous, self.sample.weights)
        return reassigned_share(overlaps, self.count)

    @cached_property
    def novel_sizes(self) -> Reals:
        """(k,) the weight of the novel rows in each cluster that is mostly novel, else 0."""
        weights = self.sample.weights * (self.sample.previous == NOVEL)
        novel_sizes = np.bincount(self.labels, weights, self.count)
        return np.where(2 * novel_sizes > self.sizes, novel_sizes, 0)

    @cached_property
    def unclaimed(self) -> NDArray[np.bool_]:
        """(n,) the novel rows that lie in clusters of mostly other rows."""
        return (self.sample.previous == NOVEL) & (self.novel_sizes[self.labels] == 0)

    def with_centroids(
        self, clusters: list[int], points: Reals, gone: Sequence[int] = ()
    ) -> SampleClusters:
        """Put these centroids on these points, and drop others. Numbers past the last add some."""
        vectors, bias = self.centroids.vectors, self.centroids.bias
        more = max(max(clusters) + 1 - self.count, 0)
        vectors = np.pad(vectors, ((0, more), (0, 0)))
        vectors[clusters] = in_metric(points, self.centroids.metric)
        bias = None if bias is None else np.pad(bias, (0, more))
        placed = replace(self.centroids, vectors=vectors, bias=bias)
        return SampleClusters.of(self.sample, without(placed, list(gone)))

    def without(self, clusters: list[int]) -> SampleClusters:
        return SampleClusters.of(self.sample, without(self.centroids, clusters))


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
