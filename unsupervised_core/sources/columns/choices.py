"""Chooses the kind of item that a table holds, and the columns that feed its features.

A registered modality that recognises a column comes first, then vectors, images and prose. Anything
else is a table of numbers, dates and categories. The run asks where two readings are plausible.

Unless the job names them, these columns are left out: likely labels, those that only some files
have, and short lists beside images or text (boxes, colours).
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Protocol

import pyarrow as pa

from unsupervised_core.errors import InputError
from unsupervised_core.job import Job
from unsupervised_core.limits import MAX_DIMS
from unsupervised_core.sources.columns import cells, identifiers, labels
from unsupervised_core.sources.columns.profiles import ColumnProfile
from unsupervised_core.sources.columns.sampling import TableSample
from unsupervised_core.sources.columns.table_columns import (
    FEW_CATEGORIES,
    MIN_ROWS_FOR_UNIQUENESS,
    choose_columns,
)
from unsupervised_core.types import Column, Kind

_TEXT_NAME = re.compile(
    r"(.*[ _.-])?(text|body|content|message|sentence|question|review|description|abstract|title"
    r"|subject|headline|comment|tweet|query|prompt|document|summary|caption)s?",
    re.IGNORECASE,
)
_LABEL_NAME = re.compile(r".*(name|address|label|category|class|author|street).*", re.IGNORECASE)
_SENTENCE_WORDS, _PHRASE_WORDS = 6, 3


class ColumnRecognizer(Protocol):
    """A registered modality, as far as the choice of columns needs it."""

    name: str

    def recognizes(self, column_name: str, cells: pa.Array, /) -> bool: ...


@dataclass
class FeatureChoice:
    """The columns that feed the features, and why the others do not."""

    kind: Kind
    columns: list[Column]
    dims: int | None = None
    left_out: dict[str, list[str]] = field(default_factory=dict)  # names, by the reason


def choose(
    named: Sequence[ColumnProfile],
    free: Sequence[ColumnProfile],
    kind: Kind | None,
    sample: TableSample,
    job: Job,
    plugins: Sequence[ColumnRecognizer],
) -> FeatureChoice:
    """Take the columns that the job names for its kind of item, or choose among the free ones."""
    if job.vector_column:
        return _of_vectors(named[0], sample)
    if kind in ("text", "image") and named and not job.columns:
        return FeatureChoice(kind, [_whole_column(profile, kind) for profile in named])
    for plugin, profile in product(() if kind else plugins, free):
        if plugin.recognizes(profile.name, profile.chunks[0]):
            return FeatureChoice(plugin.name, [Column(profile.name, plugin.name)])
    labelled = [] if named else [it.name for it in labels.likely_label_columns(free)]
    among = [it for it in free if it.name not in labelled]
    extra = [] if named or all(it.is_extra for it in among) else [it for it in among if it.is_extra]
    among = [it for it in among if not (extra and it.is_extra)]
    kind = kind or _kind_for_model(job, among)
    boxes = [] if kind or job.columns else _annotation_columns(among, sample)
    choice = _choose_kind([it for it in among if it.name not in boxes], kind, sample, job)
    left_out = {
        "boxes or the like, it seems; --vector-column takes them": boxes,
        "not in every file": [it.name for it in extra],
        "labels, it seems; --label-column takes them in": labelled,
    }
    choice.left_out |= {why: names for why, names in left_out.items() if names}
    return choice


def _whole_column(profile: ColumnProfile, kind: Kind) -> Column:
    return Column(profile.name, kind, is_conversation=kind == "text" and profile.is_conversation)


def _kind_for_model(job: Job, profiles: Sequence[ColumnProfile]) -> Kind | None:
    """A model from the hub embeds text or images, so vectors beside them are not its input."""
    is_from_hub = isinstance(job.features, str) and job.features != "auto"
    holds = {profile.holds for profile in profiles}
    if not is_from_hub or str(job.features).endswith(".onnx") or "vectors" not in holds:
        return None
    return "image" if "images" in holds else "text"


def _annotation_columns(profiles: Sequence[ColumnProfile], sample: TableSample) -> list[str]:
    """The lists of numbers that only say something about an image or a text beside them."""
    lists = [p for p in profiles if p.holds == "vectors"]
    found = [p.name for p in lists if p.is_annotation]
    if not found or any(p.holds == "images" for p in profiles):
        return found
    for text in _text_columns(profiles, None, sample):
        is_phrases = text.words >= _PHRASE_WORDS and text.distinct_share > 0.5
        if is_phrases or text.words >= _SENTENCE_WORDS or _TEXT_NAME.fullmatch(text.name):
            return found
    if len(found) == len(lists):
        _check_images_are_found([p for p in profiles if p.names_images], sample)
    return []


def _choose_kind(
    profiles: Sequence[ColumnProfile], kind: Kind | None, sample: TableSample, job: Job
) -> FeatureChoice:
    named = bool(job.columns)
    lists = [p for p in profiles if p.holds == "vectors"]
    images = [p for p in profiles if p.holds == "images"]
    texts = _text_columns(profiles, kind, sample)
    has_prose = kind is None and bool(texts) and texts[0].words >= _SENTENCE_WORDS
    if lists and kind in (None, "vector"):
        if has_prose and all(profile.is_integer_lists for profile in lists):
            raise _ambiguous_kind_error(sample, "vector", lists[0], texts[0])
        if len(lists) > 1:
            raise _ambiguous_column_error(sample, "vector", lists)
        if named and len(profiles) > 1:
            raise _mixed_kinds_error(lists[0], "vectors")
        return _of_vectors(lists[0], sample)
    if kind == "image" or (images and kind is None):
        if len(images) != 1:
            raise _ambiguous_column_error(sample, "image", images or profiles, found=bool(images))
        if has_prose:
            raise _ambiguous_kind_error(sample, "image", images[0], texts[0])
        return FeatureChoice("image", [Column(images[0].name, "image")])
    if kind is None and not (named or has_prose):
        _check_images_are_found(profiles, sample)
    if kind == "text" or (texts and kind is None):
        if named and len(profiles) > 1:
            if kind is None and len(texts) < len(profiles):
                raise _mixed_kinds_error(texts[0], "text")
            texts = list(profiles)
        elif len(texts) != 1:
            raise _ambiguous_column_error(sample, "text", texts or profiles, found=bool(texts))
        return FeatureChoice("text", [_whole_column(profile, "text") for profile in texts])
    columns, left_out = choose_columns(profiles, kind or "table", sample, job)
    dims = len(columns) if kind == "vector" else None
    return FeatureChoice(kind or "table", columns, dims, left_out)


def _check_images_are_found(profiles: Sequence[ColumnProfile], sample: TableSample) -> None:
    """A list of images and their labels must not be clustered by the labels."""
    rest = [p for p in profiles if not identifiers.is_named_counter(p)]
    lost = next((p for p in rest if p.holds == "words" and p.names_images), None)
    if lost and len(rest) <= 2:
        raise InputError(
            f"{sample.title} names images in {cells.quoted(lost.name)}, such as "
            f"{cells.quoted(lost.examples[0])}, that are not found beside it. Mend the paths, "
            "allow URLs by naming it with --image-column, or name other columns with --columns."
        )


def _of_vectors(profile: ColumnProfile, sample: TableSample) -> FeatureChoice:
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
            f"{where} has vectors of {dims:,} dimensions, and the limit is {MAX_DIMS:,}. "
            "Shorten them first."
        )
    is_array = all(it.is_matrix for it in sample.partitions)
    return FeatureChoice("vector", [] if is_array else [Column(profile.name, "vector")], dims)


def _text_columns(
    profiles: Sequence[ColumnProfile], kind: Kind | None, sample: TableSample
) -> list[ColumnProfile]:
    """The columns of prose or, where nothing else is of use, those of the next best text."""
    if kind not in (None, "text"):
        return []
    words = [p for p in profiles if p.holds == "words" and not identifiers.is_identifier(p)]
    if not kind and len(profiles) > 1:
        words = [p for p in words if not p.is_mostly_digits or _TEXT_NAME.fullmatch(p.name)]
    measures = sum(
        p.holds in ("numbers", "dates")
        and not (identifiers.is_identifier(p) or identifiers.is_counter(p))
        for p in profiles
    )

    def is_prose(profile: ColumnProfile) -> bool:
        is_varied = profile.distinct_share > 0.5 or len(profile.distinct) > 10 * FEW_CATEGORIES
        is_label = bool(_LABEL_NAME.fullmatch(profile.name))
        if profile.filled_share < 0.5 or (is_label and (measures or profile.words < 8)):
            return False
        is_named = bool(_TEXT_NAME.fullmatch(profile.name))
        if profile.words >= _SENTENCE_WORDS:
            return is_varied or is_named or len(profile.distinct) > FEW_CATEGORIES
        if profile.name.casefold() == "text":
            return True
        return is_varied and measures < 2 + is_named and profile.words >= _PHRASE_WORDS - is_named

    if (prose := list(filter(is_prose, words))) or (measures and kind is None):
        return prose
    words = [p for p in words if kind or not identifiers.is_serial(p)]
    varied = [p for p in words if len(p.distinct) > 1]
    if len(varied or words) == 1 and not any(p.holds == "flags" for p in profiles):
        return varied or words
    is_large = sample.rows >= MIN_ROWS_FOR_UNIQUENESS
    names = [p for p in varied if p.distinct_share > 0.5 and (p.words > 1.5 or is_large)]
    best = [
        p for p in names or varied if _TEXT_NAME.fullmatch(p.name) or p.words >= _SENTENCE_WORDS
    ]
    return best or [p for p in names if p.words > 1.5] or names or (varied if kind else [])


def _ambiguous_column_error(
    sample: TableSample, what: str, profiles: Sequence[ColumnProfile], *, found: bool = True
) -> InputError:
    names = cells.listed([profile.name for profile in profiles])
    if not found:
        return InputError(
            f"{sample.title} has no clear {what} column among {names or 'its columns'}. "
            f"Name one with --{what}-column, or choose other --features."
        )
    count = "two" if len(profiles) == 2 else len(profiles)
    joined = "; give it twice to join them" if what == "text" else ""
    return InputError(
        f"{sample.title} has {count} {what} columns, {names}. Choose with --{what}-column{joined}."
    )


def _ambiguous_kind_error(
    sample: TableSample, what: str, profile: ColumnProfile, text: ColumnProfile
) -> InputError:
    return InputError(
        f"{sample.title} has {what}s in {cells.quoted(profile.name)} and text in "
        f"{cells.quoted(text.name)}. Choose with --{what}-column or --text-column."
    )


def _mixed_kinds_error(profile: ColumnProfile, what: str) -> InputError:
    return InputError(
        f"--columns names {cells.quoted(profile.name)}, which holds {what}, with columns of "
        "other kinds. Name it alone, or leave it out."
    )
