"""Fail a bad night before it can replace the last good run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from math import ceil

import pyarrow as pa

from unsupervised_core.context import Context, Draft, StagedBatch
from unsupervised_core.engine.exchange import exchange
from unsupervised_core.engine.tasks import call, merged
from unsupervised_core.errors import BadRunError, InputError
from unsupervised_core.ingest.renumbering import Moves
from unsupervised_core.ingest.truncation import cut_files
from unsupervised_core.sources.readers import subheaders
from unsupervised_core.sources.records import Ending
from unsupervised_core.store import rejects
from unsupervised_core.store.files import Files
from unsupervised_core.store.sql import query
from unsupervised_core.types import StoredFile

TOLERATED = 10  # So few rejects or losses never fail a run, however small its input.
BUCKET_ROWS = 200_000  # rejects that one task compares


@dataclass(frozen=True)
class NewRejects:
    count: int = 0
    example: str = ""


def check_any_items(context: Context, draft: Draft, rows_out: int) -> None:
    # A night that appends may bring nothing but rows of forgotten items.
    if rows_out or (context.plan.job.append and draft.repeats and not draft.rejects):
        return
    found = ""
    if draft.rejects:
        found = _new_rejects(_entries(context.space.files, draft.rejects[0], True, 1)).example
        cause = f"All {draft.counts.rows_in:,} rows of the input were rejected, such as {found}."
    else:
        cause = "The input has no rows."
    if context.plan.previous:
        raise BadRunError(f"{cause} Mend the input. {_outcome(context)}", private=[found])
    raise InputError(f"{cause} Mend the input, or name other columns.", private=[found])


def check_ends(
    context: Context, endings: Mapping[str, Sequence[Ending]], batches: Sequence[StagedBatch]
) -> None:
    for source in cut_files(context, endings, batches):
        raise BadRunError(
            f"{source} is cut off: it ends in the middle of a record, and no longer has all of "
            "its stored rows. Copy or export it again. If its last line is meant to be so, put a "
            f"line break after it. {_outcome(context)}"
        )


def check_ids(context: Context, draft: Draft, moves: Moves) -> None:
    """Ids that run 1, 2, 3 were taken for a database key. Fail if they turn out to number rows."""
    layout = draft.features.layout
    # New rows that are numbered from 1 rewrite the lowest ids, whereas edits lie among all of them.
    is_replaced = 2 * moves.rewritten > moves.highest
    if not context.plan.job.append:
        # Every row of a table, or every vector, may rightly be updated in one night.
        is_replaced &= layout.kind in ("text", "image") and moves.rewritten > TOLERATED
    if moves.is_shift or is_replaced:
        cause = "contents have moved to other ids" if moves.is_shift else "most contents are new"
        raise BadRunError(
            f'The ids in the column "{layout.id_column}" seem to be row numbers: {cause} '
            f"({moves.rewritten:,} ids have another content), so labels would be misplaced. "
            'Restore the ids, or derive them from the content with --id-column "", in a run on the '
            f'whole dataset. If they are right, pass --id-column "{layout.id_column}". '
            + _outcome(context)
        )


def check_night(context: Context, draft: Draft) -> None:
    """Check the draft's counts so far. Doing so before the encoder runs can save hours."""
    job, previous, counts = context.plan.job, context.plan.previous, draft.counts
    check_any_items(context, draft, counts.rows_out)

    if sum(file.rows for file in draft.rejects) > TOLERATED:
        known = previous.tables["rejects"] if previous else ()
        new = _count_new(context.space.files, draft.rejects, known)
        changed = draft.rows_changed + new.count
        if new.count > max(TOLERATED, job.max_rejected * changed):
            raise BadRunError(
                f"{new.count:,} of {changed:,} new or changed rows were rejected, such as "
                f"{new.example}. Mend the input, --exclude a column that is at fault, or let them "
                f"pass with --max-rejected {_share_above(new.count, changed)}. {_outcome(context)}",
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
        days = (context.space.started - previous.changed) / timedelta(days=1)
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


def _count_new(
    files: Files, tonight: Sequence[StoredFile], known: Sequence[StoredFile]
) -> NewRejects:
    buckets = ceil(sum(file.rows for file in (*tonight, *known)) / BUCKET_ROWS)
    entries = [call(_entries, files, file, True, buckets) for file in tonight]
    entries += [call(_entries, files, file, False, buckets) for file in known]
    counts = [call(_new_rejects, it) for it in exchange(entries, buckets, by="bucket")]
    return merged(_add, counts).compute()


def _entries(files: Files, file: StoredFile, tonight: bool, buckets: int) -> pa.Table:
    return query(
        """
        select *, $tonight as tonight, (hash(digest) % $buckets)::int as bucket from rejects
        where reason != $harmless
        """,
        {"tonight": tonight, "buckets": buckets, "harmless": subheaders.REASON},
        rejects=files.read_table(file),
    )


def _add(*parts: NewRejects) -> NewRejects:
    return NewRejects(sum(it.count for it in parts), max(parts, key=lambda it: it.count).example)


def _new_rejects(entries: pa.Table) -> NewRejects:
    reasons = query(
        """
        with known as (select digest, count(*) as times from entries where not tonight group by 1),
        fresh as (
            select * from entries left join known using (digest) where tonight
            qualify row_number() over (partition by digest order by source, row)
                > coalesce(times, 0))
        select reason, min({source: source, row: row}) as place, sum(count(*)) over () as total
        from fresh group by reason order by count(*) desc, place limit 1
        """,
        entries=entries,
    )
    for it in reasons.to_pylist():
        where = rejects.place(**it["place"])
        return NewRejects(int(it["total"]), f"{where}: {it['reason'].rstrip('.')}")
    return NewRejects()


def _share_above(part: int, whole: int) -> str:
    return f"{min(100, 100 * part // whole + 1) / 100:g}"


def _outcome(context: Context) -> str:
    previous = context.plan.previous
    return f"Run {previous.run} stays current." if previous else "Nothing was committed."
