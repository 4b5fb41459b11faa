"""Reads dates and times as Unix seconds. One without a zone counts as UTC."""

import re
import unicodedata
from datetime import UTC, datetime
from typing import Literal

import pyarrow as pa

from unsupervised_core.sources import cells
from unsupervised_core.sources.numbers import Parsed, parse_each, seconds
from unsupervised_core.types import Column

Order = Literal["dmy", "mdy"]

_TIME = (
    r"(?:,?[ T]\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?(?: ?(?:z|utc|gmt|[-+]\d\d:?\d\d))?)?"
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th|\.)?"
_YEAR_LAST = re.compile(
    rf"(?!\d\.\d+\.\d\d$)(\d{{1,2}})([-/.])(\d{{1,2}})\2(\d{{4}}|\d\d)({_TIME})", re.IGNORECASE
)
_ONE_WAY = re.compile(
    rf"(?:[a-z]{{3,9}},? )?(?:\d{{4}}([-/.])(?:0?[1-9]|1[0-2])\1\d{{1,2}}|\d{{4}}-(?:0[1-9]|1[0-2])"
    rf"|{_DAY}[- ]{_MONTH}[-, ]+(?:\d{{4}}|\d\d)|{_MONTH} (?:{_DAY},? )?\d{{4}}){_TIME}",
    re.IGNORECASE,
)
_ORDER_WORDS = {"dmy": "day", "mdy": "month"}


def readings(text: str) -> dict[Order, float]:
    """The moment that the text names under each order of day and month that it allows."""
    text = unicodedata.normalize("NFKC", text[:80]).strip()
    if match := _YEAR_LAST.fullmatch(text):
        first, _, second, year, clock = match.groups()
        if len(year) == 2:
            year = str(datetime.strptime(year, "%y").year)
        orders: dict[Order, tuple[str, str]] = {"dmy": (second, first), "mdy": (first, second)}
        moments = {
            order: _seconds(f"{year}-{month:0>2}-{day:0>2}{clock}")
            for order, (month, day) in orders.items()
            if 1 <= int(month) <= 12
        }
    else:
        moment = _seconds(text) if _ONE_WAY.fullmatch(text) else None
        moments = {"dmy": moment, "mdy": moment}
    return {order: moment for order, moment in moments.items() if moment is not None}


def is_date(kind: pa.DataType) -> bool:
    return pa.types.is_timestamp(kind) or pa.types.is_date(kind)


def parse(array: pa.Array, column: Column) -> Parsed:
    """Read a column of dates."""
    if not is_date(array.type):
        return parse_each(cells.as_text(array), lambda cell: _value(cell, column))
    if pa.types.is_date(array.type):
        array = array.cast(pa.timestamp("ms"))
    return Parsed(seconds(array), {})


def _seconds(text: str) -> float | None:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        from dateutil import parser

        try:
            moment = parser.parse(text, default=datetime(2000, 1, 1))
        except (ValueError, OverflowError):
            return None
    try:
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except ValueError:  # a zone more than a day from UTC
        return None


def _value(cell: str, column: Column) -> float | str:
    moments = readings(cell)
    if column.date_order in moments:
        return moments[column.date_order]
    where = f"{cells.quoted(cell)} in {cells.quoted(column.name)}"
    if not moments:
        return f"{where} is not a date"
    if column.date_order:
        return f"{where} is not a date with the {_ORDER_WORDS[column.date_order]} first"
    if len(set(moments.values())) > 1:
        return f"{where} may have the day or the month first; say which with --date-order"
    return next(iter(moments.values()))
