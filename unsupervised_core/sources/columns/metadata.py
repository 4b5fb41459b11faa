"""Chooses the columns that say something about the items: their time, and those to profile.

They need not feed the features, and none changes an item. So a column that is unclear is passed
over, and fails the job only if `--time-column` names it.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from unsupervised_core.errors import InputError
from unsupervised_core.job import Job
from unsupervised_core.sources.columns import cells, conventions, dates, table_columns
from unsupervised_core.sources.columns.cells import name_key, name_keys
from unsupervised_core.sources.columns.profiles import ColumnProfile
from unsupervised_core.sources.columns.sampling import TableSample
from unsupervised_core.types import Column, Layout

MAX_PROFILED = 100  # columns
_MAX_CATEGORY_WORDS = 6  # Longer cells are prose.
_EVENT_TIME = re.compile(
    r"(?i)creat|open|submit|receiv|sent|post|publish|timestamp|^(date|time|datetime|day|ts)$"
)
_OTHER_TIME = re.compile(
    r"(?i)birth|born|updat|modif|(?<!up)load|export|ingest|extract|snapshot|sync|expir|deadline"
    r"|clos|resol|(?<![a-z])(dob|due|end|last|next)(?![a-z])"
)
_ALSO_A_FEATURE = " It is a feature too; a new store leaves it out if --time-column names it."
# From 1973 on: seconds, or their thousandths, millionths or billionths.
_UNIX_TIME = re.compile(r"[1-9]\d{8,9}(\d{3}){0,3}(\.\d+)?")


def find_time_column(
    named: ColumnProfile | None, layout: Layout, sample: TableSample, job: Job, last: Column | None
) -> tuple[Column | None, list[str]]:
    """The column that says when each item happened, and what people should know of the choice."""

    def read_as_time(profile: ColumnProfile) -> Column | None:
        is_known = last and name_key(last.name) == name_key(profile.name)
        column = last if is_known else _as_time(profile, sample, job, is_named=profile is named)
        return column and conventions.infer_formats([column], sample, job)[0]

    if named:
        if not (column := read_as_time(named)):
            raise InputError(
                f"The column {cells.quoted(named.name)}, which --time-column names, holds no dates "
                "or Unix times. Name another."
            )
        return column, [_note(column)]
    free = {it.name: it for it in _free(layout, sample) if it.filled_share >= 0.5}
    for name in _likeliest_times(list(free), job, last):
        try:
            if column := read_as_time(free[name]):
                return column, [_note(column) + _ALSO_A_FEATURE * (column in layout.columns)]
        except InputError:
            return None, [
                f"Trends go by night, since {cells.quoted(name)} may have the day or the month "
                "first. Say which with --date-order."
            ]
    return None, []


def with_folder_columns(layout: Layout, folders: Mapping[str, str | None], job: Job) -> Layout:
    """Whole files have only the columns that folders such as date=2024-01-31/ give them."""
    hidden = name_keys([layout.label_column, *cells.split_names(job.exclude, ())])
    dated = [name for name, cell in folders.items() if cell and dates.readings(cell)]
    names = _likeliest_times([it for it in dated if name_key(it) not in hidden], job, None)
    if job.time_column:
        names = [it for it in dated if name_key(it) == name_key(job.time_column)]
        if not names:
            raise InputError(
                "The items are files, and they lie in no folder such as "
                f"{cells.quoted(job.time_column + '=2024-01-31')}. Leave out --time-column."
            )
    time = Column(names[0], "date", date_order=job.date_order) if names else None
    others = [it for it in folders if it not in dated and name_key(it) not in hidden]
    return replace(
        layout,
        time_column=time,
        profiled=tuple(Column(it, "category") for it in others),
        notes=(*layout.notes, _note(time)) if time else layout.notes,
    )


def find_profiled_columns(
    layout: Layout, sample: TableSample, job: Job, last: Sequence[Column]
) -> tuple[Column, ...]:
    """The numbers and categories that a table job would use. Earlier choices stand."""
    known = {name_key(it.name): it for it in (*last, *layout.columns)}
    found = {name_key(it.name): it for it in last} if job.append else {}
    # Columns beside the features come first, since no name tells of them.
    features = name_keys(it.name for it in layout.columns)
    for profile in sorted(_free(layout, sample), key=lambda it: name_key(it.name) in features):
        if len(found) >= MAX_PROFILED:
            break
        key = name_key(profile.name)
        if column := known.get(key) or _as_profiled(profile, sample, job):
            found[key] = replace(column, spellings=())  # Those are cells, which may be erased.
    hidden = name_keys([*layout.excluded, layout.time_column.name if layout.time_column else None])
    return tuple(
        it for key, it in found.items() if it.role in ("number", "category") and key not in hidden
    )


def _free(layout: Layout, sample: TableSample) -> list[ColumnProfile]:
    """The columns that are not excluded, and hold neither the ids nor the items themselves."""
    items = [it.name for it in layout.columns if it.role not in ("number", "date", "category")]
    taken = name_keys([layout.id_column, *layout.excluded, *items])
    return [it for key, it in sample.columns.items() if key not in taken]


def _likeliest_times(names: Sequence[str], job: Job, last: Column | None) -> list[str]:
    if job.time_column == "":
        return []
    kept = [it for it in names if last and name_key(it) == name_key(last.name)]
    fitting = (it for it in names if not _OTHER_TIME.search(it))
    return kept or sorted(fitting, key=lambda it: not _EVENT_TIME.search(it))


def _as_time(
    profile: ColumnProfile, sample: TableSample, job: Job, *, is_named: bool
) -> Column | None:
    if profile.holds == "dates":
        return Column(profile.name, "date")
    if profile.holds != "numbers" or not (is_named or _EVENT_TIME.search(profile.name)):
        return None
    if all(map(_UNIX_TIME.fullmatch, profile.examples)):
        is_id = not (is_named or table_columns.as_table_column(profile, sample, job))
        return None if is_id else Column(profile.name, "number")
    is_numbered = None not in map(dates.from_number, profile.examples)
    is_date = is_numbered and (is_named or table_columns.is_numbered_dates(profile))
    return Column(profile.name, "date") if is_date else None


def _as_profiled(profile: ColumnProfile, sample: TableSample, job: Job) -> Column | None:
    column = table_columns.as_table_column(profile, sample, job)
    if column and column.role != "date" and profile.words <= _MAX_CATEGORY_WORDS:
        with suppress(InputError):  # Its decimal mark is unclear.
            return conventions.infer_formats([column], sample, job)[0]
    return None


def _note(time: Column) -> str:
    return f"Time, for the trends: {cells.quoted(time.name)}."
