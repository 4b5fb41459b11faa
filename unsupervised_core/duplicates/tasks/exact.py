"""Match equal items by a hash. This needs no neighbours and no threshold.

The modality gives each item an `exact_hash`: of its content, of a text's normal form, or of all the
cells of a row that count. A segment sends each distinct hash once, so a million copies cost no more
than one. The oldest item with a hash stands for the others when groups are formed, and its group
is then broadcast to them.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from unsupervised_core.duplicates.tasks.search import (
    DuplicateSearch,
    SearchInput,
    SearchRunner,
    Sent,
)
from unsupervised_core.engine.shuffle import ShuffledRows
from unsupervised_core.engine.sql import find_rows
from unsupervised_core.types import Integers


def broadcast(
    runner: SearchRunner, hashes: Sequence[ShuffledRows], assignments: Sequence[Sent]
) -> list[ShuffledRows]:
    """Send each hash's assignment to a group to all the segments that have the hash."""
    search = runner.search
    by_hash = runner.route(assignments, search.buckets)
    sent = runner.map(_send_assignments, range(search.buckets), hashes, by_hash)
    return runner.route_to_segments(sent)


def read_hashes(search: DuplicateSearch, segment: SearchInput) -> pa.Table:
    """A segment's `key`, `hash` and `exact_hash`. Costly hashes are kept in scratch."""
    files, matcher = search.files, search.matcher
    path = search.scratch_path(f"cell-hashes-{segment.number}")
    if matcher.hashes_cells and files.exists(path):
        return files.read_table(files.describe(path))
    rows = files.read_table(segment.content, ["key", "hash"])
    hashes = matcher.exact_hashes(segment.content, segment.signatures)
    rows = rows.append_column("exact_hash", rows["hash"] if hashes is None else hashes)
    if matcher.hashes_cells:
        files.write_table(path, rows)
    return rows


def send_by_hash(search: DuplicateSearch, name: str, table: pa.Table) -> Sent:
    return search.send(name, table, _as_integers(table)[:, 1] % search.buckets, search.buckets)


def send_hashes(search: DuplicateSearch, segment: SearchInput, rows: pa.Table) -> Sent:
    if not len(rows):
        return None
    distinct, _ = _aggregate(rows, np.ones(len(rows), np.int64))
    distinct = distinct.append_column("segment", [np.full(len(distinct), segment.number, np.int32)])
    return send_by_hash(search, f"hashes-{segment.number}", distinct)


def send_repeated(search: DuplicateSearch, bucket: int, hashes: ShuffledRows) -> Sent:
    """Send each repeated hash to its segments, with its items' `count` and the oldest's `key`."""
    if (rows := search.receive(hashes)) is None:
        return None
    totals, inverse = _aggregate(rows, rows["count"].to_numpy())
    repeated = np.flatnonzero(totals["count"].to_numpy()[inverse] > 1)
    to = rows["segment"].to_numpy()[repeated]
    return search.send(f"repeated-{bucket}", totals.take(inverse[repeated]), to, search.segments)


def _send_assignments(
    search: DuplicateSearch, bucket: int, hashes: ShuffledRows, assigned: ShuffledRows
) -> Sent:
    rows, assignments = search.receive(hashes), search.receive(assigned)
    if rows is None or assignments is None:
        return None
    # An item may have been made a leader before it was found to be a copy of a better one.
    assignments = assignments.sort_by("is_leader")
    at = find_rows(assignments, "exact_hash", rows["exact_hash"])
    to = rows["segment"].to_numpy()[at >= 0]
    return search.send(f"broadcast-{bucket}", assignments.take(at[at >= 0]), to, search.segments)


def _aggregate(rows: pa.Table, counts: Integers) -> tuple[pa.Table, Integers]:
    """Each distinct `exact_hash` with its least `key` and total `count`, and each row's index."""
    halves = _as_integers(rows)
    order = np.argsort(halves[:, 0])
    begins = np.concatenate([[True], np.diff(halves[order], axis=0).any(axis=1)])
    inverse, starts = np.empty(len(rows), np.int64), np.flatnonzero(begins)
    inverse[order] = np.cumsum(begins) - 1
    columns = {
        "exact_hash": rows["exact_hash"].take(order[starts]),
        "key": np.minimum.reduceat(rows["key"].to_numpy()[order], starts),
        "count": np.add.reduceat(counts[order], starts),
    }
    return pa.table(columns), inverse


def _as_integers(rows: pa.Table) -> Integers:
    """The 16-byte hashes as (n, 2) integers. Sorting those is faster than grouping by bytes."""
    hashes = rows["exact_hash"].combine_chunks()
    values = np.frombuffer(hashes.buffers()[1], "<i8", 2 * len(hashes), 16 * hashes.offset)
    return values.reshape(-1, 2)
