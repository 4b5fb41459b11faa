"""Score the clumps that neighbour lists cannot see out of, in one pass over the vectors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from unsupervised_core.duplicates import kernels as leaders
from unsupervised_core.duplicates.kernels import Points
from unsupervised_core.duplicates.tasks.inputs import Chunk, Scene
from unsupervised_core.duplicates.tasks.neighbor_lists import read_notes
from unsupervised_core.numerics.threads import spans
from unsupervised_core.outliers import kernels as strangeness
from unsupervised_core.store.vectors import to_matrix
from unsupervised_core.types import Floats, Integers

PROBES = 256  # closed sets that are looked at, the farthest from their clusters' centres first
_SAMPLE = 256  # vectors that tell how far apart random items are
_TILE = 8192


@dataclass(frozen=True)
class Around:
    """The items nearest to each probe, nearest first, among those of some segments."""

    keys: Integers  # (probes, m)
    squares: Points  # (probes, m) of the Euclidean lengths
    sample: Floats


def offer(scene: Scene, chunk: Chunk, mail: Any, sizes: Mapping[int, int]) -> pa.Table | None:
    """The `vector` of one item of each closed set in a segment. `sizes` are the clusters'."""
    notes = read_notes(scene, mail)
    if notes is None or not len(rows := np.flatnonzero(notes["closed"])):
        return None
    items = scene.files.read_table(chunk.assigned, ["key", "cluster", "distance"]).take(rows)
    # A clump that got a cluster of its own is close to a centre, and is the likeliest of all.
    members = np.array([sizes[it] for it in items["cluster"].to_pylist()])
    alone = members <= np.maximum(2 * notes["closed"].to_numpy()[rows], 5 * strangeness.NEIGHBORS)
    vectors = scene.files.read_rows(chunk.segment.features, rows, ["vector"])["vector"]
    return best(items.append_column("alone", [alone]).append_column("vector", vectors))


def best(*offers: pa.Table | None) -> pa.Table | None:
    if not (tables := [it for it in offers if it is not None]):
        return None
    order = [("alone", "descending"), ("distance", "descending"), ("key", "ascending")]
    table = pa.concat_tables(tables).sort_by(order)
    return table.take(np.arange(min(PROBES, len(table))))


def look_around(scene: Scene, chunk: Chunk, probes: pa.Table) -> Around:
    rows = scene.files.read_table(chunk.segment.features, ["key", "vector"])
    keys, vectors = rows["key"].to_numpy(), to_matrix(rows["vector"])
    centres = leaders.to_points(to_matrix(probes["vector"]), scene.metric)
    found = []
    for tile in spans(len(rows), _TILE):
        squares = leaders.squared_lengths(centres, leaders.to_points(vectors[tile], scene.metric))
        count = min(_depth(scene), squares.shape[1])
        places = np.argpartition(squares, count - 1, axis=1)[:, :count]
        sample = vectors[tile][keys[tile] * 0.6180339887 % 1 < _SAMPLE / scene.items]
        found.append(Around(keys[tile][places], np.take_along_axis(squares, places, 1), sample))
    return merge(scene, *found)


def merge(scene: Scene, *parts: Around) -> Around:
    keys = np.concatenate([part.keys for part in parts], axis=1)
    squares = np.concatenate([part.squares for part in parts], axis=1)
    places = np.argsort(squares, axis=1, kind="stable")[:, : _depth(scene)]
    return Around(
        np.take_along_axis(keys, places, 1),
        np.take_along_axis(squares, places, 1),
        np.concatenate([part.sample for part in parts]),
    )


def score(scene: Scene, around: Around, closed: int) -> pa.Table:
    """The `key` and `score` of the clumps' members, highest first."""
    sample = leaders.to_points(around.sample, scene.metric)
    pairs = leaders.squared_lengths(sample, sample)[np.triu_indices(len(sample), 1)]
    apart = float(np.sqrt(max(0.0, np.median(pairs)))) if len(pairs) else np.inf
    lengths = np.sqrt(np.maximum(around.squares, 0))
    limit = strangeness.clump_limit(scene.items)
    sizes = strangeness.clump_sizes(
        lengths[:, : limit + 1], scene.spacing, apart, closed / scene.items
    )
    distances = leaders.to_distance(lengths, scene.metric)
    outside = [
        row[size : size + strangeness.NEIGHBORS].mean()
        for row, size in zip(distances, sizes, strict=True)
    ]
    keys = around.keys[np.arange(lengths.shape[1]) < sizes[:, None]]
    scores = np.repeat(outside, sizes).astype(np.float32)
    return pa.table({"key": keys, "score": scores}).sort_by([("score", "descending")])


def _depth(scene: Scene) -> int:
    return strangeness.clump_limit(scene.items) + strangeness.NEIGHBORS
