"""Assign a segment's items to clusters, and add up what the tables say of them."""

from dataclasses import dataclass, fields
from math import ceil
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unsupervised_core.clustering.kernels import exemplars
from unsupervised_core.clustering.kernels.centroids import Assignment, Centroids, assign
from unsupervised_core.clustering.kernels.exemplars import Picks
from unsupervised_core.clustering.kernels.id_matching import NEW, count_shared, merge_shared
from unsupervised_core.clustering.kernels.incremental.steps import mark_strangers
from unsupervised_core.modalities.previews import previews
from unsupervised_core.numerics.histogram import histogram
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Features, Segment
from unsupervised_core.store.vectors import read_vectors
from unsupervised_core.store.workspace import Workspace
from unsupervised_core.types import Integers, StoredFile

# Finding a row's second centroid costs as much again as its first, so only this many far members
# of each cluster are tried as borderline ones.
_BORDERLINE_TRIES = 128


@dataclass(frozen=True)
class Past:
    """The last run's clusters, where this run's features can be measured against them."""

    centroids: Centroids
    ids: Integers  # (k,) the cluster id of each centroid
    limit: float  # an item beyond this distance is far


@dataclass(frozen=True)
class Model:
    space: Workspace
    features: Features
    centroids: Centroids
    past: Past | None
    items: int


@dataclass(frozen=True)
class Members:
    """Totals over some segments, by centroid."""

    shared: Integers  # rows of a centroid, an old id or NEW or STRANGE, and their items
    typical: Picks
    borderline: Picks
    sizes: Integers  # (k,)
    inertia: NDArray[np.float64]  # (k,)
    sums: NDArray[np.float64]  # (k, d) of a table's encoded rows; (k, 0) for other items
    distances: Integers  # a histogram
    new_distances: Integers  # that of the new items, to the last run's centroids
    new_sums: NDArray[np.float64]  # (k,) and their sums


@dataclass(frozen=True)
class Written:
    items: StoredFile
    shown: dict[int, tuple[str, str]]  # by place, the id and a line of text of each picked item


def last_clusters(files: Files, places: StoredFile) -> Integers:
    """The id that each of a segment's items had in the last run, or NEW."""
    return files.read_table(places, ["cluster"])["cluster"].fill_null(NEW).to_numpy().copy()


def count_members(model: Model, segment: Segment, places: StoredFile, number: int) -> Members:
    """Assign a segment. Its labels wait in scratch until the totals have settled the ids."""
    files, centroids, count = model.space.files, model.centroids, len(model.centroids.vectors)
    rows = read_vectors(files, segment.features)
    found = assign(rows, centroids)
    labels = pa.table({"label": found.labels, "distance": found.distances})
    files.write_table(_labels_path(model.space, number), labels)

    old = last_clusters(files, places)
    new, new_distances = np.empty(0, np.int64), np.empty(0, np.float32)
    if past := model.past:
        new = np.flatnonzero(old == NEW)
        new_distances = mark_strangers(rows, old, past.centroids, past.limit)
    contents = content_hashes(files, segment)
    tries = ceil(_BORDERLINE_TRIES * len(rows) / model.items)
    return Members(
        shared=count_shared(found.labels, old),
        typical=exemplars.typical(found, contents, number),
        borderline=exemplars.borderline(rows, centroids, found, contents, number, tries),
        sizes=np.bincount(found.labels, minlength=count),
        inertia=_inertia(found, centroids),
        sums=_table_sums(model, segment, found),
        distances=histogram(found.distances),
        new_distances=histogram(new_distances),
        new_sums=np.bincount(found.labels[new], new_distances, count).astype(np.float64),
    )


def merge_members(*parts: Members) -> Members:
    joins = {
        "shared": merge_shared,
        "typical": exemplars.best_picks,
        "borderline": exemplars.best_picks,
    }
    columns = {it.name: [getattr(part, it.name) for part in parts] for it in fields(Members)}
    totals: dict[str, Any] = {
        name: joins[name](*it) if name in joins else sum(it) for name, it in columns.items()
    }
    return Members(**totals)


def write_items(
    model: Model, ids: Integers, segment: Segment, places: StoredFile, number: int, picked: Integers
) -> Written:
    files = model.space.files
    labels = files.read_table(files.describe(_labels_path(model.space, number)))
    items = files.read_table(places, ["id", "source", "row", "key"])
    items = items.add_column(3, "cluster", [ids[labels["label"].to_numpy()]])
    items = items.add_column(4, "distance", labels["distance"])
    if model.features.reduction:
        name = "reconstruction_error"
        items = items.add_column(5, name, files.read_table(segment.features, [name])[name])
    shown = zip(
        items["id"].take(picked).to_pylist(), _examples(model, segment, picked), strict=True
    )
    return Written(
        files.write_table(model.space.scratch(f"items-{number:05d}.parquet"), items),
        dict(zip(picked.tolist(), shown, strict=True)),
    )


def _labels_path(space: Workspace, number: int) -> str:
    return space.scratch(f"labels-{number:05d}.parquet")


def content_hashes(files: Files, segment: Segment) -> NDArray[np.uint64]:
    """The first 64 bits of each item's hash."""
    hashes = files.read_table(segment.content, ["hash"])["hash"].combine_chunks()
    words = np.frombuffer(hashes.buffers()[1], np.uint64)
    return words[:: hashes.type.byte_width // 8][hashes.offset :][: len(hashes)]


def _inertia(found: Assignment, centroids: Centroids) -> NDArray[np.float64]:
    distances = found.distances.astype(np.float64)
    squares = 2 * distances if centroids.metric == "cosine" else distances**2
    return np.bincount(found.labels, squares, len(centroids.vectors)).astype(np.float64)


def _table_sums(model: Model, segment: Segment, found: Assignment) -> NDArray[np.float64]:
    count = len(model.centroids.vectors)
    if model.features.layout.kind != "table":
        return np.zeros((count, 0))
    encoded = read_vectors(model.space.files, segment.encoded)
    return np.stack([np.bincount(found.labels, it, count) for it in encoded.T], axis=1)


def _examples(model: Model, segment: Segment, picked: Integers) -> list[str]:
    if not len(picked):
        return []
    files, layout = model.space.files, model.features.layout
    with files.parquet(segment.content) as parquet:
        cells = [name for name in parquet.schema_arrow.names if name.startswith("input.")]
    columns = ["content"] if layout.kind == "text" else ["id", *cells]
    return previews(files.read_table(segment.content, columns).take(picked), layout)
