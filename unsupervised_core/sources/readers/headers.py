"""Finds the header among the first rows of a CSV file or a sheet.

The table starts below any title. Its first row is a header if it names a column that the job
expects, or has words above numbers, dates or sentences. Where that is unclear the run asks. Up to
three rows below the names may be part of the header too: units, or a questionnaire's questions.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import filterfalse, islice, pairwise, takewhile

from unsupervised_core.errors import InputError
from unsupervised_core.limits import MAX_COLUMNS, MAX_NAME_CHARS
from unsupervised_core.sources.columns import cells, dates, numbers
from unsupervised_core.sources.protocol import ReadOptions
from unsupervised_core.wording import counted

HEAD_ROWS = 60  # enough to get past any title, and to see what each column holds
FENCE = "```"  # around a table that was copied from a chat or a README
_MAX_TITLE_ROWS = 30
_SENTENCE_WORDS = 5
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?|summe|gesamt", re.IGNORECASE)
_NAME = re.compile(
    r"\b(name|title|text|description|comment|feedback|response|answer)s?\b", re.IGNORECASE
)
_RULE = re.compile(r"[-=+_\s\u2013\u2014]+")

EXTRA_HEADER_ROW = "the row is part of the header"
_MAX_EXTRA_ROWS = 3
_CAPTION_WORDS = 3
_SAMPLED_ROWS, _SAMPLED_COLUMNS = 12, 200
_STRAY_SHARE = 0.2  # of the cells in a column of numbers or codes, which may be words
_QUESTIONNAIRE = re.compile(r'\{"ImportId":.*|(Open-Ended )?Response')  # Qualtrics, SurveyMonkey
_CAPTION = re.compile(r"[(\[].*[)\]]|.*[?:]")
_CODE = re.compile(r"\S*\d\S*")

Grid = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Header:
    """The top of a table."""

    names: list[str]
    written: Sequence[str] | None  # the header's own cells, if there is one
    skip: int  # rows above the data, counting the header and empty rows
    notes: tuple[str, ...] = ()
    is_fenced: bool = False
    extra_rows: Grid = ()  # below the names, such as units. They count as rejected rows.


def _is_value(cell: str) -> bool:
    """Whether a cell holds a number, a date or a vector, which a name seldom does."""
    cell = cell.strip()
    number = numbers.parse_cell(cell)
    if number and not (number.unit.isalpha() and " " not in cell):  # "1st" and "3d" are names
        return True
    return bool(dates.readings(cell) or re.match(r"\[\s*-?[\d.]", cell))


def count_filled(row: Sequence[str]) -> int:
    return sum(map(bool, map(str.strip, row)))


def is_total(row: Sequence[str]) -> bool:
    """Whether a table's last row sums the others."""
    first, *rest = [cell.strip() for cell in row if cell.strip()] or [""]
    return bool(rest and _TOTAL.fullmatch(first)) and all(map(numbers.parse_cell, rest))


def is_rule(row: Sequence[str]) -> bool:
    """Whether a row is all dashes: a line drawn under the names, or units where none has one."""
    return len(row) > 1 and bool(_RULE.fullmatch("".join(row)))


def find(head: Grid, source: str, options: ReadOptions) -> Header:
    """Find the header in the first rows, of which at least one is not empty."""
    whole, head = head, [[cell.lstrip()[:MAX_NAME_CHARS] for cell in row] for row in head]
    header, expected = options.header, options.columns
    start = _start(head, expected, header)
    first, body = head[start], [row for row in head[start + 1 :] if count_filled(row)]
    if len(first) > MAX_COLUMNS:
        raise InputError(f"{source} has more than {MAX_COLUMNS:,} columns. Put items in rows.")
    is_fenced = any(row[0].startswith(FENCE) for row in head[:start] if row)
    notes = []
    if above := sum(1 for row in head[:start] if count_filled(row)):
        notes.append(f"{source}: skipped a title of {counted(above, 'line')} above the table.")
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
    below = [row for row in whole[start + 1 :] if count_filled(row)]
    rules = bool(body) and is_rule(body[0])
    extra_rows = below[rules : rules + _count_extra_rows(first, body[rules:])]
    if count := len(extra_rows):
        notes.append(f"{source}: the {count} row(s) below the names are part of the header.")
    return Header(
        cells.unique_names(names), whole[start], start + 1, tuple(notes), is_fenced, extra_rows
    )


def _are_generated(expected: frozenset[str]) -> bool:
    """Whether the job's columns are those of a table without a header."""
    return bool(expected) and all(re.fullmatch(r"column\d+", n) for n in expected)


def _names_expected(row: Sequence[str], expected: frozenset[str]) -> bool:
    names = {cells.name_key(cell) for cell in row} & expected
    # A name such as "0" or "2024" may as well be a value.
    return bool(names) and (not all(map(_is_value, names)) or 1 < len(names) == len(expected))


def _is_names(row: Sequence[str]) -> bool:
    return not any(map(_is_value, row))


def _start(head: Grid, expected: frozenset[str], header: bool | None) -> int:
    """The first row of the table. A row is passed over only if a row of names follows it."""
    rows = [i for i, row in enumerate(head) if count_filled(row)]
    if header is False:
        return rows[len(rows) > 1 and head[rows[0]][0].startswith(FENCE)]
    usual = Counter(len(head[i]) for i in reversed(rows)).most_common(1)[0][0]
    width = max(count_filled(head[i]) for i in rows if len(head[i]) == usual)
    for position, i in enumerate(rows[:_MAX_TITLE_ROWS]):
        row, count = head[i], count_filled(head[i])
        if _names_expected(row, expected) and 2 * count >= width:
            return i
        # A table written with its index has no name in the first cell.
        is_full = count >= width - (not row[0].strip()) or count > max(2, width // 2)
        if not is_full or (count == 1 and row[0].startswith(("# ", FENCE))):
            continue
        below = [head[j] for j in rows[position + 1 :]]
        # In a narrow table a half-empty row looks like a title, so the names must be evident.
        is_clear = width > 2 or len(head[rows[0]]) < len(row) or _has_evidence(row, below)
        if position and below and (header or (_is_names(row) and is_clear)):
            return i
        break
    return _after_details(head, rows)


def _after_details(head: Grid, rows: Sequence[int]) -> int:
    """A title may be as wide as a table of one or two columns, but an empty row ends it."""
    first = head[rows[0]]
    i = next((i for before, i in pairwise(rows[:_MAX_TITLE_ROWS]) if i > before + 1), None)
    if i is None or any(count_filled(row) > 2 for row in head[:i]):
        return rows[0]
    is_title = not _is_names(first) or any(":" in c or len(c.split()) > 1 for c in first)
    above = [row for row in head[rows[0] + 1 : i] if count_filled(row)]
    is_table = len(above) > 2 and _has_evidence(first, above)
    below = list(filter(count_filled, head[i + 1 :]))
    is_names = _is_names(head[i]) and _has_evidence(head[i], below)
    return i if is_title and is_names and not is_table and list(head[i]) != list(first) else rows[0]


def _is_sentence(cell: str) -> bool:
    return len(cell.split()) >= _SENTENCE_WORDS or (" " in cell and cell.endswith((".", "?", "!")))


def _has_evidence(row: Sequence[str], body: Grid) -> bool:
    """Whether the row has a word above a column of numbers, dates, vectors or sentences."""
    heads_sentences = False
    for column, cell in enumerate(row[:_SAMPLED_COLUMNS]):
        if numbers.is_missing(cell) or _is_value(cell):
            continue
        seen = [other[column] for other in body[:_SAMPLED_ROWS] if column < len(other)]
        seen = [other for other in seen if not numbers.is_missing(other)]
        if 2 * sum(map(_is_value, seen)) > len(seen):
            return True
        is_word = cell.strip().replace("_", "").isalnum()
        heads_sentences |= is_word and 2 * sum(map(_is_sentence, seen)) > len(seen)
    return heads_sentences and _is_names(row)


def _is_header(first: Sequence[str], body: Grid, source: str) -> bool:
    if _has_evidence(first, body):
        return True
    values = [cell.strip() for cell in first if _is_value(cell)]
    if values:
        verdict = _are_numbers_names(first, values, body)
    else:
        others = [row for row in body if list(row) != list(first)]
        recurs = any(a.strip() and a == b for it in others for a, b in zip(first, it, strict=False))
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
    columns = [i for i, cell in enumerate(first) if _is_value(cell)]
    below = [row[i].strip() for row in body for i in columns[:_SAMPLED_COLUMNS] if i < len(row)]
    if not body:
        return False
    if not any(map(_is_value, below)):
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


def _count_extra_rows(names: Sequence[str], rows: Grid) -> int:
    """How many of the first rows below the names belong to the header. None of them is empty."""
    top = list(takewhile(lambda row: not any(map(_is_value, row)), rows[:-1][:_MAX_EXTRA_ROWS]))
    if not top:
        return 0
    # Exports that were joined into one file repeat the whole header.
    body = [row for row in rows[len(top) :] if row not in top and row != names]
    marked = max((i for i, row in enumerate(top, 1) if _has_marker(row, body)), default=0)
    return marked or len(list(takewhile(lambda row: _describes_columns(row, names, body), top)))


def _column(body: Grid, position: int) -> list[str]:
    found = (row[position].strip() for row in body if position < len(row))
    return [cell for cell in found if not numbers.is_missing(cell)]


def _has_marker(row: Sequence[str], body: Grid) -> bool:
    return any(
        _QUESTIONNAIRE.fullmatch(it) and it not in _column(body, i) for i, it in enumerate(row)
    )


def _describes_columns(row: Sequence[str], names: Sequence[str], body: Grid) -> bool:
    """Whether no cell fits its column, and two things show that the row describes the columns.

    One is not enough: a real row may have a word in a column of numbers. Beside a sentence it may
    have several, such as "not rated" and "no order", so those count as one.
    """
    signs: set[object] = set()
    words: set[str] = set()  # "pending" in two columns is one sign
    questions, has_text, has_sentence, has_phrase = 0, False, False, False
    written = map(str.strip, row[:_SAMPLED_COLUMNS])
    for position, (cell, name) in enumerate(zip(written, names, strict=False)):
        if numbers.is_missing(cell):
            continue
        column = _column(body, position)
        if cell in column:
            return False
        seen = column[:_SAMPLED_ROWS]
        is_typed = _are_most(_is_value, seen)
        if not is_typed and _are_most(_CODE.fullmatch, seen):
            if _CODE.fullmatch(cell):
                return False
            is_typed = " " in cell  # A word alone may be one more id or file name.
        is_long = len(cell.split()) >= _CAPTION_WORDS
        if is_typed and (is_long or _letters(cell).startswith(_letters(name))):
            signs.add(cell.casefold())
        elif is_typed:
            words.add(cell.casefold())
        if _letters(cell) == _letters(name):
            signs.add(("repeats the name", position))
        elif _CAPTION.fullmatch(cell) and column and not any(map(_CAPTION.fullmatch, column)):
            questions += 1  # or a unit in brackets
            has_phrase |= is_typed
        has_phrase |= is_typed and is_long
        has_sentence |= is_long and not is_typed
        has_text |= not is_typed
    signs.update(list(words)[: 1 if has_sentence else None])
    # A real text may well be a question, so a single one counts only beside a caption.
    return len(signs) + (questions if questions > 1 or has_phrase else 0) + (not has_text) >= 2


def _are_most(test: Callable[[str], object], seen: Sequence[str]) -> bool:
    strays = islice(filterfalse(test, seen), int(_STRAY_SHARE * len(seen)), None)
    return bool(seen) and next(strays, None) is None


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", cells.name_key(name)) or name
