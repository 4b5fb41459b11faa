"""Assign a segment's items to clusters, and add up what the `clusters` table says of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unsupervised_core.numerics.centroids import Centroids, assign
from unsupervised_core.store.manifest import Features, Segment
from unsupervised_core.store.previews import previews
from unsupervised_core.store.sql import query
from unsupervised_core.store.vectors import read_vectors
from unsupervised_core.store.workspace import Workspace
from unsupervised_core.types import Integers, StoredFile

EXEMPLARS = 5
# Distinct items nearest to each centre. Copies would fill the list and show nothing.
_NEAREST = f"""
    select * from (
        select * from candidates
        qualify row_number() over (partition by label, hash order by distance, key) = 1)
    qualify row_number() over (partition by label order by distance, key) <= {EXEMPLARS}
    order by label, distance, key
"""


@dataclass(frozen=True)
class Model:
    space: Workspace
    features: Features
    centroids: Centroids
    ids: Integers  # (k,) the cluster id of each centroid


@dataclass(frozen=True)
class Members:
    """Totals over some segments, by centroid."""

    items: tuple[StoredFile, ...]
    sizes: Integers  # (k,)
    inertia: NDArray[np.float64]  # (k,)
    sums: NDArray[np.float64]  # (k, d) of a table's encoded rows; (k, 0) for other items
    nearest: pa.Table  # label, key, id, hash, distance, example


def write_items(model: Model, segment: Segment, places: StoredFile, number: int) -> Members:
    files, count = model.space.files, len(model.ids)
    found = assign(read_vectors(files, segment.features), model.centroids)
    rows = files.read_table(places, ["id", "source", "row", "key"])
    items = rows.add_column(3, "cluster", [model.ids[found.labels]])
    items = items.add_column(4, "distance", [found.distances])
    if model.features.reduction:
        name = "reconstruction_error"
        items = items.add_column(5, name, files.read_table(segment.features, [name])[name])

    distances = found.distances.astype(np.float64)
    squares = 2 * distances if model.centroids.metric == "cosine" else distances**2
    sums = np.zeros((count, 0))
    if model.features.layout.kind == "table":
        encoded = read_vectors(files, segment.encoded)
        sums = np.stack([np.bincount(found.labels, it, count) for it in encoded.T], axis=1)

    content = files.read_table(segment.content)
    columns: dict[str, Any] = {name: content[name] for name in ("key", "id", "hash")}
    columns |= {"label": found.labels, "distance": found.distances, "at": np.arange(len(rows))}
    nearest = query(_NEAREST, candidates=pa.table(columns))
    examples = previews(content.take(nearest["at"]), model.features.layout)
    return Members(
        items=(files.write_table(model.space.scratch(f"items-{number:05d}.parquet"), items),),
        sizes=np.bincount(found.labels, minlength=count),
        inertia=np.bincount(found.labels, squares, count).astype(np.float64),
        sums=sums,
        nearest=nearest.drop_columns("at").append_column("example", pa.array(examples)),
    )


def merge_members(*parts: Members) -> Members:
    return Members(
        items=tuple(file for part in parts for file in part.items),
        sizes=np.sum([part.sizes for part in parts], axis=0),
        inertia=np.sum([part.inertia for part in parts], axis=0),
        sums=np.sum([part.sums for part in parts], axis=0),
        nearest=query(_NEAREST, candidates=pa.concat_tables(part.nearest for part in parts)),
    )


def count_shared(
    space: Workspace, centroids: Centroids, segment: Segment, places: StoredFile
) -> pa.Table:
    """Count the items that each centroid shares with each of the last run's clusters."""
    labels = assign(read_vectors(space.files, segment.features), centroids).labels
    pairs = space.files.read_table(places, ["cluster"]).append_column("label", [labels])
    return merge_shared(pairs.append_column("items", pa.repeat(1, len(pairs))).drop_null())


def merge_shared(*parts: pa.Table) -> pa.Table:
    return query(
        "select label, cluster, sum(items)::bigint as items from pairs group by all",
        pairs=pa.concat_tables(parts),
    )
