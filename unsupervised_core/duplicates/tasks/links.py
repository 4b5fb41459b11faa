"""Find the links between groups: pairs of near duplicates that lie in different groups.

A group is a star around its leader, so an item that is near two groups joins only one. The
neighbour lists name most such pairs, and one list of the two is enough. Where both lists are full
of nearer items, the pair is in neither, so the items with full lists are compared afresh.

A pair's two ends are called `a` and `b`. Each end is joined with its item by key, and then shuffled
to its segment to be described, before the modality confirms the pair.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from unsupervised_core.duplicates.kernels import cross_group_pairs
from unsupervised_core.duplicates.tasks import groups
from unsupervised_core.duplicates.tasks.candidates import near_pairs
from unsupervised_core.duplicates.tasks.search import (
    DuplicateSearch,
    OlderItems,
    SearchInput,
    SearchRunner,
)
from unsupervised_core.engine.shuffle import ShuffledRows, bucket_count, shuffle, shuffle_by_hash
from unsupervised_core.engine.sql import find_rows, query
from unsupervised_core.engine.tasks import call
from unsupervised_core.store.arrays import list_matrix
from unsupervised_core.types import Integers, StoredFile

_NEIGHBORS = 10  # of each list that are read. If they are all near, the list counts as full.


def find_links(runner: SearchRunner) -> list[Delayed]:
    """Tables of `a`, `a_group`, `b` and `b_group`, without the pairs of two `earlier` segments."""
    segments = [replace(it, number=at) for at, it in enumerate(runner.segments)]
    graph = runner.graph
    buckets = bucket_count(sum(it.items.rows for it in segments))
    items = shuffle_by_hash(runner.tasks(_read_items, segments), buckets, "key")

    full = shuffle_by_hash(runner.tasks(_full_lists, graph), buckets, "key")
    dense = [call(_with_keys, *it) for it in zip(items, full, strict=True)]
    dense = shuffle(dense, len(segments), by="segment")
    written = runner.compute(runner.tasks(_write_dense, segments, dense))
    partitions = groups.partition_candidates(runner, written, by_pivot=True)
    pairs = runner.tasks(_listed_pairs, graph, shared=[runner.older])
    pairs += runner.tasks(_dense_pairs, partitions)

    for end in "ab":
        by_key = zip(shuffle_by_hash(pairs, buckets, end), items, strict=True)
        pairs = [call(_join_items, *it, end) for it in by_key]
    for end in "ab":
        by_segment = shuffle(pairs, len(segments), by=f"{end}_segment")
        pairs = runner.tasks(_describe, segments, by_segment, shared=[end])
    return runner.tasks(_confirm, pairs)


def narrow_links(runner: SearchRunner, keys: Sequence[tuple[int, int]]) -> SearchRunner | None:
    """Keep the segments, of these ranges of keys, that the near pairs of a partial search reach.

    None if a new item's list is full. It must then be compared with all items whose lists are.
    """
    found = runner.map(_near_ends, runner.graph, shared=[runner.older])
    if any(it is None for it in found):
        return None
    ends = np.sort(np.concatenate(found))
    reached = [ends.searchsorted(low) < ends.searchsorted(high, "right") for low, high in keys]
    return replace(runner, segments=[it for it in runner.segments if reached[it.number]])


def _near_ends(
    search: DuplicateSearch, file: StoredFile, older: OlderItems | None
) -> "Integers | None":
    lists = search.read_lists(file).first(_NEIGHBORS)
    # An item that equals an older one is near nothing that the older one isn't near.
    repeats = ((lists.distances == 0) & (lists.neighbors < lists.keys[:, None])).any(axis=1)
    if (search.is_within(lists.distances[:, -1]) & ~repeats).any():
        return None
    return np.union1d(*near_pairs(search, lists, older)[:2])


def _read_items(search: DuplicateSearch, segment: SearchInput) -> pa.Table:
    items = search.files.read_table(segment.items, ["key", "duplicate_group", "keep"])
    return query(
        """
        select key, coalesce(duplicate_group, key) as "group", not keep as is_member,
            $is_new as is_new, $segment::int as segment, position
        from items
        """,
        {"is_new": not segment.earlier, "segment": segment.number},
        items=items.append_column("position", pa.arange(0, len(items))),
    )


def _full_lists(search: DuplicateSearch, neighbors: StoredFile) -> pa.Table:
    rows = search.files.read_table(neighbors, ["key", "distances"])
    last = list_matrix(rows["distances"])[:, :_NEIGHBORS][:, -1]
    return rows.select(["key"]).filter(search.is_within(last))


def _with_keys(items: pa.Table, keys: pa.Table) -> pa.Table:
    return items.filter(find_rows(keys, "key", items["key"]) >= 0)


def _write_dense(
    search: DuplicateSearch, segment: SearchInput, items: pa.Table
) -> groups.CandidateFile | None:
    """Write a segment's items with full lists, but only the oldest of equal ones."""
    if not len(items):
        return None
    files, items = search.files, items.sort_by("key")
    hashes = files.read_table(segment.content, ["hash"]).take(items["position"])
    items = items.filter(find_rows(hashes, "hash", hashes["hash"]) == np.arange(len(items)))
    positions = items["position"].to_numpy()
    columns = {name: items[name] for name in ("key", "group", "is_member")} | {
        "vector": files.read_table(segment.features, ["vector"])["vector"].take(positions),
        "block": search.matcher.describe(segment.content, segment.signatures, positions)["block"],
    }
    return groups.write_candidates(search, f"dense-{segment.number}", pa.table(columns))


def _listed_pairs(search: DuplicateSearch, file: StoredFile, older: OlderItems | None) -> pa.Table:
    these, those, distances = near_pairs(search, search.read_lists(file).first(_NEIGHBORS), older)
    return _pairs(these[distances > 0], those[distances > 0])


def _dense_pairs(search: DuplicateSearch, partition: ShuffledRows) -> pa.Table:
    if (rows := search.receive(partition)) is None:
        return _pairs(*np.empty((2, 0), np.int64))
    keys, *columns = (rows[name].to_numpy() for name in ("key", "block", "group", "is_member"))
    these, those = cross_group_pairs(search.points(rows["vector"]), search.radius, *columns)
    return _pairs(keys[these], keys[those])


def _pairs(these: Integers, those: Integers) -> pa.Table:
    return pa.table({"a": np.minimum(these, those), "b": np.maximum(these, those)})


def _join_items(pairs: pa.Table, items: pa.Table, end: str) -> pa.Table:
    """Add the columns of one end. After the second, keep the pairs that may be new links."""
    names = ("group", "is_new", "segment", "position")
    columns = ", ".join(f'items."{name}" as {end}_{name}' for name in names)
    wanted = "a_group != b_group and (a_is_new or b_is_new)" if end == "b" else "true"
    return query(
        f"""
        select distinct pairs.* exclude (bucket), {columns}
        from pairs join items on key = {end} where {wanted}
        """,
        pairs=pairs,
        items=items,
    )


def _describe(search: DuplicateSearch, segment: SearchInput, pairs: pa.Table, end: str) -> pa.Table:
    positions, inverse = np.unique(pairs[f"{end}_position"].to_numpy(), return_inverse=True)
    described = {"block": pa.array([], pa.int64()), "detail": pa.array([], pa.large_binary())}
    if len(pairs):
        described = search.matcher.describe(segment.content, segment.signatures, positions)
    for name, column in described.items():
        pairs = pairs.append_column(f"{end}_{name}", column.take(inverse))
    return pairs


def _confirm(search: DuplicateSearch, pairs: pa.Table) -> pa.Table:
    ends = pa.concat_tables(pa.table({"detail": pairs[f"{end}_detail"]}) for end in "ab")
    same_block = np.flatnonzero(pairs["a_block"].to_numpy() == pairs["b_block"].to_numpy())
    with search.matcher.confirm(ends) as test:
        confirmed = [row for row in same_block.tolist() if test(row, len(pairs) + row)]
    return pairs.select(["a", "a_group", "b", "b_group"]).take(np.array(confirmed, np.int64))
