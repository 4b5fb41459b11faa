"""Compute outlier scores from the table `neighbors`, and rescore the large micro-clusters.

A closed set's neighbour lists don't reach its nearest outsiders. So one member of each set becomes
a query of an exact search over all vectors, which finds where the set ends and what lies beyond.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dask.delayed import Delayed
from numpy.typing import NDArray

from unsupervised_core.engine.sql import find_rows
from unsupervised_core.engine.tasks import Executor, call, share, tree_reduce
from unsupervised_core.neighbors.records import StoredIndex
from unsupervised_core.numerics.distances import (
    from_euclidean,
    squared_distances,
    to_euclidean_space,
)
from unsupervised_core.numerics.threads import spans
from unsupervised_core.outliers import kernels
from unsupervised_core.outliers.kernels import NEIGHBORS, max_micro_cluster
from unsupervised_core.store.arrays import list_matrix, to_matrix
from unsupervised_core.store.files import Files
from unsupervised_core.types import Doubles, Floats, Integers, Metric, StoredFile

_MAX_QUERIES = 256
_RANDOM_SAMPLE = 256  # vectors that show how far apart random items are
_GOLDEN_RATIO = 0.6180339887  # Its multiples, modulo 1, spread consecutive keys evenly.
_TILE_ROWS = 8192


def measure_spacing(files: Files, index: StoredIndex) -> float:
    """The median Euclidean distance from an item to its tenth neighbour, on the index's sample."""
    assert index.sample
    tenth = list_matrix(files.read_table(index.sample, ["listed"])[0])[:, :NEIGHBORS][:, -1]
    return float(np.median(tenth[tenth > 0])) if tenth.any() else 0.0


class NeighborMatrix(NamedTuple):
    """Some items' neighbour lists."""

    keys: Integers  # (n,)
    neighbors: Integers  # (n, k) keys, nearest first
    distances: Floats  # (n, k)

    @classmethod
    def read(cls, files: Files, file: StoredFile) -> Self:
        keys, *lists = files.read_table(file, ["key", "neighbor_keys", "distances"]).columns
        return cls(keys.to_numpy(), *map(list_matrix, lists))

    def filter(self, rows: NDArray[np.bool_]) -> "NeighborMatrix":
        return NeighborMatrix(self.keys[rows], self.neighbors[rows], self.distances[rows])

    def first(self, k: int) -> "NeighborMatrix":
        return NeighborMatrix(self.keys, self.neighbors[:, :k], self.distances[:, :k])


class _Nearest(NamedTuple):
    """The items nearest to each query, nearest first, among those of some segments."""

    keys: Integers  # (queries, depth)
    squares: Doubles  # (queries, depth): squared Euclidean distances
    sample: Floats  # random vectors of those segments


@dataclass(frozen=True)
class OutlierScorer:
    files: Files
    metric: Metric
    items: int
    spacing: float
    clusters: StoredFile  # the table of that name

    def score_lists(self, lists: NeighborMatrix, *, are_new: bool) -> pa.Table:
        """The columns `key`, `score` and `closed_set` (see `closed_sets`) of some lists."""
        keys, neighbors, distances = lists.first(NEIGHBORS)
        rows = find_rows(pa.table({"key": keys}), "key", pa.array(neighbors.reshape(-1)))
        closed = kernels.closed_sets(rows.reshape(neighbors.shape), max_micro_cluster(self.items))
        if are_new:  # They may join an old micro-cluster, whose lists are not at hand.
            closed = np.maximum(closed, kernels.are_crowded(distances, self.spacing, self.metric))
        scores = kernels.knn_scores(distances, self.spacing, self.metric)
        return pa.table({"key": keys, "score": scores, "closed_set": closed.astype(np.int16)})

    def score_micro_clusters(
        self,
        scored: Sequence[tuple[StoredFile, StoredFile, Delayed]],
        features: Sequence[StoredFile],
        closed_items: int,
        executor: Executor,
    ) -> pa.Table | None:
        """The `key` and `score` of the micro-clusters' members, highest score first, if any.

        `scored` has some segments' features and cluster assignments, each with a task that yields
        its rows' `position`, `score` and `closed_set`. `closed_items` is the sum of `closed_set`.
        """
        limit = kernels.max_spread(self.spacing, closed_items / self.items)
        tasks = [call(self._queries, *it, from_euclidean(limit, self.metric)) for it in scored]
        [queries] = executor.compute([tree_reduce(_best_queries, tasks)])
        if queries is None:
            return None
        shared = share(queries)
        nearest = tree_reduce(self._merge, [call(self._search, it, shared) for it in features])
        return executor.compute([call(self._score, nearest, closed_items)])[0]

    def _queries(
        self, features: StoredFile, assigned: StoredFile, scored: pa.Table | None, limit: float
    ) -> pa.Table | None:
        """A score is at most the distance to the tenth neighbour, so it rules out loose sets."""
        is_tight_set = (pc.field("closed_set") > 0) & (pc.field("score") <= limit)
        if scored is None or not len(scored := scored.filter(is_tight_set)):
            return None
        rows = scored["position"].to_numpy()
        items = self.files.read_table(assigned, ["key", "cluster", "distance"]).take(rows)
        clusters = self.files.read_table(self.clusters, ["cluster", "size"])
        members = clusters["size"].to_numpy()[find_rows(clusters, "cluster", items["cluster"])]
        is_own = members <= np.maximum(2 * scored["closed_set"].to_numpy(), 5 * NEIGHBORS)
        vectors = self.files.read_rows(features, rows, ["vector"])["vector"]
        items = items.append_column("has_own_cluster", [is_own]).append_column("vector", vectors)
        return _best_queries(items)

    def _search(self, features: StoredFile, queries: pa.Table) -> _Nearest:
        rows = self.files.read_table(features, ["key", "vector"])
        keys, vectors = rows["key"].to_numpy(), to_matrix(rows["vector"])
        points, found = to_euclidean_space(to_matrix(queries["vector"]), self.metric), []
        for tile in spans(len(rows), _TILE_ROWS):
            squares = squared_distances(points, to_euclidean_space(vectors[tile], self.metric))
            count = min(self._depth, squares.shape[1])
            best = np.argpartition(squares, count - 1, axis=1)[:, :count]
            sample = vectors[tile][keys[tile] * _GOLDEN_RATIO % 1 < _RANDOM_SAMPLE / self.items]
            found.append(_Nearest(keys[tile][best], np.take_along_axis(squares, best, 1), sample))
        return self._merge(*found)

    def _merge(self, *parts: _Nearest) -> _Nearest:
        keys = np.concatenate([part.keys for part in parts], axis=1)
        squares = np.concatenate([part.squares for part in parts], axis=1)
        best = np.argsort(squares, axis=1, kind="stable")[:, : self._depth]
        keys, squares = np.take_along_axis(keys, best, 1), np.take_along_axis(squares, best, 1)
        return _Nearest(keys, squares, np.concatenate([part.sample for part in parts]))

    def _score(self, nearest: _Nearest, closed_items: int) -> pa.Table:
        sample = to_euclidean_space(nearest.sample, self.metric)
        pairs = squared_distances(sample, sample)[np.triu_indices(len(sample), 1)]
        random_distance = float(np.sqrt(max(0.0, np.median(pairs)))) if len(pairs) else np.inf
        euclidean = np.sqrt(np.maximum(nearest.squares, 0))
        considered = euclidean[:, : max_micro_cluster(self.items) + 1]
        sizes = kernels.micro_cluster_sizes(
            considered, self.spacing, random_distance, closed_items / self.items
        )
        rows = zip(from_euclidean(euclidean, self.metric), sizes, strict=True)
        scores = np.repeat([row[size : size + NEIGHBORS].mean() for row, size in rows], sizes)
        keys = nearest.keys[np.arange(euclidean.shape[1]) < sizes[:, None]]
        table = pa.table({"key": keys, "score": scores.astype(np.float32)})
        return table.sort_by([("score", "descending")])

    @property
    def _depth(self) -> int:
        return max_micro_cluster(self.items) + NEIGHBORS


def _best_queries(*parts: pa.Table | None) -> pa.Table | None:
    """The sets that are likeliest outliers: in a cluster of their own, or far from a centroid."""
    if not (tables := [it for it in parts if it is not None]):
        return None
    order = [("has_own_cluster", "descending"), ("distance", "descending"), ("key", "ascending")]
    table = pa.concat_tables(tables).sort_by(order)
    return table.take(np.arange(min(_MAX_QUERIES, len(table))))
