"""The shuffle: send each row of many Arrow tables to the partition that one of its columns names.

A partition holds its rows in the order of the input tables, whichever workers ran the tasks, and no
task holds more than about one table or one partition. Dask's own shuffles are for data frames, and
its peer-to-peer shuffle does not keep that order.

The routing is that of a most-significant-digit radix sort. Each table is split into at most
`fan_out` blocks, by the leading digit of the partition's number in that base. Blocks with the same
digits are then concatenated, a few at a time, and split by the next digit. So the number of blocks
grows as n log n, and not as tables times partitions.

Blocks travel in one of two ways. `MemoryShuffle` leaves them to Dask, and suits narrow rows or a
caller without a store; `shuffle` is its short form. `FileShuffle` writes them to scratch files, so
that workers hold nothing between tasks, and suits rows that carry vectors. Both are used alike:

    written = shuffle.write(name, table, partitions)             # in each task of one step
    handles = shuffle.route(executor, all_written, partitions)   # on the client
    table = shuffle.read(handles[i])                             # in each task of the next step
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, repeat
from math import ceil
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed, delayed

from unsupervised_core.engine.sql import query
from unsupervised_core.engine.tasks import Executor, call, share
from unsupervised_core.sizes import SIZES
from unsupervised_core.types import StoredFile

Block = TypeVar("Block")

_MERGE_BYTES = 64 << 20  # of blocks in files, which one task concatenates and splits again


def bucket_count(rows: int) -> int:
    """How many hash buckets to spread rows over, so that one task can join each."""
    return max(1, ceil(rows / SIZES.bucket_rows))


def shuffle_by_hash(tables: Sequence[Delayed], buckets: int, by: str) -> list[Delayed]:
    """Bring together the rows that agree in the SQL expression `by`.

    The rows gain a column `bucket`. Those for which `by` is null join nothing, and are dropped.
    """
    return shuffle([call(_with_bucket, it, by, buckets) for it in tables], buckets, by="bucket")


def _with_bucket(rows: pa.Table, by: str, buckets: int) -> pa.Table:
    return query(
        f"select *, (hash({by}) % $buckets)::int as bucket from rows where {by} is not null",
        {"buckets": buckets},
        rows=rows.select([name for name in rows.column_names if name != "bucket"]),
    )


def shuffle(tables: Sequence[Delayed], partitions: int, by: str) -> list[Delayed]:
    """Lazily send each row to the partition that its integer column `by` names.

    The tables share one schema, and there is at least one.
    """
    if partitions == 1:
        return [call(_concatenate, *tables)]
    fan_out = SIZES.memory_shuffle_fan_out
    first_stride = _first_stride(partitions, fan_out)

    def split(blocks: Sequence[Delayed], prefix: int, stride: int) -> dict[int, Delayed]:
        prefixes = range(prefix * fan_out, min((prefix + 1) * fan_out, ceil(partitions / stride)))
        parts = delayed(_split_in_memory)(by, stride, prefixes.start, prefixes.stop, *blocks)
        return {longer: parts[at] for at, longer in enumerate(prefixes)}

    def split_again(grouped: Mapping[int, list[Delayed]], stride: int) -> list[dict[int, Delayed]]:
        # Taking as many blocks as a table was split into gives each task about one table's rows.
        size = ceil(partitions / first_stride) if stride * fan_out == first_stride else fan_out
        return [
            split(blocks[at : at + size], prefix, stride)
            for prefix, blocks in grouped.items()
            for at in range(0, len(blocks), size)
        ]

    first = [split([table], 0, first_stride) for table in tables]
    routed = _route(first, first_stride, fan_out, split_again)
    return [call(_concatenate, *routed[partition]) for partition in range(partitions)]


def _first_stride(partitions: int, fan_out: int) -> int:
    """The place value of the leading digit. A row's block has the prefix `partition // stride`."""
    stride = 1
    while stride * fan_out < partitions:
        stride *= fan_out
    return stride


def _route(
    splits: Sequence[Mapping[int, Block]],
    stride: int,
    fan_out: int,
    split_again: Callable[[Mapping[int, list[Block]], int], Sequence[Mapping[int, Block]]],
) -> Mapping[int, list[Block]]:
    """Group blocks by prefix, and split them by the next digit until the prefix is a partition."""
    while True:
        grouped = defaultdict(list)
        for blocks in splits:
            for prefix, block in blocks.items():
                grouped[prefix].append(block)
        if stride == 1:
            return grouped
        stride //= fan_out
        splits = split_again(grouped, stride)


def _split_in_memory(
    by: str, stride: int, start: int, stop: int, *blocks: pa.Table
) -> list[pa.Table]:
    table = _concatenate(*blocks)
    prefixes = table[by].to_numpy() // stride
    # take() copies. A slice would drag the whole table along when it is sent or spilled.
    return [table.take(np.flatnonzero(prefixes == prefix)) for prefix in range(start, stop)]


def _concatenate(*tables: pa.Table) -> pa.Table:
    return pa.concat_tables(tables).combine_chunks()


@dataclass(frozen=True)
class MemoryShuffle:
    """Shuffles by the column `to`, through Dask. A handle is a task that yields the table."""

    def write(self, name: str, table: pa.Table, partitions: int) -> pa.Table:
        return table

    def route(self, executor: Executor, written: Sequence[Any], partitions: int) -> list[Any]:
        return shuffle([share(table) for table in written], partitions, by="to")

    def read(self, partition: pa.Table | None) -> pa.Table | None:
        return partition if partition is not None and len(partition) else None


class FileStore(Protocol):
    """What the engine needs of a store's files. It travels to the workers."""

    @property
    def root(self) -> str:
        """The store's path or URL."""

    def exists(self, path: str) -> bool:
        """Whether this process sees a file below the root."""

    def each(self, request: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """Make a request for each item, several at once on an object store."""

    def write_ipc_streams(self, path: str, tables: Iterable[pa.Table]) -> list[int]:
        """Write tables one after another in one file, and return their sizes in bytes."""

    def read_ipc(self, file: StoredFile, start: int) -> pa.Table:
        """Read one of those tables back."""


class FileBlock(NamedTuple):
    """A table in a scratch file."""

    path: str
    start: int  # bytes
    size: int
    rows: int


@dataclass(frozen=True)
class ShuffleFile:
    """What one task wrote: a block for each prefix that its rows have."""

    blocks: Mapping[int, FileBlock]


@dataclass(frozen=True)
class ShuffledRows:
    """The handle of one partition of a `FileShuffle`: the blocks that hold its rows, in order."""

    blocks: tuple[FileBlock, ...] = ()

    @property
    def rows(self) -> int:
        return sum(block.rows for block in self.blocks)

    def part(self, number: int, parts: int) -> "ShuffledRows":
        """One of several parts of a partition that is too large to read at once."""
        return ShuffledRows(self.blocks[number::parts])


@dataclass(frozen=True)
class FileShuffle:
    """Shuffles by the column `to`, through Arrow files in a folder that every worker reaches."""

    files: FileStore
    folder: str
    fan_out: int = field(default_factory=lambda: SIZES.file_shuffle_fan_out)

    def write(self, name: str, table: pa.Table, partitions: int) -> ShuffleFile:
        """Write one task's rows, under a name that no other task uses."""
        return self._split(f"{self.folder}/{name}", table, _first_stride(partitions, self.fan_out))

    def route(self, executor: Executor, written: Sequence[Any], partitions: int) -> list[Any]:
        """Return each partition's handle. `written` may hold tasks, and None for nothing."""

        def split_again(grouped: Mapping[int, list[FileBlock]], stride: int) -> list[Any]:
            batches = [batch for blocks in grouped.values() for batch in _batches(blocks)]
            files = executor.compute([call(self._split_again, it, stride) for it in batches])
            return [file.blocks for file in files]

        first = [file.blocks for file in executor.compute(written) if file is not None]
        routed = _route(first, _first_stride(partitions, self.fan_out), self.fan_out, split_again)
        return [ShuffledRows(tuple(routed[partition])) for partition in range(partitions)]

    def read(self, partition: ShuffledRows | None) -> pa.Table | None:
        """The rows of a partition, or None if it has none."""
        if partition is None or not partition.blocks:
            return None
        return pa.concat_tables(self.files.each(self._read_block, partition.blocks))

    def _read_block(self, block: FileBlock) -> pa.Table:
        return self.files.read_ipc(StoredFile(block.path, block.rows, block.size), block.start)

    def _split_again(self, batch: ShuffledRows, stride: int) -> ShuffleFile:
        first = batch.blocks[0]
        return self._split(f"{first.path}-{first.start}", self.read(batch), stride)

    def _split(self, path: str, table: pa.Table, stride: int) -> ShuffleFile:
        prefixes = table["to"].to_numpy() // stride
        order = np.argsort(prefixes, kind="stable")
        present, starts, counts = np.unique(prefixes[order], return_index=True, return_counts=True)
        table = table.combine_chunks().take(order)
        sizes = self.files.write_ipc_streams(path, map(table.slice, starts, counts))
        blocks = map(FileBlock, repeat(path), accumulate(sizes, initial=0), sizes, counts.tolist())
        return ShuffleFile(dict(zip(present.tolist(), blocks, strict=True)))


Shuffle = MemoryShuffle | FileShuffle


def _batches(blocks: Sequence[FileBlock]) -> Iterator[ShuffledRows]:
    start = size = 0
    for stop, block in enumerate(blocks, 1):
        size += block.size
        if size >= _MERGE_BYTES or stop == len(blocks):
            yield ShuffledRows(tuple(blocks[start:stop]))
            start, size = stop, 0
