"""Finds the column of people's labels, which must never feed the features, and reads its cells."""

import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.sources.columns import cells
from unsupervised_core.sources.columns.profiles import ColumnProfile

_LABEL = re.compile(r"(.*[ _.-])?labels?([ _.-](id|name|text))?|ground[ _.-]?truth", re.IGNORECASE)
# These name ordinary features too, so they count only where much of the column is still blank.
_PERHAPS_LABEL = re.compile(r"class|target|annotation|intent|outcome", re.IGNORECASE)
_PARTLY = 0.9
# How R, pandas, databases and spreadsheets write a null. "None" and "N/A" may well be classes.
_MISSING_LABELS = ("", "NA", "NaN", "nan", "<NA>", "NULL", "\\N")
SHEET_ERRORS = ("#N/A", "#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!")


def likely_label_columns(profiles: Sequence[ColumnProfile]) -> list[ColumnProfile]:
    """The columns that seem to hold labels, unless there is nothing else."""
    found = [
        it
        for it in profiles
        if _LABEL.fullmatch(it.name)
        or (_PERHAPS_LABEL.fullmatch(it.name) and it.filled_share < _PARTLY)
    ]
    return found if len(found) < len(profiles) else []


def may_hold_labels(name: str) -> bool:
    return bool(_LABEL.fullmatch(name) or _PERHAPS_LABEL.fullmatch(name))


def text_of(value: Any) -> str | None:
    """A value as a label or an id: 3.0 is 3, NaN is none, and 1.234 gains no fourth decimal."""
    if isinstance(value, float) and not value.is_integer():
        return repr(value) if value == value else None
    return cells.cell_text(value)


def texts_of(column: pa.Array) -> pa.Array:
    """Whole numbers become floats where a column has a null."""
    if not pa.types.is_floating(column.type):
        return cells.as_text(column)
    if column.type != pa.float64():  # By way of text, 0.1 stays 0.1.
        column = column.cast(pa.string()).cast(pa.float64())
    coded = column.dictionary_encode()
    return pa.array(map(text_of, coded.dictionary.to_pylist()), pa.string()).take(coded.indices)


def of_cells(column: pa.Array) -> pa.Array:
    """Each cell as a label; null where it is blank, missing or an error."""
    texts = pc.utf8_trim_whitespace(texts_of(column))
    # pandas writes whole numbers so once their column has a null.
    texts = pc.replace_substring_regex(texts, r"^(-?(?:0|[1-9][0-9]*))\.0$", r"\1")
    is_missing = pc.is_in(texts, pa.array(_MISSING_LABELS + SHEET_ERRORS))
    return pc.if_else(is_missing, pa.scalar(None, pa.string()), texts)
