"""The files that a command writes for its user with --to.

`checked_target` refuses a path that would harm the store or its input, `replacing` makes the write
atomic, and `WRITERS` stream rows as Parquet, CSV, JSON Lines or Excel.
"""

import json
import math
import os
import re
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from datetime import date, datetime, time
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from fsspec.utils import glob_translate
from platformdirs import user_cache_path

from unsupervised_core.errors import InputError, UnsupervisedError
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest
from unsupervised_core.store.workspace import FOLDERS

HTML_SUFFIXES = (".html", ".htm")
SHEET_ROWS = 1_048_575  # below the header
SHEET_COLUMNS = 16_384
CELL_LENGTH = 32_767
_EXACT = 10**15  # Excel keeps 15 digits of a number.
_SLICE_ROWS = 1024  # turned into Python objects at a time
# What a spreadsheet would run when it opens a CSV file, and the numbers among those.
# A text that already looks guarded gets another apostrophe, so that a reader can take one off.
_FORMULA = r"^'*\s*[=+\-@]"
_NUMBER = r"^[+\-]?(\d+[.,]?\d*|[.,]\d+)([eE][+\-]?\d+)?$"
# Labels such as + and +/- have no operand, so nothing can run.
PLUS_MINUS_ONLY = r"^[+\-][+\-/ ]*$"


def report_cache() -> Path:
    """The local folder for the reports of stores that have no up-to-date local copy."""
    return user_cache_path("unsupervised") / "reports"


def checked_target(files: Files, manifest: Manifest, to: str, suffixes: Collection[str]) -> Path:
    """Resolve --to: a local file of one of these kinds that is neither the store's nor input."""
    target = Path(to).expanduser().resolve()
    if "://" in to or target.suffix.lower() not in suffixes:
        raise InputError(f"--to cannot be {to}. Name a local file ending in {', '.join(suffixes)}.")
    given = Path(os.path.abspath(Path(to).expanduser()))  # noqa: PTH100 (`latest` is a link)
    owned = [Path(files.url(folder)) for folder in FOLDERS]
    if any(given.is_relative_to(it) or target.is_relative_to(it.resolve()) for it in owned):
        raise InputError(f"{to} is among the store's own files. Choose another --to.")
    if not is_input(files, manifest, target):
        return target
    if target.exists():
        raise InputError(
            f"{to} is part of the run's input, and would be lost. Choose another --to."
        )
    if manifest.features.layout.ids != "path" and target.suffix.lower() not in HTML_SUFFIXES:
        raise InputError(
            f"{to} lies among the run's input, and the next run would read it. Choose another --to."
        )
    return target


def is_input(files: Files, manifest: Manifest, path: Path) -> bool:
    """Whether a run's inputs include this path. A store inside an input folder is not read."""
    root = Path(files.root).resolve()
    inputs = [it for it in manifest.job["inputs"] if _covers(it, path)]
    return any(not (path.is_relative_to(root) and _covers(it, root)) for it in inputs)


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Give a path to write to, which becomes `target` unless the block fails.

    So the file appears whole or not at all, and an older one stays until then. The path lies in
    a temporary folder, which the caller may use for other files too.
    """
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".writing-") as folder:
            partial = Path(folder, target.name)
            yield partial
            partial.replace(target)
    except OSError as error:
        raise UnsupervisedError(
            f"{target} cannot be written: {error.strerror or error}. Choose another --to."
        ) from error


def _covers(location: str, file: Path) -> bool:
    """Whether an input, which is a file, a folder or a glob, includes this file."""
    pattern = Path(location).resolve()
    matches = re.compile(glob_translate(pattern.as_posix())).match
    return any(it == pattern or matches(it.as_posix()) for it in (file, *file.parents))


def write_parquet(rows: pa.RecordBatchReader, path: Path) -> None:
    with pq.ParquetWriter(path, rows.schema, compression="zstd") as writer:
        for batch in rows:
            writer.write_batch(batch)


def write_jsonl(rows: pa.RecordBatchReader, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as stream:
        for batch in _slices(rows):
            stream.writelines(_json(row) + "\n" for row in batch.to_pylist())


def write_csv(rows: pa.RecordBatchReader, path: Path) -> None:
    names = escape_formulas(pa.array(rows.schema.names)).to_pylist()

    def cells(batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = [_flattened(column) for column in batch.columns]
        return pa.record_batch(
            [escape_formulas(c) if c.type == pa.string() else c for c in columns], names
        )

    empty = pa.RecordBatch.from_pylist([], rows.schema)
    with pyarrow.csv.CSVWriter(str(path), cells(empty).schema) as writer:
        for batch in _slices(rows):
            writer.write_batch(cells(batch))


def write_xlsx(rows: pa.RecordBatchReader, path: Path) -> None:
    import xlsxwriter

    if len(rows.schema) > SHEET_COLUMNS:
        raise InputError(f"A sheet holds {SHEET_COLUMNS:,} columns. Export to .parquet instead.")
    with xlsxwriter.Workbook(path, {"constant_memory": True, "use_zip64": True}) as workbook:
        sheet, bold = workbook.add_worksheet(), workbook.add_format({"bold": True})
        sheet.freeze_panes(1, 0)
        for column, name in enumerate(rows.schema.names):
            sheet.write_string(0, column, name, bold)
        line = 0
        for batch in _slices(rows):
            for row in zip(
                *(_flattened(column).to_pylist() for column in batch.columns), strict=True
            ):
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


def _flattened(column: pa.Array) -> pa.Array:
    """Make a column fit single cells: lists and records become JSON text."""
    kind = column.type
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind) or kind == pa.string():
        return column
    to_text = _json if pa.types.is_nested(kind) else _as_text
    return pa.array([it if it is None else to_text(it) for it in column.to_pylist()], pa.string())


def escape_formulas(texts: pa.Array) -> pa.Array:
    """Prevent CSV injection: put an apostrophe before each text that a spreadsheet would run."""
    formula = pc.and_not(
        pc.match_substring_regex(texts, _FORMULA),
        pc.match_substring_regex(texts, f"{_NUMBER}|{PLUS_MINUS_ONLY}"),
    )
    return pc.if_else(formula, pc.binary_join_element_wise("'", texts, ""), texts)


def _json(value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, default=_as_text, allow_nan=False)
    except ValueError:  # JSON has no NaN or infinity, so they become null
        return _json(json.loads(json.dumps(value, default=_as_text), parse_constant=lambda _: None))


def _as_text(value: Any) -> str:
    if isinstance(value, datetime | date | time):
        return value.isoformat()
    return value.hex() if isinstance(value, bytes) else str(value)
