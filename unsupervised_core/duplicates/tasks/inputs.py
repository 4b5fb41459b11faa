"""What the tasks of the search for duplicates and outliers are told."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.engine.shuffle import ScratchPost
from unsupervised_core.store.files import Files
from unsupervised_core.store.findings import Columns
from unsupervised_core.store.manifest import Segment
from unsupervised_core.types import Integers, Layout, Metric, StoredFile


@dataclass(frozen=True)
class Scene:
    """The same for every task."""

    files: Files
    folder: str  # in scratch
    layout: Layout
    metric: Metric
    items: int
    segments: int
    buckets: int  # in which rows of one key, or of one content, meet
    threshold: float = 0.0  # in the metric
    last_threshold: float | None = None  # of the earlier search
    spacing: float = 0.0  # the typical Euclidean length to an item's tenth neighbour
    strict: bool = True  # whether it looks for copies, or else for near duplicates
    columns: Columns = field(default_factory=Columns)
    small_threshold: float | None = None  # A tiny image is a suspect only with a neighbour so near.

    @property
    def forms_vary(self) -> bool:
        """Whether items of one form may have different vectors."""
        return self.layout.kind == "text" or (
            self.layout.kind == "table" and bool(self.columns.ignored)
        )

    def send(self, name: str, table: pa.Table, to: Any, outputs: int) -> Any:
        """Post each row to the task that `to` names."""
        table = table.append_column("to", [np.asarray(to, np.int32)])
        return self.post.send(name, table, outputs)

    def open(self, mail: Any) -> pa.Table | None:
        """The rows that were posted to a task; None if there are none."""
        table = None if mail is None else self.post.open(mail)
        return None if table is None else table.drop_columns("to").combine_chunks()

    @property
    def post(self) -> ScratchPost:
        return ScratchPost(self.files, self.folder)


@dataclass(frozen=True)
class Chunk:
    """One segment's files, row for row."""

    number: int
    segment: Segment
    assigned: StoredFile  # `items` so far
    signatures: StoredFile | None
    # The `content` and `items` of an earlier search by the same rules, which may have its rows.
    earlier: tuple[tuple[StoredFile, StoredFile], ...] = ()


def places_in(table: pa.Table, name: str, values: Any) -> Integers:
    """The first row of the table that has each value in this column, or -1."""
    found = pc.index_in(values, value_set=table[name].combine_chunks())
    return np.asarray(found.fill_null(-1), np.int64)
