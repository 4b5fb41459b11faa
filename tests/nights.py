"""A store's nights without the store: vectors in memory, and the ids that they have."""

from dataclasses import dataclass

import numpy as np

from unsupervised_core.clustering.kernels.centroids import Centroids, assign, inertia
from unsupervised_core.clustering.kernels.id_matching import NEW, carry_ids, count_shared
from unsupervised_core.clustering.kernels.incremental.steps import mark_strangers
from unsupervised_core.clustering.tasks.fit import fit
from unsupervised_core.clustering.tasks.warm_start import Night, continue_fit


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
        self.inertia = inertia(found.distances, centroids.metric)

    @classmethod
    def first(cls, X, count, metric="euclidean", **settings):
        return cls(X, fit(X, count, metric=metric, **{"seed": 0} | settings), np.arange(count), 0)

    def then(self, added=None, kept=slice(None), edited=None, free=False, chunks=1):
        """The next night: the `kept` rows, perhaps with `edited` values, and then the `added`."""
        old = (self.X if edited is None else edited)[kept]
        X = old if added is None else np.concatenate([old, added], dtype=np.float32)
        homes = np.append(self.clusters[kept], np.full(len(X) - len(old), NEW)).astype(np.int64)
        parts = list(map(Chunk, np.array_split(X, chunks), np.array_split(homes, chunks)))
        centroids = continue_fit(parts, Night(self.centroids, self.ids, self.limit, free, seed=0))
        mark_strangers(X, homes, self.centroids, self.limit)
        shared = count_shared(assign(X, centroids).labels, homes)
        return State(
            X, centroids, carry_ids(shared, len(centroids.vectors), self.next_id), self.next_id
        )
