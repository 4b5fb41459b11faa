"""Assembles items and rejects into batches."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from unsupervised_core.sizes import SIZES
from unsupervised_core.sources.columns import contents
from unsupervised_core.sources.records import (
    BATCH_BYTES,
    HASH,
    INPUT,
    UNSTORED,
    Batch,
    Contents,
    concat,
    hash_of,
    rejects_table,
)
from unsupervised_core.types import Layout


def coalesced(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Join small batches into full ones."""
    held: list[Batch] = []
    rows = size = 0

    def joined() -> Batch:
        items = concat(batch.items for batch in held)
        rejects = pa.concat_tables(batch.rejects for batch in held)
        lasting = all(batch.lasting for batch in held)
        return Batch(items.combine_chunks(), rejects.combine_chunks(), lasting)

    for batch in batches:
        count, weight = len(batch.items) + len(batch.rejects), batch.items.nbytes
        if held and (rows + count > SIZES.batch_rows or size + weight > BATCH_BYTES):
            yield joined()
            held, rows, size = [], 0, 0
        held.append(batch)
        rows, size = rows + count, size + weight
    if held:
        yield joined()


def _hash_column(hashes: Sequence[bytes]) -> pa.Array:
    return pa.Array.from_buffers(HASH, len(hashes), [None, pa.py_buffer(b"".join(hashes))])


def assemble(
    sources: pa.Array,
    numbers: np.ndarray,
    ids: pa.Array,
    found: Contents,
    inputs: dict[str, pa.Array],
    layout: Layout,
    unstored: pa.Array | None = None,
) -> Batch:
    """Make items of the rows, and rejects of those with a fault."""
    more = {} if unstored is None else {UNSTORED: unstored}
    stored = inputs | {f"\0{name}": array for name, array in more.items()}
    if layout.kind == "image":
        stored |= {f"\0{i}": field for i, field in enumerate(found.values.flatten())}
    digests = contents.hash_rows(stored, found.hashes) if stored else found.hashes
    columns = {
        "source": sources,
        "row": pa.array(numbers, pa.int64()),
        "id": ids,
        "hash": _hash_column(found.hashes),
        "digest": _hash_column(digests),
        "content": found.values,
    }
    if found.payloads is not None:
        columns["payload"] = found.payloads
    items = pa.table(columns | more | {INPUT + name: array for name, array in inputs.items()})
    rejects = rejects_table(
        (
            sources[row].as_py(),
            numbers[row],
            ids[row].as_py() or None,
            why,
            hash_of(digests[row] + why.encode()),
        )
        for row, why in sorted(found.faults.items())
    )
    if found.faults:
        keep = np.ones(len(items), bool)
        keep[list(found.faults)] = False
        items = items.filter(keep)
    return Batch(items, rejects, found.lasting)
