"""Takes a bounded sample of the input's tables, column by column."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import TypeVar

import pyarrow as pa

from unsupervised_core.errors import InputError
from unsupervised_core.job import Job
from unsupervised_core.sources.columns import cells
from unsupervised_core.sources.columns.presence import is_lacking
from unsupervised_core.sources.readers import tables
from unsupervised_core.sources.records import Expected, InputFile, Part

SAMPLE_BYTES = 16 << 20
# Each file costs a chunk of reading, unless all of them together are small.
_FILES, _SMALL_FILES = 8, 200
_MAX_NOTES = 4

T = TypeVar("T")


@dataclass
class Sampled:
    """The sampled cells of one column."""

    name: str
    position: int
    chunks: list[pa.Array] = field(default_factory=list)
    files: list[InputFile] = field(default_factory=list)  # where each chunk is from


@dataclass(frozen=True)
class Survey:
    """A sample of the input's rows."""

    counts: dict[InputFile, int]  # the sampled rows of each file that has some
    columns: dict[str, Sampled]  # by `name_key`
    rows: int
    is_complete: bool  # it holds every row of the input
    has_semicolons: bool
    notes: list[str]

    @property
    def files(self) -> list[InputFile]:
        return list(self.counts)

    def _lacking(self, column: Sampled) -> list[InputFile]:
        having = set(column.files)
        filled = sum(len(chunk) - chunk.null_count for chunk in column.chunks)
        rows = sum(map(self.counts.__getitem__, having))
        return [
            file
            for file, count in self.counts.items()
            if file not in having and is_lacking(file.format == "json", count, filled, rows)
        ]

    def rows_with(self, column: Sampled) -> int:
        """The sampled rows of the files that have the column."""
        return self.rows - sum(map(self.counts.__getitem__, self._lacking(column)))

    def is_in_part(self, column: Sampled) -> bool:
        """Whether the column is an extra of some files: most lack it, or half and the first.

        Any other column belongs to the dataset, so a file that lacks it is at fault.
        """
        lacking = self._lacking(column)
        return 2 * len(lacking) + (self.files[0] in lacking) > len(self.counts)

    @property
    def title(self) -> str:
        return self.files[0].source if len(self.files) == 1 else "The input"


def at_even_steps(values: Sequence[T], count: int) -> list[T]:
    """At most `count` values at even steps, the first and the last among them."""
    if len(values) <= count:
        return list(values)
    return [values[i * (len(values) - 1) // max(1, count - 1)] for i in range(count)]


def take(files: Sequence[InputFile], job: Job, expected: Expected) -> Survey:
    filled = [file for file in files if file.size] or list(files)
    is_small = sum(file.size for file in filled) <= SAMPLE_BYTES // 4
    picked = at_even_steps(filled, _SMALL_FILES if is_small else _FILES)
    columns: dict[str, Sampled] = {}
    used: Counter[InputFile] = Counter()
    notes: dict[str, None] = {}
    broken: list[str] = []
    count, is_complete, has_semicolons = 0, len(picked) == len(filled), False
    unpicked = (file for file in filled if not used and file not in picked)
    for file in (file for group in (picked, unpicked) for file in group):
        size = 0
        with closing(tables.scan(Part(file), job, expected)) as chunks:  # type: ignore[type-var]
            for rows in chunks:
                notes.update(dict.fromkeys(rows.notes))
                broken += [f"{file.source}, row {b.row}: {b.reason}" for b in rows.broken[:1]]
                if not len(rows.table):
                    continue
                used[file] += len(rows.table)
                has_semicolons |= rows.separator == ";"
                count, size = count + len(rows.table), size + rows.table.nbytes
                for position, name in enumerate(rows.table.column_names):
                    column = columns.setdefault(cells.name_key(name), Sampled(name, position))
                    column.chunks.append(rows.table.column(position).combine_chunks())
                    column.files.append(file)
                if size > SAMPLE_BYTES / (1 if is_small else len(picked)):
                    is_complete = False
                    break
    if not count:
        title = files[0].source if len(files) == 1 else "The input"
        if broken:
            raise InputError(f"No row can be read ({broken[0]}). Check the file's format.")
        raise InputError(f"{title} has no data rows. Check that it was written in full.")
    return Survey(used, columns, count, is_complete, has_semicolons, list(notes)[:_MAX_NOTES])
