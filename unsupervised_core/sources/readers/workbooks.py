"""Reads one sheet of a workbook."""

import re
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from unsupervised_core.errors import InputError
from unsupervised_core.job import Job
from unsupervised_core.sources import packing
from unsupervised_core.sources.columns import cells
from unsupervised_core.sources.readers import headers, subheaders, workbook_size
from unsupervised_core.sources.records import Broken, Expected, InputFile, Part, Rows

_CHUNK_CELLS = 100_000
# A sheet of notes beside the data is this much smaller, or is a single column.
_NOTES_SHARE = 0.1
_ABOUT = re.compile(r"read ?me|about|instructions", re.IGNORECASE)


def scan(part: Part, job: Job, expected: Expected) -> Iterator[Rows]:
    import python_calamine

    file = part.file
    with packing.open_seekable(file) as stream:
        workbook_size.check(stream, file)
        try:
            book = python_calamine.load_workbook(stream)
            sheet, notes = _choose(book, file, job, expected)
        except python_calamine.CalamineError as error:
            raise OSError(str(error)) from error
    if sheet is None:
        return
    rows = _filled_rows(sheet)
    head = list(islice(rows, headers.HEAD_ROWS))
    if not any(value is not None for row in head for value in row):
        return
    header = headers.find([_texts(row) for row in head], file.source, job.header, expected)
    data = (row for row in chain(head[header.skip :], rows) if any(v is not None for v in row))
    size, first = max(1, _CHUNK_CELLS // len(header.names)), 0
    chunk = list(islice(data, size))
    while True:
        following = list(islice(data, size))
        yield _rows(chunk, first, header, (*notes, *header.notes), expected, is_last=not following)
        if not following:
            return
        first, chunk = first + len(chunk), following


def _load(book: Any, name: str) -> Any:
    from python_calamine import MergedCellsNotSupported

    try:
        return book.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:  # in .ods and .xlsb
        return book.get_sheet_by_name(name, load_merged_cells=False)


def _merged_ranges(sheet: Any) -> list[Any]:
    from python_calamine import MergedCellsNotSupported

    try:
        return sheet.merged_cell_ranges or []
    except MergedCellsNotSupported:
        return []


def _filled_rows(sheet: Any) -> Iterator[list[Any]]:
    """The rows from the first with a value. A cell merged downwards counts for each of its rows."""
    (top, left), (bottom, right) = sheet.start, sheet.end
    merged: dict[int, list[tuple[int, int]]] = {}
    for (first, column), (last, end) in _merged_ranges(sheet):
        if column == end and left <= column <= right:
            merged.setdefault(first, []).append((column - left, last))
    open_cells: dict[int, tuple[Any, int]] = {}
    # The iterator starts at the sheet's first row, and pads on the left or not.
    for number, cells_of_row in enumerate(islice(sheet.iter_rows(), top, bottom + 1), top):
        row = list(map(_plain, cells_of_row[left - right - 1 :]))
        for column, (value, last) in open_cells.items():
            if number <= last:
                row[column] = value
        open_cells.update((column, (row[column], last)) for column, last in merged.get(number, ()))
        yield row


def _choose(book: Any, file: InputFile, job: Job, expected: Expected) -> tuple[Any, list[str]]:
    """The sheet that the job names, or else the only one that holds a table."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    load = partial(_load, book)
    entries = [entry for entry in book.sheets_metadata if entry.typ == SheetTypeEnum.WorkSheet]
    if job.sheet is not None:
        names = {cells.name_key(entry.name): entry.name for entry in entries}
        if cells.name_key(job.sheet) not in names:
            raise InputError(
                f"{file.source} has no sheet {cells.quoted(job.sheet)}. "
                f"Choose among {cells.listed(list(names.values()))} with --sheet."
            )
        sheet = load(names[cells.name_key(job.sheet)])
        return (sheet if sheet.start else None), []
    shown = [entry.name for entry in entries if entry.visible == SheetVisibleEnum.Visible]
    sheets = [sheet for sheet in map(load, shown) if sheet.start]
    if len(sheets) <= 1:
        return next(iter(sheets), None), []

    def has_expected(sheet: Any) -> bool:
        top = islice(sheet.iter_rows(), headers.HEAD_ROWS)
        return any(expected.names <= set(map(cells.name_key, _texts(row))) for row in top)

    tables = (expected.names and list(filter(has_expected, sheets))) or sheets
    tables = [sheet for sheet in tables if not _ABOUT.fullmatch(sheet.name)] or tables
    largest = max(tables, key=lambda sheet: sheet.height * sheet.width)

    def is_notes(sheet: Any) -> bool:
        is_small = sheet.height * sheet.width < _NOTES_SHARE * largest.height * largest.width
        is_remark = sheet.width == 1 < largest.width or sheet.height <= 3 < largest.height
        return (is_small or is_remark) and sheet.width != largest.width

    tables = [sheet for sheet in tables if not is_notes(sheet)]
    if len(tables) > 1:
        raise InputError(
            f"{file.source} has tables on the sheets {cells.listed([s.name for s in tables])}. "
            "Choose with --sheet."
        )
    others = cells.listed([sheet.name for sheet in sheets if sheet is not largest])
    return largest, [
        f"{file.source}: reading the sheet {cells.quoted(largest.name)}, not {others}."
    ]


def _plain(value: Any) -> Any:
    """A workbook keeps every number as a float, and an empty cell as empty text."""
    if isinstance(value, str):
        return value if value.strip() else None
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return int(value)
    if isinstance(value, time):
        return value.isoformat()
    return value.total_seconds() if isinstance(value, timedelta) else value


def _texts(row: Sequence[Any]) -> list[str]:
    return [cells.cell_text(value) or "" for value in row]


def _rows(
    chunk: list[list[Any]],
    first: int,
    header: headers.Header,
    notes: Sequence[str],
    expected: Expected,
    is_last: bool,
) -> Rows:
    numbers, broken = np.arange(first, first + len(chunk)), []
    if not first and chunk and headers.is_rule(top := _texts(chunk[0])):
        broken.append(Broken(0, "the row holds only dashes", "".join(top)))
        chunk, numbers = chunk[1:], numbers[1:]
    while not first and chunk and (top := _texts(chunk[0])) in header.further:
        broken.append(Broken(int(numbers[0]), subheaders.REASON, "".join(top)))
        chunk, numbers = chunk[1:], numbers[1:]
    if is_last and chunk and headers.is_total(last := _texts(chunk[-1])):
        broken.append(Broken(int(numbers[-1]), "the row holds totals", "".join(last)))
        chunk, numbers = chunk[:-1], numbers[:-1]
    columns = [[row[i] for row in chunk] for i in range(len(header.names))]
    table = cells.table_of(map(_with_times, columns), header.names, expected.label)
    return Rows(table, numbers, broken, notes)


def _with_times(column: list[Any]) -> list[Any]:
    """Midnight comes as a bare date, also in a column of times."""
    if datetime not in map(type, column):
        return column
    return [datetime.combine(v, time()) if type(v) is date else v for v in column]
