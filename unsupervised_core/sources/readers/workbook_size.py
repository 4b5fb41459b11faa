"""Measures a workbook first: its reader holds it whole, and aborts the process if it cannot."""

import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import IO

from unsupervised_core.errors import InputError
from unsupervised_core.limits import MAX_WORKBOOK_BYTES, MAX_WORKBOOK_CELLS
from unsupervised_core.sources import packing
from unsupervised_core.sources.records import InputFile

_SHEET = re.compile(r"xl/worksheets/[^/]*\.xml")
_TEXTS = "xl/sharedStrings.xml"
_FILLED_CELL = re.compile(rb'[<:]c\b[^<>]{0,99}? r="([A-Z]{1,3})(\d{1,9})"[^<>/]{0,99}><(?!/)')
_TEXT_CELL = re.compile(rb' t="s"[^<>]{0,99}><(?:\w{1,9}:)?v>(\d{1,9})<')
_TEXT_START = re.compile(rb"<(?:\w{1,9}:)?si[ />]")
_ODS = "content.xml"
_ODS_TAG = re.compile(rb"<table:(table|table-row|(?:covered-)?table-cell)(?=[\s/>])([^<>]{0,999})>")
_ODS_REPEATS = re.compile(rb'-repeated="(\d{1,18})"')
_LONGEST_MATCH = 1100


def check(stream: IO[bytes], file: InputFile) -> None:
    if zipfile.is_zipfile(stream):
        with packing.open_zip(stream) as archive:
            packing.check_expansion(file, size := packing.unpacked_size(archive))
            _check_bytes(size, file)
            sheets = list(filter(_SHEET.fullmatch, archive.namelist()))
            cells = _check_cells(archive, sheets, file)
            if _ODS in archive.namelist():
                _check_ods_cells(archive, file)
            lengths = _text_lengths(archive)
            # Each cell gets a copy of its text, which the file stores once.
            if cells * max(lengths, default=0) > MAX_WORKBOOK_BYTES:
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
    cells = 0
    for name in sheets:
        columns, rows = {b""}, 0
        for _, match in _matches(_FILLED_CELL, archive, name):
            columns.add(match[1])
            rows = max(rows, int(match[2]))
        letters = max(columns, key=lambda letters: (len(letters), letters)).decode()
        cells += rows * sum((ord(c) - ord("A") + 1) * 26**i for i, c in enumerate(letters[::-1]))
        if cells > MAX_WORKBOOK_CELLS:
            raise _too_many_cells(file, f"{letters}{rows}")
    return cells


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
    with packing.open_member(archive, name) as member:
        while block := member.read(1 << 20):
            for match in pattern.finditer(text := tail + block):
                if match.end() > len(tail):
                    yield offset + match.start(), match
            tail = text[-_LONGEST_MATCH:]
            offset += len(text) - len(tail)
