"""Brings any source's Arrow batches to a bounded size and to plain types.

Thus the same rows give the same items, whichever library wrote them. A struct gives a column for
each field, a duration gives seconds, and dictionaries, extension types and Spark's vectors are
decoded.
"""

from collections.abc import Generator, Iterator

import numpy as np
import pyarrow as pa

from unsupervised_core.errors import InputError
from unsupervised_core.limits import MAX_COLUMNS, MAX_NESTING
from unsupervised_core.sizes import SIZES
from unsupervised_core.sources.columns import cells, numbers, spark_vectors
from unsupervised_core.sources.protocol import Partition, ReadOptions, RowBatch

# Of one batch of rows. An item holds a text twice, normalised and as written, in a larger batch.
CHUNK_BYTES = 8 << 20


def read_rows(partition: Partition, options: ReadOptions) -> Generator[RowBatch, None, None]:
    """Read any source's partition as numbered rows."""
    first = 0
    for batch in partition.read(options):
        if isinstance(batch, RowBatch):
            yield batch
            continue
        for part in bounded_slices(batch):
            yield row_batch(part, first)
            first += len(part)


def check_schema(schema: pa.Schema, source: str, leaves: int = 0) -> None:
    if max(leaves, len(schema)) > MAX_COLUMNS:
        raise InputError(f"{source} has more than {MAX_COLUMNS:,} columns. Put items in rows.")
    level = schema.types
    for _ in range(MAX_NESTING):
        level = [kind.field(i).type for kind in level for i in range(kind.num_fields)]
    if level:
        raise InputError(
            f"{source} has a column that is nested more than {MAX_NESTING} deep. "
            "Save the table without it."
        )


def bounded_slices(batch: pa.RecordBatch | pa.Table) -> Iterator[pa.RecordBatch | pa.Table]:
    size = batch.nbytes + sum(map(spark_vectors.dense_bytes, batch.columns))
    step = max(1, min(SIZES.batch_rows, len(batch) // max(1, size // CHUNK_BYTES)))
    return (batch[start : start + step] for start in range(0, len(batch), step))


def row_batch(batch: pa.RecordBatch | pa.Table, first: int) -> RowBatch:
    """The batch in plain types, with its rows numbered from `first`."""
    arrays = (it if isinstance(it, pa.Array) else it.combine_chunks() for it in batch.columns)
    pairs = [pair for plain in map(_plain, batch.column_names, arrays) for pair in plain]
    table = pa.table([array for _, array in pairs], cells.unique_names(name for name, _ in pairs))
    return RowBatch(table, np.arange(first, first + len(batch)))


def _plain(name: str, array: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    """Undo the ways in which writers wrap a column. A struct gives a column for each field."""
    kind = array.type
    if isinstance(kind, pa.UuidType):
        yield name, pa.array(map(cells.cell_text, array.to_pylist()), pa.string())
    elif isinstance(kind, pa.BaseExtensionType):
        yield from _plain(name, array.storage)
    elif pa.types.is_dictionary(kind):
        yield from _plain(name, array.dictionary_decode())
    elif spark_vectors.is_spark_vector(kind):
        yield name, spark_vectors.densified(array)
    elif pa.types.is_struct(kind) and not cells.is_image_struct(kind):
        for field, child in zip(kind, array.flatten(), strict=True):
            yield from _plain(f"{name}.{field.name}", child)
    elif kind in (pa.string(), pa.large_string(), pa.string_view()):
        # Through bytes, since Parquet does not check that its text is UTF-8.
        yield name, cells.as_text(array.cast(pa.large_binary()))
    elif pa.types.is_duration(kind):  # in seconds, which every export can hold
        yield name, pa.array(numbers.seconds(array), from_pandas=True)
    elif pa.types.is_interval(kind):  # PostgreSQL's, for which a month has 30 days
        spans = (it and (30 * it[0] + it[1]) * 86_400 + it[2] / 1e9 for it in array.to_pylist())
        yield name, pa.array(spans, pa.float64())
    elif pa.types.is_binary_view(kind):
        yield name, array.cast(pa.large_binary())
    else:
        yield name, array.cast(pa.float32()) if pa.types.is_float16(kind) else array
