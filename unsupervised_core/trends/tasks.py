"""Count the items of some segments by cluster and period."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from unsupervised_core.engine.tasks import call, grouped_tasks, tree_reduce
from unsupervised_core.modalities.content import read_cells
from unsupervised_core.sources.columns.dates import parse_days
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Segment
from unsupervised_core.trends.tables import DAY, MAX_ROWS, SCHEMA, add_counts, newest
from unsupervised_core.types import Column, Integers, StoredFile

# A segment's content and its file of `items`, which together decide its counts.
Assigned: TypeAlias = tuple[StoredFile, StoredFile]


def assigned(segments: Iterable[Segment], items: Iterable[StoredFile]) -> set[Assigned]:
    return set(zip((it.content for it in segments), items, strict=True))


@dataclass(frozen=True)
class Counting:
    """How items fall into periods."""

    files: Files
    time_column: Column | None
    nights: tuple[tuple[int, datetime], ...]  # as in the record
    first_new_key: int
    clusters: int

    def count(self, segments: Collection[Assigned], sign: int = 1) -> Delayed:
        """The task that yields these segments' counts, or with a `sign` of -1 their negatives."""
        ordered = sorted(segments, key=lambda it: it[1].path)
        parts = grouped_tasks(partial(self._count, sign), ordered, lambda it: self._add(*it))
        return tree_reduce(self._add, parts or [call(add_counts)])

    def _count(self, sign: int, segment: Assigned) -> Integers:
        content, items = segment
        keys, clusters = (it.to_numpy() for it in self.files.read_table(items, ["key", "cluster"]))
        if column := self.time_column:
            days = parse_days(read_cells(self.files, content, [column.name])[0], column)
            is_known = ~np.isnan(days)
            periods = np.nan_to_num(days).astype(np.int64) * DAY
        else:
            first_keys, starts = zip(*self.nights, strict=True)
            night = np.searchsorted(first_keys, keys, side="right") - 1
            is_known = night >= 0
            moments = pa.array(starts, SCHEMA.field("period").type)
            periods = moments.cast(pa.int64()).to_numpy()[night]
        amounts = np.full(len(keys), sign), sign * (keys >= self.first_new_key)
        return add_counts(np.column_stack([periods, clusters, *amounts])[is_known])

    def _add(self, *parts: Integers) -> Integers:
        counts = add_counts(*parts)
        return newest(counts, self.clusters) if len(counts) > 4 * MAX_ROWS else counts
