"""Group clusters into a few themes.

Themes are k-means with the constraint that every cluster stays whole. That is k-means on the
centroids, each weighted by its cluster's size, so it reads no item. Their number is the one with
the best silhouette. A later run leaves each cluster in the theme that its members had, until a
fresh fit is clearly better.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from unsupervised_core.clustering.kernels.centroids import Centroids, in_metric, winners
from unsupervised_core.clustering.kernels.id_matching import NEW, carry_ids, count_overlaps
from unsupervised_core.clustering.kernels.kmeans import QuickKMeans, train
from unsupervised_core.clustering.kernels.silhouette import group_means, silhouette
from unsupervised_core.types import Integers, Reals

_COUNTS = (5, 6, 8, 11, 15, 20)  # that `auto` tries
_MANY_CLUSTERS = 24  # Fewer can be read as one list.
_CLUSTERS_PER_THEME = 4  # at least, on average
# A centroid's weight is a number of copies: a mean cluster has up to the first, within the second.
_COPIES, _ROWS = 8, 2048
_START_ROWS, _MAX_STARTS = 2**14, 32  # Fits of few centres vary, so they start as often as fits.
_LAG = 0.1  # the share by which the inertia may exceed a fresh fit's


@dataclass(frozen=True)
class ThemePlan:
    """The themes that a job asks for, and those that it continues."""

    count: int | Literal["auto"]
    seed: int
    is_continued: bool = False
    next_id: int = 0

    def wants_themes(self, clusters: int, had_themes: bool) -> bool:
        if self.count != "auto":
            return self.count > 0
        # Themes that came and went with every cluster would lose their ids.
        return clusters > (_MANY_CLUSTERS // 2 if had_themes else _MANY_CLUSTERS)


def find_themes(centroids: Centroids, overlaps: Integers, plan: ThemePlan) -> Integers:
    """(k,) each cluster's theme id. `overlaps` has rows of (cluster, old theme or NEW, items)."""
    clusters, old, items = overlaps.T
    k = len(centroids.vectors)
    sizes = np.bincount(clusters, items, k)
    copies = np.clip(_ROWS / k, 1, _COPIES) * sizes / sizes.mean()
    owners = np.repeat(np.arange(k), np.rint(copies).astype(np.int64).clip(1))
    count = _best_count(centroids, plan.seed) if plan.count == "auto" else min(plan.count, k)
    if not (plan.is_continued and (old >= 0).any()):
        labels = _fit(centroids, owners, count, plan.seed)
    else:
        labels = _continued(centroids, owners, overlaps[old >= 0])
        kept = int(labels.max()) + 1
        fresh = _fit(centroids, owners, kept, plan.seed)
        inertia, least = (_inertia(centroids, owners, it) for it in (labels, fresh))
        is_short = kept < (min(_COUNTS[0], count) if plan.count == "auto" else count)
        if is_short or inertia > (1 + _LAG) * least:
            labels = _fit(centroids, owners, count, plan.seed)
    shared = count_overlaps(labels[clusters], old, items)
    return carry_ids(shared, int(labels.max()) + 1, plan.next_id)[labels]


def _best_count(centroids: Centroids, seed: int) -> int:
    rows = np.random.default_rng([seed, 5]).permutation(centroids.vectors)[:_ROWS]
    counts = [it for it in _COUNTS if it * _CLUSTERS_PER_THEME <= len(rows)] or [_COUNTS[0]]
    fits = QuickKMeans(rows, seed)
    return max(counts, key=lambda count: silhouette(rows, fits.labels(count)))


def _fit(centroids: Centroids, owners: Integers, count: int, seed: int) -> Integers:
    if count >= len(centroids.vectors):
        return np.arange(len(centroids.vectors))
    starts = int(np.clip(_START_ROWS // len(owners), 1, _MAX_STARTS))
    centres, _ = train(centroids.vectors[owners], count, centroids.metric, seed, starts)
    return np.unique(winners(centroids.vectors, centres)[0], return_inverse=True)[1]


def _continued(centroids: Centroids, owners: Integers, overlaps: Integers) -> Integers:
    """A cluster takes the old theme of most of its members, or else joins the nearest."""
    clusters, old, _ = overlaps[np.lexsort((overlaps[:, 2], overlaps[:, 0]))].T
    is_most = np.append(clusters[1:] != clusters[:-1], True)
    labels = np.full(len(centroids.vectors), NEW)
    labels[clusters[is_most]] = np.unique(old[is_most], return_inverse=True)[1]
    known = owners[labels[owners] != NEW]
    centres = Centroids(_centres(centroids, known, labels), centroids.metric)
    return np.where(labels == NEW, winners(centroids.vectors, centres)[0], labels)


def _centres(centroids: Centroids, owners: Integers, labels: Integers) -> Reals:
    return in_metric(group_means(centroids.vectors[owners], labels[owners]), centroids.metric)


def _inertia(centroids: Centroids, owners: Integers, labels: Integers) -> float:
    gaps = centroids.vectors - _centres(centroids, owners, labels)[labels]
    return float(np.square(gaps, dtype=np.float64).sum(axis=1)[owners].sum())
