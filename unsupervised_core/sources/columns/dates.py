"""Parses dates and times to Unix seconds. One without a zone counts as UTC.

It reads ISO 8601, `31/01/2024`, `1/31/24`, `31 Jan 2024`, and the forms of mail and logs. Patterns
decide what is a date, since dateutil alone would take almost any number for one.
"""

import re
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.sources.columns import cells, numbers
from unsupervised_core.sources.columns.numbers import Parsed, parse_each, seconds
from unsupervised_core.types import Column, Doubles

Order = Literal["dmy", "mdy"]

_CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?"
_TIME = rf"(?:(?:,? |T| at ){_CLOCK})?"
# Hours east of UTC. The American names are those of e-mail's standard, RFC 5322.
_ZONES = {
    **{"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2, "eet": 2},
    **{"eest": 3, "msk": 3, "sgt": 8, "hkt": 8, "jst": 9, "kst": 9, "aest": 10, "aedt": 11},
    **{"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7},
}
_ZONE = re.compile(
    rf"(?P<clock>{_CLOCK}) ?(?:(?P<name>{'|'.join(_ZONES)})|(?:utc|gmt)?(?P<sign>[-+])"
    r"(?P<hours>[01]?\d)(?::?(?P<minutes>[0-5]\d))?(?: [a-z]{3,4}| \([a-z ]+\))?)(?= \d{4}$|$)",
    re.IGNORECASE,
)
# As `date` prints it, with the year after the clock; and as web servers log it.
_YEAR_AFTER_CLOCK = re.compile(rf"(.*) ({_CLOCK}) (\d{{4}})")
_LOGGED = re.compile(r"^(\d\d/[A-Za-z]{3}/\d{4}):")
# A spreadsheet counts days; these are the years 1927 to 2064. Or the digits spell the day.
_SERIAL = re.compile(r"[1-5]\d{4}(\.\d+)?")
_COMPACT = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")
_SERIAL_OF_1970, _DAY_SECONDS = 25_569, 86_400
_MAX_UNIX_SECONDS = 1e11  # Larger numbers count fractions of a second.
_DAYS = (-106_000, 106_000)  # from 1679 to 2260. Beyond lie codes for a gap, such as 9999-12-31.
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th|\.)?"
_YEAR_LAST = re.compile(
    rf"(?!\d\.\d+\.\d\d$)(\d{{1,2}})([-/.])(\d{{1,2}})\2(\d{{4}}|\d\d)({_TIME})", re.IGNORECASE
)
_ONE_WAY = re.compile(
    rf"(?:[a-z]{{3,9}},? )?(?:\d{{4}}([-/.])(?:0?[1-9]|1[0-2])\1\d{{1,2}}|\d{{4}}-(?:0[1-9]|1[0-2])"
    rf"|{_DAY}[-/ ]{_MONTH}[-/, ]+(?:\d{{4}}|\d\d)|{_MONTH} (?:{_DAY},? )?\d{{4}}){_TIME}",
    re.IGNORECASE,
)
_ORDER_WORDS = {"dmy": "day", "mdy": "month"}


def readings(text: str) -> dict[Order, float]:
    """The moment that the text names under each order of day and month that it allows."""
    text = unicodedata.normalize("NFKC", text[:80]).strip()
    text, ahead = _without_zone(text) if ":" in text else (text, 0)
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
    return {order: moment - ahead for order, moment in moments.items() if moment is not None}


def from_number(text: str) -> float | None:
    """The moment that a number such as 45292 or 20240101 names, in a column of dates."""
    if _SERIAL.fullmatch(text):
        return float(round((float(text) - _SERIAL_OF_1970) * _DAY_SECONDS))
    return _seconds(text) if _COMPACT.fullmatch(text) else None


def is_date(kind: pa.DataType) -> bool:
    return pa.types.is_timestamp(kind) or pa.types.is_date(kind)


def parse(array: pa.Array, column: Column) -> Parsed:
    """Read a column of dates."""
    if not is_date(array.type):
        return parse_each(cells.as_text(array), lambda cell: _value(cell, column))
    if pa.types.is_date(array.type):
        array = array.cast(pa.timestamp("ms"))
    return Parsed(seconds(array), {})


def parse_days(array: pa.Array, column: Column) -> Doubles:
    """The day in UTC, counted from 1970, of each date or Unix time; NaN where there is none."""
    if column.role == "number":
        moments = numbers.parse(array, column).values
        for _ in range(3):  # from nanoseconds, microseconds or milliseconds
            moments = np.where(moments >= _MAX_UNIX_SECONDS, moments / 1000, moments)
    else:
        moments = parse(array if is_date(array.type) else _without_clocks(array), column).values
    days = np.floor(moments / _DAY_SECONDS)
    return np.where((days >= _DAYS[0]) & (days <= _DAYS[1]), days, np.nan)


def _without_clocks(array: pa.Array) -> pa.Array:
    """Spare `parse` a Python call for each distinct second."""
    text = cells.as_text(array)
    with suppress(pa.ArrowInvalid):  # ISO 8601 with a zone
        return text.cast(pa.timestamp("us", "UTC"))
    return pc.replace_substring_regex(text, rf"(?i)(,? |T| at ){_CLOCK}(Z| ?UTC|\+00:?00)?$", "")


def parse_column(array: pa.Array, column: Column) -> Parsed:
    """Read a column of dates or of numbers, as its role says."""
    return (parse if column.role == "date" else numbers.parse)(array, column)


def _without_zone(text: str) -> tuple[str, int]:
    """The local date and clock, in that order, and the seconds by which they are ahead of UTC."""
    text, ahead = _LOGGED.sub(r"\1 ", " ".join(text.split())), 0
    if zone := _ZONE.search(text):
        text = text[: zone.end("clock")] + text[zone.end() :]
        if zone["name"]:
            ahead = 3600 * _ZONES[zone["name"].casefold()]
        else:
            ahead = int(zone["sign"] + "60") * (60 * int(zone["hours"]) + int(zone["minutes"] or 0))
    if late := _YEAR_AFTER_CLOCK.fullmatch(text):
        text = late.expand(r"\1 \3 \2")
    return text, ahead


def _seconds(text: str) -> float | None:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        from dateutil import parser

        try:
            moment = parser.parse(text, default=datetime(2000, 1, 1))
        except (ValueError, OverflowError):
            return None
    return moment.replace(tzinfo=UTC).timestamp()


def _value(cell: str, column: Column) -> float | str:
    if (moment := from_number(cell.strip())) is not None:
        return moment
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
