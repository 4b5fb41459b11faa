"""Assign a large input on the workers, a few chunks for each at a time and in the input's order."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import pyarrow as pa
from dask.delayed import Delayed

from unsupervised_core.assigning.assigner import Assigner
from unsupervised_core.engine.tasks import Executor, call, share
from unsupervised_core.features.new_items import ItemReader, NewItems
from unsupervised_core.ingest.read import with_data
from unsupervised_core.sizes import SIZES
from unsupervised_core.sources import Partition
from unsupervised_core.types import Encoder

_CHUNKS_PER_THREAD = 4  # in one round, at whose end some threads idle


def assign_in_rounds(
    client: Any, assigner: Assigner, new: NewItems, custom: Encoder | None
) -> Iterator[pa.Table]:
    threads = max(2, sum(client.nthreads().values()))  # An adaptive cluster may have none yet.
    chunks, shared = _chunks(new, assigner.chunk_rows, threads), (share(assigner), share(custom))
    while some := list(islice(chunks, _CHUNKS_PER_THREAD * threads)):
        # The chunks that the client has read travel in the graph, a bounded number at a time.
        yield from Executor().compute([call(_assign, *shared, *it) for it in some])


def _chunks(new: NewItems, size: int, threads: int) -> Iterator[tuple[Any, int]]:
    """A list of chunks, which may lie on a worker, and the number of one of them."""
    executor, reader = Executor(), share(new.reader)
    for start in range(0, len(new.groups), threads):
        groups = dict(enumerate(new.groups[start : start + threads]))
        reads: dict[int, Delayed] = {
            at: call(_read, reader, with_data(it), size) for at, it in groups.items() if _fits(it)
        }
        reads = dict(zip(reads, executor.persist(list(reads.values())), strict=True))
        for at, group in groups.items():
            if at in reads:
                [count] = executor.compute([call(len, reads[at])])
                yield from ((reads[at], number) for number in range(count))
            else:
                yield from (([it], 0) for it in new.reader.chunks(group, size))


def _fits(group: Sequence[Partition]) -> bool:
    """Whether a worker can hold the rows. The client streams a frame, a query or a huge file."""
    if any(it.is_on_client or (it.version is None and it.lazy is None) for it in group):
        return False  # Their sizes are nominal.
    return sum(it.size for it in group) <= 2 * SIZES.read_task_bytes


def _read(reader: ItemReader, group: Sequence[Partition], size: int) -> list[pa.Table]:
    return list(reader.chunks(group, size))


def _assign(
    assigner: Assigner, custom: Encoder | None, chunks: Sequence[pa.Table], number: int
) -> pa.Table:
    return assigner.assign(chunks[number], custom)
