"""Makes each row's content from the columns that feed its features, and hashes it."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.limits import MAX_TEXT_CHARS
from unsupervised_core.sources import addresses
from unsupervised_core.sources.columns import cells, dates, pictures, vectors
from unsupervised_core.sources.columns.presence import missing_columns
from unsupervised_core.sources.files.partitions import FilePartition
from unsupervised_core.sources.protocol import Partition, RowBatch
from unsupervised_core.sources.records import Contents, Recall, hash_of, recall_none
from unsupervised_core.types import Column, Layout

_INVISIBLE = " \t\n\0\u200b\ufeff"


def content_type(layout: Layout) -> pa.DataType:
    if layout.kind == "table":
        kinds = {"category": pa.string()}
        return pa.struct({c.name: kinds.get(c.role, pa.float64()) for c in layout.columns})
    if layout.kind == "vector":
        return pa.list_(pa.float32(), layout.dims)
    return pa.large_string() if layout.kind == "text" else addresses.ADDRESS


def plain_text(text: str) -> str:
    """One form for the ways in which systems store the same text."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if not text.isascii():
        text = cells.normalised("NFC", text).replace("\xa0", " ")
    return text.strip().strip(_INVISIBLE)


def text_fault(text: str) -> str | None:
    if len(text) > MAX_TEXT_CHARS:
        return f"the text has more than {MAX_TEXT_CHARS:,} characters"
    return None if text else "the text is empty"


def of_rows(
    rows: RowBatch, file: Partition, layout: Layout, recall: Recall = recall_none
) -> Contents:
    file = file if isinstance(file, Partition) else FilePartition.of(file)  # TEMPORARY
    names = [column.name for column in layout.columns] or ["vector"]
    found = cells.find_column(rows.table, names)
    if file.is_matrix and layout.kind == "vector":
        found = [rows.table.column("vector").combine_chunks()]
    absent = [name for name, array in zip(names, found, strict=False) if array is None]
    # A JSON record may leave out any key, and a query any cell. A run checks each whole file.
    is_partial = layout.kind in ("table", "text") and len(absent) < len(names)
    if absent and not file.is_schemaless and not is_partial:
        raise missing_columns(file.name, absent, rows.table.column_names)
    arrays = [pa.nulls(len(rows.table), pa.string()) if a is None else a for a in found]
    if layout.kind == "text":
        return _texts(arrays)
    if layout.kind == "table":
        return _table(arrays, layout)
    if layout.kind == "image":
        return pictures.of_cells(arrays[0], rows, file, layout.columns[0], recall)
    if not file.is_matrix and layout.columns and layout.columns[0].role != "vector":
        matrix, faults = _numbers(arrays, layout)
    else:
        matrix, faults = vectors.parse(arrays[0], layout.dims or 0, layout.origin)
    data, width = matrix.reshape(-1).view(np.uint8).data, 4 * matrix.shape[1]
    hashes = [hash_of(data[start : start + width]) for start in range(0, len(data), width)]
    return Contents(vectors.as_column(matrix), hashes, faults)


def _texts(arrays: Sequence[pa.Array]) -> Contents:
    columns = [[plain_text(t or "") for t in cells.as_text(a).to_pylist()] for a in arrays]
    texts = ["\n".join(filter(None, parts)) for parts in zip(*columns, strict=True)]
    faults = {row: fault for row, text in enumerate(texts) if (fault := text_fault(text))}
    hashes = [hash_of(text.encode()) for text in texts]
    return Contents(pa.array(texts, pa.large_string()), hashes, faults)


def _numbers(arrays: Sequence[pa.Array], layout: Layout) -> tuple[np.ndarray, dict[int, str]]:
    parsed = list(map(dates.parse_column, arrays, layout.columns))
    given = np.stack([column.values for column in parsed]).T
    matrix, faults = vectors.narrow(given, layout.origin, [it.name for it in layout.columns])
    for column in reversed(parsed):
        faults |= column.faults
    return matrix, faults


def _categories(array: pa.Array, column: Column) -> pa.Array:
    usual = {cells.category_key(spelling): spelling for spelling in column.spellings}
    encoded = cells.as_text(array).dictionary_encode()
    categories = map(cells.plain_category, encoded.dictionary.to_pylist())
    known = [c and usual.get(cells.category_key(c), c) for c in categories]
    return pa.array(known, pa.string()).take(encoded.indices)


def _table(arrays: Sequence[pa.Array], layout: Layout) -> Contents:
    fields: dict[str, pa.Array] = {}
    faults: dict[int, str] = {}
    for array, column in zip(arrays, layout.columns, strict=True):
        if column.role == "category":
            fields[column.name] = _categories(array, column)
            continue
        parsed = dates.parse_column(array, column)
        for row in np.flatnonzero(np.abs(parsed.values) > np.finfo(np.float32).max).tolist():
            faults.setdefault(row, f"{cells.quoted(column.name)} holds infinity or a vast number")
        faults = parsed.faults | faults
        fields[column.name] = pa.array(
            np.where(parsed.values == 0, 0, parsed.values), from_pandas=True
        )
    values = pa.StructArray.from_arrays(list(fields.values()), fields=content_type(layout))
    # Numbers are hashed as bytes, which is quicker than spelling them.
    names = sorted((c.name for c in layout.columns if c.role != "category"), key=cells.name_key)
    matrix = np.empty((len(values), len(names)))
    for position, name in enumerate(names):
        matrix[:, position] = fields.pop(name).fill_null(np.nan).to_numpy()
    title = hash_of(repr(list(map(cells.name_key, names))).encode())
    return Contents(values, hash_rows(fields, [title + row.tobytes() for row in matrix]), faults)


def hash_rows(columns: dict[str, pa.Array], seeds: Sequence[bytes]) -> list[bytes]:
    """Hash each row's seed and named values. Neither the columns' order nor a null counts."""
    if not columns:
        return list(map(hash_of, seeds))
    labelled = [
        pc.binary_join_element_wise(f"\x1e{key}", cells.as_text(columns[name]), "\x1f")
        for key, name in sorted((cells.name_key(name), name) for name in columns)
    ]
    joined = pc.binary_join_element_wise(*labelled, "", null_handling="replace")
    return list(map(hash_of, map(bytes.__add__, seeds, joined.view(pa.binary()).to_pylist())))
