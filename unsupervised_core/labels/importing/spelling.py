"""Undo what files and spreadsheets do to a label, and find the labels that look alike."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Container, Mapping
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.errors import InputError
from unsupervised_core.sources.columns.cells import listed
from unsupervised_core.store.output_files import PLUS_MINUS_ONLY, escape_formulas

_NUMBER = re.compile(r"[-+]?[0-9]{1,20}(\.[0-9]{1,20})?")
_WHOLE = re.compile(r"-?(0|[1-9][0-9]*)\.0")
_WITH_COMMA = re.compile(r"[-+]?[0-9]+(,[0-9]+)?")
_THOUSANDS = re.compile(r"[-+]?([0-9]+|[1-9][0-9]{0,2},[0-9]{3})")
_CODE = re.compile(r"[A-Z][A-Z&/-]{1,5}")
_INVISIBLE = re.compile(r"[\s\0\u200b\u2060\ufeff]+")


def map_distinct(
    column: Any, function: Callable[[Any], Any], kind: pa.DataType | None = None
) -> Any:
    """Apply a function to a column, once for each distinct value. The result is text, or `kind`."""
    values = pc.unique(column).drop_null()
    results = pa.array(list(map(function, values.to_pylist())), kind or pa.string())
    return results.take(pc.index_in(column, values))


def undo_mojibake(text: str) -> str:
    """Repair UTF-8 that was read as Windows-1252. Text that was typed since stays as it is."""
    try:
        # The five bytes that the code page lacks have become the characters of their numbers.
        return b"".join(c.encode("latin-1" if c < "\u0100" else "cp1252") for c in text).decode()
    except UnicodeError:
        return text


def escaped_cells(column: pa.ChunkedArray) -> dict[str, str]:
    """The cells that look like formulas escaped by an apostrophe, each with its bare text."""
    quoted = pc.unique(column.filter(pc.starts_with(column, "'")))
    bare = pc.utf8_slice_codeunits(quoted, 1)
    # Bare signs get no apostrophe, but people and older exports give them one.
    is_escaped = pc.or_(
        pc.equal(escape_formulas(bare), quoted), pc.match_substring_regex(bare, PLUS_MINUS_ONLY)
    )
    return dict(zip(*(it.filter(is_escaped).to_pylist() for it in (quoted, bare)), strict=True))


def unescape(
    column: pa.ChunkedArray, known: Container[str], *, may_be_ours: bool
) -> dict[str, str]:
    """Those of the `escaped_cells` whose apostrophe is no part of the value.

    What the store knows decides. Where it doesn't, the apostrophes are ours if we may have written
    the column: we would have left no formula in it bare.
    """
    if not (found := escaped_cells(column)):
        return {}
    others = column.filter(pc.invert(pc.starts_with(column, "'"))).combine_chunks()
    is_ours = may_be_ours and escape_formulas(others).equals(others)
    return {
        cell: bare
        for cell, bare in found.items()
        if (is_ours if (cell in known) == (bare in known) else bare in known)
    }


def is_na_a_label(labels: Collection[str], known: Collection[str], answer: bool | None) -> bool:
    """R writes a missing value as NA. Among codes such as EMEA it may be a label, so ask."""
    if answer is not None or "NA" in known or "NA" not in labels:
        return "NA" in known if answer is None else answer
    others = {*labels, *known} - {"NA"}
    codes = sorted(filter(_CODE.fullmatch, others))
    if codes and 2 * len(codes) >= len(others):
        raise InputError(
            f"NA may be a gap, or a label like {listed(codes, 3)}. "
            "Say which with --na-label or --no-na-label."
        )
    return False


def whole_numbers(labels: Collection[str], known: Container[str]) -> dict[str, str]:
    """A column of class codes with missing values comes back from pandas as 3.0."""
    are_all_whole = all(map(_WHOLE.fullmatch, labels))
    found = {}
    for label in (it for it in labels if it not in known):
        if _WHOLE.fullmatch(label) and label[:-2] not in labels:
            if are_all_whole or label[:-2] in known:
                found[label] = label[:-2]
        elif (longer := f"{label}.0") in known and _WHOLE.fullmatch(longer):
            found[label] = longer
    return found


def decimal_points(
    labels: Collection[str], separator: str | None, decimal: str | None
) -> dict[str, str]:
    """A spreadsheet that separates cells by semicolons writes 2.5 as 2,5."""
    if decimal == "." or not all(map(_WITH_COMMA.fullmatch, labels)):
        return {}
    if not decimal and (separator not in (";", "\t") or all(map(_THOUSANDS.fullmatch, labels))):
        return {}
    return {label: label.replace(",", ".") for label in labels if "," in label}


def canonical_form(label: str) -> str | Decimal:
    """What labels have in common that differ only in case, spacing or a number's zeros."""
    plain = _INVISIBLE.sub("", unicodedata.normalize("NFKC", label).casefold())
    return Decimal(plain) if _NUMBER.fullmatch(plain) else plain


def look_alikes(counts: Mapping[str, int], among: Collection[str]) -> list[dict[str, int]]:
    """Each group of labels that look like one of `among`, with their counts, commonest first."""
    groups: dict[str | Decimal, dict[str, int]] = {canonical_form(it): {} for it in sorted(among)}
    for label in sorted(counts, key=lambda it: (-counts[it], it)):
        if (group := groups.get(canonical_form(label))) is not None:
            group[label] = counts[label]
    return [group for group in groups.values() if len(group) > 1]


def usual_spellings(given: Counter[str], known: Counter[str]) -> dict[str, str]:
    """For each label like a given one, the commonest spelling in the store, or else the file."""
    found: dict[str, str] = {}
    for group in look_alikes(given + known, given):
        usual = max(group, key=lambda it: (known[it], given[it], -len(it), it))
        found |= {label: usual for label in group if label != usual}
    return found
