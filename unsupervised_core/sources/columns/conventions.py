"""Infers how the chosen columns write their numbers and dates, or asks."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from unsupervised_core.errors import InputError
from unsupervised_core.job import Job
from unsupervised_core.sources.columns import cells, dates, numbers, vectors
from unsupervised_core.sources.columns.profiles import ColumnProfile
from unsupervised_core.sources.columns.sampling import TableSample
from unsupervised_core.types import Column, Layout

# The numbers stay as they are unless rounding would add this share to their variance.
_MAX_ROUNDING_SHARE = 0.01
_SAMPLED_NUMBERS = 200_000
# A column this many deviations from zero gains three digits by the shift.
_SHIFTED_DEVIATIONS = 1000


def infer_formats(columns: Sequence[Column], sample: TableSample, job: Job) -> tuple[Column, ...]:
    """A column's own values decide first, then an earlier run, and then the other columns."""
    pairs = [(column, sample.columns.get(cells.name_key(column.name))) for column in columns]
    numeric = {c: p for c, p in pairs if p and c.role == "number"}
    marks = {c: numbers.marks_shown(p.written.values()) for c, p in numeric.items()}
    orders = {c: _orders_shown(p) for c, p in pairs if p and c.role == "date"}
    all_marks, all_orders = set().union(*marks.values()), set().union(*orders.values())

    def infer(it: Column, profile: ColumnProfile | None) -> Column:
        if profile and it.role == "number":
            shown = marks[it] or ({it.decimal} if it.decimal else all_marks)
            return replace(it, decimal=job.decimal or _decimal_mark(profile, shown, sample))
        if profile and it.role == "date":
            seen = orders[it] or ({it.date_order} if it.date_order else all_orders)
            return replace(it, date_order=job.date_order or _date_order(profile, seen, sample))
        return it

    return tuple(infer(*pair) for pair in pairs)


def _decimal_mark(
    profile: ColumnProfile, shown: set[numbers.Mark], sample: TableSample
) -> numbers.Mark | None:
    if len(shown) == 1:
        return next(iter(shown))
    for cell, number in profile.written.items():
        # A point is a decimal point, except in files from the countries that use semicolons.
        if number.is_ambiguous and (shown or "," in cell or sample.has_semicolons):
            either = f"{number.readings['.']:g} or {number.readings[',']:g}"
            raise InputError(
                f"{sample.title} has {cells.quoted(cell)} in the column "
                f"{cells.quoted(profile.name)}, which may be {either}. "
                "Give the decimal mark with --decimal . or --decimal ,",
                private=[either],
            )
    return None


def _orders_shown(profile: ColumnProfile) -> set[dates.Order]:
    return {order for found in profile.date_readings.values() if len(found) == 1 for order in found}


def _date_order(
    profile: ColumnProfile, shown: set[dates.Order], sample: TableSample
) -> dates.Order | None:
    if len(shown) == 1:
        return next(iter(shown))
    # No country writes the month first with dots.
    if not shown and profile.date_readings and all("." in cell for cell in profile.date_readings):
        return "dmy"
    for cell, found in profile.date_readings.items():
        if len(set(found.values())) > 1:
            raise InputError(
                f"{sample.title} has {cells.quoted(cell)} in the column "
                f"{cells.quoted(profile.name)}, which may have the day or the month first. "
                "Say which with --date-order dmy or --date-order mdy."
            )
    return None


def infer_origin(
    layout: Layout, sample: TableSample, job: Job, earlier: Layout | None
) -> tuple[float, ...]:
    """A point to subtract from given vectors that float32 would blur, such as Unix times.

    A shift changes no Euclidean distance, but it would change angles and a model's input.
    """
    if layout.kind != "vector" or job.metric == "cosine" or job.features not in ("auto", "none"):
        return ()
    if earlier and earlier.columns == layout.columns:
        return earlier.origin
    with np.errstate(over="ignore", invalid="ignore"):
        rows = _sampled_rows(layout, sample)
        rows = rows[np.isfinite(rows.astype(np.float32)).all(axis=1)]
    if not len(rows):
        return ()
    middle = np.median(rows, axis=0).astype(np.float32).astype(np.float64)
    rounding = (rows - rows.astype(np.float32)).var(axis=0).sum()
    if rounding <= _MAX_ROUNDING_SHARE * (rows - middle).var(axis=0).sum():
        return ()
    is_far = np.abs(middle) > _SHIFTED_DEVIATIONS * rows.std(axis=0)
    return tuple(np.where(is_far, middle, 0).tolist())


def _sampled_rows(layout: Layout, sample: TableSample) -> np.ndarray:
    """Rows at even steps through the sample, in float64."""
    dims = layout.dims or 1
    step = max(1, sample.rows * dims // _SAMPLED_NUMBERS)
    names = [column.name for column in layout.columns] or ["vector"]
    chunks = [sample.columns[cells.name_key(name)].chunks for name in names]
    if layout.columns and layout.columns[0].role != "vector":
        columns = [
            np.concatenate([dates.parse_column(it[::step], column).values for it in some])
            for column, some in zip(layout.columns, chunks, strict=True)
        ]
        shortest = min(map(len, columns))
        return np.stack([column[:shortest] for column in columns], axis=1)
    lists = (vectors.as_lists(chunk[::step]) for chunk in chunks[0])
    fitting = (it.filter(pc.equal(pc.list_value_length(it), dims)).flatten() for it in lists)
    flat = [it.cast("float64", safe=False).to_numpy(zero_copy_only=False) for it in fitting]
    return np.concatenate(flat).reshape(-1, dims)
