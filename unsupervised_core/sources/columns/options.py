"""The columns that a job's options name."""

from difflib import get_close_matches

from unsupervised_core.errors import InputError
from unsupervised_core.job import Job, flag
from unsupervised_core.sources.columns import cells
from unsupervised_core.sources.columns.profiles import Profile
from unsupervised_core.sources.columns.survey import Survey
from unsupervised_core.types import Kind, Layout

COLUMN_OPTIONS: dict[str, Kind] = {
    "text_column": "text",
    "image_column": "image",
    "vector_column": "vector",
}
FEATURE_OPTIONS = (*COLUMN_OPTIONS, "columns")


def named(
    job: Job,
    option: str,
    profiles: dict[str, Profile],
    sample: Survey,
    *,
    may_be_gone: bool = False,
) -> list[Profile]:
    value = getattr(job, option) or ()
    names = [value] if isinstance(value, str) else cells.spread(value, profiles)
    found = (_find(name, option, profiles, sample, may_be_gone) for name in names)
    return list({p.name: p for group in found for p in group}.values())


def label_named(job: Job, previous: Layout | None) -> str | None:
    """An empty name makes the store forget its label column."""
    if job.label_column is None:
        return previous.label_column if previous else None
    return job.label_column or None


def check_label(label: str, job: Job, previous: Layout | None) -> None:
    key, shown = cells.name_key(label), cells.quoted(label)
    for option in ("id_column", *FEATURE_OPTIONS):
        value = getattr(job, option) or ()
        if key in cells.name_keys(
            [value] if isinstance(value, str) else cells.spread(value, [key])
        ):
            raise InputError(f"{shown} holds the labels, so {flag(option)} cannot name it too.")
    if previous and not job.id_column and key in cells.name_keys([previous.id_column]):
        raise InputError(f"{shown} holds the store's ids. Name another --label-column.")
    if (
        previous
        and job.append
        and key in cells.name_keys([column.name for column in previous.columns])
    ):
        raise InputError(
            f"The stored items' features were made from {shown}, and --append cannot make them "
            "again. Run once on the whole dataset without --append; labels and splits will stay."
        )


def _find(
    name: str, option: str, profiles: dict[str, Profile], sample: Survey, may_be_gone: bool
) -> list[Profile]:
    if (key := cells.name_key(name)) in profiles:
        return [profiles[key]]
    if may_be_gone:
        return []
    names = [profile.name for profile in profiles.values()]
    close = get_close_matches(key, profiles, n=1)
    hint = f"Did you mean {cells.quoted(profiles[close[0]].name)}?" if close else ""
    raise InputError(
        f"{sample.title} has no column {cells.quoted(name)}, which {flag(option)} names. "
        + (hint or f"Its columns are {cells.listed(names, 12)}.")
    )
