"""Find the items that came, left or were renamed between two lists of segments."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dask.delayed import Delayed
from numpy.typing import NDArray

from unsupervised_core.engine.exchange import exchange
from unsupervised_core.engine.executor import Crew
from unsupervised_core.engine.tasks import call, merged, share
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Segment
from unsupervised_core.types import Integers, StoredFile

_BUCKET_ROWS = 500_000  # about 30 MB of keys, ids and hashes
_GONE = -1  # the part of a row whose segment is listed no more


@dataclass(frozen=True)
class Notice:
    """What every shard must hear, since any list may name these items."""

    left: Integers  # sorted keys whose stored vector is void: deleted items, and edited ones
    renamed: pa.Table  # key, and the new id

    def has_left(self, keys: Integers) -> NDArray[np.bool_]:
        if not len(self.left):
            return np.zeros(keys.shape, np.bool_)
        return self.left.take(np.searchsorted(self.left, keys), mode="clip") == keys

    def renames_any(self, keys: Any) -> bool:
        return bool(len(self.renamed) and pc.any(pc.is_in(keys, self.renamed["key"])).as_py())

    def rename(self, names: pa.Table) -> pa.Table:
        if not len(self.renamed):
            return names
        ids = self.renamed["id"].take(pc.index_in(names["key"], self.renamed["key"]))
        return pa.table({"key": names["key"], "id": pc.coalesce(ids, names["id"])})

    def __sizeof__(self) -> int:
        return int(self.left.nbytes + self.renamed.nbytes)


@dataclass(frozen=True)
class Arrivals:
    """The rows of a segment that the index lacks."""

    features: StoredFile
    positions: Integers


@dataclass(frozen=True)
class Difference:
    """An edited item counts as one that left and one that came. The rows stay on the workers."""

    came: int
    left: int
    renamed: int
    notice_bytes: int
    notice: Delayed  # a `Notice`
    arrivals: Sequence[Delayed]  # `Arrivals`, of each segment that has any


@dataclass(frozen=True)
class _Verdict:
    notice: Notice
    came: pa.Table  # part, position


def compare(
    crew: Crew, files: Files, before: Sequence[Segment], after: Sequence[Segment]
) -> Difference | None:
    """Read only the segments that one side lacks. Return None if both hold the same items."""
    shared = {it.features for it in before} & {it.features for it in after}
    gone, new = ([it for it in side if it.features not in shared] for side in (before, after))
    parts = [*((it, _GONE) for it in gone), *((it, number) for number, it in enumerate(new))]
    if not parts:
        return None
    buckets = -(-sum(it.content.rows for it, _ in parts) // _BUCKET_ROWS)
    entries = [call(_enter, files, it.content, part, buckets) for it, part in parts]
    tasks = [call(_judge, bucket) for bucket in exchange(entries, buckets, "bucket")]
    verdicts = [share(it) for it in crew.run(tasks, "Comparing with the index", "parts")]
    counts, touched = zip(*crew.fetch([call(_count, it) for it in verdicts]), strict=True)
    came, left, renamed, size = map(sum, zip(*counts, strict=True))
    if not (came or left or renamed):
        return None
    by_part = exchange([it.came for it in verdicts], len(new), "part") if came else []
    arrivals = [
        call(_arrivals, new[at].features, by_part[at]) for at in sorted(set().union(*touched))
    ]
    notice = merged(_join, [it.notice for it in verdicts])
    return Difference(came, left, renamed, size, notice, arrivals)


def _enter(files: Files, content: StoredFile, part: int, buckets: int) -> pa.Table:
    rows = files.read_table(content, ["key", "id", "hash"])
    return pa.table(
        {
            "key": rows["key"],
            "id": rows["id"].cast(pa.string()),
            "hash": rows["hash"],
            "part": np.full(len(rows), part, np.int32),
            "position": np.arange(len(rows), dtype=np.int32),
            "bucket": (rows["key"].to_numpy() % buckets).astype(np.int32),
        }
    )


def _judge(entries: pa.Table) -> _Verdict:
    old, new = (entries.filter(it) for it in (pc.field("part") == _GONE, pc.field("part") != _GONE))
    former = old.take(pc.index_in(new["key"], old["key"]))
    same = pc.equal(former["hash"], new["hash"]).fill_null(False)
    left = np.setdiff1d(old["key"].to_numpy(), new["key"].filter(same).to_numpy(), True)
    renamed = new.filter(pc.and_(same, pc.not_equal(former["id"], new["id"])))
    came = new.filter(pc.invert(same)).select(["part", "position"])
    return _Verdict(Notice(np.sort(left), renamed.select(["key", "id"])), came)


def _count(verdict: _Verdict) -> tuple[tuple[int, ...], list[int]]:
    notice = verdict.notice
    counts = len(verdict.came), len(notice.left), len(notice.renamed), notice.__sizeof__()
    return counts, verdict.came["part"].unique().to_pylist()


def _join(*notices: Notice) -> Notice:
    left = np.sort(np.concatenate([it.left for it in notices]))
    return Notice(left, pa.concat_tables(it.renamed for it in notices).combine_chunks())


def _arrivals(features: StoredFile, came: pa.Table) -> Arrivals:
    return Arrivals(features, np.sort(came["position"].to_numpy()))
