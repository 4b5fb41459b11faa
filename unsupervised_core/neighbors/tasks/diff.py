"""Find the items that were inserted, deleted or renamed between two lists of segments.

Only the segments that one side lacks are read. Their rows are joined by key, and an item whose
content hash has changed counts as deleted and inserted again.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dask.delayed import Delayed
from numpy.typing import NDArray

from unsupervised_core.engine.shuffle import bucket_count, shuffle, shuffle_by_hash
from unsupervised_core.engine.tasks import Executor, call, share, tree_reduce
from unsupervised_core.neighbors.tables import ITEM_PAYLOAD
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Segment
from unsupervised_core.types import Integers, StoredFile

_DROPPED = -1  # in place of a new segment's number, for the rows of a segment that is gone


@dataclass(frozen=True)
class ItemEdits:
    """Deletions and renames. Every shard needs all of them, since any list may name the items."""

    deleted: Integers  # sorted keys
    renamed: pa.Table  # `key`, and the new `id`

    def is_deleted(self, keys: Integers) -> NDArray[np.bool_]:
        if not len(self.deleted):
            return np.zeros(keys.shape, np.bool_)
        return self.deleted.take(np.searchsorted(self.deleted, keys), mode="clip") == keys

    def renames_any(self, keys: Any) -> bool:
        return bool(len(self.renamed) and pc.any(pc.is_in(keys, self.renamed["key"])).as_py())

    def with_new_ids(self, payload: pa.Table) -> pa.Table:
        if not len(self.renamed):
            return payload
        ids = self.renamed["id"].take(pc.index_in(payload["key"], self.renamed["key"]))
        return pa.table({"key": payload["key"], "id": pc.coalesce(ids, payload["id"])})

    def __sizeof__(self) -> int:
        return int(self.deleted.nbytes + self.renamed.nbytes)


@dataclass(frozen=True)
class IndexDiff:
    """What an update must do. Only the counts are on the client."""

    inserted: int
    deleted: int
    edit_bytes: int  # the size of `edits`
    edits: Delayed  # the `ItemEdits`
    insertions: Sequence[Delayed]  # for each segment with any: its features, and their positions


def diff_segments(
    executor: Executor, files: Files, before: Sequence[Segment], after: Sequence[Segment]
) -> IndexDiff | None:
    """Return None if both sides hold the same items."""
    common = {it.features for it in before} & {it.features for it in after}
    dropped, added = ([it for it in side if it.features not in common] for side in (before, after))
    numbered = [*((_DROPPED, it) for it in dropped), *enumerate(added)]
    if not numbered:
        return None
    entries = [call(_read_entries, files, it.content, number) for number, it in numbered]
    buckets = bucket_count(sum(it.content.rows for _, it in numbered))
    tasks = [call(_diff_bucket, it) for it in shuffle_by_hash(entries, buckets, by="key")]
    tasks = executor.persist(tasks, "Comparing with the index", unit="parts")
    diffs: list[Any] = [share(it) for it in tasks]
    counts, segments = zip(*executor.compute([call(_count, it) for it in diffs]), strict=True)
    inserted, deleted, renamed, size = map(sum, zip(*counts, strict=True))
    if not (inserted or deleted or renamed):
        return None
    by_segment = shuffle([it[1] for it in diffs], len(added), by="segment") if inserted else []
    insertions = [
        call(_insertions, added[at].features, by_segment[at])
        for at in sorted(set().union(*segments))
    ]
    edits = tree_reduce(_join_edits, [it[0] for it in diffs])
    return IndexDiff(inserted, deleted, size, edits, insertions)


def _read_entries(files: Files, content: StoredFile, segment: int) -> pa.Table:
    rows = files.read_table(content, ["key", "id", "hash"])
    rows = rows.append_column("segment", [np.full(len(rows), segment, np.int32)])
    return rows.append_column("position", [np.arange(len(rows), dtype=np.int32)])


def _diff_bucket(entries: pa.Table) -> tuple[ItemEdits, pa.Table]:
    """The edits among some keys, and the `segment` and `position` of each row to insert."""
    is_old = pc.field("segment") == _DROPPED
    old, new = entries.filter(is_old), entries.filter(~is_old)
    former = old.take(pc.index_in(new["key"], old["key"]))
    same = pc.equal(former["hash"], new["hash"]).fill_null(False)
    deleted = np.setdiff1d(old["key"].to_numpy(), new["key"].filter(same).to_numpy(), True)
    renamed = new.filter(pc.and_(same, pc.not_equal(former["id"], new["id"])))
    edits = ItemEdits(np.sort(deleted), renamed.select(ITEM_PAYLOAD.names).cast(ITEM_PAYLOAD))
    return edits, new.filter(pc.invert(same)).select(["segment", "position"])


def _count(diff: tuple[ItemEdits, pa.Table]) -> tuple[tuple[int, ...], list[int]]:
    edits, inserted = diff
    counts = len(inserted), len(edits.deleted), len(edits.renamed), edits.__sizeof__()
    return counts, inserted["segment"].unique().to_pylist()


def _join_edits(*parts: ItemEdits) -> ItemEdits:
    deleted = np.sort(np.concatenate([it.deleted for it in parts]))
    return ItemEdits(deleted, pa.concat_tables(it.renamed for it in parts).combine_chunks())


def _insertions(features: StoredFile, inserted: pa.Table) -> tuple[StoredFile, Integers]:
    return features, np.sort(inserted["position"].to_numpy())
