"""Finds the column that holds people's labels, which must never feed the features."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.sources.columns import cells
from unsupervised_core.sources.columns.profiles import Profile

_LABEL = re.compile(r"(.*[ _.-])?labels?([ _.-](id|name|text))?|ground[ _.-]?truth", re.IGNORECASE)
# These name ordinary features too, so they count only where much of the column is still blank.
_PERHAPS_LABEL = re.compile(r"class|target|annotation|intent|outcome", re.IGNORECASE)
_PARTLY = 0.9
# How R, pandas, databases and spreadsheets write a gap. "None" and "N/A" may well be classes.
_GAPS = ("", "NA", "NaN", "nan", "<NA>", "NULL", "\\N", "#N/A")


def suspects(profiles: Sequence[Profile]) -> list[Profile]:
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


def of_cells(column: pa.Array) -> pa.Array:
    """Each cell as a label; null where it is blank."""
    texts = pc.utf8_trim_whitespace(cells.as_text(column))
    # pandas writes whole numbers so once their column has a gap.
    texts = pc.replace_substring_regex(texts, r"^(-?(?:0|[1-9][0-9]*))\.0$", r"\1")
    return pc.if_else(pc.is_in(texts, pa.array(_GAPS)), pa.scalar(None, pa.string()), texts)
