"""Find the items that were inserted or deleted between two lists of segments.

Only the segments that one side lacks are read, and their rows are joined by key. An item whose
content or id has changed counts as deleted and inserted again.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.engine.shuffle import bucket_count, shuffle_by_hash
from unsupervised_core.engine.tasks import Executor, call, share
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Segment
from unsupervised_core.types import Integers, StoredFile


def changed_keys(
    executor: Executor, files: Files, before: Sequence[Segment], after: Sequence[Segment], most: int
) -> tuple[Integers, Integers] | None:
    """The sorted keys that were inserted, and that were deleted; None if there are over `most`."""
    common = {it.features for it in before} & {it.features for it in after}
    old, new = (
        [it.content for it in side if it.features not in common] for side in (before, after)
    )
    old_rows, new_rows = (sum(file.rows for file in side) for side in (old, new))
    if abs(new_rows - old_rows) > most:
        return None
    if not (old or new):
        return np.empty(0, np.int64), np.empty(0, np.int64)
    entries = [call(_read_entries, files, it, side is new) for side in (old, new) for it in side]
    buckets = shuffle_by_hash(entries, bucket_count(old_rows + new_rows), by="key")
    tasks = executor.persist(
        [call(_diff, it) for it in buckets], "Comparing with the index", unit="parts"
    )
    diffs = [share(it) for it in tasks]
    if sum(executor.compute([call(_count, it) for it in diffs])) > most:
        return None
    inserted, deleted = (
        np.sort(np.concatenate(it)) for it in zip(*executor.compute(diffs), strict=True)
    )
    return inserted, deleted


def _read_entries(files: Files, content: StoredFile, is_new: bool) -> pa.Table:
    rows = files.read_table(content, ["key", "id", "hash"])
    return rows.append_column("is_new", [np.full(len(rows), is_new)])


def _diff(entries: pa.Table) -> tuple[Integers, Integers]:
    old, new = entries.filter(~pc.field("is_new")), entries.filter(pc.field("is_new"))
    former = old.take(pc.index_in(new["key"], old["key"]))
    same = pc.and_(*(pc.equal(former[name], new[name]) for name in ("id", "hash")))
    kept = new["key"].filter(same).to_numpy()
    inserted, deleted = (np.setdiff1d(it["key"].to_numpy(), kept, True) for it in (new, old))
    return inserted, deleted


def _count(diff: tuple[Integers, Integers]) -> int:
    return len(diff[0]) + len(diff[1])
