"""Chooses the columns of a table of numbers, dates and categories, and gives each its role.

Unless the job names them, these are left out: row numbers, identifiers, empty and constant columns,
those that only some files have, and words that are nearly all different.
"""

import re
from collections.abc import Sequence

from unsupervised_core.errors import InputError
from unsupervised_core.job import Job
from unsupervised_core.sources.columns import cells, dates, identifiers, numbers
from unsupervised_core.sources.columns.profiles import ColumnProfile
from unsupervised_core.sources.columns.sampling import TableSample
from unsupervised_core.types import Column, Kind

FEW_CATEGORIES = 20
# In fewer rows, values may all differ by chance.
MIN_ROWS_FOR_UNIQUENESS = 10
_DATE_NAME = re.compile(
    r"(?!.*to[ _-]?date)(?:(?i:(.*[ _.-])?(date|datetime|timestamp|datum|fecha|dob)"
    r"|date[ _-](of[ _-])?[a-z]+|[a-z]+ed[ _-](at|on))|.*[a-z](Date|edAt|edOn))"
)


def choose_columns(
    profiles: Sequence[ColumnProfile], kind: Kind, sample: TableSample, job: Job
) -> tuple[list[Column], dict[str, list[str]]]:
    """The columns of a table, or of a vector of numbers as they are, and the others by reason."""
    named = bool(job.columns)
    reasons = {p.name: _why_unusable(p, kind, sample, named=named) for p in profiles}
    if named and (bad := next((name for name in reasons if reasons[name]), None)):
        raise InputError(
            f"--columns names {cells.quoted(bad)}, which cannot be used: {reasons[bad]}. "
            "Leave it out, or choose other --features."
        )
    usable = [p for p in profiles if not reasons[p.name]]
    if not named:
        reasons |= {p.name: _why_uninformative(p, kind, sample, job) for p in usable}
    # Where nothing else is left, a column such as 1, 2, 3, 4 is the data, and so are equal rows.
    counters = (p for p in usable if reasons[p.name] == "row numbers")
    chosen = (
        [p for p in usable if not reasons[p.name]]
        or [p for p in counters if not identifiers.is_named_counter(p)]
        or [p for p in usable if reasons[p.name] == "constant"]
    )
    left_out: dict[str, list[str]] = {}
    taken = {profile.name for profile in chosen}
    for profile in profiles:
        if profile.name not in taken:
            left_out.setdefault(reasons[profile.name] or "", []).append(profile.name)
    if not chosen:
        found = "; ".join(f"{cells.listed(names, 4)}: {why}" for why, names in left_out.items())
        raise InputError(
            f"{sample.title} has nothing to cluster ({found or 'it has no other column'}). "
            "Name the columns to use with --columns, --text-column or --vector-column."
        )
    return [_as_column(profile, kind) for profile in chosen], left_out


def as_table_column(profile: ColumnProfile, sample: TableSample, job: Job) -> Column | None:
    """The column as a table job would use it, if it would."""
    why = _why_unusable(profile, "table", sample, named=False)
    why = why or _why_uninformative(profile, "table", sample, job)
    return None if why else _as_column(profile, "table")


def _why_unusable(
    profile: ColumnProfile, kind: Kind, sample: TableSample, *, named: bool
) -> str | None:
    if profile.holds == "nothing" and (sample.is_complete or not named):
        return "empty" if sample.is_complete else "empty in the first rows"
    if profile.holds in ("vectors", "images", "other"):
        return "lists, images or nested values"
    if kind == "vector" and profile.holds in (("words",) if named else ("words", "dates")):
        return "not numbers"
    return None


def _why_uninformative(
    profile: ColumnProfile, kind: Kind, sample: TableSample, job: Job
) -> str | None:
    is_date = _role(profile, kind) == "date"
    is_run = kind == "table" and not is_date and identifiers.is_running_number(profile)
    if identifiers.is_counter(profile) or is_run:
        return "row numbers"
    is_category = kind == "table" and _is_group_id(profile)
    is_serial = not is_date and identifiers.is_serial(profile)
    if is_serial or (identifiers.is_identifier(profile) and not is_category):
        return "identifiers"
    if profile.is_extra:
        return "not in every file"
    # A column that is constant in the first rows of a sorted file may vary further on.
    is_constant = len(profile.distinct) == 1 and sample.is_complete
    if is_constant and not (kind == "vector" and job.metric == "cosine"):  # it changes the angles
        return "constant"
    if kind == "vector" or _role(profile, kind) != "category":
        return None
    if profile.holds == "mixed" and len(profile.distinct) > FEW_CATEGORIES:
        return "numbers mixed with words"
    count = len(profile.text)
    if count >= MIN_ROWS_FOR_UNIQUENESS and profile.distinct_share > (0.5 if count > 100 else 0.9):
        return "nearly all different"
    return None


def _is_group_id(profile: ColumnProfile) -> bool:
    """Whether the ids are those of a few groups, such as shops, and so categories."""
    is_few = len(profile.distinct) <= FEW_CATEGORIES and profile.distinct_share < 0.5
    return identifiers.is_identifier(profile) and is_few


def is_numbered_dates(profile: ColumnProfile) -> bool:
    """Whether a column named as a date holds a spreadsheet's serials, or days such as 20240131."""
    if profile.holds not in ("numbers", "mixed", "words") or not _DATE_NAME.fullmatch(profile.name):
        return False
    seen = [cell for cell in profile.examples if not numbers.is_missing(cell)]
    numbered = [cell for cell in seen if not dates.readings(cell)]
    return bool(numbered) and None not in map(dates.from_number, numbered)


def _role(profile: ColumnProfile, kind: Kind) -> str:
    if profile.holds == "dates" or (kind == "table" and is_numbered_dates(profile)):
        return "date"
    is_quantity = profile.holds in ("numbers", "nothing") and not (
        profile.is_codes or _is_group_id(profile) or identifiers.is_postcode(profile)
    )
    return "number" if is_quantity or kind == "vector" else "category"


def _as_column(profile: ColumnProfile, kind: Kind) -> Column:
    match _role(profile, kind):
        case "date":
            return Column(profile.name, "date")
        case "number":
            return Column(profile.name, "number", unit=profile.unit)
    return Column(profile.name, "category", spellings=profile.usual_spellings())
