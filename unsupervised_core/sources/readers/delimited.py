"""Reads CSV, TSV and plain lines. Every cell stays text, so no late row can change a type.

The dialect is the one under which most of the first rows have the same number of cells. The lines
of a .txt file are one column `text`, unless they are tab-separated or hold only numbers. A blank
line is no row. Any other line that is no data becomes a reject, with a reason from `_chunks`.
Arrow's and DuckDB's readers are not used, since a stray quote must spoil only its own line, and
each reject needs its row number.
"""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from unsupervised_core.errors import InputError
from unsupervised_core.limits import MAX_COLUMNS, MAX_RECORD_LINES
from unsupervised_core.sizes import SIZES
from unsupervised_core.sources.columns.arrow import CHUNK_BYTES
from unsupervised_core.sources.files.opening import WHOLE, FileRange, InputFile
from unsupervised_core.sources.files.text import can_split, lines_of, open_text, split_lines
from unsupervised_core.sources.protocol import BrokenRow, ReadOptions, RowBatch, UnterminatedRow
from unsupervised_core.sources.readers import headers

# On a tie the earlier one wins: a comma is the likeliest to be part of a value.
_SEPARATORS = ("\t", ";", "|", ",")
_NAMED_SEPARATORS: dict[str | None, str] = {"tab": "\t", "\\t": "\t", "space": " "}
_SEPARATOR_HINT = re.compile(r'sep=[^"\r\n]\s*', re.IGNORECASE)  # Excel's own first line
_ONE_COLUMN = "\x1f"
_ONLY_NUMBERS = re.compile(r"(?:[-+.,;\d\s]|(?<=\d)[eE]|nan)*+")
_QUOTED = re.compile(r'"[^"]*+(?:""[^"]*+)*+"?')
_HEAD_CHARS = 1 << 20
_HEAD_LINES = 20  # even past that size, while their lines are of a sane length
_LINE_CHARS = 200  # take as long to split as one more line does
_CHUNK_CELLS = 1_000_000  # Python holds about 60 bytes for each


@dataclass(frozen=True)
class Dialect:
    """How a file separates and quotes its cells."""

    separator: str
    padded: bool = False  # a space follows each separator
    escape: str | None = None
    quoted: bool = True

    def is_blank(self, record: list[str]) -> bool:
        """Whether a record is no data row. In a lone column, "" is how an empty cell is written."""
        return not "".join(record).strip() and (record != [""] or self.separator != _ONE_COLUMN)

    def reader(self, lines: Iterable[str], *, strict: bool = True) -> Any:
        return csv.reader(
            lines,
            delimiter=self.separator,
            skipinitialspace=self.padded,
            escapechar=self.escape,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            strict=strict,
        )


class _Unclosed(list[str]):
    """The cells of a line whose quote does not close."""


def _records(
    lines: Iterator[str], dialect: Dialect, unterminated: list[list[str]] | None = None
) -> Iterator[list[str]]:
    """Split lines into records. A stray quote spoils its own line and swallows no other.

    A last record that lacks its closing quote or its line end is also added to `unterminated`.
    """
    csv.field_size_limit(SIZES.max_line_chars)
    again: deque[str] = deque()
    taken: list[str] = []
    record: list[str] = []
    count = reread = 0
    last = "\n"

    def feed() -> Iterator[str]:
        nonlocal last
        size = 0
        while line := again.popleft() if again else next(lines, ""):
            last = line
            size = size + len(line) if taken else len(line)
            taken.append(line)
            if size > MAX_COLUMNS and _is_oversized(taken, size, dialect):
                raise csv.Error
            yield line
        if taken and unterminated == []:
            unterminated.append(_Unclosed(next(dialect.reader(taken, strict=False))))

    while True:
        try:
            for record in dialect.reader(feed()):
                taken.clear()
                count += 1
                yield record
        except csv.Error:
            line, *rest = taken
            taken.clear()
            again.extendleft(reversed(rest))
            reread += len(rest) + sum(map(len, rest)) // _LINE_CHARS
            if reread > SIZES.max_reread_lines + count * 10:
                raise OSError("its quotes do not pair up") from None
            # Quotes that pair up are text, as in: "Hello" she said. TSV often quotes nothing.
            record = line.rstrip("\r\n").split(dialect.separator, MAX_COLUMNS)
            is_text = line.count('"') % 2 == 0 or dialect.separator == "\t"
            yield record if is_text else _Unclosed(record)
        else:
            if unterminated is not None and not last.endswith(("\n", "\r")):
                unterminated.append(record)
            return


def _is_oversized(lines: list[str], size: int, dialect: Dialect) -> bool:
    """Whether the record that starts with these lines would take far more memory than they do."""
    if len(lines) > 1:
        return size > SIZES.max_line_chars or len(lines) > MAX_RECORD_LINES
    bare = _QUOTED.sub("", lines[0]) if dialect.quoted else lines[0]
    return bare.count(dialect.separator) >= MAX_COLUMNS


def _sniff(file: InputFile, options: ReadOptions) -> tuple[Dialect, headers.Header] | None:
    """Find a file's dialect and header. None if it has no rows."""
    lines: list[str] = []
    with open_text(file, WHOLE, options.encoding) as text:
        size = 0
        for line in lines_of(text, file):
            lines.append(line)
            size += len(line)
            enough = _HEAD_CHARS if len(lines) > _HEAD_LINES else SIZES.max_line_chars
            if len(lines) >= _HEAD_LINES * headers.HEAD_ROWS or size > enough:
                break
    if lines and lines[0].count("\0") > len(lines[0]) // 4:
        raise UnicodeError  # UTF-16 without its mark is valid UTF-8
    separator = _NAMED_SEPARATORS.get(options.separator, options.separator)
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise InputError('--separator takes one character, or the word "tab" or "space".')
    if lines and _SEPARATOR_HINT.fullmatch(lines[0]):
        separator, lines[0] = separator or lines[0][4], "\n"
    dialect = _dialect(lines, file, options, separator)
    head = list(islice(_records(iter(lines), dialect), headers.HEAD_ROWS))
    if not any(map(headers.count_filled, head)):
        if len(head) < headers.HEAD_ROWS:
            return None
        raise InputError(f"{file.source} starts with {len(head)} empty lines. Remove them.")
    if file.format == "document" and dialect.separator == _ONE_COLUMN and not options.header:
        return replace(dialect, quoted=False), headers.Header(["text"], None, 0)
    return dialect, headers.find(head, file.source, options)


def read(file: InputFile, part: FileRange, options: ReadOptions) -> Iterator[RowBatch]:
    if not (found := _sniff(file, options)):
        return
    dialect, header = found
    with open_text(file, part, options.encoding) as text:
        unterminated: list[list[str]] = []
        rows = _records(lines_of(text, file), dialect, unterminated)
        data = islice(rows, 0 if part.start else header.skip, None)
        for chunk in _chunks(data, part, dialect, header):
            last = max([*chunk.numbers[-1:].tolist(), *(it.row for it in chunk.broken)], default=-1)
            filled = filter(headers.count_filled, unterminated)
            yield replace(chunk, endings=[_unterminated(it, header.names, last) for it in filled])


def split(file: InputFile, options: ReadOptions, target_bytes: int) -> Iterable[FileRange]:
    if not can_split(file, options) or not (found := _sniff(file, options)):
        return ()
    dialect, header = found
    if dialect.escape or not dialect.separator.isascii():
        return ()

    def is_blank(line: str) -> bool:
        return dialect.is_blank(next(_records(io.StringIO(line, ""), dialect)))

    separator = dialect.separator if dialect.quoted else None
    return split_lines(file, target_bytes, is_blank, separator, header.skip)


def _unterminated(record: list[str], names: Sequence[str], row: int) -> UnterminatedRow:
    # A copy that was cut short may have been given its full size in advance.
    written = [*record[:-1], record[-1].rstrip("\0")]
    is_broken = isinstance(record, _Unclosed) or len(record) < len(names)
    return UnterminatedRow(tuple(zip(names, written, strict=False)), is_broken, row)


def _dialect(
    lines: Sequence[str], file: InputFile, options: ReadOptions, separator: str | None
) -> Dialect:
    """The dialect under which the most rows have the same number of cells."""
    separators: Sequence[str] = _SEPARATORS
    if separator:
        separators = [separator]
    elif file.format == "document":
        is_matrix = all(map(_ONLY_NUMBERS.fullmatch, lines[: headers.HEAD_ROWS]))  # numpy.savetxt
        is_table = is_matrix if options.text_is_table is None else options.text_is_table
        separators = (*_SEPARATORS, " ") if is_table else ("\t",)
    text = "".join(lines)
    escapes = (None, "\\") if '\\"' in text else (None,)
    best, best_share = Dialect(separator or _ONE_COLUMN), 0.0
    for candidate in (s for s in separators if s in text):
        first = next(line for line in lines if candidate in line).rstrip()
        padded = candidate == " " or first.count(candidate) == first.count(candidate + " ")
        for escape in escapes:
            dialect = Dialect(candidate, padded, escape)
            if (share := _regularity(lines, dialect)) > best_share:
                best, best_share = dialect, share
    return best


def _regularity(lines: Sequence[str], dialect: Dialect) -> float:
    head = islice(_records(iter(lines), dialect), headers.HEAD_ROWS)
    rows = [row for row in head if headers.count_filled(row)]
    widths = [0 if isinstance(row, _Unclosed) else len(row) for row in rows]
    wide = Counter(width for width in widths if width > 1)
    if not wide:
        return 0
    width, count = wide.most_common(1)[0]
    if widths[0] > 1:
        return count / len(rows) if 2 * wide.total() >= len(rows) else 0
    # A first line of one cell is a title, or the header of one column whose values have commas.
    start = widths.index(width)
    names = rows[start]
    is_regular = count > 1 and count >= 0.75 * (len(rows) - start) and count >= start / 4
    is_names = all(len(it.split(maxsplit=4)) <= 4 and not it.strip()[:1].isdigit() for it in names)
    is_word = len(rows[0][0].split(maxsplit=1)) == 1
    is_prose = is_word and dialect.padded and dialect.separator == ","
    return count / len(rows) if is_regular and is_names and not is_prose else 0


def _chunks(
    rows: Iterator[list[str]], part: FileRange, dialect: Dialect, header: headers.Header
) -> Iterator[RowBatch]:
    width = len(header.names)
    most = max(1, min(SIZES.batch_rows, _CHUNK_CELLS // width))
    good: list[str] = []  # the cells of all rows in one list, which spares the garbage collector
    numbers: list[int] = []
    broken: list[BrokenRow] = []
    number, size, is_over = part.first_row, 0, False

    def chunk() -> RowBatch:
        flat = pa.array(good, pa.string())
        starts = np.arange(len(numbers)) * width
        table = pa.table([flat.take(starts + i) for i in range(width)], names=header.names)
        return RowBatch(table, np.array(numbers, np.int64), broken, header.notes, dialect.separator)

    for row in rows:
        text = "".join(row)
        if (not text or text.isspace()) and dialect.is_blank(row):
            continue
        if len(numbers) + len(broken) >= most or size >= CHUNK_BYTES:
            yield chunk()
            good, numbers, broken, size = [], [], [], 0
        if is_over := is_over or (header.is_fenced and text.strip() == headers.FENCE):
            broken.append(BrokenRow(number, "the line is past the table's Markdown fence", text))
        elif isinstance(row, _Unclosed):
            broken.append(BrokenRow(number, "a quote on this line is never closed", text))
        elif row == header.written and width > 1:
            broken.append(BrokenRow(number, "the line repeats the header", text))
        elif row in header.extra_rows:
            broken.append(BrokenRow(number, headers.EXTRA_HEADER_ROW, text))
        elif not number and headers.is_rule(row):
            broken.append(BrokenRow(number, "the line holds only dashes", text))
        elif len(row) == width or (len(row) > width and not headers.count_filled(row[width:])):
            good += row if len(row) == width else row[:width]
            numbers.append(number)
        else:
            cells = len(row) if len(row) <= MAX_COLUMNS else f"over {MAX_COLUMNS:,}"
            broken.append(BrokenRow(number, f"the line has {cells} cell(s), not {width}", text))
        number += 1
        size += len(text)
    if part.stop is None and numbers[-1:] == [number - 1] and headers.is_total(good[-width:]):
        broken.append(BrokenRow(numbers.pop(), "the line holds totals", "".join(good[-width:])))
        del good[-width:]
    yield chunk()
