"""Assign the items of some segments to clusters, in two passes over them.

The first pass finds the labels, and adds up what the tables say of each cluster. The clusters' ids
follow from those totals. The second pass then writes each item with its cluster's id.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from math import ceil
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from unsupervised_core import encoders
from unsupervised_core.clustering.kernels import exemplars
from unsupervised_core.clustering.kernels.centroids import Assignment, Centroids, with_labels
from unsupervised_core.clustering.kernels.exemplars import Exemplars
from unsupervised_core.clustering.kernels.id_matching import NEW, count_overlaps, merge_overlaps
from unsupervised_core.clustering.kernels.pinned import Pinned, nearest
from unsupervised_core.clustering.tasks.rows import batches
from unsupervised_core.clustering.tasks.warm_start import PreviousClusters
from unsupervised_core.engine.tasks import Executor, call, share, tree_reduce
from unsupervised_core.ingest.id_matching import hash_prefixes
from unsupervised_core.modalities import modality_of
from unsupervised_core.numerics.distances import to_squared_euclidean
from unsupervised_core.numerics.histogram import histogram
from unsupervised_core.store.arrays import read_vectors
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Features, Segment
from unsupervised_core.store.workspace import Workspace
from unsupervised_core.types import Doubles, Floats, Integers, StoredFile

# Finding a row's second centroid costs as much again as its first, so only this many far members
# of each cluster are tried as borderline ones: up to the first, and at least the second, within the
# third for all clusters.
_MAX_TRIES, _MIN_TRIES, _TOTAL_TRIES = 128, 16, 2**15

# Each with its number in the run, and its file of `RunState.provenance`.
Segments = Sequence[tuple[int, Segment, StoredFile]]
# The id and the preview of each exemplar, by the number of its segment and its position there.
Previews = dict[tuple[int, int], tuple[str, str]]


@dataclass(frozen=True)
class AssignmentPlan:
    """What the tasks of both passes share."""

    workspace: Workspace
    features: Features
    centroids: Centroids
    previous: PreviousClusters | None
    items: int
    pinned: Pinned | None = None

    def labels_path(self, segment: int) -> str:
        return self.workspace.scratch_path(f"labels-{segment:05d}.parquet")


@dataclass(frozen=True)
class ClusterTotals:
    """Totals over some segments, by centroid."""

    overlaps: Integers  # with the last run's cluster ids; see `kernels.id_matching`
    typical: Exemplars
    borderline: Exemplars
    sizes: Integers  # (k,)
    inertia: Doubles  # (k,)
    encoded_sums: Doubles  # (k, d) if the encoder can turn a mean back into cells, else (k, 0)
    distances: Integers  # a histogram of the items' distances to the nearest centroids
    new_distances: Integers  # that of the new items, to the last run's centroids
    new_distance_sums: Doubles  # (k,) and their sums


# From a segment's number, rows and old ids: the rows' `nearest` centroids, and their labels.
Labeller = Callable[[AssignmentPlan, int, Floats, Integers], tuple[Assignment, Integers]]


def by_nearest(
    plan: AssignmentPlan, number: int, rows: Floats, old_ids: Integers
) -> tuple[Assignment, Integers]:
    found = nearest(rows, old_ids, plan.centroids, plan.pinned)
    return found, found.labels.astype(np.int64)


def assign_items(
    executor: Executor,
    plan: AssignmentPlan,
    segments: Segments,
    labeller: Labeller,
    *more: ClusterTotals,
) -> ClusterTotals:
    """The first pass. The labels wait in scratch files. `more` totals are added to the result."""
    shared, parts = (share(plan), share(labeller)), [segments[it] for it in batches(len(segments))]
    totals = [call(_assign_segments, *shared, it) for it in parts]
    # The further tasks only report progress, without bringing each task's totals to the client.
    tasks = [tree_reduce(_add_totals, totals + list(map(share, more)))]
    tasks += [call(bool, it) for it in totals]
    return executor.compute(tasks, "Assigning", [0, *map(_count_rows, parts)])[0]


def write_items(
    executor: Executor,
    plan: AssignmentPlan,
    segments: Segments,
    totals: ClusterTotals,
    ids: pa.Table,
) -> tuple[dict[int, StoredFile], Previews]:
    """The second pass. Return the files of items by segment, and the exemplars' previews.

    `ids` has each centroid's `cluster` and `theme`.
    """
    picks = np.concatenate([totals.typical, totals.borderline])[["chunk", "position"]]
    shared = share(plan), share(ids), share(picks)
    parts = [segments[it] for it in batches(len(segments))]
    tasks = [call(_write_segments, *shared, it) for it in parts]
    written = executor.compute(tasks, "Writing items", list(map(_count_rows, parts)))
    files = {number: file for part, _ in written for number, file in part.items()}
    return files, {where: shown for _, part in written for where, shown in part.items()}


def remaining_totals(
    executor: Executor, plan: AssignmentPlan, clusters: pa.Table, dropped: Sequence[StoredFile]
) -> tuple[ClusterTotals, set[str]]:
    """The last run's totals without its `dropped` files of items, and its exemplars in those.

    `clusters` is its table of that name, in the order of the centroids.
    """
    ids, k = clusters["cluster"].to_numpy(), len(clusters)
    shown = [clusters[it].combine_chunks().flatten() for it in ("exemplars", "borderline")]
    shared = share(plan), share(pa.array(ids)), share(pa.concat_arrays(shown))
    tasks = [call(_count_items, *shared, dropped[it]) for it in batches(len(dropped))]
    sizes, inertia, departed = clusters["size"].to_numpy(), clusters["inertia"].to_numpy(), set()
    for lost_sizes, lost_inertia, lost_ids in executor.compute(tasks):
        sizes, inertia = sizes - lost_sizes, inertia - lost_inertia
        departed.update(lost_ids)
    overlaps = np.column_stack([np.arange(k), ids, sizes])[sizes > 0]
    no_distances = histogram(np.empty(0))
    totals = ClusterTotals(
        overlaps=overlaps,
        typical=exemplars.NONE,
        borderline=exemplars.NONE,
        sizes=sizes,
        inertia=np.where(sizes > 0, inertia.clip(0), 0),
        encoded_sums=np.zeros(()),
        distances=no_distances,
        new_distances=no_distances,
        new_distance_sums=np.zeros(k),
    )
    return totals, departed


def previous_ids(files: Files, provenance: StoredFile) -> Integers:
    """The cluster id that each of a segment's items had in the last run, or NEW."""
    return files.read_table(provenance, ["cluster"])["cluster"].fill_null(NEW).to_numpy().copy()


def content_hashes(files: Files, segment: Segment) -> NDArray[np.uint64]:
    """The first 64 bits of each item's hash."""
    return hash_prefixes(files.read_table(segment.content, ["hash"])["hash"])


def _count_rows(segments: Segments) -> int:
    return sum(provenance.rows for *_, provenance in segments)


def _count_items(
    plan: AssignmentPlan, ids: pa.Array, shown: pa.Array, items: Sequence[StoredFile]
) -> tuple[Integers, Doubles, list[str]]:
    sizes, inertia, found = np.zeros(len(ids), np.int64), np.zeros(len(ids)), []
    for file in items:
        rows = plan.workspace.files.read_table(file, ["id", "cluster", "distance"])
        labels = pc.index_in(rows["cluster"], ids).to_numpy()
        distances = rows["distance"].to_numpy().astype(np.float64)
        sizes += np.bincount(labels, minlength=len(ids))
        squares = to_squared_euclidean(distances, plan.features.metric)
        inertia += np.bincount(labels, squares, len(ids))
        found += rows["id"].filter(pc.is_in(rows["id"], shown)).to_pylist()
    return sizes, inertia, found


def _assign_segments(plan: AssignmentPlan, labeller: Labeller, segments: Segments) -> ClusterTotals:
    return reduce(_add_totals, (_assign_segment(plan, labeller, *it) for it in segments))


def _assign_segment(
    plan: AssignmentPlan, labeller: Labeller, number: int, segment: Segment, provenance: StoredFile
) -> ClusterTotals:
    files, centroids, k = plan.workspace.files, plan.centroids, len(plan.centroids.vectors)
    rows, old_ids = read_vectors(files, segment.features), previous_ids(files, provenance)
    first, chosen = labeller(plan, number, rows, old_ids)
    is_anchored = np.isin(chosen, plan.pinned.labels) if plan.pinned else False
    found = with_labels(rows, centroids, first, chosen, is_anchored)
    labels, distances = found.labels, found.distances
    files.write_table(plan.labels_path(number), pa.table({"label": labels, "distance": distances}))

    new, new_distances = np.empty(0, np.int64), np.empty(0, np.float32)
    if plan.previous:
        new = np.flatnonzero(old_ids == NEW)
        new_distances = plan.previous.mark_novel(rows, old_ids)
    encoded_sums = np.zeros((k, 0))
    if encoders.is_invertible(plan.features.encoder):
        encoded = read_vectors(files, segment.encoded)
        encoded_sums = np.stack([np.bincount(labels, it, k) for it in encoded.T], axis=1)
    contents = content_hashes(files, segment)
    squares = to_squared_euclidean(distances.astype(np.float64), centroids.metric)
    tries = ceil(np.clip(_TOTAL_TRIES / k, _MIN_TRIES, _MAX_TRIES) * len(rows) / plan.items)
    return ClusterTotals(
        overlaps=count_overlaps(labels, old_ids),
        typical=exemplars.typical(found, contents, number, k),
        borderline=exemplars.borderline(rows, centroids, found, contents, number, tries),
        sizes=np.bincount(labels, minlength=k),
        inertia=np.bincount(labels, squares, k).astype(np.float64),
        encoded_sums=encoded_sums,
        distances=histogram(first.distances),
        new_distances=histogram(new_distances),
        new_distance_sums=np.bincount(labels[new], new_distances, k).astype(np.float64),
    )


def _add_totals(*parts: ClusterTotals) -> ClusterTotals:
    totals: dict[str, Any] = {}
    for name in vars(parts[0]):
        values = [getattr(part, name) for part in parts]
        if name in ("typical", "borderline"):
            totals[name] = exemplars.keep_best(*values)
        else:
            totals[name] = merge_overlaps(*values) if name == "overlaps" else sum(values)
    return ClusterTotals(**totals)


def _write_segments(
    plan: AssignmentPlan, ids: pa.Table, picks: Exemplars, segments: Segments
) -> tuple[dict[int, StoredFile], Previews]:
    files, modality = plan.workspace.files, modality_of(plan.features.layout)
    written, previews = {}, Previews()
    for number, segment, provenance in segments:
        labels = files.read_table(files.describe(plan.labels_path(number)))
        items = files.read_table(provenance, ["id", "source", "row", "key"])
        items = items.add_column(3, "cluster", ids["cluster"].take(labels["label"]))
        items = items.add_column(4, "theme", ids["theme"].take(labels["label"]))
        items = items.add_column(5, "distance", labels["distance"])
        if plan.features.reduction:
            name = "reconstruction_error"
            items = items.add_column(6, name, files.read_table(segment.features, [name])[name])
        path = plan.workspace.scratch_path(f"items-{number:05d}.parquet")
        written[number] = files.write_table(path, items)
        if len(picked := picks["position"][picks["chunk"] == number]):
            columns = modality.preview_columns(files.schema(segment.content).names)
            texts = modality.previews(files.read_table(segment.content, columns).take(picked))
            shown = zip(picked.tolist(), items["id"].take(picked).to_pylist(), texts, strict=True)
            previews |= {(number, position): (item, text) for position, item, text in shown}
    return written, previews
