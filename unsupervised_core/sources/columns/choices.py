"""Chooses a table's id column, and the columns that feed its features."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from unsupervised_core.errors import InputError
from unsupervised_core.job import Job
from unsupervised_core.limits import MAX_DIMS
from unsupervised_core.sources.columns import cells, identifiers, roles
from unsupervised_core.sources.columns.profiles import Profile
from unsupervised_core.sources.columns.survey import Survey
from unsupervised_core.types import Column, Kind

_TEXT_NAME = re.compile(
    r"(.*[ _.-])?(text|body|content|message|sentence|question|review|description|abstract|title"
    r"|subject|headline|comment|tweet|query|prompt|document|summary|caption)s?",
    re.IGNORECASE,
)
_LABEL_NAME = re.compile(r".*(name|address|label|category|class|author|street).*", re.IGNORECASE)
_SENTENCE_WORDS, _PHRASE_WORDS = 6, 3


@dataclass
class Choice:
    """The columns that feed the features, and why the others do not."""

    kind: Kind
    columns: list[Column]
    dims: int | None = None
    left_out: dict[str, list[str]] = field(default_factory=dict)  # names, by the reason


def choose(profiles: Sequence[Profile], kind: Kind | None, survey: Survey, job: Job) -> Choice:
    """Choose among these columns. If the job names them, each that can be used is."""
    annotations = [] if kind or job.columns else _annotations(profiles, survey)
    choice = _choose([p for p in profiles if p.name not in annotations], kind, survey, job)
    if annotations:
        choice.left_out["boxes or the like, it seems; --vector-column takes them"] = annotations
    return choice


def _annotations(profiles: Sequence[Profile], survey: Survey) -> list[str]:
    """The lists of numbers that only say something about an image or a text beside them."""
    lists = [p for p in profiles if p.holds == "vectors"]
    found = [p.name for p in lists if p.is_annotation]
    if not found or any(p.holds == "images" for p in profiles):
        return found
    for text in _texts(profiles, None, survey):
        is_phrases = text.words >= _PHRASE_WORDS and text.distinct_share > 0.5
        if is_phrases or text.words >= _SENTENCE_WORDS or _TEXT_NAME.fullmatch(text.name):
            return found
    if len(found) == len(lists):
        _check_images_are_found([p for p in profiles if p.names_images], survey)
    return []


def _choose(profiles: Sequence[Profile], kind: Kind | None, survey: Survey, job: Job) -> Choice:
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
    if kind is None and not (named or has_prose):
        _check_images_are_found(profiles, survey)
    if kind == "text" or (texts and kind is None):
        if named and len(profiles) > 1:
            if kind is None and len(texts) < len(profiles):
                raise _mixed(texts[0], "text")
            texts = list(profiles)
        elif len(texts) != 1:
            raise _question(survey, "text", texts or profiles, found=bool(texts))
        return Choice("text", [Column(profile.name, "text") for profile in texts])
    return _of_cells(profiles, kind or "table", survey, job)


def _check_images_are_found(profiles: Sequence[Profile], survey: Survey) -> None:
    """A list of images and their labels must not be clustered by the labels."""
    rest = [p for p in profiles if not identifiers.is_named_counter(p)]
    lost = next((p for p in rest if p.holds == "words" and p.names_images), None)
    if lost and len(rest) <= 2:
        raise InputError(
            f"{survey.title} names images in {cells.quoted(lost.name)}, such as "
            f"{cells.quoted(lost.glimpse[0])}, that are not found beside it. Mend the paths, "
            "allow URLs by naming it with --image-column, or name other columns with --columns."
        )


def of_vectors(profile: Profile, survey: Survey) -> Choice:
    where = f"The column {cells.quoted(profile.name)}"
    if profile.is_elided:
        raise InputError(
            f'{where} holds vectors that were printed with "..." for most of their numbers. '
            "Write them again as lists, or as Parquet."
        )
    if not profile.lengths:
        raise InputError(f"{where} holds no lists of numbers. Name another with --vector-column.")
    dims = profile.lengths.most_common(1)[0][0]
    if dims > MAX_DIMS:
        raise InputError(
            f"{where} has vectors of {dims:,} numbers, and the limit is {MAX_DIMS:,}. "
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
        is_varied = (
            profile.distinct_share > 0.5 or len(profile.distinct) > 10 * roles.FEW_CATEGORIES
        )
        is_label = bool(_LABEL_NAME.fullmatch(profile.name))
        if profile.filled_share < 0.5 or (is_label and (measures or profile.words < 8)):
            return False
        is_named = bool(_TEXT_NAME.fullmatch(profile.name))
        if profile.words >= _SENTENCE_WORDS:
            return is_varied or is_named or len(profile.distinct) > roles.FEW_CATEGORIES
        if profile.name.casefold() == "text":
            return True
        return is_varied and measures < 2 + is_named and profile.words >= _PHRASE_WORDS - is_named

    if (prose := list(filter(is_prose, words))) or (measures and kind is None):
        return prose
    words = [p for p in words if kind or not identifiers.is_serial(p)]
    varied = [p for p in words if len(p.distinct) > 1]
    if len(varied or words) == 1 and not any(p.holds == "flags" for p in profiles):
        return varied or words
    is_large = survey.rows >= roles.ROWS_TO_TELL
    names = [p for p in varied if p.distinct_share > 0.5 and (p.words > 1.5 or is_large)]
    best = [
        p for p in names or varied if _TEXT_NAME.fullmatch(p.name) or p.words >= _SENTENCE_WORDS
    ]
    return best or [p for p in names if p.words > 1.5] or names or (varied if kind else [])


def _of_cells(profiles: Sequence[Profile], kind: Kind, survey: Survey, job: Job) -> Choice:
    """A table of numbers, dates and categories, or a vector of numbers as they are."""
    named = bool(job.columns)
    reasons = {p.name: roles.unusable(p, kind, survey, named=named) for p in profiles}
    if named and (bad := next((name for name in reasons if reasons[name]), None)):
        raise InputError(
            f"--columns names {cells.quoted(bad)}, which cannot be used: {reasons[bad]}. "
            "Leave it out, or choose other --features."
        )
    usable = [p for p in profiles if not reasons[p.name]]
    if not named:
        reasons |= {p.name: roles.uninformative(p, kind, survey, job) for p in usable}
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
    taken = {profile.name for profile in chosen}
    for profile in profiles:
        if profile.name not in taken:
            left_out.setdefault(reasons[profile.name] or "", []).append(profile.name)
    if not chosen:
        found = "; ".join(f"{cells.listed(names, 4)}: {why}" for why, names in left_out.items())
        raise InputError(
            f"{survey.title} has nothing to cluster ({found or 'it has no other column'}). "
            "Name the columns to use with --columns, --text-column or --vector-column."
        )
    columns = [roles.as_column(profile, kind) for profile in chosen]
    return Choice(kind, columns, len(columns) if kind == "vector" else None, left_out)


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
