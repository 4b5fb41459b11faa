"""Joins .npy files of vectors with the tables that describe them, row for row.

Embedding tools write `vectors.npy` beside `metadata.csv`, or numbered shards such as
`img_emb/img_emb_0.npy` and `metadata/metadata_0.parquet`. Files pair up by the numbers in their
paths. A table that has vectors of its own is more rows, and no description.
"""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import pairwise, zip_longest
from math import ceil

import numpy as np

from unsupervised_core.errors import InputError
from unsupervised_core.job import Job
from unsupervised_core.sizes import SIZES
from unsupervised_core.sources.columns import cells
from unsupervised_core.sources.columns.arrow import CHUNK_BYTES
from unsupervised_core.sources.columns.sampling import sample_table
from unsupervised_core.sources.files import opening, selection
from unsupervised_core.sources.files.names import is_documentation
from unsupervised_core.sources.files.opening import InputFile
from unsupervised_core.sources.files.partitions import FilePartition
from unsupervised_core.sources.protocol import Partition, ReadOptions, RowBatch
from unsupervised_core.sources.readers import arrays
from unsupervised_core.sources.records import version_of

_MAX_SHARING_TASKS = 8  # of one pair, since each reads the table from its start


@dataclass(frozen=True)
class JoinedFiles(Partition):
    table: FilePartition
    vectors: Mapping[str, InputFile]  # by the column that each becomes
    rows: range | None = None

    def read(self, options: ReadOptions) -> Iterator[RowBatch]:
        with ExitStack() as stack:
            opened = {name: _open(file, stack) for name, file in self.vectors.items()}
            lengths = {array.shape[0] for array in opened.values()}
            own, seen = self.rows or range(min(lengths)), 0
            step = max(1, CHUNK_BYTES // sum(4 * it.dims for it in opened.values()))
            for batch in self.table.read(options):
                numbers = batch.numbers
                seen = max([seen, *(numbers[-1:] + 1), *(it.row + 1 for it in batch.broken)])
                first, stop = np.searchsorted(numbers, [own.start, own.stop])
                broken = [it for it in batch.broken if it.row in own]
                rest = replace(batch, table=batch.table[:0], numbers=numbers[:0], broken=broken)
                yield self._joined(rest, opened)
                for start in range(first, stop, step):
                    some = slice(start, min(start + step, stop))
                    yield self._joined(RowBatch(batch.table[some], numbers[some]), opened)
                if own.stop <= seen and own.stop < min(lengths):
                    return
        for name, array in opened.items():
            if array.shape[0] != seen:
                raise InputError(
                    f"{self.vectors[name].source} has {array.shape[0]:,} rows and {self.name} has "
                    f"{seen:,}, so they cannot be joined. Write both again, or give only one."
                )

    def _joined(self, rows: RowBatch, opened: Mapping[str, arrays.NpyArray]) -> RowBatch:
        table, first = rows.table, int(rows.numbers[0]) if len(rows.table) else 0
        offsets = rows.numbers - first  # A broken line leaves a gap.
        for name, array in opened.items():
            with opening.reading(self.vectors[name]):
                column = array.column(first, int(offsets.max(initial=0)) + 1)
            table = table.append_column(name, column.take(offsets))
        return replace(rows, table=table.rename_columns(cells.unique_names(table.column_names)))

    def split(self, options: ReadOptions) -> Sequence[Partition]:
        with ExitStack() as stack:
            rows = min(_open(file, stack).shape[0] for file in self.vectors.values())
        ways = max(1, min(ceil(self.size / SIZES.read_task_bytes), _MAX_SHARING_TASKS, rows))
        cuts = pairwise(rows * way // ways for way in range(ways + 1))
        return [replace(self, rows=range(*it), size=self.size // ways) for it in cuts]


def _open(file: InputFile, stack: ExitStack) -> arrays.NpyArray:
    with opening.reading(file):
        stream = stack.enter_context(opening.open_seekable(file))
        if not file.zip_member:
            opening.check_unchanged(file)
        return arrays.open_npy(stream, file)


def join_arrays(partitions: Sequence[FilePartition], job: Job) -> list[JoinedFiles]:
    """One partition for each table and its arrays, or none if the input is of another kind."""
    files = [it.file for it in partitions]
    if not any(it.format == "npy" for it in files):
        return []
    data = selection.data_files(files, "table")
    tables = [it for it in data if it.format != "npy"]
    series: dict[str, list[InputFile]] = {}  # the arrays whose names differ only in numbers
    for file in (it for it in data if it.format == "npy"):
        series.setdefault(re.sub(r"[_.-]?\d+", "", file.name), []).append(file)
    others = {it.format for it in files if not is_documentation(it.name)}
    if not (tables and series) or others & {"image", "document", "npz"}:
        return []
    if not all(_has_rows(it[0]) for it in series.values()) or _has_vectors(tables[0], job):
        return []
    for some in series.values():
        _check_pairs(some, tables)
    stems = (posixpath.splitext(posixpath.basename(it))[0] for it in series)
    names = cells.unique_names(stems) if len(series) > 1 else ["vector"]
    joined = []
    for table, *vectors in zip(tables, *series.values(), strict=True):
        versions = [it.version for it in (table, *vectors)]
        joined.append(
            JoinedFiles(
                table.source,
                version_of(names, versions) if all(versions) else None,
                sum(it.size for it in (table, *vectors)),
                own := FilePartition.of(table),
                dict(zip(names, vectors, strict=True)),
                url=own.url,
                root=own.root,
                is_schemaless=own.is_schemaless,
            )
        )
    return joined


def _shard(file: InputFile) -> int | None:
    """The last number in its path."""
    return int(found[-1]) if (found := re.findall(r"\d+", file.name)) else None


def _check_pairs(vectors: Sequence[InputFile], tables: Sequence[InputFile]) -> None:
    """One array and one table need no numbers."""
    for pair in zip_longest(vectors, tables) if vectors[1:] or tables[1:] else ():
        if not all(pair) or _shard(pair[0]) != _shard(pair[1]):
            alone = min(filter(None, pair), key=lambda it: _shard(it) or 0)
            raise InputError(
                f"{alone.source} has no partner. Arrays are joined with the tables that have the "
                "same numbers in their names. Add the missing file, or give only one kind."
            )


def _has_rows(file: InputFile) -> bool:
    """An array of one vector is an item of its own."""
    with opening.reading(file):
        shape = arrays.shape_of_item(file)
    return len(shape) > 1 and shape[0] > 1


def _has_vectors(table: InputFile, job: Job) -> bool:
    columns = sample_table([FilePartition.of(table)], ReadOptions.of(job)).columns.values()
    return any(it.holds == "vectors" and not it.is_annotation for it in columns)
