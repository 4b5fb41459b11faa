"""A queue as a CSV or Excel file. Excel adds thumbnails, a drop-down and cells in text format."""

import codecs
import io
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.labels.queues.contents import Queue, truncated
from unsupervised_core.sources.columns.cells import name_key
from unsupervised_core.store.output_files import write_cell, write_csv

_PICTURE_SIDE = 160  # pixels
_MARGIN = 4
_RESERVED_NAMES = ("id", "label", "suggestion", "confidence", "cluster", "key")
# In characters. A line of more than 80 is hard to read, and `id` stays in view as one scrolls.
_NARROWEST, _WIDEST, _WIDEST_ID, _LABEL_WIDTH = 8, 80, 28, 24


def write_csv_queue(queue: Queue, path: Path) -> None:
    body = path.with_suffix(".body")
    write_csv(_columns(queue).to_reader(), body)
    with body.open("rb") as source, path.open("wb") as sink:
        sink.write(codecs.BOM_UTF8)  # Without it, Excel assumes a code page.
        shutil.copyfileobj(source, sink)


def write_xlsx_queue(queue: Queue, path: Path) -> None:
    import xlsxwriter

    table, choices = _columns(queue), queue.choices
    pictures = queue.thumbnails(range(len(table)), _PICTURE_SIDE) if queue.images.columns else []
    if pictures:
        absent = [None if picture else "cannot be read" for picture in pictures]
        table = table.add_column(2, "picture", pa.array(absent, pa.string()))
    with xlsxwriter.Workbook(path, {"constant_memory": True, "use_zip64": True}) as workbook:
        sheet = workbook.add_worksheet("queue")
        _format_columns(workbook, sheet, table, choices)
        rows = (row for batch in table.to_batches(1024) for row in batch.to_pylist())
        for line, row in enumerate(rows, 1):
            if pictures:
                _insert_picture(sheet, line, pictures[line - 1])
            for column, (name, value) in enumerate(row.items()):
                write_cell(sheet, line, column, value, name)
        if choices and len(table):
            _add_drop_down(workbook, sheet, choices, len(table))


def _columns(queue: Queue) -> pa.Table:
    items = queue.items
    columns = {"id": truncated(items["id"]), "label": pa.nulls(len(items), pa.string())}
    taken, shown = set(_RESERVED_NAMES), {}
    for name, column in zip(queue.shown.column_names, queue.shown.columns, strict=True):
        while name_key(name) in taken:
            name = f"input_{name}"
        taken.add(name_key(name))
        shown[name] = column
    predicted = {n: items[n] for n in ("suggestion", "confidence") if n in items.column_names}
    # A row's cells or an address would push the suggestion off the screen.
    columns |= shown | predicted if queue.display == "text" else predicted | shown
    return pa.table(columns | {"cluster": items["cluster"], "key": items["key"]})


def _format_columns(workbook: Any, sheet: Any, table: pa.Table, choices: Sequence[str]) -> None:
    # In a cell of the format "@", whatever a person types stays text: 007 and =1+1 too.
    plain = {"align": "left", "valign": "top", "text_wrap": True}
    text = plain | {"num_format": "@"}
    styles = {
        "label": text | {"bg_color": "#FFF9DB", "border": 1, "border_color": "#D9D9D9"},
        "confidence": plain | {"num_format": "0%"},
        "cluster": plain,
        "key": text | {"font_color": "#808080"},
    }
    head = workbook.add_format({"bold": True, "bottom": 1})
    for column, name in enumerate(table.column_names):
        style = workbook.add_format(styles.get(name, text))
        sheet.set_column(column, column, _width(name, table[name], choices), style)
        sheet.write_string(0, column, name, head)
    sheet.freeze_panes(1, 2)
    sheet.set_selection(1, 1, 1, 1)
    sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})


def _width(name: str, column: pa.ChunkedArray, choices: Sequence[str]) -> float:
    if name == "picture":
        return (_PICTURE_SIDE + 2 * _MARGIN) / 7  # pixels of a character
    if name == "label":
        return min(max([_LABEL_WIDTH, *map(len, choices)]), _WIDEST / 2) + 2
    lengths = pc.utf8_length(column.cast(pa.string()))
    usual = pc.quantile(lengths, 0.99, interpolation="higher")[0].as_py() or 0
    return min(max(usual, len(name), _NARROWEST), _WIDEST_ID if name == "id" else _WIDEST) + 2


def _insert_picture(sheet: Any, line: int, picture: bytes | None) -> None:
    from PIL import Image

    if picture is None:
        return
    scale = _PICTURE_SIDE / max(Image.open(io.BytesIO(picture)).size)  # An icon is enlarged.
    sheet.set_row_pixels(line, _PICTURE_SIDE + 2 * _MARGIN)
    options = {
        "image_data": io.BytesIO(picture),
        **dict.fromkeys(("x_offset", "y_offset"), _MARGIN),
        **dict.fromkeys(("x_scale", "y_scale"), scale),
        "object_position": 1,  # It goes with its row when the sheet is sorted or filtered.
    }
    sheet.insert_image(line, 2, "picture.jpg", options)


def _add_drop_down(workbook: Any, sheet: Any, choices: Sequence[str], rows: int) -> None:
    """A drop-down that lets other labels pass. Its list is too long for anything but a sheet."""
    listing = workbook.add_worksheet("choices")
    listing.hide()
    for line, choice in enumerate(choices):
        write_cell(listing, line, 0, choice, "label")
    source = f"=choices!$A$1:$A${len(choices)}"
    sheet.data_validation(
        1, 1, rows, 1, {"validate": "list", "source": source, "show_error": False}
    )
