"""The table `trends`: a row for each cluster in each period that has any item."""

import numpy as np
import pyarrow as pa

from unsupervised_core.trends.kernels import find_surges
from unsupervised_core.trends.records import Unit
from unsupervised_core.types import Integers

SCHEMA = pa.schema(
    {
        "cluster": pa.int64(),
        "period": pa.timestamp("us", "UTC"),
        "items": pa.int64(),
        "expected": pa.float64(),
        "surge": pa.bool_(),
    }
)
DAY = 86_400_000_000  # in microseconds, in which every period is given here
MAX_ROWS = 250_000  # Each run writes the table anew, so with many clusters it has fewer periods,
_MIN_PERIODS = 8  # but this many.
_BUSY = 30  # items. Where not even the busiest period has so many, it could show no surge.
_MONDAY = 4 * DAY  # the first of 1970

# "Counts" are an (n, 4) array with rows of: period, cluster, items, and the new items among them.


def add_counts(*parts: Integers) -> Integers:
    """One row for each period and cluster, in order. Counts may be negative."""
    rows = np.concatenate([np.empty((0, 4), np.int64), *parts])
    periods, ranks = np.unique(rows[:, 0], return_inverse=True)
    width = int(rows[:, 1].max(initial=0)) + 1
    cells, at = np.unique(ranks * width + rows[:, 1], return_inverse=True)
    sums = [np.bincount(at, it, len(cells)).astype(np.int64) for it in rows[:, 2:].T]
    return np.column_stack([periods[cells // width], cells % width, *sums])


def counts_of(table: pa.Table) -> Integers:
    columns = [table[it].cast(pa.int64()).to_numpy() for it in ("period", "cluster", "items")]
    rows = np.column_stack([*columns, np.zeros(len(table), np.int64)])
    return rows[rows[:, 2] > 0]


def newest(counts: Integers, clusters: int) -> Integers:
    """The counts of the periods that the table has room for."""
    kept = np.unique(counts[:, 0])[-max(_MIN_PERIODS, MAX_ROWS // clusters) :]
    return counts[counts[:, 0] >= kept[0]] if len(kept) else counts


def choose_unit(daily: Integers) -> Unit:
    """The shortest period that has enough items."""
    units: tuple[Unit, ...] = ("day", "week", "month")
    for unit in units:
        _, at = np.unique(_start_of(daily[:, 0], unit), return_inverse=True)
        if np.bincount(at, daily[:, 2]).max(initial=0) >= _BUSY:
            break
    return unit


def tabulate(counts: Integers, unit: Unit, ids: Integers) -> tuple[pa.Table, pa.Table]:
    """The table for the clusters with these sorted ids, and its rows that are new surges."""
    counts = add_counts(np.column_stack([_start_of(counts[:, 0], unit), counts[:, 1:]]))
    counts = newest(counts[counts[:, 2] > 0], len(ids))
    periods, ranks = np.unique(counts[:, 0], return_inverse=True)
    items, new = np.zeros((2, len(periods), len(ids)), np.int64)
    cells = ranks, np.searchsorted(ids, counts[:, 1])
    items[cells], new[cells] = counts[:, 2:].T
    found = find_surges(items, new)
    columns = [
        np.repeat(ids, len(periods)),
        pa.array(np.tile(periods, len(ids)), SCHEMA.field("period").type),
        items.T.ravel(),
        pa.array(found.expected.T.ravel().round(2), from_pandas=True),
        found.is_surge.T.ravel(),
    ]
    table = pa.table(columns, schema=SCHEMA)
    return table, table.filter(pa.array(found.is_new.T.ravel()))


def _start_of(periods: Integers, unit: Unit) -> Integers:
    if unit == "month":
        return periods.astype("M8[us]").astype("M8[M]").astype("M8[us]").astype(np.int64)
    return periods - (periods - _MONDAY) % (7 * DAY) if unit == "week" else periods
