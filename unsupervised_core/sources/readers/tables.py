"""Reads any file of rows, whatever its format."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from urllib.parse import unquote

import pyarrow as pa

from unsupervised_core.job import Job
from unsupervised_core.sources import packing, streams
from unsupervised_core.sources.columns import cells
from unsupervised_core.sources.readers import arrays, delimited, json_records, parquet, workbooks
from unsupervised_core.sources.records import Expected, Format, InputFile, Part, Rows
from unsupervised_core.types import Layout

READERS: dict[Format, Callable[[Part, Job, Expected], Iterator[Rows]]] = {
    "delimited": delimited.scan,
    "document": delimited.scan,
    "json": json_records.scan,
    "workbook": workbooks.scan,
    "parquet": parquet.scan,
    "array": arrays.scan,
    "arrays": arrays.scan_several,
}


def expected_by(job: Job, layout: Layout | None) -> Expected:
    id_column = job.id_column or (layout.id_column if layout else None)
    label = job.label_column or (layout.label_column if layout else None)
    known = [cells.name_key(column.name) for column in layout.columns] if layout else []
    names = [id_column, job.image_column, job.vector_column, *known]
    names += cells.spread([*job.text_column, *job.columns], known)
    return Expected(
        frozenset(cells.name_key(name) for name in names if name),
        cells.name_key(id_column) if id_column else None,
        cells.name_key(label) if label else None,
        layout.dims if layout else None,
        file_is_item=bool(layout and layout.ids == "path"),
    )


def partitions(file: InputFile) -> dict[str, str | None]:
    """The values that Hive's folders, such as `year=2024/`, give to the file's rows."""
    pairs = (folder.partition("=") for folder in file.name.split("/")[:-1])
    return {
        unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, equals, value in pairs
        if key and equals
    }


def with_partitions(table: pa.Table, file: InputFile) -> pa.Table:
    for key, value in partitions(file).items():
        if cells.name_key(key) not in map(cells.name_key, table.column_names):
            table = table.append_column(key, pa.repeat(pa.scalar(value, pa.string()), len(table)))
    return table


def scan(part: Part, job: Job, expected: Expected) -> Iterator[Rows]:
    """The rows of a file or a stretch of it, in chunks. A file of no bytes has none."""
    file = part.file
    if not file.size and not streams.is_web(file.url):  # a web server may not tell the size
        return
    with streams.reading(file):
        packing.check_ahead(file)
        for rows in READERS[file.format](part, job, expected):
            yield replace(rows, table=with_partitions(rows.table, file))
