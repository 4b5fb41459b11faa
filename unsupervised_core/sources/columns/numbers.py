"""Parses numbers as people and spreadsheets write them.

It reads `1,234.5`, `1.234,5`, `1 234,5`, `(3)`, `$3`, `3 kg`, and `1:02:03` as seconds. A word or
another unit in a column of numbers rejects its row.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from unsupervised_core.sources.columns import cells
from unsupervised_core.types import Column

Mark = Literal[".", ","]

# These may be a category's name, but they are no number or date.
_MISSING_NUMBERS = cells.MISSING | {
    *("none", "nil", "nat", "n.a.", "n.d.", "-nan", "missing", "unknown", "not available", "tbd"),
    *("not applicable", "undefined", "(null)", "(blank)", "?", ".", "..", "...", "-", "--", "---"),
    *("\u2013", "\u2014", "0000-00-00", "0000-00-00 00:00:00"),
}
_SHEET_ERROR = re.compile(r"#(div/0!|value!|ref!|name\?|num!|null!)")
_FLAGS = {"true": 1.0, "false": 0.0}
_PLAIN = r"^-?(\d{1,300}(\.\d*)?|\.\d+)([eE][-+]?\d{1,3})?$"
_WRITTEN = re.compile(
    r"(?P<sign>[-+]?)(?P<before>(?:[A-Z]{0,2}[$€£¥₹₩₽]|USD|EUR|GBP|CHF)?) ?(?P<inner>[-+]?)"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?\.?)(?P<power>[eE][-+]?[0-9]+)?(?P<minus>-?)"
    r" ?(?P<after>(?:[^\W\d_]|[%°$€£¥₹₩₽])(?:[^\W\d_]|[/.]){0,7}(?:(?<=m)[23])?)?"
)
_SPELLINGS: dict[Mark, re.Pattern[str]] = {
    ".": re.compile(
        r"([0-9]*|[1-9][0-9]{0,2}((,[0-9]{2})*|([,' ][0-9]{3})*)[,' ][0-9]{3})(\.[0-9]*)?"
    ),
    ",": re.compile(r"([0-9]*|[1-9][0-9]{0,2}([.' ][0-9]{3})+)(,[0-9]+)?"),
}
# Without its seconds, 3:45 may be hours or minutes.
_ELAPSED = re.compile(r"(?:(\d+) days?,? )?(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)")
_INFINITY = re.compile(r"[-+]?inf(inity)?", re.IGNORECASE | re.ASCII)
_MAX_CHARS = 400
_TICKS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


@dataclass(frozen=True)
class Parsed:
    """A column's values. A missing value or a fault is NaN."""

    values: NDArray[np.float64]  # (rows,) or (rows, dims)
    faults: dict[int, str]  # the reason, by row


@dataclass(frozen=True)
class WrittenNumber:
    """A number, with what it is worth under each decimal mark that its spelling allows."""

    readings: dict[Mark, float]
    unit: str

    @property
    def is_ambiguous(self) -> bool:
        return len(set(self.readings.values())) > 1


def is_missing(text: str) -> bool:
    folded = text.strip().casefold()
    return folded in _MISSING_NUMBERS or _SHEET_ERROR.fullmatch(folded) is not None


def parse_cell(text: str) -> WrittenNumber | None:
    """Take a number apart; None if the text is no number."""
    if len(text) > _MAX_CHARS:
        return None
    text = unicodedata.normalize("NFKC", text).strip()
    text = text.replace("\u2212", "-").replace("\u2013", "-").replace("\u2019", "'")
    if _INFINITY.fullmatch(text):
        return WrittenNumber(dict.fromkeys(_SPELLINGS, float(text)), "")
    if elapsed := _ELAPSED.fullmatch(text):
        days, hours, minutes, rest = map(float, elapsed.groups("0"))
        total = ((24 * days + hours) * 60 + minutes) * 60 + rest
        return WrittenNumber(dict.fromkeys(_SPELLINGS, total), "")
    bracketed = text.startswith("(") and text.endswith(")")
    if not (match := _WRITTEN.fullmatch(text[1:-1] if bracketed else text)):
        return None
    signs = match["sign"] + match["inner"] + match["minus"] + "-" * bracketed
    readings: dict[Mark, float] = {}
    for mark, spelling in _SPELLINGS.items():
        if spelling.fullmatch(match["digits"]):
            digits = re.sub(f"[^0-9{mark}]", "", match["digits"]).replace(",", ".")
            readings[mark] = float(signs[:1] + digits + (match["power"] or ""))
    unit = match["before"] + (match["after"] or "")
    return WrittenNumber(readings, unit) if readings and len(signs) <= 1 else None


def marks_shown(numbers: Iterable[WrittenNumber]) -> set[Mark]:
    """The decimal marks that some of these numbers cannot do without."""
    return {mark for number in numbers if len(number.readings) == 1 for mark in number.readings}


def parse(array: pa.Array, column: Column) -> Parsed:
    """Read a column of numbers. Only what Arrow cannot read goes through Python."""
    kind = array.type
    if pa.types.is_time(kind):
        return Parsed(seconds(array), {})
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return Parsed(_floats(array), {})
    text = cells.as_text(array)
    if column.decimal != ",":
        try:
            return Parsed(_floats(text), {})
        except pa.ArrowInvalid:
            pass  # some cell is not a plain number
    has_commas = column.decimal == "," and not cells.is_number(kind)
    plain = pc.match_substring_regex(text, r"^-?\d+(,\d+)?$" if has_commas else _PLAIN)
    values = _floats(pc.replace_substring(pc.if_else(plain, text, None), ",", "."))
    rest = parse_each(pc.if_else(plain, None, text), lambda cell: _value(cell, column))
    return Parsed(np.where(np.isnan(values), rest.values, values), rest.faults)


def seconds(array: pa.Array) -> NDArray[np.float64]:
    """Times of day, durations or timestamps in seconds."""
    ticks = array.view(pa.int32() if array.type.bit_width == 32 else pa.int64())
    return _floats(ticks) / _TICKS[array.type.unit]


def parse_each(text: pa.Array, read: Callable[[str], float | str]) -> Parsed:
    """Apply `read`, which gives a value or a fault, once to each distinct cell that has a value."""
    encoded = text.dictionary_encode()
    distinct = encoded.dictionary.to_pylist()
    results = [math.nan if is_missing(cell) else read(cell) for cell in distinct] + [math.nan]
    codes = encoded.indices.fill_null(len(results) - 1).to_numpy()
    failed = np.array([isinstance(result, str) for result in results])
    values = np.array([math.nan if isinstance(result, str) else result for result in results])
    rows = np.flatnonzero(failed[codes]).tolist()
    return Parsed(values[codes], {row: str(results[codes[row]]) for row in rows})


def _floats(array: pa.Array) -> NDArray[np.float64]:
    return array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _value(cell: str, column: Column) -> float | str:
    if (flag := _FLAGS.get(cell.strip().casefold())) is not None:
        return flag
    where = f"{cells.quoted(cell)} in {cells.quoted(column.name)}"
    number = parse_cell(cell)
    if number is None or number.unit.casefold() not in ("", column.unit.casefold()):
        return f"{where} is not a number" + (f" of {column.unit}" if column.unit else "")
    if not number.is_ambiguous:
        return next(iter(number.readings.values()))
    if column.decimal is None and "," in cell:
        return f"{where} may have a decimal or a thousands comma; say which with --decimal"
    return number.readings[column.decimal or "."]
