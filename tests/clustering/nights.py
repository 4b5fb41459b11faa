"""A store's nights without the store: vectors in memory, and the ids that they have."""

from dataclasses import dataclass

import numpy as np

from unsupervised_core.clustering.kernels.centroids import Centroids, assign
from unsupervised_core.clustering.kernels.id_matching import NEW, carry_ids, count_overlaps
from unsupervised_core.clustering.tasks.fit import fit
from unsupervised_core.clustering.tasks.warm_start import PreviousClusters, continue_fit
from unsupervised_core.numerics.distances import to_squared_euclidean


@dataclass(frozen=True)
class Chunk:
    vectors: np.ndarray
    ids: np.ndarray

    def rows(self):
        return self.vectors

    def clusters(self):
        return self.ids


class State:
    """The outcome of one run."""

    def __init__(self, X, centroids: Centroids, ids, next_id):
        found = assign(X, centroids)
        self.X, self.centroids, self.ids, self.labels = X, centroids, ids, found.labels
        self.next_id = max(next_id, ids.max() + 1)
        self.clusters = ids[found.labels]
        self.limit = np.quantile(found.distances, 0.95)
        self.inertia = to_squared_euclidean(found.distances.astype(float), centroids.metric).sum()

    @classmethod
    def first(cls, X, count, metric="euclidean", **settings):
        return cls(X, fit(X, count, metric=metric, **{"seed": 0} | settings), np.arange(count), 0)

    def then(self, added=None, kept=slice(None), edited=None, free=False, chunks=1):
        """The next night: the `kept` rows, perhaps with `edited` values, and then the `added`."""
        old = (self.X if edited is None else edited)[kept]
        X = old if added is None else np.concatenate([old, added], dtype=np.float32)
        previous = np.append(self.clusters[kept], np.full(len(X) - len(old), NEW)).astype(np.int64)
        parts = list(map(Chunk, np.array_split(X, chunks), np.array_split(previous, chunks)))
        last = PreviousClusters(self.centroids, self.ids, self.limit)
        centroids = continue_fit(parts, last, is_k_free=free, seed=0)
        last.mark_novel(X, previous)
        overlaps = count_overlaps(assign(X, centroids).labels, previous)
        return State(
            X, centroids, carry_ids(overlaps, len(centroids.vectors), self.next_id), self.next_id
        )
