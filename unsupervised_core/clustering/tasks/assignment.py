"""Assign every item to a cluster, in two passes over the segments.

The first pass finds the labels, and adds up what the tables say of each cluster. The clusters' ids
follow from those totals. The second pass then writes each item with its cluster's id.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unsupervised_core import encoders
from unsupervised_core.clustering.kernels import exemplars
from unsupervised_core.clustering.kernels.centroids import Centroids, assign
from unsupervised_core.clustering.kernels.exemplars import Exemplars
from unsupervised_core.clustering.kernels.id_matching import NEW, count_overlaps, merge_overlaps
from unsupervised_core.clustering.kernels.separation import rows_by_label
from unsupervised_core.clustering.tasks.warm_start import PreviousClusters
from unsupervised_core.engine.tasks import Executor, call, share, tree_reduce
from unsupervised_core.modalities import modality_of
from unsupervised_core.numerics.distances import to_squared_euclidean
from unsupervised_core.numerics.histogram import histogram
from unsupervised_core.store.arrays import read_vectors
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Features, Segment
from unsupervised_core.store.workspace import Workspace
from unsupervised_core.types import Doubles, Integers, StoredFile

# Finding a row's second centroid costs as much again as its first, so only this many far members
# of each cluster are tried as borderline ones.
_BORDERLINE_TRIES = 128

Segments = Sequence[tuple[Segment, StoredFile]]  # each with its file of `RunState.provenance`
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
    distances: Integers  # a histogram of the items' distances to their centroids
    new_distances: Integers  # that of the new items, to the last run's centroids
    new_distance_sums: Doubles  # (k,) and their sums


def assign_items(executor: Executor, plan: AssignmentPlan, segments: Segments) -> ClusterTotals:
    """The first pass. The labels wait in scratch files."""
    shared = share(plan)
    totals = [call(_assign_segment, shared, number, *it) for number, it in enumerate(segments)]
    # The further tasks only report progress, without bringing each segment's totals to the client.
    tasks = [tree_reduce(_add_totals, totals), *(call(bool, it) for it in totals)]
    return executor.compute(tasks, "Assigning", [0, *(file.rows for _, file in segments)])[0]


def write_items(
    executor: Executor,
    plan: AssignmentPlan,
    segments: Segments,
    totals: ClusterTotals,
    ids: Integers,
) -> tuple[tuple[StoredFile, ...], Previews]:
    """The second pass. Return each segment's file of items, and the exemplars' previews."""
    picks = np.concatenate([totals.typical, totals.borderline])
    picked = [picks["position"][it] for it in rows_by_label(picks["chunk"], len(segments))]
    shared = share(plan), share(ids)
    tasks = [call(_write_segment, *shared, at, *it, picked[at]) for at, it in enumerate(segments)]
    written = executor.compute(tasks, "Writing items", [file.rows for _, file in segments])
    files, previews = zip(*written, strict=True)
    return files, {where: shown for part in previews for where, shown in part.items()}


def previous_ids(files: Files, provenance: StoredFile) -> Integers:
    """The cluster id that each of a segment's items had in the last run, or NEW."""
    return files.read_table(provenance, ["cluster"])["cluster"].fill_null(NEW).to_numpy().copy()


def content_hashes(files: Files, segment: Segment) -> NDArray[np.uint64]:
    """The first 64 bits of each item's hash."""
    hashes = files.read_table(segment.content, ["hash"])["hash"].combine_chunks()
    words = np.frombuffer(hashes.buffers()[1], np.uint64)
    return words[:: hashes.type.byte_width // 8][hashes.offset :][: len(hashes)]


def _assign_segment(
    plan: AssignmentPlan, number: int, segment: Segment, provenance: StoredFile
) -> ClusterTotals:
    files, centroids, k = plan.workspace.files, plan.centroids, len(plan.centroids.vectors)
    rows = read_vectors(files, segment.features)
    found = assign(rows, centroids)
    labels, distances = found.labels, found.distances
    files.write_table(plan.labels_path(number), pa.table({"label": labels, "distance": distances}))

    old_ids = previous_ids(files, provenance)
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
    tries = ceil(_BORDERLINE_TRIES * len(rows) / plan.items)
    return ClusterTotals(
        overlaps=count_overlaps(labels, old_ids),
        typical=exemplars.typical(found, contents, number),
        borderline=exemplars.borderline(rows, centroids, found, contents, number, tries),
        sizes=np.bincount(labels, minlength=k),
        inertia=np.bincount(labels, squares, k).astype(np.float64),
        encoded_sums=encoded_sums,
        distances=histogram(distances),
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


def _write_segment(
    plan: AssignmentPlan,
    ids: Integers,
    number: int,
    segment: Segment,
    provenance: StoredFile,
    picked: Integers,
) -> tuple[StoredFile, Previews]:
    files = plan.workspace.files
    labels = files.read_table(files.describe(plan.labels_path(number)))
    items = files.read_table(provenance, ["id", "source", "row", "key"])
    items = items.add_column(3, "cluster", [ids[labels["label"].to_numpy()]])
    items = items.add_column(4, "distance", labels["distance"])
    if plan.features.reduction:
        name = "reconstruction_error"
        items = items.add_column(5, name, files.read_table(segment.features, [name])[name])
    file = files.write_table(plan.workspace.scratch_path(f"items-{number:05d}.parquet"), items)
    if not len(picked):
        return file, {}
    modality = modality_of(plan.features.layout)
    with files.parquet(segment.content) as parquet:
        columns = modality.preview_columns(parquet.schema_arrow.names)
    texts = modality.previews(files.read_table(segment.content, columns).take(picked))
    shown = zip(picked.tolist(), items["id"].take(picked).to_pylist(), texts, strict=True)
    return file, {(number, position): (item, text) for position, item, text in shown}
