"""Form duplicate groups from the candidates, by leader clustering in two rounds.

The neighbour graph only names the candidates. They are compared with each other afresh, so a group
may be larger than a neighbour list. They are clustered in the order of their claim to be kept (the
largest image, and otherwise the oldest item), so a group's leader is its item to keep.

1. The candidates are partitioned by their anchors, and each partition is clustered.
2. Leaders whose group may go on in another partition are partitioned again, by the nearest of some
   sampled vectors (the pivots), and clustered. A leader that meets a better one is replaced by it.
3. The members of a replaced leader are tested against the new one. Those that fail regroup.

A group that neither partitioning brings together stays split, but no member ever lies beyond the
threshold. The result is an assignment for each exact hash in a group: the `kept_key`, `kept_id` and
`kept_hash` of the leader, and the `distance` to it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import TypeVar

import numpy as np
import pyarrow as pa

from unsupervised_core.duplicates.kernels import PairTest, find_leaders
from unsupervised_core.duplicates.tasks.candidates import MANY, Proposal, read_nearness
from unsupervised_core.duplicates.tasks.exact import read_hashes, send_by_hash
from unsupervised_core.duplicates.tasks.search import (
    DuplicateSearch,
    SearchInput,
    SearchRunner,
    Sent,
)
from unsupervised_core.engine.shuffle import ShuffledRows
from unsupervised_core.engine.sql import find_rows
from unsupervised_core.numerics.distances import (
    from_euclidean,
    squared_distances,
    to_euclidean_space,
)
from unsupervised_core.numerics.threads import spans
from unsupervised_core.store.arrays import to_matrix
from unsupervised_core.types import Doubles, Floats, Integers, StoredFile

Result = TypeVar("Result")

_PARTITION_BYTES = 24 << 20
_PIVOTS_PER_FILE = 16
_PIVOTS_PER_PARTITION, _MAX_PIVOTS = 8, 1_024  # Several pivots even out the partitions' sizes.
# Of a file's rows, one partition takes at most this many times its even share, or else this many
# rows. The rest spill into the next partitions, so that no dense region can fill a worker.
_MAX_SKEW, _MIN_SPILL_ROWS = 4, 64
_FIBONACCI_HASH = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class CandidateFile:
    """Candidates in scratch, with their vectors, that wait to be partitioned."""

    file: StoredFile
    size: int  # bytes in memory
    pivots: Floats


def form_groups(runner: SearchRunner, proposal: Proposal) -> list[Sent]:
    """Return the assignments, sent by exact hash."""
    own_rows = runner.segments, proposal.repeated, proposal.near
    collected = runner.map(_collect_candidates, *own_rows, shared=[runner.older is not None])
    assignments = [own for own, _ in collected]
    partitions = partition_candidates(runner, [file for _, file in collected], by_pivot=False)
    count = len(partitions)
    leaders = runner.map(_cluster_candidates, range(count), partitions)
    partitions = partition_candidates(runner, leaders if count > 1 else [], by_pivot=True)
    merged = runner.map(_cluster_leaders, range(len(partitions)), partitions, shared=[count])
    assignments += [own for own, _ in merged]
    replacements = runner.route([replaced for _, replaced in merged], count)
    return assignments + runner.map(_assign_members, range(count), replacements)


def write_candidates(search: DuplicateSearch, name: str, rows: pa.Table) -> CandidateFile | None:
    if not len(rows):
        return None
    pivots = to_matrix(rows["vector"])[:: 1 + len(rows) // _PIVOTS_PER_FILE].copy()
    file = search.files.write_table(search.scratch_path(name), rows)
    return CandidateFile(file, rows.nbytes, pivots)


def partition_candidates(
    runner: SearchRunner, written: Sequence[CandidateFile | None], *, by_pivot: bool
) -> list[ShuffledRows]:
    """Shuffle candidates by their `block`, and by their nearest pivot or else their `anchor`."""
    if not (files := [it for it in written if it]):
        return []
    rows, size = sum(it.file.rows for it in files), sum(it.size for it in files)
    count, pivots = ceil(max(rows / runner.search.partition_rows, size / _PARTITION_BYTES)), None
    if by_pivot:
        pivots = np.concatenate([it.pivots for it in files])
        pivots = pivots[:: ceil(len(pivots) / min(_MAX_PIVOTS, _PIVOTS_PER_PARTITION * count))]
    sent = runner.map(_send_candidates, [it.file for it in files], shared=[count, pivots])
    return runner.route(sent, count)


def _send_candidates(
    search: DuplicateSearch, file: StoredFile, partitions: int, pivots: "Floats | None"
) -> Sent:
    rows = search.files.read_table(file)
    if pivots is None:
        cells = rows["anchor"].to_numpy()
    else:
        targets = to_euclidean_space(pivots, search.metric)
        tiles = (search.points(rows["vector"][it]) for it in spans(len(rows), 1024))
        cells = np.concatenate([squared_distances(it, targets).argmin(1) for it in tiles])
    hashes = (cells ^ rows["block"].to_numpy()).view(np.uint64) * _FIBONACCI_HASH >> np.uint64(32)
    to = hashes.astype(np.int64) % partitions
    order = np.argsort(to, kind="stable")
    ranks = np.arange(len(to)) - np.searchsorted(to[order], to[order])
    to[order] += ranks // max(_MIN_SPILL_ROWS, _MAX_SKEW * len(to) // partitions)
    return search.send(f"{file.path.rpartition('/')[2]}-sent", rows, to % partitions, partitions)


def _collect_candidates(
    search: DuplicateSearch,
    segment: SearchInput,
    repeated: ShuffledRows,
    near: ShuffledRows,
    has_old_lists: bool,
) -> tuple[Sent, CandidateFile | None]:
    """Make the oldest item of each repeated hash a leader, and write the segment's candidates."""
    rows, matcher = read_hashes(search, segment), search.matcher
    copies, is_oldest = np.zeros(len(rows), np.int64), np.ones(len(rows), bool)
    if (totals := search.receive(repeated)) is not None:
        at = find_rows(totals, "exact_hash", rows["exact_hash"])
        copies = np.where(at < 0, 0, totals["count"].to_numpy()[at] - 1)
        is_oldest = (at < 0) | (totals["key"].to_numpy()[at] == rows["key"].to_numpy())
    within, anchor, is_close = read_nearness(search, rows["key"].to_numpy(), near)
    last = search.last_groups(segment)
    if has_old_lists:  # Those may not lead to a known copy, so it is compared in any case.
        if matcher.strict:
            groups = search.read_earlier(segment, "duplicate_group")
        else:
            groups = search.files.read_table(segment.items, ["duplicate_group"])
        was_grouped = groups["duplicate_group"].is_valid().to_numpy() & search.in_scope(segment)
        within[was_grouped | (copies > 0)], is_close[was_grouped | (copies > 0)] = MANY, True
        anchor = np.where(was_grouped & (last >= 0), last, anchor)
    # An item's exact copies are among its near neighbours, unless their vectors may differ.
    is_candidate = is_oldest & (within > (0 if matcher.vectors_vary else copies))
    if search.tiny_threshold and segment.signatures:
        is_candidate &= is_close | ~matcher.is_tiny(segment.signatures)
    is_leader = is_oldest & (copies > 0)
    if not len(needed := np.flatnonzero(is_leader | is_candidate)):
        return None, None

    if search.scope:
        stored = search.files.read_rows(segment.features, needed, ["id", "vector"])
    else:
        stored = search.files.read_table(segment.features, ["id", "vector"]).take(needed)
    rows = rows.take(needed).append_column("id", stored["id"])
    rows = rows.append_column("vector", stored["vector"])
    leaders = np.flatnonzero(is_leader[needed])
    assignments = _send_assignments(search, f"oldest-{segment.number}", rows, leaders, leaders)
    if not len(at := np.flatnonzero(is_candidate)):
        return assignments, None
    rows = rows.filter(is_candidate[needed])
    columns = {"within": [within[at]], "anchor": [anchor[at]], "last_group": [last[at]]}
    for name, it in (columns | matcher.describe(segment.content, segment.signatures, at)).items():
        rows = rows.append_column(name, it)
    return assignments, write_candidates(search, f"candidates-{segment.number}", rows)


def _cluster_candidates(
    search: DuplicateSearch, number: int, partition: ShuffledRows
) -> CandidateFile | None:
    """Cluster a partition, and write the leaders whose groups have near neighbours outside."""
    if (rows := _receive_best_first(search, partition)) is None:
        return None
    leaders = _find_leaders(search, rows)
    path = search.scratch_path(f"partition-{number}")
    search.files.write_table(path, rows.append_column("leader", [leaders]))
    within, sizes = rows["within"].to_numpy(), np.bincount(leaders, minlength=len(rows))
    rows = rows.take(np.unique(leaders[within >= sizes[leaders]]))
    rows = rows.append_column("partition", [np.full(len(rows), number)])
    return write_candidates(search, f"leaders-{number}", rows)


def _cluster_leaders(
    search: DuplicateSearch, number: int, partition: ShuffledRows, first_partitions: int
) -> tuple[Sent, Sent]:
    """Cluster leaders, and send each replaced one's first partition the row of its new leader."""
    if (rows := _receive_best_first(search, partition)) is None:
        return None, None
    leaders = _find_leaders(search, rows)
    replaced = np.flatnonzero(leaders != np.arange(len(rows)))
    new = rows.drop_columns("partition").take(leaders[replaced])
    new = new.append_column("replaces", rows["key"].take(replaced))
    kept, to = np.unique(leaders[replaced]), rows["partition"].take(replaced)
    return (
        _send_assignments(search, f"new-leaders-{number}", rows, kept, kept),
        search.send(f"replacements-{number}", new, to, first_partitions),
    )


def _assign_members(search: DuplicateSearch, number: int, replacements: ShuffledRows) -> Sent:
    if not search.files.exists(path := search.scratch_path(f"partition-{number}")):
        return None
    rows = search.files.read_table(search.files.describe(path))
    leaders = rows["leader"].to_numpy().copy()
    rows, count = rows.drop_columns("leader"), len(rows)
    if (new := search.receive(replacements)) is not None:
        replacement = find_rows(new, "replaces", rows["key"])[leaders]
        rows = pa.concat_tables([rows, new.drop_columns("replaces")]).combine_chunks()
        moved = np.flatnonzero(replacement >= 0)
        leaders[moved] = count + replacement[moved]
        near = moved[_distances(search, rows, moved, leaders[moved]) <= search.radius].tolist()

        def passing(test: PairTest) -> list[int]:
            return [row for row in near if test(leaders[row], row)]

        if len(failed := np.setdiff1d(moved, _with_test(search, rows, passing)).astype(np.int64)):
            leaders[failed] = failed[_find_leaders(search, rows.take(failed))]
    members = np.flatnonzero(np.bincount(leaders)[leaders] + (leaders >= count) > 1)
    return _send_assignments(search, f"members-{number}", rows, members, leaders[members])


def _receive_best_first(search: DuplicateSearch, partition: ShuffledRows) -> pa.Table | None:
    if (rows := search.receive(partition)) is None:
        return None
    order = [(name, "descending") for name in search.matcher.keep_by if name in rows.column_names]
    return rows.sort_by([*order, ("key", "ascending")])


def _find_leaders(search: DuplicateSearch, rows: pa.Table) -> Integers:
    points, blocks = search.points(rows["vector"]), rows["block"].to_numpy()
    return _with_test(search, rows, partial(find_leaders, points, search.radius, blocks))


def _with_test(
    search: DuplicateSearch, rows: pa.Table, work: Callable[[PairTest], Result]
) -> Result:
    """Call `work` with the modality's test of a pair, repeating no test of the earlier search.

    The modality may first call `work` as a dry run, to learn which files it will have to read.
    """
    keys, last = rows["key"].to_pylist(), rows["last_group"].to_pylist()

    def run(test: PairTest) -> Result:
        def cached(leader: int, row: int) -> bool:
            if last[leader] == keys[leader] and last[row] in (keys[leader], keys[row]):
                return bool(last[row] == keys[leader])
            return test(leader, row)

        return work(cached)

    with search.matcher.confirm(rows, run) as test:
        return run(test)


def _send_assignments(
    search: DuplicateSearch, name: str, rows: pa.Table, members: Integers, leaders: Integers
) -> Sent:
    if not len(members):
        return None
    distances = from_euclidean(_distances(search, rows, members, leaders), search.metric)
    columns = {
        "exact_hash": rows["exact_hash"].take(members),
        "distance": distances.astype(np.float32),
        "is_leader": members == leaders,
    }
    # Where items of one exact hash have different vectors, each must measure its own distance.
    for it in ("key", "id", "hash", *(["vector"] if search.matcher.vectors_vary else [])):
        columns[f"kept_{it}"] = rows[it].take(leaders)
    return send_by_hash(search, name, pa.table(columns))


def _distances(
    search: DuplicateSearch, rows: pa.Table, these: Integers, those: Integers
) -> Doubles:
    """The Euclidean distance of each pair of rows."""
    vectors = rows["vector"]
    differences = search.points(vectors.take(these)) - search.points(vectors.take(those))
    return np.linalg.norm(differences, axis=1)
