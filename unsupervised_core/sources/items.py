"""Reads a piece into batches of items and rejects."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.job import Job
from unsupervised_core.sources import addresses
from unsupervised_core.sources.batches import assemble, coalesced
from unsupervised_core.sources.columns import cells, contents, dates
from unsupervised_core.sources.columns.arrow import read_rows
from unsupervised_core.sources.columns.presence import missing_columns
from unsupervised_core.sources.protocol import Partition, ReadOptions, RowBatch
from unsupervised_core.sources.readers.whole_files import file_batches
from unsupervised_core.sources.records import Batch, Recall, hash_of, recall_none, rejects_table
from unsupervised_core.types import Layout

# A list of numbers that is longer, on average, is a vector and no cell for people to read.
_BULKY_LIST = 32
_BULKY_BYTES = 1024


def read(
    piece: Iterable[Partition],
    layout: Layout,
    job: Job,
    recall: Recall = recall_none,
    observe: Callable[[RowBatch, Partition], None] = lambda rows, file: None,
) -> Iterator[Batch]:
    """Read a piece. Each of its data rows becomes an item or a reject."""
    if layout.ids == "path" and layout.kind != "vector":
        return coalesced(file_batches(piece, layout, job))
    options = ReadOptions.of(job, layout)

    def batches() -> Iterator[Batch]:
        for part in piece:
            for rows in read_rows(part, options):
                if len(rows.table) or rows.broken:
                    observe(rows, part)
                    yield row_batch(rows, part, layout, recall)

    return coalesced(batches())


def row_batch(
    rows: RowBatch, part: Partition, layout: Layout, recall: Recall = recall_none
) -> Batch:
    count = len(rows.table)
    found = contents.of_rows(rows, part, layout, recall)
    ids = pa.repeat(part.item_id, count) if part.item_id else pa.nulls(count, pa.string())
    if layout.id_column:
        (given,) = cells.find_column(rows.table, [layout.id_column])
        if given is None and not part.is_schemaless:
            raise missing_columns(part.name, [layout.id_column], rows.table.column_names)
        ids = ids if given is None else _ids(given)
        empty = pc.equal(pc.utf8_trim_whitespace(ids), "").fill_null(True)
        found.faults.update(dict.fromkeys(pc.indices_nonzero(empty).to_pylist(), "the id is empty"))
    sources = pa.repeat(part.name, count)
    inputs = _inputs(rows.table, layout)
    unstored = _hash_unstored(rows.table, inputs, layout)
    batch = assemble(sources, rows.numbers, ids, found, inputs, layout, unstored)
    broken = rejects_table(
        (part.name, line.row, None, line.reason, hash_of(line.text.encode(errors="replace")))
        for line in rows.broken
    )
    return replace(batch, rejects=pa.concat_tables([batch.rejects, broken]).sort_by("row"))


def _ids(given: pa.Array) -> pa.Array:
    if not pa.types.is_floating(given.type):
        return cells.as_text(given)
    # Whole numbers become floats where a column has a gap, and Arrow would write them as 1e+10.
    values = (None if value != value else value for value in given.to_pylist())
    texts = (v if v is None else str(int(v)) if v.is_integer() else repr(v) for v in values)
    return pa.array(texts, pa.string())


def _has_far_dates(array: pa.Array) -> bool:
    """Whether a date lies outside the years 1 to 9999, which are all that Python holds."""
    try:
        if dates.is_date(array.type):
            pc.min_max(array).as_py()
    except (OverflowError, ValueError):
        return True
    return False


def _hash_unstored(table: pa.Table, inputs: dict[str, pa.Array], layout: Layout) -> pa.Array | None:
    """Two rows are copies only if they also agree in the bulky cells that `_inputs` leaves out."""
    if layout.kind in ("text", "image") or not layout.columns:
        return None
    stored = cells.name_keys([*inputs, *(column.name for column in layout.columns)])
    bulky = {
        name: column.combine_chunks()
        for name, column in zip(table.column_names, table.columns, strict=True)
        if cells.name_key(name) not in stored or cells.is_image_struct(column.type)
    }
    if not bulky:
        return None
    return pa.array([it.hex() for it in contents.hash_rows(bulky, [b""] * len(table))])


def _inputs(table: pa.Table, layout: Layout) -> dict[str, pa.Array]:
    """The original columns in types that any export can hold, without the bulky ones."""
    roles = {cells.name_key(column.name): column.role for column in layout.columns}
    # These keep the store's spelling, by which the report and the previews show or hide them.
    known = (*layout.excluded, *(column.name for column in layout.columns))
    spellings = {cells.name_key(name): name for name in known}
    inputs = {}
    for name, chunked in zip(table.column_names, table.columns, strict=True):
        array, role = chunked.combine_chunks(), roles.get(cells.name_key(name))
        name = spellings.get(cells.name_key(name), name)
        kind, count = array.type, max(1, len(array) - array.null_count)
        if cells.is_image_struct(kind):
            inputs[name] = cells.as_text(addresses.image_cells(array)[1])
        elif role == "vector" or (cells.is_number_list(kind) and not layout.columns):
            continue
        elif cells.is_number_list(kind):
            if len(array.flatten()) <= _BULKY_LIST * count:
                inputs[name] = cells.as_text(array)
        elif cells.is_binary(kind):
            if role == "text" or (role != "image" and array.nbytes <= _BULKY_BYTES * count):
                inputs[name] = cells.as_text(array)
        elif pa.types.is_nested(kind) or pa.types.is_decimal256(kind) or _has_far_dates(array):
            inputs[name] = cells.as_text(array)
        else:
            inputs[name] = array
    return inputs
