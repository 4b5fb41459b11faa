"""Find the near duplicates that lie in different groups.

A group is a star around its kept item, so an item that is near two groups joins only one. The
neighbour lists name most such pairs, and one list of the two is enough. Where both are full of
nearer items, the pair is in neither, so the items with full lists, the crowd, are compared afresh.
"""

from collections.abc import Sequence, Set

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from unsupervised_core.duplicates import kernels as leaders
from unsupervised_core.duplicates.tasks import confirmation as likeness
from unsupervised_core.duplicates.tasks import groups
from unsupervised_core.duplicates.tasks.inputs import Chunk, Scene, places_in
from unsupervised_core.duplicates.tasks.neighbor_lists import as_matrix, is_within
from unsupervised_core.duplicates.tasks.search import Compute, Steps, split_piles
from unsupervised_core.engine.buckets import bucketed
from unsupervised_core.engine.exchange import exchange
from unsupervised_core.engine.tasks import call, share
from unsupervised_core.store.sql import query
from unsupervised_core.store.vectors import to_matrix
from unsupervised_core.types import Integers, StoredFile

LINKS = pa.schema(dict.fromkeys(["a", "a_group", "b", "b_group"], pa.int64()))
_LISTED = 10  # of an item's neighbours. If more are near, it is one of the crowd.


def find_links(
    scene: Scene,
    chunks: Sequence[Chunk],
    neighbors: Sequence[StoredFile],
    fresh: Set[int],
    compute: Compute,
) -> list[Delayed]:
    """Tables of `LINKS`, by key. Pairs that have no end in a `fresh` chunk are known already."""
    steps, shared = Steps(compute, scene), [share(chunk) for chunk in chunks]
    entered = steps.each(_enter, shared, [chunk.number in fresh for chunk in chunks])
    items = bucketed(entered, "key", scene.buckets)

    full = bucketed(steps.each(_full_lists, neighbors), "key", scene.buckets)
    crowd = [call(_among, mine, keys) for mine, keys in zip(items, full, strict=True)]
    [piles] = steps.run(steps.each(_pile, shared, exchange(crowd, len(chunks), by="segment")))
    pairs = steps.each(_listed_pairs, neighbors)
    if piles := [it for it in piles if it]:
        pairs += steps.each(_crowded_pairs, split_piles(steps, piles, by_place=True))

    for end in "ab":
        by_end = zip(bucketed(pairs, end, scene.buckets), items, strict=True)
        pairs = [call(_introduce, it, mine, end) for it, mine in by_end]
    pairs = [call(_doubtful, it) for it in pairs]
    for end in "ab":
        by_end = zip(shared, exchange(pairs, len(chunks), by=f"{end}_segment"), strict=True)
        pairs = [call(_describe, steps.shared, chunk, it, end) for chunk, it in by_end]
    return steps.each(_confirm, pairs)


def _enter(scene: Scene, chunk: Chunk, fresh: bool) -> pa.Table:
    items = scene.files.read_table(chunk.assigned, ["key", "duplicate_group", "keep"])
    return query(
        """
        select key, coalesce(duplicate_group, key) as "group", not keep as member,
            $fresh as fresh, $segment::int as segment, position
        from items
        """,
        {"fresh": fresh, "segment": chunk.number},
        items=items.append_column("position", pa.arange(0, len(items))),
    )


def _full_lists(scene: Scene, neighbors: StoredFile) -> pa.Table:
    rows = scene.files.read_table(neighbors, ["key", "distances"])
    last = as_matrix(rows["distances"])[:, :_LISTED][:, -1]
    return rows.select(["key"]).filter(is_within(scene, last))


def _listed_pairs(scene: Scene, neighbors: StoredFile) -> pa.Table:
    rows = scene.files.read_table(neighbors, ["key", "neighbor_keys", "distances"])
    distances = as_matrix(rows["distances"])[:, :_LISTED]
    who, place = np.nonzero(is_within(scene, distances) & (distances > 0))
    return _pairs(rows["key"].to_numpy()[who], as_matrix(rows["neighbor_keys"])[who, place])


def _pairs(these: Integers, those: Integers) -> pa.Table:
    return pa.table({"a": np.minimum(these, those), "b": np.maximum(these, those)})


def _among(items: pa.Table, keys: pa.Table) -> pa.Table:
    return items.filter(places_in(keys, "key", items["key"]) >= 0)


def _pile(scene: Scene, chunk: Chunk, crowd: pa.Table) -> groups.Pile | None:
    if not len(crowd):
        return None
    files, crowd = scene.files, crowd.sort_by("key")
    hashes = files.read_table(chunk.segment.content, ["hash"]).take(crowd["position"])
    crowd = crowd.filter(places_in(hashes, "hash", hashes["hash"]) == np.arange(len(crowd)))
    vectors = files.read_table(chunk.segment.features, ["vector"])["vector"].take(crowd["position"])
    columns = {name: crowd[name] for name in ("key", "group", "member")}
    mark = likeness.describe(scene, chunk, crowd["position"].to_numpy())["mark"]
    rows = pa.table(columns | {"vector": vectors, "anchor": crowd["key"], "mark": mark})
    return groups.pile_up(scene, f"crowd-{chunk.number}", rows)


def _crowded_pairs(scene: Scene, mail: object) -> pa.Table:
    rows = scene.open(mail)
    if rows is None:
        return _pairs(*np.empty((2, 0), np.int64))
    these, those = leaders.rivals(
        leaders.to_points(to_matrix(rows["vector"]), scene.metric),
        float(leaders.to_length(scene.threshold, scene.metric)),
        *(rows[name].to_numpy() for name in ("mark", "group", "member")),
    )
    keys = rows["key"].to_numpy()
    return _pairs(keys[these], keys[those])


def _introduce(pairs: pa.Table, items: pa.Table, end: str) -> pa.Table:
    names = ("group", "fresh", "segment", "position")
    columns = ", ".join(f'items."{name}" as {end}_{name}' for name in names)
    return query(
        f"select distinct pairs.* exclude (bucket), {columns} from pairs join items on key = {end}",
        pairs=pairs,
        items=items,
    )


def _doubtful(pairs: pa.Table) -> pa.Table:
    return query(
        "from pairs where a_group != b_group and (a_fresh or b_fresh)",
        pairs=pairs,
    )


def _describe(scene: Scene, chunk: Chunk, pairs: pa.Table, end: str) -> pa.Table:
    positions, which = np.unique(pairs[f"{end}_position"].to_numpy(), return_inverse=True)
    described = {"mark": pa.array([], pa.int64()), "detail": pa.array([], pa.large_binary())}
    if len(pairs):
        described = likeness.describe(scene, chunk, positions)
    for name, column in described.items():
        pairs = pairs.append_column(f"{end}_{name}", column.take(which))
    return pairs


def _confirm(scene: Scene, pairs: pa.Table) -> pa.Table:
    count = len(pairs)
    details = pa.chunked_array(
        pairs["a_detail"].chunks + pairs["b_detail"].chunks, pa.large_binary()
    )
    marked = np.flatnonzero(pairs["a_mark"].to_numpy() == pairs["b_mark"].to_numpy())
    with likeness.judge(scene, pa.table({"detail": details})) as alike:
        confirmed = np.array([row for row in marked.tolist() if alike(row, count + row)], np.int64)
    return pairs.select(LINKS.names).take(confirmed)
