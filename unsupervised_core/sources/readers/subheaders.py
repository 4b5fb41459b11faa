"""Finds further header rows below the names: a survey's questions and their codes, or units."""

import re
from collections.abc import Callable, Sequence
from itertools import filterfalse, islice, takewhile

from unsupervised_core.sources.columns import cells, dates, numbers

REASON = "the row is part of the header"
_MOST = 3
_SENTENCE_WORDS = 3
_BODY_ROWS, _COLUMNS = 12, 200  # looked at
_STRAY_SHARE = 0.2  # of the cells in a column of numbers or codes, which may be words
_MARKER = re.compile(r'\{"ImportId":.*|(Open-Ended )?Response')  # Qualtrics and SurveyMonkey
_CAPTION = re.compile(r"[(\[].*[)\]]|.*[?:]")
_CODE = re.compile(r"\S*\d\S*")

Grid = Sequence[Sequence[str]]


def is_value(cell: str) -> bool:
    """Whether a cell holds a number, a date or a vector, which a name seldom does."""
    cell = cell.strip()
    number = numbers.written(cell)
    if number and not (number.unit.isalpha() and " " not in cell):  # "1st" and "3d" are names
        return True
    return bool(dates.readings(cell) or re.match(r"\[\s*-?[\d.]", cell))


def count(names: Sequence[str], rows: Grid) -> int:
    """How many of the first rows below the names belong to the header. None of them is empty."""
    top = list(takewhile(lambda row: not any(map(is_value, row)), rows[:-1][:_MOST]))
    if not top:
        return 0
    # Exports that were joined into one file repeat the whole header.
    body = [row for row in rows[len(top) :] if row not in top and row != names]
    marked = max((i for i, row in enumerate(top, 1) if _has_marker(row, body)), default=0)
    return marked or len(list(takewhile(lambda row: _is_header(row, names, body), top)))


def _column(body: Grid, position: int) -> list[str]:
    found = (row[position].strip() for row in body if position < len(row))
    return [cell for cell in found if not numbers.is_gap(cell)]


def _has_marker(row: Sequence[str], body: Grid) -> bool:
    return any(_MARKER.fullmatch(it) and it not in _column(body, i) for i, it in enumerate(row))


def _is_header(row: Sequence[str], names: Sequence[str], body: Grid) -> bool:
    """Whether no cell fits its column, and two things show that the row describes the columns.

    One is not enough: a real row may have a word in a column of numbers. Beside a sentence it may
    have several, such as "not rated" and "no order", so those count as one.
    """
    signs: set[object] = set()
    words: set[str] = set()  # "pending" in two columns is one sign
    questions, has_text, has_sentence, has_phrase = 0, False, False, False
    for position, (cell, name) in enumerate(
        zip(map(str.strip, row[:_COLUMNS]), names, strict=False)
    ):
        if numbers.is_gap(cell):
            continue
        column = _column(body, position)
        if cell in column:
            return False
        seen = column[:_BODY_ROWS]
        is_typed = _are_most(is_value, seen)
        if not is_typed and _are_most(_CODE.fullmatch, seen):
            if _CODE.fullmatch(cell):
                return False
            is_typed = " " in cell  # A word alone may be one more id or file name.
        is_long = len(cell.split()) >= _SENTENCE_WORDS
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
