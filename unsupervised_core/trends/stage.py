"""The stage `trends`: write the table of that name.

A run that keeps some segments with their clusters starts from the last table. It subtracts the
segments that are gone, and adds those that have come.
"""

from dataclasses import replace
from datetime import datetime

import numpy as np
import pyarrow as pa

from unsupervised_core.context import Context, RunState
from unsupervised_core.engine.tasks import Executor
from unsupervised_core.sizes import SIZES
from unsupervised_core.trends.records import Trends
from unsupervised_core.trends.tables import add_counts, choose_unit, counts_of, tabulate
from unsupervised_core.trends.tasks import Counting, assigned
from unsupervised_core.types import Integers

_NIGHTS = 366
_RECENT_PERIODS = 7  # All of a first run's surges are new to it, but the older ones are no news.


def trends(context: Context, state: RunState) -> RunState:
    files, last = context.workspace.files, context.plan.previous
    ids = np.sort(files.read_table(state.tables["clusters"][0], ["cluster"])["cluster"].to_numpy())
    column, nights = state.features.layout.time_column, _nights(context, state)
    counting = Counting(files, column, nights, last.next_key if last else 0, len(ids))
    counts = _count(context, state, counting)
    unit = choose_unit(counts) if column else "night"
    table, new = tabulate(counts, unit, ids)
    surges = list(zip(new["cluster"].to_pylist(), new["period"].to_pylist(), strict=True))
    if not last:
        recent = table["period"].unique()[-_RECENT_PERIODS:].to_pylist()
        # Clusters that were cut by the time itself would all seem to surge.
        is_feature = column in state.features.layout.columns
        surges = [it for it in surges if it[1] in recent and not is_feature]
    file = files.write_table(context.workspace.run_path("trends/00000.parquet"), table)
    state = replace(state, tables={**state.tables, "trends": (file,)})
    return state.with_sections(Trends(unit, nights, tuple(surges)))


def _nights(context: Context, state: RunState) -> tuple[tuple[int, datetime], ...]:
    last, started = context.plan.previous, context.workspace.started
    if not last:
        return ((0, started),)
    nights = last.section(Trends).nights or ((0, last.changed),)
    return (*nights, (last.next_key, started))[-_NIGHTS:] if state.counts.items_new else nights


def _count(context: Context, state: RunState, counting: Counting) -> Integers:
    last, now = context.plan.previous, assigned(state.segments, state.assignments)
    before, known = set(), []
    if last and _has_daily_counts(context, counting):
        before = assigned(last.segments, last.tables["items"])
        before = before if len(before - now) < len(before & now) else set()
        known = [counts_of(counting.files.read_table(last.tables["trends"][0]))] if before else []
    is_small = sum(items.rows for _, items in now ^ before) <= 2 * SIZES.segment_rows
    tasks = [counting.count(now - before), counting.count(before - now, sign=-1)]
    counts = add_counts(*known, *Executor(scheduler="sync" if is_small else None).compute(tasks))
    if counting.time_column:
        return counts
    return counts[counts[:, 0] >= pa.scalar(counting.nights[0][1]).value]


def _has_daily_counts(context: Context, counting: Counting) -> bool:
    """Whether the last run's table has the same days or nights as this run counts."""
    last = context.plan.previous
    assert last
    old, new = last.features.layout.time_column, counting.time_column
    is_same = old == new and (old and old.date_order) == (new and new.date_order)
    return is_same and "trends" in last.tables and last.section(Trends).unit in ("day", "night")
