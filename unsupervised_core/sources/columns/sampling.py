"""Samples the first batches of evenly spaced partitions, into a profile for each column."""

from collections import Counter
from collections.abc import Container, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain

from unsupervised_core.errors import InputError
from unsupervised_core.sizes import SIZES
from unsupervised_core.sources.columns import cells
from unsupervised_core.sources.columns.arrow import read_rows
from unsupervised_core.sources.columns.presence import is_lacking
from unsupervised_core.sources.columns.profiles import ColumnProfile, evenly_spaced
from unsupervised_core.sources.protocol import Partition, ReadOptions

# Each partition costs a batch of reading, so few are sampled unless all together are small.
_PARTITIONS, _SMALL_PARTITIONS = 8, 200
_MAX_NOTES = 4


@dataclass(frozen=True)
class TableSample:
    partitions: list[Partition]  # those that gave rows
    columns: dict[str, ColumnProfile]  # by `name_key`
    rows: int
    is_complete: bool  # It holds every row of the input.
    has_semicolons: bool
    notes: list[str]

    @property
    def title(self) -> str:
        return _title(self.partitions)


def sample_table(
    partitions: Sequence[Partition], options: ReadOptions, known: Container[str] = ()
) -> TableSample:
    """The partitions whose names are `known` are left alone, while any other has a row."""
    filled = [it for it in partitions if it.size] or list(partitions)
    new = [at for at, it in enumerate(filled) if it.name not in known]
    is_small = sum(filled[at].size for at in new) <= SIZES.column_sample_bytes // 4
    picked = evenly_spaced(new, _SMALL_PARTITIONS if is_small else _PARTITIONS)
    columns: dict[str, ColumnProfile] = {}
    counts: Counter[int] = Counter()  # of sampled rows, by their partition's position
    notes: dict[str, None] = {}
    broken: list[str] = []
    is_complete, has_semicolons = len(picked) == len(filled), False
    # While no partition has given a row, the others are tried too.
    others = (at for at in range(len(filled)) if not counts and at not in picked)
    for at in chain(picked, others):
        partition, size = filled[at], 0
        with closing(read_rows(partition, options)) as batches:
            for rows in batches:
                notes.update(dict.fromkeys(rows.notes))
                broken += [f"{partition.name}, row {it.row}: {it.reason}" for it in rows.broken[:1]]
                if not len(table := rows.table):
                    continue
                counts[at] += len(table)
                has_semicolons |= rows.separator == ";"
                for position, name in enumerate(table.column_names):
                    first = ColumnProfile(name, position, partition)
                    chunks = columns.setdefault(cells.name_key(name), first).chunks_by_partition
                    chunks.setdefault(at, []).append(table.column(position).combine_chunks())
                size += table.nbytes
                if size > SIZES.column_sample_bytes / (1 if is_small else len(picked)):
                    is_complete = False
                    break
    if not counts and broken:
        raise InputError(f"No row can be read ({broken[0]}). Check the file's format.")
    if not counts:
        raise InputError(
            f"{_title(partitions)} has no data rows. Check that it was written in full."
        )
    for column in columns.values():
        having = column.chunks_by_partition
        values = sum(len(chunk) - chunk.null_count for chunk in column.chunks)
        among = sum(counts[at] for at in having)
        absent = (at for at in counts if at not in having)
        lacks = [i for i in absent if is_lacking(filled[i].is_schemaless, counts[i], values, among)]
        column.rows = counts.total() - sum(counts[at] for at in lacks)
        column.is_extra = 2 * len(lacks) + (next(iter(counts)) in lacks) > len(counts)
    used, shown = [filled[at] for at in counts], list(notes)[:_MAX_NOTES]
    return TableSample(used, columns, counts.total(), is_complete, has_semicolons, shown)


def _title(partitions: Sequence[Partition]) -> str:
    return partitions[0].name if len(partitions) == 1 else "The input"
