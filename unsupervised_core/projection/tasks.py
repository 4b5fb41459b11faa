"""The map's Dask graph: sample each segment, reduce the samples, and lay them out in one task."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed
from numpy.typing import NDArray

from unsupervised_core.engine.tasks import call, grouped_tasks, tree_reduce
from unsupervised_core.modalities import modality_of
from unsupervised_core.neighbors.index import knn_graph
from unsupervised_core.numerics.distances import row_norms, to_squared_euclidean
from unsupervised_core.projection import SHOWN_NEIGHBORS, kernels
from unsupervised_core.store.arrays import to_matrix
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Features, Segment
from unsupervised_core.types import Floats, Integers, Metric, StoredFile

AXES = ("x", "y", "z")
_FIT_NEIGHBORS = 30  # With 10 a map is as trustworthy, but its clusters fall into crumbs.
_EXTEND_NEIGHBORS = 15  # also for a small map, where 30 would reach into other groups
_SMALL_MAP_ROWS = 300
_RECALL = 0.95
_MAX_THUMBNAILS = 8_000  # items on a map on which each brings a thumbnail into the page
_MIN_FITTED_SHARE = 0.5  # of a map's items; if the rest were placed later, it is fitted anew


@dataclass(frozen=True)
class MapSpec:
    files: Files
    features: Features
    clusters: int
    dims: int
    seed: int
    previous: StoredFile | None = None  # the points of the map to extend


class MapTasks(NamedTuple):
    sample: Delayed  # at least the `key` of the points, and ready long before them
    points: Delayed  # key, id, hash, the axes, drawn (if it was fitted), neighbor_keys, distances


class MapLayout(NamedTuple):
    points: Floats  # (n, dims)
    neighbors: Integers  # (n, k) rows with other vectors than the row's own, nearest first
    distances: Floats  # (n, k)


def plan_map(spec: MapSpec, segments: Sequence[Segment], items: Sequence[StoredFile]) -> MapTasks:
    """`items` has a file for each segment, with the columns `key` and `cluster`."""
    merge = partial(_sample, spec)
    samples = grouped_tasks(
        partial(_sample_segment, spec), [*enumerate(items)], lambda it: merge(*it)
    )
    sample = tree_reduce(merge, samples)
    rows = grouped_tasks(call(partial, _read_sampled, spec, sample), [*enumerate(segments)])
    return MapTasks(sample, call(_points, spec, *rows))


def _sample_segment(spec: MapSpec, numbered: tuple[int, StoredFile]) -> pa.Table:
    segment, items = numbered
    rows = spec.files.read_table(items, ["key", "cluster"])
    rows = rows.append_column("segment", pa.repeat(segment, len(rows)))
    return _sample(spec, rows.append_column("position", pa.arange(0, len(rows))))


def _sample(spec: MapSpec, *tables: pa.Table) -> pa.Table:
    rows, features = pa.concat_tables(tables), spec.features
    max_items = _MAX_THUMBNAILS if modality_of(features.layout).is_visual else kernels.MAX_ITEMS
    size = kernels.sample_size(features.dims, spec.clusters, max_items)
    keys, labels = rows["key"].to_numpy(), rows["cluster"].to_numpy()
    return rows.take(kernels.sample_rows(keys, labels, size, spec.clusters, spec.seed))


def _read_sampled(
    spec: MapSpec, sample: pa.Table, numbered: tuple[int, Segment]
) -> pa.Table | None:
    number, segment = numbered
    positions = sample["position"].to_numpy()[sample["segment"].to_numpy() == number]
    if not len(positions):
        return None
    rows = spec.files.read_table(segment.content, ["key", "id", "hash"]).take(positions)
    vectors = spec.files.read_rows(segment.features, positions, ["vector"])["vector"]
    return rows.append_column("vector", vectors)


def _points(spec: MapSpec, *parts: list[pa.Table | None]) -> pa.Table:
    rows = pa.concat_tables(part for part in chain(*parts) if part is not None).sort_by("key")
    known, fitted = _previous_positions(spec, rows)
    found = lay_out(to_matrix(rows["vector"]), spec.features.metric, known, spec.seed)

    def lists(values: NDArray[Any]) -> pa.ListArray:
        values = values[:, :SHOWN_NEIGHBORS]
        offsets = pa.array(np.arange(len(values) + 1) * values.shape[1], pa.int32())
        return pa.ListArray.from_arrays(offsets, pa.array(values.reshape(-1)))

    return pa.table(
        {
            **{name: rows[name] for name in ("key", "id", "hash")},
            **dict(zip(AXES, found.points.T, strict=False)),
            "drawn": fitted,
            "neighbor_keys": lists(rows["key"].to_numpy()[found.neighbors]),
            "distances": lists(found.distances),
        }
    )


def _previous_positions(spec: MapSpec, rows: pa.Table) -> tuple[Floats, NDArray[np.bool_]]:
    """Each row's position in the last map or NaN, and whether it took part in the map's fit."""
    known = np.full((len(rows), spec.dims), np.nan, np.float32)
    if spec.previous:
        axes = AXES[: spec.dims]
        last = spec.files.read_table(spec.previous, ["key", "hash", "drawn", *axes])
        at = np.searchsorted(last["key"].to_numpy(), rows["key"].to_numpy())
        last = last.take(np.minimum(at, len(last) - 1))
        # An edited item keeps its key, but belongs elsewhere.
        same = last["key"].to_numpy() == rows["key"].to_numpy()
        same &= last["hash"].to_numpy() == rows["hash"].to_numpy()
        fitted = same & last["drawn"].to_numpy()
        if fitted.mean() >= _MIN_FITTED_SHARE:
            known[same] = np.stack([last[axis].to_numpy() for axis in axes], axis=1)[same]
            return known, fitted
    return known, np.ones(len(rows), bool)


def lay_out(vectors: Floats, metric: Metric, known: Floats, seed: int) -> MapLayout:
    """Give a position to each row for which the (n, dims) array `known` has NaN.

    Equal vectors share one, and count once, so that many copies cannot crowd out the rest.
    """
    old = ~np.isnan(known[:, 0])
    firsts, inverse = _unique_rows(vectors, np.argsort(~old, kind="stable"))
    if len(firsts) == 1:
        points = np.nan_to_num(known[firsts])[inverse]
        none = np.empty((len(vectors), 0))
        return MapLayout(points, none.astype(np.int64), none.astype(np.float32))

    vectors = vectors[firsts]
    k = _EXTEND_NEIGHBORS if old.any() or len(vectors) < _SMALL_MAP_ROWS else _FIT_NEIGHBORS
    distances, neighbors = knn_graph(vectors, metric, k, _RECALL, seed)
    weights = kernels.gaussian_weights(to_squared_euclidean(distances.astype(np.float64), metric))
    if metric == "cosine":
        vectors /= row_norms(vectors)[:, None]
    vectors -= vectors.mean(axis=0, dtype=np.float64)
    if old.any():
        start = known[firsts].astype(np.float64)
        found = kernels.extend_map(vectors, neighbors, weights, start, seed)
    else:
        affinities = kernels.affinity_matrix(neighbors, weights)
        found = kernels.fit_tsne(vectors, affinities, known.shape[1], seed)
    points = np.where(old[:, None], known, found[inverse].astype(np.float32))
    return MapLayout(points, firsts[neighbors][inverse], distances[inverse])


def _unique_rows(vectors: Floats, order: Integers) -> tuple[Integers, Integers]:
    """The first row of each vector in this order, and for every row the number of its vector."""
    seen: dict[bytes, int] = {}
    inverse = np.empty(len(vectors), np.int64)
    inverse[order] = [seen.setdefault(vectors[row].tobytes(), len(seen)) for row in order]
    return order[np.unique(inverse[order], return_index=True)[1]], inverse
