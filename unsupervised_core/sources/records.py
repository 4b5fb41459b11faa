"""The column names, the hash and the concatenation that all tables of items share."""

from collections.abc import Iterable
from hashlib import blake2b

import pyarrow as pa

HASH_BYTES = 16
HASH = pa.binary(HASH_BYTES)
INPUT = "input."
UNSTORED = "unstored"  # a hash of the cells that are too bulky to store


def hash_of(data: bytes | memoryview) -> bytes:
    return blake2b(data, digest_size=HASH_BYTES).digest()


def version_of(*facts: object) -> str:
    """Text that changes whenever one of these plain values does."""
    return hash_of(ascii(facts).encode()).hex()


def concat(tables: Iterable[pa.Table]) -> pa.Table:
    """Join tables of items. An input column is null where absent, and text where types differ."""
    tables = list(tables)
    if all(table.schema == tables[0].schema for table in tables):
        return pa.concat_tables(tables)
    spellings: dict[str, str] = {}
    tables = [
        table.rename_columns([spellings.setdefault(n.casefold(), n) for n in table.column_names])
        for table in tables
    ]
    types: dict[str, set[pa.DataType]] = {}
    for table in tables:
        for column in table.schema:
            if column.name.startswith(INPUT) and not pa.types.is_null(column.type):
                types.setdefault(column.name, set()).add(column.type)

    def agreed(column: pa.Field) -> pa.Field:
        return column.with_type(pa.string()) if len(types.get(column.name, ())) > 1 else column

    cast = [table.cast(pa.schema(map(agreed, table.schema))) for table in tables]
    return pa.concat_tables(cast, promote_options="default")
