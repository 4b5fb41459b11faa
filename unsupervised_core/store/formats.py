"""Write a stream of rows as one Parquet, CSV, JSON Lines or Excel file."""

import json
import math
from collections.abc import Callable, Iterator
from datetime import date, datetime, time
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from unsupervised_core.errors import InputError

SHEET_ROWS = 1_048_575  # below the header
SHEET_COLUMNS = 16_384
CELL_LENGTH = 32_767
_EXACT = 10**15  # Excel keeps 15 digits of a number.
_SLICE_ROWS = 1024  # turned into Python objects at a time
# What a spreadsheet would run when it opens a CSV file, and the numbers among those.
# A text that already looks guarded gets another apostrophe, so that a reader can take one off.
_FORMULA = r"^'*\s*[=+\-@]"
_NUMBER = r"^[+\-]?(\d+[.,]?\d*|[.,]\d+)([eE][+\-]?\d+)?$"
SIGNS = r"^[+\-][+\-/ ]*$"  # Labels such as + and +/- have no operand, so nothing can run.


def write_parquet(rows: pa.RecordBatchReader, path: Path) -> None:
    with pq.ParquetWriter(path, rows.schema, compression="zstd") as writer:
        for batch in rows:
            writer.write_batch(batch)


def write_jsonl(rows: pa.RecordBatchReader, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as stream:
        for batch in _slices(rows):
            stream.writelines(_json(row) + "\n" for row in batch.to_pylist())


def write_csv(rows: pa.RecordBatchReader, path: Path) -> None:
    names = inert(pa.array(rows.schema.names)).to_pylist()

    def cells(batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = [_flat(column) for column in batch.columns]
        return pa.record_batch([inert(c) if c.type == pa.string() else c for c in columns], names)

    empty = pa.RecordBatch.from_pylist([], rows.schema)
    with pyarrow.csv.CSVWriter(str(path), cells(empty).schema) as writer:
        for batch in _slices(rows):
            writer.write_batch(cells(batch))


def write_xlsx(rows: pa.RecordBatchReader, path: Path) -> None:
    import xlsxwriter

    if len(rows.schema) > SHEET_COLUMNS:
        raise InputError(f"A sheet holds {SHEET_COLUMNS:,} columns. Export to .parquet instead.")
    with xlsxwriter.Workbook(path, {"constant_memory": True, "use_zip64": True}) as book:
        sheet, bold = book.add_worksheet(), book.add_format({"bold": True})
        sheet.freeze_panes(1, 0)
        for column, name in enumerate(rows.schema.names):
            sheet.write_string(0, column, name, bold)
        line = 0
        for batch in _slices(rows):
            for row in zip(*(_flat(column).to_pylist() for column in batch.columns), strict=True):
                line += 1
                for column, value in enumerate(row):
                    write_cell(sheet, line, column, value, rows.schema.names[column])


WRITERS: dict[str, Callable[[pa.RecordBatchReader, Path], None]] = {
    ".parquet": write_parquet,
    ".csv": write_csv,
    ".jsonl": write_jsonl,
    ".xlsx": write_xlsx,
}


def write_cell(sheet: Any, line: int, column: int, value: Any, name: str) -> None:
    if isinstance(value, bool):
        sheet.write_boolean(line, column, value)
    elif (isinstance(value, int) and abs(value) < _EXACT) or (
        isinstance(value, float) and math.isfinite(value)
    ):
        sheet.write_number(line, column, value)
    elif value is not None:
        if len(text := str(value)) > CELL_LENGTH:
            raise InputError(
                f'A value of "{name}" has {len(text):,} characters, and a cell holds '
                f"{CELL_LENGTH:,}. Export to .parquet, .csv or .jsonl instead."
            )
        if text.startswith("<r>") and text.endswith("</r>"):
            # XlsxWriter would put such a text into the file as markup.
            sheet.write_rich_string(line, column, text[:1], text[1:2], text[2:])
        else:
            sheet.write_string(line, column, text)


def _slices(rows: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    for batch in rows:
        yield from (batch.slice(at, _SLICE_ROWS) for at in range(0, len(batch), _SLICE_ROWS))


def _flat(column: pa.Array) -> pa.Array:
    """Make a column fit single cells: lists and records become JSON text."""
    kind = column.type
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind) or kind == pa.string():
        return column
    spell = _json if pa.types.is_nested(kind) else _plain
    return pa.array([it if it is None else spell(it) for it in column.to_pylist()], pa.string())


def inert(texts: pa.Array) -> pa.Array:
    formula = pc.and_not(
        pc.match_substring_regex(texts, _FORMULA),
        pc.match_substring_regex(texts, f"{_NUMBER}|{SIGNS}"),
    )
    return pc.if_else(formula, pc.binary_join_element_wise("'", texts, ""), texts)


def _json(value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, default=_plain, allow_nan=False)
    except ValueError:  # JSON has no NaN or infinity, so they become null
        return _json(json.loads(json.dumps(value, default=_plain), parse_constant=lambda _: None))


def _plain(value: Any) -> str:
    if isinstance(value, datetime | date | time):
        return value.isoformat()
    return value.hex() if isinstance(value, bytes) else str(value)
