"""Fail a bad night before it can replace the last good run.

A night is bad if its input has no usable row, too many new rejects, too few of the stored items, a
file that was cut off, ids that turn out to be row numbers, or no change for too long.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import NamedTuple

import pyarrow as pa

from unsupervised_core.context import Context, RunState
from unsupervised_core.engine.shuffle import bucket_count, shuffle
from unsupervised_core.engine.sql import query
from unsupervised_core.engine.tasks import call, tree_reduce
from unsupervised_core.errors import BadRunError, InputError
from unsupervised_core.ingest.truncation import truncated_sources
from unsupervised_core.modalities import modality_of
from unsupervised_core.sources.protocol import UnterminatedRow
from unsupervised_core.sources.readers.headers import EXTRA_HEADER_ROW
from unsupervised_core.store import rejects
from unsupervised_core.store.files import Files
from unsupervised_core.types import StoredFile

TOLERATED = 10  # So few rejects or losses never fail a run, however small its input.
_MAX_OFFSET = 100  # between two ids. Longer moves are not told apart, which bounds a task's result.
_MIN_SHIFTED = 3  # moves by the same offset that are no coincidence


class IdMoves(NamedTuple):
    """Contents that have left one id and appeared under another that the store knows."""

    rewritten: int  # ids that have another content in this run
    highest: int  # of the ids that both runs have
    moved: int
    distinct: int  # the moved contents that no other row has
    offsets: Counter[int]  # the short moves, by the difference of their ids


class _NewRejects(NamedTuple):
    rows: int = 0
    example: str = ""


def check_any_items(context: Context, state: RunState, rows_out: int) -> None:
    # A night that appends may bring nothing but rows of forgotten items.
    if rows_out or (context.plan.job.append and state.benign_rejects and not state.rejects):
        return
    found = ""
    if state.rejects:
        found = _new_rejects(
            _reject_entries(context.workspace.files, state.rejects[0], True, 1)
        ).example
        cause = f"All {state.counts.rows_in:,} rows of the input were rejected, such as {found}."
    else:
        cause = "The input has no rows."
    if context.plan.previous:
        raise BadRunError(f"{cause} Mend the input. {_outcome(context)}", private=[found])
    raise InputError(f"{cause} Mend the input, or name other columns.", private=[found])


def check_not_truncated(
    context: Context, state: RunState, endings: Mapping[str, Sequence[UnterminatedRow]]
) -> None:
    for source in truncated_sources(context, state, endings):
        raise BadRunError(
            f"{source} is cut off: it ends in the middle of a record, and no longer has all of "
            "its stored rows. Copy or export it again. If its last line is meant to be so, put a "
            f"line break after it. {_outcome(context)}"
        )


def count_id_moves(entries: pa.Table) -> IdMoves:
    """Count the moves in one bucket by content, after the entries' ids were matched."""
    [known] = query(
        """
        select count(*) filter (rewritten) as rewritten,
            coalesce(max(try_cast(id as int)), 0) as highest
        from entries where stored and status != 'absent'
        """,
        entries=entries,
    ).to_pylist()
    moves = query(
        """
        with counted as (
            select *, try_cast(id as int)::bigint as number,
                count(*) over (partition by hash, stored) = 1 as is_alone
            from entries where status in ('changed', 'unchanged', 'absent', 'replaced')),
        unpaired as (
            select *, row_number() over (partition by hash, stored order by number, id) as nth
            from counted where rewritten or status = 'absent' or key is null)
        select if(abs(now.number - old.number) <= $near, now.number - old.number, null) as step,
            count(*) as moved, count(*) filter (now.is_alone and old.is_alone) as alone
        from unpaired now join unpaired old using (hash, nth)
        where old.stored and not now.stored and (now.rewritten or old.rewritten)
        group by 1
        """,
        {"near": _MAX_OFFSET},
        entries=entries,
    ).to_pylist()
    return IdMoves(
        known["rewritten"],
        known["highest"],
        sum(it["moved"] for it in moves),
        sum(it["alone"] for it in moves),
        Counter({it["step"]: it["moved"] for it in moves if it["step"] is not None}),
    )


def check_ids(context: Context, state: RunState, buckets: Sequence[IdMoves]) -> None:
    """Ids that run 1, 2, 3 were taken for a database key. Fail if they turn out to number rows."""
    layout = state.features.layout
    rewritten, moved = sum(it.rewritten for it in buckets), sum(it.moved for it in buckets)
    offsets: Counter[int] = sum((it.offsets for it in buckets), Counter())
    # The rows have shifted if moves explain most changes, or if most moves have the same offset.
    # In a table of few distinct rows, an edit often gives a row the content that another has just
    # lost. But such rows have copies, and their offsets are random.
    is_shift = 2 * sum(it.distinct for it in buckets) >= max(1, rewritten)
    is_shift |= max(offsets.values(), default=0) >= max(_MIN_SHIFTED, moved / 2)
    # New rows that are numbered from 1 rewrite the lowest ids, whereas edits lie among all of them.
    is_replaced = 2 * rewritten > max(it.highest for it in buckets)
    if not context.plan.job.append:
        # Every row of a table, or every vector, may rightly be updated in one night.
        is_replaced &= not modality_of(layout).is_record and rewritten > TOLERATED
    if is_shift or is_replaced:
        cause = "contents have moved to other ids" if is_shift else "most contents are new"
        raise BadRunError(
            f'The ids in the column "{layout.id_column}" seem to be row numbers: {cause} '
            f"({rewritten:,} ids have another content), so labels would be misplaced. "
            'Restore the ids, or derive them from the content with --id-column "", in a run on the '
            f'whole dataset. If they are right, pass --id-column "{layout.id_column}". '
            + _outcome(context)
        )


def check_counts(context: Context, state: RunState) -> None:
    """Check the run's counts so far. Doing so before the encoder runs can save hours."""
    job, previous, counts = context.plan.job, context.plan.previous, state.counts
    check_any_items(context, state, counts.rows_out)

    if sum(file.rows for file in state.rejects) > TOLERATED:
        known = previous.tables["rejects"] if previous else ()
        new = _count_new_rejects(context.workspace.files, state.rejects, known)
        changed = state.rows_changed + new.rows
        if new.rows > max(TOLERATED, job.max_rejected * changed):
            raise BadRunError(
                f"{new.rows:,} of {changed:,} new or changed rows were rejected, such as "
                f"{new.example}. Mend the input, --exclude a column that is at fault, or let them "
                f"pass with --max-rejected {_share_above(new.rows, changed)}. {_outcome(context)}",
                private=[new.example],
            )

    before = previous.counts.items if previous else 0
    if counts.items_removed > max(TOLERATED, job.max_lost * before):
        raise BadRunError(
            f"The input no longer has {counts.items_removed:,} of the {before:,} stored items. "
            "If it holds only the newest, pass --append. If they were deleted, or have other ids "
            f"now, pass --max-lost {_share_above(counts.items_removed, before)}. "
            f"{_outcome(context)}"
        )

    if previous and job.max_unchanged_days and not counts.items_changed:
        days = (context.workspace.started - previous.changed) / timedelta(days=1)
        if days > job.max_unchanged_days:
            raise BadRunError(
                f"No item has changed since {previous.changed:%Y-%m-%d %H:%M} UTC, {days:,.1f} "
                "days ago. Check whatever writes the input, or raise --max-unchanged-days. "
                f"{_outcome(context)}"
            )

    if job.clusters != "auto" and job.clusters > counts.items:
        raise InputError(
            f"{job.clusters:,} clusters need as many distinct items, and there are only "
            f"{counts.items:,} items. Lower --clusters."
        )


def _count_new_rejects(
    files: Files, tonight: Sequence[StoredFile], known: Sequence[StoredFile]
) -> _NewRejects:
    """Count the rejects that the last run did not have, by a hash join on their digests."""
    shared = set(tonight) & set(known)
    sides = [(file, it is tonight) for it in (tonight, known) for file in it if file not in shared]
    if not any(is_new for _, is_new in sides):
        return _NewRejects()
    buckets = bucket_count(sum(file.rows for file, _ in sides))
    entries = [call(_reject_entries, files, *it, buckets) for it in sides]
    counts = [call(_new_rejects, it) for it in shuffle(entries, buckets, by="bucket")]
    return tree_reduce(_add, counts).compute()


def _reject_entries(files: Files, file: StoredFile, tonight: bool, buckets: int) -> pa.Table:
    return query(
        """
        select *, $tonight as tonight, (hash(digest) % $buckets)::int as bucket from rejects
        where reason != $harmless
        """,
        {"tonight": tonight, "buckets": buckets, "harmless": EXTRA_HEADER_ROW},
        rejects=files.read_table(file),
    )


def _add(*parts: _NewRejects) -> _NewRejects:
    return _NewRejects(sum(it.rows for it in parts), max(parts, key=lambda it: it.rows).example)


def _new_rejects(entries: pa.Table) -> _NewRejects:
    reasons = query(
        """
        with known as (select digest, count(*) as times from entries where not tonight group by 1),
        new_rows as (
            select * from entries left join known using (digest) where tonight
            qualify row_number() over (partition by digest order by source, row)
                > coalesce(times, 0))
        select reason, min({source: source, row: row}) as place, sum(count(*)) over () as total
        from new_rows group by reason order by count(*) desc, place limit 1
        """,
        entries=entries,
    )
    for it in reasons.to_pylist():
        where = rejects.describe_row(**it["place"])
        return _NewRejects(int(it["total"]), f"{where}: {it['reason'].rstrip('.')}")
    return _NewRejects()


def _share_above(part: int, whole: int) -> str:
    """The next whole percentage above this share, as the value of a flag."""
    return f"{min(100, 100 * part // whole + 1) / 100:g}"


def _outcome(context: Context) -> str:
    previous = context.plan.previous
    return f"Run {previous.run} stays current." if previous else "Nothing was committed."
