"""A run's clusters as a model, which places new rows. It needs no Dask."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.clustering.kernels.centroids import Assignment, Centroids, with_labels
from unsupervised_core.clustering.kernels.id_matching import NEW, positions_of
from unsupervised_core.clustering.kernels.pinned import Pinned, nearest
from unsupervised_core.clustering.kernels.propagation import Graph, vote
from unsupervised_core.clustering.records import Clustering
from unsupervised_core.numerics.distances import to_euclidean
from unsupervised_core.store.arrays import read_arrays
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest
from unsupervised_core.types import Floats, Integers

# No vote moves an item to a centroid this many times as far as its own. A group with fewer members
# than a list has neighbours would always be outvoted.
_MAX_DISTANCE_RATIO = 2


@dataclass(frozen=True)
class ClusterModel:
    centroids: Centroids
    ids: Integers  # (k,) the cluster id of each centroid
    novelty_limit: float  # A new row beyond this distance from its centroid is novel.
    pinned: Pinned | None = None

    @classmethod
    def read(cls, files: Files, run: Manifest) -> Self:
        record = run.section(Clustering)
        arrays = read_arrays(files, record.centroids)
        centroids = Centroids(arrays["vectors"], run.features.metric, arrays.get("bias"))
        ids, pinned = arrays["ids"], None
        if len(owners := arrays.get("owners", ())):
            own = np.unique(owners)
            pinned = Pinned(own, positions_of(own, ids), arrays["anchors"], arrays["owners"])
        return cls(centroids, ids, record.limit, pinned)

    def place(self, rows: Floats, voters: Integers | None) -> tuple[Assignment, NDArray[np.bool_]]:
        """Assign rows as a run assigns a new item that comes alone, and say which are novel.

        `voters` has the cluster ids of each row's neighbours, if they vote.
        """
        first = nearest(rows, np.full(len(rows), NEW), self.centroids, self.pinned)
        labels = first.labels
        if voters is not None:
            nodes = np.concatenate([labels, positions_of(voters.ravel(), self.ids)], dtype=np.int64)
            graph = Graph.of(np.arange(len(rows), len(nodes)).reshape(voters.shape))
            voted = vote(nodes, np.full(len(nodes), NEW), graph)[: len(rows)]
            labels = np.where(is_too_far(rows, self.centroids, first, voted), labels, voted)
        is_anchored = np.isin(labels, self.pinned.labels) if self.pinned else False
        found = with_labels(rows, self.centroids, first, labels, is_anchored)
        return found, first.distances > self.novelty_limit


def is_too_far(
    rows: Floats, centroids: Centroids, first: Assignment, voted: NDArray[np.int32]
) -> NDArray[np.bool_]:
    """The rows that stay with their `first` centroid, since the voted one is too far."""
    moved = with_labels(rows, centroids, first, voted)
    own, other = (to_euclidean(it.distances, centroids.metric) for it in (first, moved))
    return np.asarray(other > _MAX_DISTANCE_RATIO * own)
