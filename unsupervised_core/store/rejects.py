"""The table `rejects`, which accounts for each input row that did not become an item."""

import pyarrow as pa

from unsupervised_core.store.files import Files
from unsupervised_core.types import StoredFile

SCHEMA = pa.schema(
    {
        "source": pa.string(),
        "row": pa.int64(),
        "id": pa.string(),
        "reason": pa.string(),
        "digest": pa.binary(16),  # tells last night's rejects from new ones
    }
)


def write_rejects(files: Files, path: str, rejects: pa.Table) -> tuple[StoredFile, ...]:
    """Write the rejects, if there are any."""
    if not len(rejects):
        return ()
    return (files.write_table(path, rejects.select(SCHEMA.names).cast(SCHEMA)),)


def describe_row(source: str, row: int) -> str:
    """Say where a row is, in the numbering of the `row` column."""
    return f"{source} (row {row})"


def forgotten_rejects(count: int) -> pa.Table:
    """The rejects that account for forgotten rows. They name no file, since that may be an id."""
    row = {"source": "", "reason": "the item was forgotten", "digest": bytes(16)}
    return pa.Table.from_pylist([row] * count, SCHEMA)
