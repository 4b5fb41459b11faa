"""Says whether a table's column is a number, a date or a category, or why it is left out."""

import re

from unsupervised_core.job import Job
from unsupervised_core.sources.columns import dates, identifiers, numbers
from unsupervised_core.sources.columns.profiles import Profile
from unsupervised_core.sources.columns.survey import Survey
from unsupervised_core.types import Column, Kind

FEW_CATEGORIES = 20
# In fewer rows, values may all differ by chance.
ROWS_TO_TELL = 10
_DATE_NAME = re.compile(
    r"(?!.*to[ _-]?date)(?:(?i:(.*[ _.-])?(date|datetime|timestamp|datum|fecha|dob)"
    r"|date[ _-](of[ _-])?[a-z]+|[a-z]+ed[ _-](at|on))|.*[a-z](Date|edAt|edOn))"
)


def unusable(profile: Profile, kind: Kind, survey: Survey, *, named: bool) -> str | None:
    if profile.holds == "nothing" and (survey.is_complete or not named):
        return "empty" if survey.is_complete else "empty in the first rows"
    if profile.holds in ("vectors", "images", "other"):
        return "lists, images or nested values"
    if kind == "vector" and profile.holds in (("words",) if named else ("words", "dates")):
        return "not numbers"
    return None


def uninformative(profile: Profile, kind: Kind, survey: Survey, job: Job) -> str | None:
    is_date = _role(profile, kind) == "date"
    is_run = kind == "table" and not is_date and identifiers.is_running_number(profile)
    if identifiers.is_counter(profile) or is_run:
        return "row numbers"
    is_category = kind == "table" and _is_group_id(profile)
    is_serial = not is_date and identifiers.is_serial(profile)
    if is_serial or (identifiers.is_identifier(profile) and not is_category):
        return "identifiers"
    if survey.is_in_part(profile.sampled):
        return "not in every file"
    # A column that is constant in the first rows of a sorted file may vary further on.
    is_constant = len(profile.distinct) == 1 and survey.is_complete
    if is_constant and not (kind == "vector" and job.metric == "cosine"):  # it changes the angles
        return "constant"
    if kind == "vector" or _role(profile, kind) != "category":
        return None
    if profile.holds == "mixed" and len(profile.distinct) > FEW_CATEGORIES:
        return "numbers mixed with words"
    count = len(profile.text)
    if count >= ROWS_TO_TELL and profile.distinct_share > (0.5 if count > 100 else 0.9):
        return "nearly all different"
    return None


def _is_group_id(profile: Profile) -> bool:
    """Whether the ids are those of a few groups, such as shops, and so categories."""
    is_few = len(profile.distinct) <= FEW_CATEGORIES and profile.distinct_share < 0.5
    return identifiers.is_identifier(profile) and is_few


def _is_numbered_dates(profile: Profile) -> bool:
    """Whether a column named as a date holds a spreadsheet's serials, or days such as 20240131."""
    if profile.holds not in ("numbers", "mixed", "words") or not _DATE_NAME.fullmatch(profile.name):
        return False
    seen = [cell for cell in profile.glimpse if not numbers.is_gap(cell)]
    numbered = [cell for cell in seen if not dates.readings(cell)]
    return bool(numbered) and None not in map(dates.from_number, numbered)


def _role(profile: Profile, kind: Kind) -> str:
    if profile.holds == "dates" or (kind == "table" and _is_numbered_dates(profile)):
        return "date"
    is_quantity = profile.holds in ("numbers", "nothing") and not (
        profile.is_codes or _is_group_id(profile) or identifiers.is_postcode(profile)
    )
    return "number" if is_quantity or kind == "vector" else "category"


def as_column(profile: Profile, kind: Kind) -> Column:
    match _role(profile, kind):
        case "date":
            return Column(profile.name, "date")
        case "number":
            return Column(profile.name, "number", unit=profile.unit)
    return Column(profile.name, "category", spellings=profile.usual_spellings())
