"""Tell edits from contents that have shifted along their ids, as when rows are numbered anew."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from unsupervised_core.store.sql import query

_NEAR = 100  # ids. Longer moves are not told apart, which bounds what a task returns.
_LEAST_RUN = 3  # moves by one offset that are no coincidence


@dataclass(frozen=True)
class Moves:
    """Contents that have left one id and appeared under another that the store knows."""

    rewritten: int  # ids that have another content tonight
    highest: int  # of the ids that both nights have
    moved: int
    distinct: int  # the moved contents that no other row has
    offsets: Counter[int]  # the short moves, by the difference of their ids

    @property
    def is_shift(self) -> bool:
        """Whether moves explain most of the changes, or most moves go the same way.

        In a table of few distinct rows an edit often gives a row the content that another has just
        lost. Such rows have copies, and their offsets are random.
        """
        is_most = 2 * self.distinct >= max(1, self.rewritten)
        return is_most or max(self.offsets.values(), default=0) >= max(_LEAST_RUN, self.moved / 2)


def count_moves(entries: pa.Table) -> Moves:
    """Count the moves in a bucket of entries that share contents, after their ids were matched."""
    [known] = query(
        """
        select count(*) filter (rewritten) as rewritten,
            coalesce(max(try_cast(id as int)), 0) as highest
        from entries where stored and fate != 'absent'
        """,
        entries=entries,
    ).to_pylist()
    moves = query(
        """
        with counted as (
            select *, try_cast(id as int)::bigint as number,
                count(*) over (partition by hash, stored) = 1 as is_alone
            from entries where fate in ('fresh', 'kept', 'absent', 'replaced')),
        loose as (
            select *, row_number() over (partition by hash, stored order by number, id) as nth
            from counted where rewritten or fate = 'absent' or key is null)
        select if(abs(now.number - old.number) <= $near, now.number - old.number, null) as step,
            count(*) as moved, count(*) filter (now.is_alone and old.is_alone) as alone
        from loose now join loose old using (hash, nth)
        where old.stored and not now.stored and (now.rewritten or old.rewritten)
        group by 1
        """,
        {"near": _NEAR},
        entries=entries,
    ).to_pylist()
    return Moves(
        known["rewritten"],
        known["highest"],
        sum(it["moved"] for it in moves),
        sum(it["alone"] for it in moves),
        Counter({it["step"]: it["moved"] for it in moves if it["step"] is not None}),
    )


def total(buckets: Sequence[Moves]) -> Moves:
    return Moves(
        sum(it.rewritten for it in buckets),
        max(it.highest for it in buckets),
        sum(it.moved for it in buckets),
        sum(it.distinct for it in buckets),
        sum((it.offsets for it in buckets), Counter()),
    )
