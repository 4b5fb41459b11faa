"""Take notes on each item from the `neighbors` table, and bring them to the item's segment.

score    its outlier score, so far
near     how many of its neighbours lie within the threshold; -1 if all do, so more may
anchor   the least key among itself and the closest of those, on which a small group agrees
close    whether its nearest neighbour lies within the threshold for tiny images
closed   for one item of each small set that lists only its own members, the set's size
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from unsupervised_core.duplicates.kernels import to_length
from unsupervised_core.duplicates.tasks.inputs import Chunk, Scene, places_in
from unsupervised_core.outliers import kernels as strangeness
from unsupervised_core.types import Floats, Integers, StoredFile

_SAMPLE = 20_000  # distances that the spacing is the median of
_KEY_RUN = 1 << 14  # A segment's keys mostly run on, so it then writes to few buckets.
_ROUNDING = 1 + 1e-5  # The table's distances are float32, and only propose a pair.


@dataclass(frozen=True)
class Noted:
    sent: Any
    near: int  # items with a neighbour within the threshold
    closed: int  # items in closed sets


def sample_spacing(scene: Scene, neighbors: StoredFile) -> Floats:
    distances = as_matrix(scene.files.read_table(neighbors, ["distances"])["distances"])
    tenth = distances[:: 1 + scene.items // _SAMPLE, : strangeness.NEIGHBORS][:, -1]
    return to_length(tenth[tenth > 0], scene.metric)


def send_homes(scene: Scene, chunk: Chunk) -> Any:
    homes = scene.files.read_table(chunk.segment.content, ["key"])
    homes = homes.append_column("segment", [np.full(len(homes), chunk.number, np.int32)])
    homes = homes.append_column("position", [np.arange(len(homes), dtype=np.int32)])
    return _send_by_key(scene, f"homes-{chunk.number}", homes)


def take_notes(scene: Scene, number: int, neighbors: StoredFile) -> Noted:
    rows = scene.files.read_table(neighbors, ["key", "neighbor_keys", "distances"])
    keys, others = rows["key"].to_numpy(), as_matrix(rows["neighbor_keys"])
    distances = as_matrix(rows["distances"])

    within = is_within(scene, distances)
    near = np.where(within[:, -1], -1, within.sum(axis=1)).astype(np.int16)
    nearest = others[:, : strangeness.NEIGHBORS]
    places = places_in(rows, "key", pa.array(nearest.reshape(-1))).reshape(nearest.shape)
    closed = strangeness.closed_sets(places, strangeness.clump_limit(scene.items))
    columns = {
        "key": keys,
        "score": strangeness.scores(distances, scene.spacing, scene.metric),
        "near": near,
        "close": distances[:, 0] <= (scene.small_threshold or 0),
        "anchor": _anchors(scene, keys, others, distances, within),
        "closed": closed.astype(np.int16),
    }
    sent = _send_by_key(scene, f"notes-{number}", pa.table(columns))
    return Noted(sent, int(np.count_nonzero(near)), int(closed.sum()))


def send_home(scene: Scene, bucket: int, homes_mail: Any, notes_mail: Any) -> Any:
    homes, notes = scene.open(homes_mail), scene.open(notes_mail)
    if homes is None or notes is None:
        return None
    notes = notes.drop_columns("key").take(places_in(notes, "key", homes["key"]))
    notes = notes.append_column("position", homes["position"])
    return scene.send(f"home-{bucket}", notes, homes["segment"], scene.segments)


def read_notes(scene: Scene, mail: Any) -> pa.Table | None:
    """A segment's notes, row for row; None without a neighbour graph."""
    notes = scene.open(mail)
    return None if notes is None else notes.take(np.argsort(notes["position"], kind="stable"))


def is_within(scene: Scene, distances: Floats) -> Any:
    return distances <= scene.threshold * _ROUNDING


def _anchors(scene: Scene, keys: Any, others: Any, distances: Any, within: Any) -> Integers:
    anchors, rows = keys.copy(), np.flatnonzero(within[:, 0])
    lengths = to_length(distances[rows], scene.metric)
    # Under a wide threshold, copies list look-alikes too, and not all the same ones.
    gaps = np.diff(lengths, axis=1, append=lengths[:, -1:]) * within[rows]
    close = np.arange(gaps.shape[1]) <= gaps.argmax(axis=1)[:, None]
    anchors[rows] = np.where(close, others[rows], keys[rows, None]).min(axis=1)
    return np.minimum(anchors, keys)


def _send_by_key(scene: Scene, name: str, table: pa.Table) -> Any:
    to = table["key"].to_numpy() // _KEY_RUN % scene.buckets
    return scene.send(name, table, to, scene.buckets)


def as_matrix(lists: pa.ChunkedArray) -> Any:
    return lists.combine_chunks().flatten().to_numpy().reshape(len(lists), -1)
