"""Settles how the chosen columns write numbers, dates and categories, or asks."""

from collections.abc import Sequence
from dataclasses import replace

from unsupervised_core.errors import InputError
from unsupervised_core.job import Job
from unsupervised_core.sources.columns import cells, dates, numbers
from unsupervised_core.sources.columns.profiles import Profile
from unsupervised_core.sources.columns.survey import Survey
from unsupervised_core.types import Column


def settle(
    columns: Sequence[Column], profiles: dict[str, Profile], survey: Survey, job: Job
) -> tuple[Column, ...]:
    """A column's own values decide first, then an earlier run, and then the other columns."""
    pairs = [(column, profiles.get(cells.name_key(column.name))) for column in columns]
    marks = {
        c: numbers.marks_shown(p.written.values()) for c, p in pairs if p and c.role == "number"
    }
    orders = {c: _orders_shown(p) for c, p in pairs if p and c.role == "date"}
    all_marks, all_orders = set().union(*marks.values()), set().union(*orders.values())
    settled = []
    for column, profile in pairs:
        if profile and column.role == "number":
            shown = marks[column] or ({column.decimal} if column.decimal else all_marks)
            column = replace(column, decimal=job.decimal or _mark(profile, shown, survey))
        elif profile and column.role == "date":
            seen = orders[column] or ({column.date_order} if column.date_order else all_orders)
            column = replace(column, date_order=job.date_order or _order(profile, seen, survey))
        settled.append(column)
    return tuple(settled)


def _mark(profile: Profile, shown: set[numbers.Mark], survey: Survey) -> numbers.Mark | None:
    if len(shown) == 1:
        return next(iter(shown))
    for cell, number in profile.written.items():
        # A point is a decimal point, except in files from the countries that use semicolons.
        if number.is_ambiguous and (shown or "," in cell or survey.has_semicolons):
            either = f"{number.readings['.']:g} or {number.readings[',']:g}"
            raise InputError(
                f"{survey.title} has {cells.quoted(cell)} in the column "
                f"{cells.quoted(profile.name)}, which may be {either}. "
                "Give the decimal mark with --decimal . or --decimal ,",
                private=[either],
            )
    return None


def _orders_shown(profile: Profile) -> set[dates.Order]:
    return {order for found in profile.moments.values() if len(found) == 1 for order in found}


def _order(profile: Profile, shown: set[dates.Order], survey: Survey) -> dates.Order | None:
    if len(shown) == 1:
        return next(iter(shown))
    # No country writes the month first with dots.
    if not shown and profile.moments and all("." in cell for cell in profile.moments):
        return "dmy"
    for cell, found in profile.moments.items():
        if len(set(found.values())) > 1:
            raise InputError(
                f"{survey.title} has {cells.quoted(cell)} in the column "
                f"{cells.quoted(profile.name)}, which may have the day or the month first. "
                "Say which with --date-order dmy or --date-order mdy."
            )
    return None
