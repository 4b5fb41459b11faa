"""Reads JSON Lines and JSON: each object is a row, and nested objects give dotted names.

A record is a line, an array's element, or a row of one object in a shape that APIs and pandas
write (see `_unwrapped`). Only such an object is held in memory whole. A line that is not valid JSON
is a reject, whereas an invalid array or object fails the run.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import IO, Any

import numpy as np
import pyarrow as pa

from unsupervised_core.errors import InputError
from unsupervised_core.limits import MAX_KEYS, MAX_NAME_CHARS, MAX_NESTING
from unsupervised_core.sizes import SIZES
from unsupervised_core.sources.columns import cells
from unsupervised_core.sources.columns.arrow import CHUNK_BYTES
from unsupervised_core.sources.files.opening import WHOLE, FileRange, InputFile
from unsupervised_core.sources.files.text import can_split, lines_of, open_text, split_lines
from unsupervised_core.sources.protocol import BrokenRow, ReadOptions, RowBatch, UnterminatedRow

# An object with more lists of floats than this holds a vector for each key, and not columns.
_MOST_LISTED_COLUMNS = 50
_CHUNK_CELLS = 2_000_000
_BETWEEN = re.compile(r"[\s,]*")
_NOT_JSON = object()
_DECODER = json.JSONDecoder(strict=False)
_VERBATIM = json.JSONDecoder(strict=False, parse_float=str, parse_constant=str)

Record = tuple[Any, str]  # a value and its text


def read(file: InputFile, part: FileRange, options: ReadOptions) -> Iterator[RowBatch]:
    by_line = not part.is_whole or _is_json_lines(file, options)
    with open_text(file, part, options.encoding) as text:
        endings: list[UnterminatedRow] = []
        records = _lines(text, file, endings) if by_line else _document(text, file)
        for rows in _chunks(records, file, part, options):
            yield replace(rows, endings=tuple(endings))


def split(file: InputFile, options: ReadOptions, target_bytes: int) -> Iterable[FileRange]:
    if can_split(file, options) and _is_json_lines(file, options):
        return split_lines(file, target_bytes, lambda line: not line.strip())
    return ()


def _is_json_lines(file: InputFile, options: ReadOptions) -> bool:
    """Whether the file holds one value on each line, whatever its name says."""
    with open_text(file, WHOLE, options.encoding) as text:
        head = text.read(SIZES.json_block_chars)
    if "\0" in head[:4]:
        raise UnicodeError  # UTF-16 without its mark is valid UTF-8
    lines = list(islice(filter(str.strip, re.split(r"[\r\n]", head, maxsplit=40)), 20))
    values = [_decode(line.strip().removesuffix(",")) for line in lines]
    is_named_as_lines = not re.search(r"\.json(\.\w+)?$", file.name, re.IGNORECASE)
    if not lines or values[0] is not _NOT_JSON:
        return len(lines) != 1 or (is_named_as_lines and not isinstance(values[0], list))
    opens_document = lines[0].lstrip().startswith("[") or lines[0].strip() == "{"
    return not opens_document and (
        is_named_as_lines or any(isinstance(v, dict) for v in values[1:2])
    )


def _decode(text: str) -> Any:
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError):
        return _NOT_JSON


def _lines(text: IO[str], file: InputFile, endings: list[UnterminatedRow]) -> Iterator[Record]:
    for written in lines_of(text, file):
        if line := written.strip():
            value = _decode(line.removesuffix(","))
            if value is _NOT_JSON and line[0] in '{["' and not written.endswith(("\n", "\r")):
                endings.append(UnterminatedRow())
            yield value, line


def _document(text: IO[str], file: InputFile) -> Iterator[Record]:
    """The elements of an array, values in a row, or the records that one object wraps."""
    buffer = text.read(SIZES.json_block_chars).lstrip()
    if buffer.startswith("["):
        yield from _values(buffer[1:], text, file, closing="]")
        return
    values = _values(buffer, text, file, closing="")
    head = list(islice(values, 2))
    if len(head) == 1 and isinstance(head[0][0], dict):
        for record in _unwrapped(head[0][0], file):
            yield record, json.dumps(record)
    else:
        yield from chain(head, values)


def _values(buffer: str, text: IO[str], file: InputFile, closing: str) -> Iterator[Record]:
    """Decode one value after another, holding little more than one in memory."""
    position, count, ended = 0, 0, False
    while True:
        position = _BETWEEN.match(buffer, position).end()  # type: ignore[union-attr]
        if closing and buffer.startswith(closing, position):
            if (buffer[position + 1 :] + text.read(SIZES.json_block_chars)).strip():
                raise InputError(f"{file.source} goes on after its array. Use JSON Lines.")
            return
        if ended and position == len(buffer) and not closing:
            return
        try:
            value, end = _DECODER.raw_decode(buffer, position)
            # A number at the end of the buffer may go on in the next block.
            if ended or end + 2 < len(buffer):
                yield value, buffer[position:end]
                position, count = end, count + 1
                continue
        except (ValueError, RecursionError) as error:
            if ended or len(buffer) - position > SIZES.max_line_chars:
                cause = getattr(error, "msg", "a value is too deep or too long")
                too_long = f", or has one of more than {SIZES.max_line_chars:,} characters"
                raise InputError(
                    f"{file.source} is not valid JSON after {count:,} records ({cause})"
                    f"{'' if ended else too_long}. Repair it, or use JSON Lines."
                ) from None
        more = text.read(max(SIZES.json_block_chars, len(buffer) - position))
        buffer, position, ended = buffer[position:] + more, 0, not more


def _unwrapped(whole: dict[str, Any], file: InputFile) -> Iterable[Any]:
    """The rows of a file that is one object, in the shapes that APIs and pandas write."""
    values = list(whole.values())
    if isinstance(whole.get("columns"), list) and isinstance(whole.get("data"), list):
        names = list(map(str, whole["columns"]))
        if all(isinstance(row, list) and len(row) == len(names) for row in whole["data"]):
            return [dict(zip(names, row, strict=True)) for row in whole["data"]]
    if values and all(isinstance(value, dict) for value in values):
        if all(value and all(map(str.isdigit, value)) for value in values):
            rows = dict.fromkeys(chain.from_iterable(values))
            return ({name: column.get(row) for name, column in whole.items()} for row in rows)
        if len(values) > 1 and all(value.keys() & values[0].keys() for value in values):
            return [{"key": key} | record for key, record in whole.items()]
    lists = [k for k, v in whole.items() if isinstance(v, list) and v and isinstance(v[0], dict)]
    if not lists and all(isinstance(v, list) and len(v) == len(values[0]) for v in values):
        if len(values) > _MOST_LISTED_COLUMNS and all(v and type(v[0]) is float for v in values):
            return [{"key": key, "vector": vector} for key, vector in whole.items()]
        return [dict(zip(whole, row, strict=True)) for row in zip(*values, strict=True)]
    if len(lists) > 1:
        raise InputError(
            f"{file.source} holds several lists of records: {cells.listed(lists)}. "
            "Save the one to organise as a file of its own."
        )
    return whole[lists[0]] if lists else [whole]


def _is_too_deep(value: Any, text: str) -> bool:
    if len(text) <= MAX_NESTING or text.count("[") + text.count("{") <= MAX_NESTING:
        return False
    level = [value]
    for _ in range(MAX_NESTING):
        nested = (v for v in level if isinstance(v, dict | list))
        level = list(chain.from_iterable(v.values() if isinstance(v, dict) else v for v in nested))
    return any(isinstance(v, dict | list) for v in level)


def _flat(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    if not prefix and dict not in map(type, record.values()):
        return record
    row = {}
    for key, value in record.items():
        if isinstance(value, dict):
            row.update(_flat(value, f"{prefix}{key}."[:MAX_NAME_CHARS]))
        else:
            row[prefix + key] = value
    return row


def _chunks(
    records: Iterator[Record], file: InputFile, part: FileRange, options: ReadOptions
) -> Iterator[RowBatch]:
    good: list[dict[str, Any]] = []
    numbers: list[int] = []
    broken: list[BrokenRow] = []
    keys: dict[str, Any] = {}
    id_keys: list[str] = []
    size = 0

    def chunk() -> RowBatch:
        table = _table(good, keys, options.label_column)
        return RowBatch(table, np.array(numbers, np.int64), broken)

    for number, (value, text) in enumerate(records, part.first_row):
        if value is _NOT_JSON:
            broken.append(BrokenRow(number, "the line is not valid JSON", text))
        elif _is_too_deep(value, text):
            broken.append(BrokenRow(number, f"it is nested more than {MAX_NESTING} deep", text))
        else:
            if not isinstance(row := value, dict):
                row = {"text" if isinstance(value, str) else "value": value}
            row = _flat(row)
            if not row.keys() <= keys.keys():
                new = dict.fromkeys(key for key in row if key not in keys)
                id_keys += [key for key in new if cells.name_key(key) == options.id_column]
                keys.update(new)
                if len(keys) > MAX_KEYS:
                    raise InputError(
                        f"{file.source} has more than {MAX_KEYS:,} different keys. "
                        "Give each record the same keys."
                    )
            for key in id_keys:
                if isinstance(row.get(key), float) and isinstance(value, dict):
                    row[key] = _flat(_VERBATIM.raw_decode(text)[0])[key]  # 1e5 is not 100000
            good.append(row)
            numbers.append(number)
        size += len(text)
        count = len(good) + len(broken)
        if size >= CHUNK_BYTES or count >= SIZES.batch_rows or count * len(keys) >= _CHUNK_CELLS:
            yield chunk()
            good, numbers, broken, size = [], [], [], 0
    if good or broken:
        yield chunk()


def _table(rows: list[dict[str, Any]], keys: Iterable[str], label: str | None) -> pa.Table:
    """Keys that differ only in case are one column, unless some record has both."""
    columns: dict[str, list[Any]] = {}
    spellings: dict[str, str] = {}
    for key in keys:
        values = [row.get(key) for row in rows]
        first_key = spellings.setdefault(cells.name_key(key), key)
        pairs = list(zip(columns[first_key], values, strict=True)) if first_key != key else []
        if pairs and all(None in pair for pair in pairs):
            columns[first_key] = [new if old is None else old for old, new in pairs]
        else:
            columns[key] = values
    if not columns:
        return pa.table({"value": pa.nulls(len(rows))})
    return cells.table_of(columns.values(), cells.unique_names(columns), label)
