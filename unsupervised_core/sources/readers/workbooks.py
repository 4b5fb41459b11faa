"""Reads one sheet of an Excel or OpenDocument workbook, with calamine."""

import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from functools import partial
from itertools import chain, islice, pairwise
from typing import IO, Any

import numpy as np
import python_calamine as calamine

from unsupervised_core.errors import InputError
from unsupervised_core.limits import MAX_WORKBOOK_BYTES, MAX_WORKBOOK_CELLS
from unsupervised_core.sources.columns import cells
from unsupervised_core.sources.files import opening
from unsupervised_core.sources.files.opening import FileRange, InputFile
from unsupervised_core.sources.protocol import BrokenRow, ReadOptions, RowBatch
from unsupervised_core.sources.readers import headers

_CHUNK_CELLS = 100_000
# A sheet of notes beside the data is this much smaller, or is a single column.
_NOTES_SHARE = 0.1
_NOTES_NAME = re.compile(r"read ?me|about|instructions", re.IGNORECASE)

# What `_check_size` looks for in a workbook's XML.
_SHEET = re.compile(r"xl/worksheets/[^/]*\.xml")
_TEXTS = "xl/sharedStrings.xml"
_FILLED_CELL = re.compile(rb'[<:]c\b[^<>]{0,99}? r="([A-Z]{1,3})(\d{1,9})"[^<>/]{0,99}><(?!/)')
_TEXT_CELL = re.compile(rb' t="s"[^<>]{0,99}><(?:\w{1,9}:)?v>(\d{1,9})<')
_TEXT_START = re.compile(rb"<(?:\w{1,9}:)?si[ />]")
_ODS = "content.xml"
_ODS_TAG = re.compile(rb"<table:(table|table-row|(?:covered-)?table-cell)(?=[\s/>])([^<>]{0,999})>")
_ODS_REPEATS = re.compile(rb'-repeated="(\d{1,18})"')
_LONGEST_MATCH = 1100


def read(file: InputFile, part: FileRange, options: ReadOptions) -> Iterator[RowBatch]:
    with opening.open_seekable(file) as stream:
        _check_size(stream, file)
        try:
            book = calamine.load_workbook(stream)
            sheet, notes = _choose_sheet(book, file, options)
        except calamine.CalamineError as error:
            raise OSError(str(error)) from error
    if sheet is None:
        return
    rows = _filled_rows(sheet)
    head = list(islice(rows, headers.HEAD_ROWS))
    if not any(value is not None for row in head for value in row):
        return
    header = headers.find([_texts(row) for row in head], file.source, options)
    data = (row for row in chain(head[header.skip :], rows) if any(v is not None for v in row))
    size, notes = max(1, _CHUNK_CELLS // len(header.names)), [*notes, *header.notes]
    chunks = chain([list(islice(data, size))], iter(lambda: list(islice(data, size)), []), [[]])
    for number, (chunk, following) in enumerate(pairwise(chunks)):
        batch = _rows(chunk, number * size, header, options.label_column, is_last=not following)
        yield replace(batch, notes=notes)


def _load(book: Any, name: str) -> Any:
    try:
        return book.get_sheet_by_name(name, load_merged_cells=True)
    except calamine.MergedCellsNotSupported:  # in .ods and .xlsb
        return book.get_sheet_by_name(name, load_merged_cells=False)


def _filled_rows(sheet: Any) -> Iterator[list[Any]]:
    """The rows from the first with a value. A cell merged downwards counts for each of its rows."""
    (top, left), (bottom, right) = sheet.start, sheet.end
    merged: dict[int, list[tuple[int, int]]] = {}
    with suppress(calamine.MergedCellsNotSupported):
        for (first, column), (last, end) in sheet.merged_cell_ranges or ():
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


def _choose_sheet(book: Any, file: InputFile, options: ReadOptions) -> tuple[Any, list[str]]:
    """The sheet that the job names, or else the only one that holds a table."""
    load = partial(_load, book)
    entries = [it for it in book.sheets_metadata if it.typ == calamine.SheetTypeEnum.WorkSheet]
    if options.sheet is not None:
        names = {cells.name_key(entry.name): entry.name for entry in entries}
        if cells.name_key(options.sheet) not in names:
            raise InputError(
                f"{file.source} has no sheet {cells.quoted(options.sheet)}. "
                f"Choose among {cells.listed(list(names.values()))} with --sheet."
            )
        sheet = load(names[cells.name_key(options.sheet)])
        return (sheet if sheet.start else None), []
    shown = [it.name for it in entries if it.visible == calamine.SheetVisibleEnum.Visible]
    sheets = [sheet for sheet in map(load, shown) if sheet.start]
    if len(sheets) <= 1:
        return next(iter(sheets), None), []

    def has_expected(sheet: Any) -> bool:
        top = islice(sheet.iter_rows(), headers.HEAD_ROWS)
        return any(options.columns <= set(map(cells.name_key, _texts(row))) for row in top)

    tables = (options.columns and list(filter(has_expected, sheets))) or sheets
    tables = [sheet for sheet in tables if not _NOTES_NAME.fullmatch(sheet.name)] or tables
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
    note = f"{file.source}: reading the sheet {cells.quoted(largest.name)}, not {others}."
    return largest, [note]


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
    chunk: list[list[Any]], first: int, header: headers.Header, label: str | None, is_last: bool
) -> RowBatch:
    numbers, broken = np.arange(first, first + len(chunk)), []
    if not first and chunk and headers.is_rule(top := _texts(chunk[0])):
        broken.append(BrokenRow(0, "the row holds only dashes", "".join(top)))
        chunk, numbers = chunk[1:], numbers[1:]
    while not first and chunk and (top := _texts(chunk[0])) in header.extra_rows:
        broken.append(BrokenRow(int(numbers[0]), headers.EXTRA_HEADER_ROW, "".join(top)))
        chunk, numbers = chunk[1:], numbers[1:]
    if is_last and chunk and headers.is_total(last := _texts(chunk[-1])):
        broken.append(BrokenRow(int(numbers[-1]), "the row holds totals", "".join(last)))
        chunk, numbers = chunk[:-1], numbers[:-1]
    columns = [[row[i] for row in chunk] for i in range(len(header.names))]
    table = cells.table_of(map(_with_times, columns), header.names, label)
    return RowBatch(table, numbers, broken)


def _with_times(column: list[Any]) -> list[Any]:
    """Midnight comes as a bare date, also in a column of times."""
    if datetime not in map(type, column):
        return column
    return [datetime.combine(v, time()) if type(v) is date else v for v in column]


def _check_size(stream: IO[bytes], file: InputFile) -> None:
    """Calamine holds a workbook whole, and aborts the process if it cannot."""
    if zipfile.is_zipfile(stream):
        with opening.open_zip(stream) as archive:
            opening.check_expansion(file, size := opening.unpacked_size(archive))
            _check_bytes(size, file)
            sheets = list(filter(_SHEET.fullmatch, archive.namelist()))
            count = _check_cells(archive, sheets, file)
            if _ODS in archive.namelist():
                _check_ods_cells(archive, file)
            lengths = _text_lengths(archive)
            # Each cell gets a copy of its text, which the file stores once.
            if count * max(lengths, default=0) > MAX_WORKBOOK_BYTES:
                found = (it for name in sheets for _, it in _matches(_TEXT_CELL, archive, name))
                uses = Counter(int(it[1]) for it in found)
                _check_bytes(sum(length * uses[i] for i, length in enumerate(lengths)), file)
    stream.seek(0)


def _check_bytes(size: int, file: InputFile) -> None:
    if size > MAX_WORKBOOK_BYTES:
        raise InputError(
            f"{file.source} unpacks to more than {MAX_WORKBOOK_BYTES >> 20:,} MiB. "
            "Save the sheet as CSV."
        )


def _check_cells(archive: zipfile.ZipFile, sheets: list[str], file: InputFile) -> int:
    """Each sheet is held as one rectangle, up to the last column and row that have a value."""
    count = 0
    for name in sheets:
        columns, rows = {b""}, 0
        for _, match in _matches(_FILLED_CELL, archive, name):
            columns.add(match[1])
            rows = max(rows, int(match[2]))
        letters = max(columns, key=lambda letters: (len(letters), letters)).decode()
        count += rows * sum((ord(c) - ord("A") + 1) * 26**i for i, c in enumerate(letters[::-1]))
        if count > MAX_WORKBOOK_CELLS:
            raise _too_many_cells(file, f"{letters}{rows}")
    return count


def _check_ods_cells(archive: zipfile.ZipFile, file: InputFile) -> None:
    """OpenDocument writes a run of equal rows or cells once, with a count."""
    before = row = column = height = width = 0
    for _, tag in _matches(_ODS_TAG, archive, _ODS):
        count = int(repeats[1]) if (repeats := _ODS_REPEATS.search(tag[2])) else 1
        if tag[1] == b"table":
            before, row, height, width = before + height * width, 0, 0, 0
        elif tag[1] == b"table-row":
            row, column = row + count, 0
        else:
            column += count
            if b"value" in tag[2]:
                height, width = row, max(width, column)
        if before + height * width > MAX_WORKBOOK_CELLS:
            raise _too_many_cells(file, f"row {height:,} and column {width:,}")


def _too_many_cells(file: InputFile, corner: str) -> InputError:
    return InputError(
        f"A sheet of {file.source} reaches to {corner}, which makes more than "
        f"{MAX_WORKBOOK_CELLS:,} cells. Delete any stray cells, or save it as CSV."
    )


def _text_lengths(archive: zipfile.ZipFile) -> list[int]:
    if _TEXTS not in archive.namelist():
        return []
    starts = [start for start, _ in _matches(_TEXT_START, archive, _TEXTS)]
    return [b - a for a, b in pairwise([*starts, archive.getinfo(_TEXTS).file_size])]


def _matches(
    pattern: re.Pattern[bytes], archive: zipfile.ZipFile, name: str
) -> Iterator[tuple[int, re.Match[bytes]]]:
    """Each match in a member, once, and where it starts."""
    offset, tail = 0, b""
    with opening.open_member(archive, name) as member:
        while block := member.read(1 << 20):
            for match in pattern.finditer(text := tail + block):
                if match.end() > len(tail):
                    yield offset + match.start(), match
            tail = text[-_LONGEST_MATCH:]
            offset += len(text) - len(tail)
