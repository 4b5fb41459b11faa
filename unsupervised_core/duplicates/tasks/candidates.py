"""Summarise each item's neighbour list, to tell which items are candidates for a duplicate group.

The table `neighbors` is ordered by the index's shards, so the summaries are joined by key with the
items' positions, and shuffled to the items' segments. A summary has these columns:

    within    How many neighbours lie within the threshold. -1 if all do, so that more may.
    anchor    The least key among the item and the closest of those. A small group agrees on it.
    is_close  Whether the nearest neighbour lies within the threshold for tiny images.

The same pass computes the outlier scores, which saves reading and shuffling the table twice.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from unsupervised_core.duplicates.tasks.search import DuplicateSearch, SearchInput, SearchRunner
from unsupervised_core.engine.shuffle import ShuffledRows, ShuffleFile
from unsupervised_core.engine.sql import find_rows
from unsupervised_core.numerics.distances import to_euclidean
from unsupervised_core.outliers.tasks import OutlierScorer, list_matrix
from unsupervised_core.types import Floats, Integers, StoredFile

_KEY_RANGE = 1 << 14  # A segment's keys are mostly consecutive, so it then writes to few buckets.
_ROUNDING = 1 + 1e-5  # The table's distances are float32, and only propose a pair.


def summarise_graph(
    runner: SearchRunner, scorer: OutlierScorer | None
) -> tuple[list[ShuffledRows], int, int]:
    """Return each segment's summaries, and the counts of candidates and of closed sets' items."""
    search, segments, graph = runner.search, runner.segments, runner.graph
    if not graph:
        return [ShuffledRows()] * len(segments), 0, 0
    tasks = runner.tasks(_summarise, range(len(graph)), graph, shared=[scorer])
    results = runner.compute(tasks + runner.tasks(_send_positions, segments))
    summaries, candidates, closed = zip(*results[: len(graph)], strict=True)
    by_key = (runner.route(it, search.buckets) for it in (results[len(graph) :], summaries))
    sent = runner.map(_send_to_segments, range(search.buckets), *by_key)
    return runner.route(sent, search.segments), sum(candidates), sum(closed)


def read_summaries(search: DuplicateSearch, summaries: ShuffledRows) -> pa.Table | None:
    """A segment's summaries, row for row, or None without a neighbour graph."""
    rows = search.receive(summaries)
    return None if rows is None else rows.take(np.argsort(rows["position"], kind="stable"))


def is_within(search: DuplicateSearch, distances: Floats) -> Any:
    return distances <= search.threshold * _ROUNDING


def _summarise(
    search: DuplicateSearch, number: int, neighbors: StoredFile, scorer: OutlierScorer | None
) -> tuple[ShuffleFile, int, int]:
    rows = search.files.read_table(neighbors, ["key", "neighbor_keys", "distances"])
    keys, distances = rows["key"].to_numpy(), list_matrix(rows["distances"])
    within = is_within(search, distances)
    columns = {
        "key": keys,
        "within": np.where(within[:, -1], -1, within.sum(axis=1)).astype(np.int16),
        "anchor": _anchors(search, keys, list_matrix(rows["neighbor_keys"]), distances, within),
        "is_close": distances[:, 0] <= (search.tiny_threshold or 0),
        **(scorer.score_lists(rows) if scorer else {}),
    }
    sent = _send_by_key(search, f"summaries-{number}", pa.table(columns))
    return sent, int(np.count_nonzero(columns["within"])), int(np.sum(columns.get("closed_set", 0)))


def _anchors(
    search: DuplicateSearch, keys: Integers, neighbors: Integers, distances: Floats, within: Any
) -> Integers:
    anchors, rows = keys.copy(), np.flatnonzero(within[:, 0])
    euclidean = to_euclidean(distances[rows], search.metric)
    # Under a wide threshold, copies also list similar items, and not all the same ones. So only the
    # neighbours before the largest gap in the distances count.
    gaps = np.diff(euclidean, axis=1, append=euclidean[:, -1:]) * within[rows]
    closest = np.arange(gaps.shape[1]) <= gaps.argmax(axis=1)[:, None]
    anchors[rows] = np.where(closest, neighbors[rows], keys[rows, None]).min(axis=1)
    return np.minimum(anchors, keys)


def _send_positions(search: DuplicateSearch, segment: SearchInput) -> ShuffleFile:
    rows = search.files.read_table(segment.content, ["key"])
    rows = rows.append_column("segment", [np.full(len(rows), segment.number, np.int32)])
    rows = rows.append_column("position", [np.arange(len(rows), dtype=np.int32)])
    return _send_by_key(search, f"positions-{segment.number}", rows)


def _send_by_key(search: DuplicateSearch, name: str, table: pa.Table) -> ShuffleFile:
    to = table["key"].to_numpy() // _KEY_RANGE % search.buckets
    return search.send(name, table, to, search.buckets)


def _send_to_segments(
    search: DuplicateSearch, bucket: int, positions: ShuffledRows, summaries: ShuffledRows
) -> ShuffleFile | None:
    items, rows = search.receive(positions), search.receive(summaries)
    if items is None or rows is None:
        return None
    rows = rows.drop_columns("key").take(find_rows(rows, "key", items["key"]))
    rows = rows.append_column("position", items["position"])
    return search.send(f"joined-{bucket}", rows, items["segment"], search.segments)
