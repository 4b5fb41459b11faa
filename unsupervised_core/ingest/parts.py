"""Read a run's parts alike, whether they are stored segments or batches of the input."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unsupervised_core.context import Part
from unsupervised_core.store.files import Files
from unsupervised_core.types import Integers

STAGED = "staged"  # the folder in scratch that holds the batches until they are segments
PROVENANCE = ["key", "id", "source", "row", "cluster"]
# What `match` decides about each row that stays. A new item has no key and no cluster.
MATCHES = pa.schema(
    {
        "position": pa.int64(),  # in the part
        "key": pa.int64(),
        "id": pa.string(),
        "source": pa.string(),
        "row": pa.int64(),
        "cluster": pa.int64(),
        "is_read": pa.bool_(),  # whether this run has read a row for it
        "edited": pa.bool_(),
        "vector_segment": pa.int32(),  # where the last run has a vector of its content, if at all
        "vector_position": pa.int64(),
    }
)


def read_content(files: Files, part: Part) -> pa.Table:
    return files.read_table(part.content) if part.segment else files.read_ipc(part.content)


def read_identities(files: Files, part: Part, columns: Sequence[str]) -> pa.Table:
    """Some of the columns `id`, `hash` and `digest`."""
    if part.segment:
        return files.read_table(part.content, columns)
    return files.read_ipc(part.entries).select(columns)


def read_matches(files: Files, part: Part) -> pa.Table:
    """Without a file of matches, every item of a segment stays and every row of a batch is new."""
    if part.matches:
        return files.read_table(part.matches)
    rows = (
        files.read_table(part.entries, PROVENANCE) if part.segment else files.read_ipc(part.entries)
    )
    same = {"is_read": not part.segment, "edited": False, "vector_segment": part.segment_number}
    columns = dict.fromkeys(("position", "vector_position"), pa.arange(0, len(rows)))
    columns |= {name: rows[name] for name in rows.column_names}
    filled = [
        columns.get(it.name, pa.repeat(pa.scalar(same.get(it.name), it.type), len(rows)))
        for it in MATCHES
    ]
    return pa.table(filled, schema=MATCHES)


def is_input(files: Files, part: Part, skipped: Mapping[str, int]) -> NDArray[np.bool_]:
    """Which rows are in this run's input: all of a batch, and the items of skipped partitions."""
    if not (part.segment and skipped):
        return np.full(part.entries.rows, not part.segment)
    return by_source(files.read_table(part.entries, ["source"]), skipped) >= 0


def by_source(rows: pa.Table, values: Mapping[str, int]) -> Integers:
    """The value of each row's source, or -1."""
    coded = rows["source"].combine_chunks().dictionary_encode()
    found = np.array([values.get(it, -1) for it in coded.dictionary.to_pylist()], np.int64)
    return found[np.asarray(coded.indices)]


def count_values(column: pa.ChunkedArray) -> Counter[str]:
    return Counter({it["values"]: it["counts"] for it in column.value_counts().tolist()})
