"""Find the rows that the id matching has to join, so that the others are not shuffled.

A row of the input that shares neither its id nor its content with any other is simply new, and a
stored item that shares them with no row that was read stays as it is. So ids and contents are
hashed to 64-bit fingerprints, and those that can meet a partner are sent to every part: a
broadcast semi-join. On a first run they are the ids that repeat. On a later one they are those of
the rows that were read. A collision only lets one more row join, and too many let all of them.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unsupervised_core.context import Context, Part, RunState
from unsupervised_core.engine.shuffle import bucket_count, shuffle
from unsupervised_core.engine.sql import query
from unsupervised_core.engine.tasks import call, grouped_tasks, tree_reduce
from unsupervised_core.ingest.id_matching import MatchRules, hash_prefixes
from unsupervised_core.ingest.parts import is_input, read_identities
from unsupervised_core.sizes import SIZES
from unsupervised_core.store.files import Files

Fingerprints: TypeAlias = NDArray[np.uint64]

_PER_ENTRY = 10  # fingerprints that take about the memory of one row in the join


@dataclass(frozen=True)
class SemiJoin:
    files: Files
    rules: MatchRules
    wanted: Fingerprints | None = None  # sorted; None lets every row join

    @classmethod
    def plan(cls, context: Context, state: RunState, rules: MatchRules) -> Self:
        join, last = cls(context.workspace.files, rules), context.plan.previous
        limit = _PER_ENTRY * SIZES.bucket_rows
        parts = [it for it in state.parts if not it.segment]
        rows = sum(it.rows for it in parts)
        if not last:
            buckets = bucket_count(rows // _PER_ENTRY)
            ids = grouped_tasks(partial(join._id_table, buckets), parts, pa.concat_tables)
            found = [call(_repeated, it) for it in shuffle(ids, buckets, by="bucket")]
        elif rules.keep_rows and (rules.append or rules.skipped):
            others = last.counts.items - sum(rules.skipped.values())
            if rules.ids == "content" and rules.skipped and others:
                # Equal rows are numbered, so one that leaves changes the ids of those that stay.
                parts, rows = list(state.parts), rows + others
            if rows > limit:
                return join
            found = grouped_tasks(join._of_changed, parts, np.concatenate)
        else:
            return join
        union = partial(_union, limit + 1)
        wanted = tree_reduce(union, [call(union, *found[:1]), *found[1:]]).compute()
        return replace(join, wanted=wanted if len(wanted) <= limit else None)

    def select(self, part: Part) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Which of a part's rows must be joined, and which are in the input."""
        in_input = is_input(self.files, part, self.rules.skipped)
        if self.wanted is None:
            return np.ones_like(in_input), in_input
        joins = np.zeros_like(in_input) if self.rules.append else ~in_input
        if len(self.wanted):
            found = self._fingerprints(part)
            nearest = self.wanted.take(self.wanted.searchsorted(found), mode="clip")
            joins |= (nearest == found).any(axis=0)
        return joins, in_input

    def count(self, part: Part) -> tuple[int, int]:
        """The rows that must be joined, and the input's rows among the others."""
        joins, in_input = self.select(part)
        return int(joins.sum()), int((in_input & ~joins).sum())

    def _fingerprints(self, part: Part) -> Fingerprints:
        """(2, rows): of the contents and of the ids. One row serves both where ids are derived."""
        is_derived = self.rules.ids == "content"
        rows = read_identities(self.files, part, ["hash"] if is_derived else ["hash", "id"])
        ids = () if is_derived else query("select hash(id) from rows", rows=rows).columns
        return np.stack([hash_prefixes(rows["hash"]), *(it.to_numpy() for it in ids)])

    def _of_changed(self, part: Part) -> Fingerprints:
        """Those of a batch's rows, or of a segment's items whose partitions were not skipped."""
        found = self._fingerprints(part)
        if part.segment:
            found = found[:, ~is_input(self.files, part, self.rules.skipped)]
        return found.ravel()

    def _id_table(self, buckets: int, part: Part) -> pa.Table:
        ids = self._fingerprints(part)[-1]
        return pa.table({"fingerprint": ids, "bucket": (ids % buckets).astype(np.int32)})


def _repeated(bucket: pa.Table) -> Fingerprints:
    ids: Fingerprints = np.sort(bucket["fingerprint"].to_numpy())
    return ids[1:][ids[1:] == ids[:-1]]


def _union(limit: int, *parts: Fingerprints) -> Fingerprints:
    return np.unique(np.concatenate([np.empty(0, np.uint64), *parts]))[:limit]
