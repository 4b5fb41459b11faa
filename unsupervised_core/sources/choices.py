"""Chooses a table's id column, and the columns that feed its features."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from unsupervised_core.errors import InputError
from unsupervised_core.job import Job
from unsupervised_core.sources import cells, dates, identifiers, numbers, vectors
from unsupervised_core.sources.profiles import Profile
from unsupervised_core.sources.survey import Survey
from unsupervised_core.types import Column, Kind

_TEXT_NAME = re.compile(
    r"(.*[ _.-])?(text|body|content|message|sentence|question|review|description|abstract|title"
    r"|subject|headline|comment|tweet|query|prompt|document|summary|caption)s?",
    re.IGNORECASE,
)
_LABEL_NAME = re.compile(r".*(name|address|label|category|class|author|street).*", re.IGNORECASE)
_DATE_NAME = re.compile(
    r"(?!.*to[ _-]?date)(?:(?i:(.*[ _.-])?(date|datetime|timestamp|datum|fecha|dob)"
    r"|date[ _-](of[ _-])?[a-z]+|[a-z]+ed[ _-](at|on))|.*[a-z](Date|edAt|edOn))"
)
_SENTENCE_WORDS, _PHRASE_WORDS = 6, 3
_FEW_CATEGORIES = 20
# In fewer rows, values may all differ by chance.
_ROWS_TO_TELL = 10


@dataclass
class Choice:
    """The columns that feed the features, and why the others do not."""

    kind: Kind
    columns: list[Column]
    dims: int | None = None
    left_out: dict[str, list[str]] = field(default_factory=dict)  # names, by the reason


def choose(profiles: Sequence[Profile], kind: Kind | None, survey: Survey, job: Job) -> Choice:
    """Choose among these columns. If the job names them, each that can be used is."""
    named = bool(job.columns)
    lists = [p for p in profiles if p.holds == "vectors"]
    pictures = [p for p in profiles if p.holds == "images"]
    texts = _texts(profiles, kind, survey)
    has_prose = kind is None and bool(texts) and texts[0].words >= _SENTENCE_WORDS
    if lists and kind in (None, "vector"):
        if has_prose and all(profile.is_integer_lists for profile in lists):
            raise _either(survey, "vector", lists[0], texts[0])
        if len(lists) > 1:
            raise _question(survey, "vector", lists)
        if named and len(profiles) > 1:
            raise _mixed(lists[0], "vectors")
        return of_vectors(lists[0], survey)
    if kind == "image" or (pictures and kind is None):
        if len(pictures) != 1:
            raise _question(survey, "image", pictures or profiles, found=bool(pictures))
        if has_prose:
            raise _either(survey, "image", pictures[0], texts[0])
        return Choice("image", [Column(pictures[0].name, "image")])
    if kind == "text" or (texts and kind is None):
        if named and len(profiles) > 1:
            if kind is None and len(texts) < len(profiles):
                raise _mixed(texts[0], "text")
            texts = list(profiles)
        elif len(texts) != 1:
            raise _question(survey, "text", texts or profiles, found=bool(texts))
        return Choice("text", [Column(profile.name, "text") for profile in texts])
    return _of_cells(profiles, kind or "table", survey, job)


def of_vectors(profile: Profile, survey: Survey) -> Choice:
    where = f"The column {cells.quoted(profile.name)}"
    if not profile.lengths:
        raise InputError(f"{where} holds no lists of numbers. Name another with --vector-column.")
    dims = profile.lengths.most_common(1)[0][0]
    if dims > vectors.MAX_DIMS:
        raise InputError(
            f"{where} has vectors of {dims:,} numbers, and the limit is {vectors.MAX_DIMS:,}. "
            "Shorten them first."
        )
    is_array = all(file.format == "array" for file in survey.files)
    return Choice("vector", [] if is_array else [Column(profile.name, "vector")], dims)


def _texts(profiles: Sequence[Profile], kind: Kind | None, survey: Survey) -> list[Profile]:
    """The columns of prose or, where nothing else is of use, those of the next best text."""
    if kind not in (None, "text"):
        return []
    words = [p for p in profiles if p.holds == "words" and not identifiers.is_identifier(p)]
    words = [p for p in words if kind or not p.is_figures or _TEXT_NAME.fullmatch(p.name)] or (
        words if len(profiles) == 1 else []
    )
    measures = sum(
        p.holds in ("numbers", "dates")
        and not (identifiers.is_identifier(p) or identifiers.is_counter(p))
        for p in profiles
    )

    def is_prose(profile: Profile) -> bool:
        is_varied = profile.distinct_share > 0.5 or len(profile.distinct) > 10 * _FEW_CATEGORIES
        is_label = bool(_LABEL_NAME.fullmatch(profile.name))
        if profile.filled_share < 0.5 or (is_label and (measures or profile.words < 8)):
            return False
        is_named = bool(_TEXT_NAME.fullmatch(profile.name))
        if profile.words >= _SENTENCE_WORDS:
            return is_varied or is_named or len(profile.distinct) > _FEW_CATEGORIES
        if profile.name.casefold() == "text":
            return True
        return is_varied and measures < 2 + is_named and profile.words >= _PHRASE_WORDS - is_named

    if (prose := list(filter(is_prose, words))) or (measures and kind is None):
        return prose
    words = [p for p in words if kind or not identifiers.is_serial(p)]
    varied = [p for p in words if len(p.distinct) > 1]
    if len(varied or words) == 1 and not any(p.holds == "flags" for p in profiles):
        return varied or words
    is_large = survey.rows >= _ROWS_TO_TELL
    names = [p for p in varied if p.distinct_share > 0.5 and (p.words > 1.5 or is_large)]
    best = [
        p for p in names or varied if _TEXT_NAME.fullmatch(p.name) or p.words >= _SENTENCE_WORDS
    ]
    return best or [p for p in names if p.words > 1.5] or names or (varied if kind else [])


def _of_cells(profiles: Sequence[Profile], kind: Kind, survey: Survey, job: Job) -> Choice:
    """A table of numbers, dates and categories, or a vector of numbers as they are."""
    named = bool(job.columns)
    reasons = {p.name: _unusable(p, kind, survey, named=named) for p in profiles}
    if named and (bad := next((name for name in reasons if reasons[name]), None)):
        raise InputError(
            f"--columns names {cells.quoted(bad)}, which cannot be used: {reasons[bad]}. "
            "Leave it out, or choose other --features."
        )
    usable = [p for p in profiles if not reasons[p.name]]
    if not named:
        reasons |= {p.name: _uninformative(p, kind, survey, job) for p in usable}
    # Where nothing else is left, a column such as 1, 2, 3, 4 is the data, and so are equal rows.
    chosen = (
        [p for p in usable if not reasons[p.name]]
        or [
            p
            for p in usable
            if reasons[p.name] == "row numbers" and not identifiers.is_named_counter(p)
        ]
        or [p for p in usable if reasons[p.name] == "constant"]
    )
    left_out: dict[str, list[str]] = {}
    for profile in profiles:
        if all(profile is not other for other in chosen):
            left_out.setdefault(reasons[profile.name] or "", []).append(profile.name)
    if not chosen:
        found = "; ".join(f"{cells.listed(names, 4)}: {why}" for why, names in left_out.items())
        raise InputError(
            f"{survey.title} has nothing to cluster ({found or 'it has no other column'}). "
            "Name the columns to use with --columns, --text-column or --vector-column."
        )
    columns = [_column(profile, kind) for profile in chosen]
    return Choice(kind, columns, len(columns) if kind == "vector" else None, left_out)


def _unusable(profile: Profile, kind: Kind, survey: Survey, *, named: bool) -> str | None:
    if profile.holds == "nothing" and (survey.is_complete or not named):
        return "empty" if survey.is_complete else "empty in the first rows"
    if profile.holds in ("vectors", "images", "other"):
        return "lists, images or nested values"
    if kind == "vector" and profile.holds in (("words",) if named else ("words", "dates")):
        return "not numbers"
    return None


def _uninformative(profile: Profile, kind: Kind, survey: Survey, job: Job) -> str | None:
    if identifiers.is_counter(profile):
        return "row numbers"
    is_category = kind == "table" and _is_group_id(profile)
    if identifiers.is_serial(profile) or (identifiers.is_identifier(profile) and not is_category):
        return "identifiers"
    if survey.is_in_part(profile.sampled):
        return "not in every file"
    # A column that is constant in the first rows of a sorted file may vary further on.
    is_constant = len(profile.distinct) == 1 and survey.is_complete
    if is_constant and not (kind == "vector" and job.metric == "cosine"):  # it changes the angles
        return "constant"
    if kind == "vector" or _role(profile, kind) != "category":
        return None
    if profile.holds == "mixed" and len(profile.distinct) > _FEW_CATEGORIES:
        return "numbers mixed with words"
    count = len(profile.text)
    if count >= _ROWS_TO_TELL and profile.distinct_share > (0.5 if count > 100 else 0.9):
        return "nearly all different"
    return None


def _is_group_id(profile: Profile) -> bool:
    """Whether the ids are those of a few groups, such as shops, and so categories."""
    is_few = len(profile.distinct) <= _FEW_CATEGORIES and profile.distinct_share < 0.5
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


def _column(profile: Profile, kind: Kind) -> Column:
    match _role(profile, kind):
        case "date":
            return Column(profile.name, "date")
        case "number":
            return Column(profile.name, "number", unit=profile.unit)
    return Column(profile.name, "category", spellings=profile.usual_spellings())


def _question(
    survey: Survey, what: str, profiles: Sequence[Profile], *, found: bool = True
) -> InputError:
    names = cells.listed([profile.name for profile in profiles])
    if not found:
        return InputError(
            f"{survey.title} has no clear {what} column among {names or 'its columns'}. "
            f"Name one with --{what}-column, or choose other --features."
        )
    count = "two" if len(profiles) == 2 else len(profiles)
    joined = "; give it twice to join them" if what == "text" else ""
    return InputError(
        f"{survey.title} has {count} {what} columns, {names}. Choose with --{what}-column{joined}."
    )


def _either(survey: Survey, what: str, profile: Profile, text: Profile) -> InputError:
    return InputError(
        f"{survey.title} has {what}s in {cells.quoted(profile.name)} and text in "
        f"{cells.quoted(text.name)}. Choose with --{what}-column or --text-column."
    )


def _mixed(profile: Profile, what: str) -> InputError:
    return InputError(
        f"--columns names {cells.quoted(profile.name)}, which holds {what}, with columns of "
        "other kinds. Name it alone, or leave it out."
    )
