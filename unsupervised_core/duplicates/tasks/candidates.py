"""Propose the candidates for duplicate groups: items that are near another, or have its hash.

Each file of the table `neighbors` is read once, for its pairs within the threshold and for its
outlier scores. That table is ordered by the index's shards, so both results are joined by key with
the items' positions, and shuffled to the items' segments.

Between two builds of the graph, a new item lists an old one but the old list does not name it. So
a pair counts for both of its ends, whichever list has it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unsupervised_core.duplicates.tasks import exact
from unsupervised_core.duplicates.tasks.search import (
    DuplicateSearch,
    OlderItems,
    SearchInput,
    SearchRunner,
    Sent,
)
from unsupervised_core.engine.shuffle import ShuffledRows
from unsupervised_core.engine.sql import find_rows
from unsupervised_core.numerics.distances import to_euclidean
from unsupervised_core.outliers.tasks import NeighborMatrix, OutlierScorer
from unsupervised_core.types import Floats, Integers, StoredFile

MANY = np.iinfo(np.int32).max  # near items, where a list has no room to show how many
_KEY_RANGE = 1 << 14  # A segment's keys are mostly consecutive, so it then writes to few buckets.


@dataclass(frozen=True)
class Proposal:
    hashes: list[ShuffledRows]  # by bucket: every segment's distinct exact hashes
    repeated: list[ShuffledRows]  # by segment: those that several items have
    near: list[ShuffledRows]  # by segment: the input of `read_nearness`
    scores: list[ShuffledRows]  # by segment: `position`, and the columns of `score_lists`
    closed_items: int  # the sum of the column `closed_set`


class Nearness(NamedTuple):
    """What the neighbour lists tell of a segment's items, row for row."""

    within: Integers  # how many other items are known to lie within the threshold, or MANY
    anchor: Integers  # the least key among the item and the closest of those. A group agrees on it.
    is_close: NDArray[np.bool_]  # whether one lies within the threshold for tiny images


def propose(runner: SearchRunner, scorer: OutlierScorer | None) -> Proposal:
    buckets, graph = runner.search.buckets, runner.graph
    read = runner.map(_read_lists, range(len(graph)), graph, shared=[runner.older, scorer])
    near, scores, closed = ([it[at] for it in read] for at in range(3))
    sent = runner.map(_send_items, runner.segments)
    positions, hashes = ([it[at] for it in sent] for at in range(2))
    by_bucket = [runner.route(it, buckets) for it in (hashes, positions, near, scores)]
    joined = zip(*runner.map(_join, range(buckets), *by_bucket), strict=True)
    repeated, near_items, scored_items = map(runner.route_to_segments, joined)
    return Proposal(by_bucket[0], repeated, near_items, scored_items, sum(closed))


def near_pairs(
    search: DuplicateSearch, lists: NeighborMatrix, older: OlderItems | None
) -> tuple[Integers, Integers, Floats]:
    """Each listed pair within the threshold: the keys of its two ends, and their distance."""
    keys, neighbors, distances = lists
    if older:
        # Many copies that arrive together fill each other's lists, and so hide their original.
        full = np.flatnonzero(search.is_within(distances[:, -1]))
        if len(crowded := full[older.are_recent(neighbors[full]).all(axis=1)]):
            found = older.nearest(keys[crowded], distances.shape[1])
            keys = np.concatenate([keys, found.keys])
            neighbors = np.vstack([neighbors, found.neighbors])
            distances = np.vstack([distances, found.distances])
    row, column = np.nonzero(search.is_within(distances))
    return keys[row], neighbors[row, column], distances[row, column]


def read_nearness(search: DuplicateSearch, keys: Integers, near: ShuffledRows) -> Nearness:
    found = Nearness(np.zeros_like(keys), keys.copy(), np.zeros(len(keys), bool))
    if (rows := search.receive(near)) is not None:
        positions = rows["position"].to_numpy()
        counts = (np.bincount(positions, rows[it], len(keys)) for it in ("lists", "listed_by"))
        found.within[:] = np.maximum(*counts)
        np.minimum.at(found.anchor, positions, rows["anchor"].to_numpy())
        found.is_close[positions[rows["is_close"].to_numpy()]] = True
    return found


def _read_lists(
    search: DuplicateSearch,
    number: int,
    file: StoredFile,
    older: OlderItems | None,
    scorer: OutlierScorer | None,
) -> tuple[Sent, Sent, int]:
    lists, near = search.read_lists(file), None
    if not search.finds_nothing:
        near = _send_by_key(search, f"near-{number}", _near_items(search, lists, older))
    if not scorer:
        return near, None, 0
    scores = scorer.score_lists(lists, are_new=search.scope is not None)
    closed = int(scores["closed_set"].to_numpy().sum())
    return near, _send_by_key(search, f"scores-{number}", scores), closed


def _near_items(
    search: DuplicateSearch, lists: NeighborMatrix, older: OlderItems | None
) -> pa.Table:
    """A row for each end of the near pairs, with how many of them it `lists` or is `listed_by`."""
    lists = lists.filter(search.is_within(lists.distances[:, 0]))
    keys, neighbors, distances = lists
    within, tiny = search.is_within(distances), search.tiny_threshold or 0
    # Under a wide threshold, copies also list similar items, and not all the same ones. So only the
    # neighbours before the largest gap in the distances count for the anchor.
    euclidean = to_euclidean(distances, search.metric)
    gaps = np.diff(euclidean, axis=1, append=euclidean[:, -1:]) * within
    closest = np.arange(gaps.shape[1]) <= gaps.argmax(axis=1)[:, None]
    _, others, apart = near_pairs(search, lists, older)
    listed, counts = np.unique(others, return_counts=True)
    columns = {
        "key": (keys, listed),
        "lists": (np.where(within[:, -1], MANY, within.sum(axis=1)), 0 * counts),
        "listed_by": (0 * keys, counts),
        "anchor": (np.where(closest, neighbors, keys[:, None]).min(axis=1), listed),
        "is_close": (distances[:, 0] <= tiny, np.isin(listed, others[apart <= tiny])),
    }
    return pa.table({name: np.concatenate(halves) for name, halves in columns.items()})


def _send_items(search: DuplicateSearch, segment: SearchInput) -> tuple[Sent, Sent]:
    """Send the items' positions by key, and their exact hashes by hash."""
    positions, hashes = np.flatnonzero(search.in_scope(segment)).astype(np.int32), None
    if search.finds_nothing:
        rows = search.files.read_table(segment.content, ["key"]).take(positions)
    else:
        rows = exact.read_hashes(search, segment).take(positions)
        hashes = exact.send_hashes(search, segment, rows)
    numbers = np.full(len(rows), segment.number, np.int32)
    items = pa.table({"key": rows["key"], "segment": numbers, "position": positions})
    return _send_by_key(search, f"positions-{segment.number}", items), hashes


def _send_by_key(search: DuplicateSearch, name: str, table: pa.Table) -> Sent:
    to = table["key"].to_numpy() // _KEY_RANGE % search.buckets
    return search.send(name, table, to, search.buckets)


def _join(
    search: DuplicateSearch,
    bucket: int,
    hashes: ShuffledRows,
    positions: ShuffledRows,
    near: ShuffledRows,
    scores: ShuffledRows,
) -> tuple[Sent, Sent, Sent]:
    """Send a bucket's repeated hashes, near items and scores to their segments."""
    items = search.receive(positions)

    def to_segments(name: str, by_key: ShuffledRows) -> Sent:
        if (rows := search.receive(by_key)) is None or items is None:
            return None
        where = items.take(find_rows(items, "key", rows["key"]))
        rows = rows.drop_columns("key").append_column("position", where["position"])
        return search.send(f"{name}-joined-{bucket}", rows, where["segment"], search.segments)

    repeated = exact.send_repeated(search, bucket, hashes)
    return repeated, to_segments("near", near), to_segments("scores", scores)
