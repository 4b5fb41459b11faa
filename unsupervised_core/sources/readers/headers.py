"""Finds where a table starts among the first rows of a CSV file or a sheet, and its names."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from unsupervised_core.errors import InputError
from unsupervised_core.limits import MAX_COLUMNS, MAX_NAME_CHARS
from unsupervised_core.sources.columns import cells, dates, numbers
from unsupervised_core.sources.readers import subheaders
from unsupervised_core.sources.readers.subheaders import Grid, is_value
from unsupervised_core.sources.records import Expected

HEAD_ROWS = 60  # enough to get past any title, and to see what each column holds
FENCE = "```"  # around a table that was copied from a chat or a README
_MAX_TITLE_ROWS = 30
_SENTENCE_WORDS = 5
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?|summe|gesamt", re.IGNORECASE)
_NAME = re.compile(
    r"\b(name|title|text|description|comment|feedback|response|answer)s?\b", re.IGNORECASE
)
_RULE = re.compile(r"[-=+_\s\u2013\u2014]+")


@dataclass(frozen=True)
class Header:
    """The top of a table."""

    names: list[str]
    written: Sequence[str] | None  # the header's own cells, if there is one
    skip: int  # rows above the data, counting the header and empty rows
    notes: tuple[str, ...] = ()
    is_fenced: bool = False
    further: Grid = ()  # header rows below the names, such as units. They count as rejected rows.


def filled(row: Sequence[str]) -> int:
    return sum(map(bool, map(str.strip, row)))


def is_total(row: Sequence[str]) -> bool:
    """Whether a table's last row sums the others."""
    first, *rest = [cell.strip() for cell in row if cell.strip()] or [""]
    return bool(rest and _TOTAL.fullmatch(first)) and all(map(numbers.written, rest))


def is_rule(row: Sequence[str]) -> bool:
    """Whether a row is all dashes: a line drawn under the names, or units where none has one."""
    return len(row) > 1 and bool(_RULE.fullmatch("".join(row)))


def find(head: Grid, source: str, header: bool | None, expected: Expected) -> Header:
    """Find the header in the first rows, of which at least one is not empty."""
    whole, head = head, [[cell.lstrip()[:MAX_NAME_CHARS] for cell in row] for row in head]
    start = _start(head, expected, header)
    first, body = head[start], [row for row in head[start + 1 :] if filled(row)]
    if len(first) > MAX_COLUMNS:
        raise InputError(f"{source} has more than {MAX_COLUMNS:,} columns. Put items in rows.")
    is_fenced = any(row[0].startswith(FENCE) for row in head[:start] if row)
    notes = []
    if above := sum(1 for row in head[:start] if filled(row)):
        notes.append(f"{source}: the {above} line(s) above the table are taken for a title.")
    if header is None:
        header = _names_expected(first, expected) or (
            not _are_generated(expected) and _is_header(first, body, source)
        )
        if not header:
            notes.append(f"{source} has no header, so its columns are column1, column2 and so on.")
    if not header:
        return Header(cells.unique_names([""] * len(first)), None, start, tuple(notes), is_fenced)
    width = len(first)
    usual = Counter(map(len, body)).most_common(1)[0][0] if body else width
    while width > usual and not first[width - 1].strip():
        width -= 1
    names = (cell.strip() or f"Unnamed: {i}" for i, cell in enumerate(first[:width]))
    below = [row for row in whole[start + 1 :] if filled(row)]
    rules = bool(body) and is_rule(body[0])
    further = below[rules : rules + subheaders.count(first, body[rules:])]
    if further:
        notes.append(f"{source}: the {len(further)} row(s) below the names are part of the header.")
    return Header(
        cells.unique_names(names), whole[start], start + 1, tuple(notes), is_fenced, further
    )


def _are_generated(expected: Expected) -> bool:
    """Whether the job's columns are those of a table without a header."""
    return bool(expected.names) and all(re.fullmatch(r"column\d+", n) for n in expected.names)


def _names_expected(row: Sequence[str], expected: Expected) -> bool:
    names = {cells.name_key(cell) for cell in row} & expected.names
    # A name such as "0" or "2024" may as well be a value.
    return bool(names) and (not all(map(is_value, names)) or 1 < len(names) == len(expected.names))


def _is_names(row: Sequence[str]) -> bool:
    return not any(map(is_value, row))


def _start(head: Grid, expected: Expected, header: bool | None) -> int:
    """The first row of the table. A row is passed over only if a row of names follows it."""
    rows = [i for i, row in enumerate(head) if filled(row)]
    if header is False:
        return rows[len(rows) > 1 and head[rows[0]][0].startswith(FENCE)]
    usual = Counter(len(head[i]) for i in reversed(rows)).most_common(1)[0][0]
    width = max(filled(head[i]) for i in rows if len(head[i]) == usual)
    for position, i in enumerate(rows[:_MAX_TITLE_ROWS]):
        row, count = head[i], filled(head[i])
        if _names_expected(row, expected) and 2 * count >= width:
            return i
        # A table written with its index has no name in the first cell.
        is_full = count >= width - (not row[0].strip()) or count > max(2, width // 2)
        if not is_full or (count == 1 and row[0].startswith(("# ", FENCE))):
            continue
        below = [head[j] for j in rows[position + 1 :]]
        # In a narrow table a row with a gap looks like a title, so the names must be evident.
        is_clear = width > 2 or len(head[rows[0]]) < len(row) or _has_evidence(row, below)
        if position and below and (header or (_is_names(row) and is_clear)):
            return i
        break
    return _after_details(head, rows)


def _after_details(head: Grid, rows: Sequence[int]) -> int:
    """A title may be as wide as a table of one or two columns, but an empty row ends it."""
    first = head[rows[0]]
    i = next((i for before, i in pairwise(rows[:_MAX_TITLE_ROWS]) if i > before + 1), None)
    if i is None or any(filled(row) > 2 for row in head[:i]):
        return rows[0]
    is_title = not _is_names(first) or any(":" in c or len(c.split()) > 1 for c in first)
    above = [row for row in head[rows[0] + 1 : i] if filled(row)]
    is_table = len(above) > 2 and _has_evidence(first, above)
    is_names = _is_names(head[i]) and _has_evidence(head[i], list(filter(filled, head[i + 1 :])))
    return i if is_title and is_names and not is_table and list(head[i]) != list(first) else rows[0]


def _is_sentence(cell: str) -> bool:
    return len(cell.split()) >= _SENTENCE_WORDS or (" " in cell and cell.endswith((".", "?", "!")))


def _has_evidence(row: Sequence[str], body: Grid) -> bool:
    """Whether the row has a word above a column of numbers, dates, vectors or sentences."""
    heads_sentences = False
    for column, cell in enumerate(row[:200]):
        if numbers.is_gap(cell) or is_value(cell):
            continue
        seen = [other[column] for other in body[:12] if column < len(other)]
        seen = [other for other in seen if not numbers.is_gap(other)]
        if 2 * sum(map(is_value, seen)) > len(seen):
            return True
        is_word = cell.strip().replace("_", "").isalnum()
        heads_sentences |= is_word and 2 * sum(map(_is_sentence, seen)) > len(seen)
    return heads_sentences and _is_names(row)


def _is_header(first: Sequence[str], body: Grid, source: str) -> bool:
    if _has_evidence(first, body):
        return True
    values = [cell.strip() for cell in first if is_value(cell)]
    if values:
        verdict = _are_numbers_names(first, values, body)
    else:
        others = [row for row in body if list(row) != list(first)]
        recurs = any(
            cell.strip() and cell == other
            for row in others
            for cell, other in zip(first, row, strict=False)
        )
        is_phrase = len(first) == 1 and len(first[0].split()) > 2 and not _NAME.search(first[0])
        verdict = None if recurs or is_phrase or any(map(_is_sentence, first)) else True
    if verdict is None:
        raise InputError(
            f"The first row of {source}, {cells.listed(first, 3)}, may be a header or data. "
            "Say which with --header or --no-header."
        )
    return verdict


def _are_numbers_names(first: Sequence[str], values: list[str], body: Grid) -> bool | None:
    """Whether a first row with numbers names columns, as 0, 1, 2 or years do. None if unclear."""
    columns = [i for i, cell in enumerate(first) if is_value(cell)]
    below = [row[i].strip() for row in body for i in columns[:200] if i < len(row)]
    if not body:
        return False
    if not any(map(is_value, below)):
        return True
    if values == [str(i) for i in range(len(values))]:
        if len(values) >= 4 or (len(values) > 1 and not first[0].strip()):
            return True
        return None if len(values) > 1 and not any(map(str.isdigit, below)) else False

    def is_period(cell: str) -> bool:
        return bool(re.fullmatch(r"(19|20)\d\d", cell) or dates.readings(cell))

    if len(values) > 1 and all(map(is_period, values)):
        return 2 * sum(map(is_period, below)) < len(below)
    return False
