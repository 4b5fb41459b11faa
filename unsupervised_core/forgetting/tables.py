"""Rewrite one stored table without the erased items."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.forgetting.targets import Mask, Targets, is_in
from unsupervised_core.forgetting.traces import Traces
from unsupervised_core.neighbors.tasks.stored import Graph
from unsupervised_core.store.arrays import to_matrix
from unsupervised_core.store.blocklist import Blocklist
from unsupervised_core.store.erasure import Journal
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest
from unsupervised_core.types import Floats, StoredFile

Edit: TypeAlias = Callable[[pa.Table], pa.Table]


@dataclass(frozen=True)
class Eraser:
    """Runs share files, so each is rewritten once, and only if it changes."""

    files: Files  # the store as it is
    journal: Journal  # and as it will be
    targets: Targets
    traces: Traces
    blocklist: Blocklist  # of these items
    name: str  # of the folders for new files
    done: dict[str, StoredFile] = field(default_factory=dict)  # by path
    graphs: dict[Hashable, Graph] = field(default_factory=dict)  # by the old index and lists

    def table(self, file: StoredFile, edit: Edit | None = None) -> StoredFile:
        """Drop the items' rows from any table, and then edit the rest."""
        if file.path in self.done or not file.path.endswith(".parquet"):
            return self.done.get(file.path, file)
        if edit is None and not self.hits(file).any():
            return self.done.setdefault(file.path, file)

        def dropped(rows: pa.Table) -> pa.Table:
            found = self.targets.among(rows)
            rows = rows.filter(~found) if found.any() else rows
            return edit(rows) if edit else rows

        return self.edited(file, dropped)

    def edited(self, file: StoredFile, edit: Edit) -> StoredFile:
        if file.path not in self.done:
            rows = self.files.read_table(file)
            new = edit(rows)
            same = new is rows or new.equals(rows)
            self.done[file.path] = file if same else self.journal.write_table(file.path, new)
        return self.done[file.path]

    def hits(self, file: StoredFile) -> Mask:
        """Which rows are the items'. This reads one column."""
        with self.files.parquet(file) as parquet:
            names = [it for it in ("key", "id", "hash") if it in parquet.schema_arrow.names]
            if not (names and file.rows):
                return np.zeros(file.rows, np.bool_)
            return self.targets.among(parquet.read(names[:1], use_threads=False))

    def erased(self, table: Sequence[StoredFile]) -> list[dict[str, Any]]:
        """The items' rows in a table."""
        hits = ((file, self.hits(file)) for file in table)
        parts = (self.files.read_table(file).filter(found) for file, found in hits if found.any())
        return [row for part in parts for row in part.to_pylist()]

    def of_items(
        self, manifest: Manifest, part: str, column: str, keys: Collection[int]
    ) -> dict[int, Any]:
        """Some items' values, by key, in one column of one of their segments' files."""
        values: dict[int, Any] = {}
        for segment in manifest.segments:
            if any(segment.keys[0] <= key <= segment.keys[1] for key in keys):
                rows = self.files.read_table(getattr(segment, part), ["key", column])
                rows = rows.filter(is_in(rows["key"], keys))
                found: Floats | list[Any] = (
                    to_matrix(rows[column]) if column == "vector" else rows[column].to_pylist()
                )
                values |= dict(zip(rows["key"].to_pylist(), found, strict=True))
        return values


def with_column(rows: pa.Table, name: str, values: Any) -> pa.Table:
    kind = rows.schema.field(name)
    values = values.cast(kind.type) if hasattr(values, "cast") else pa.array(values, kind.type)
    return rows.set_column(rows.column_names.index(name), kind, values)


def with_values(rows: pa.Table, by: str, updates: Mapping[Any, Mapping[str, Any]]) -> pa.Table:
    """Update the rows whose value in the column `by` is a key of `updates`."""
    if not (found := is_in(rows[by], updates)).any():
        return rows
    changed = [row | updates[row[by]] for row in rows.filter(found).to_pylist()]
    both = pa.concat_tables([rows.filter(~found), pa.Table.from_pylist(changed, rows.schema)])
    return both.take(np.argsort(np.concatenate([np.flatnonzero(~found), np.flatnonzero(found)])))


def without_entries(rows: pa.Table, values: Collection[Any], by: str, *beside: str) -> pa.Table:
    """Take these values out of a column of lists, and their places out of the lists beside it."""
    lists = rows[by].combine_chunks()
    stays = ~is_in(pc.list_flatten(lists), values)
    if stays.all():
        return rows
    counts = np.bincount(np.asarray(pc.list_parent_indices(lists))[stays], minlength=len(rows))
    offsets = pa.array(np.append(0, np.cumsum(counts)), pa.int32())
    for name in (by, *beside):
        entries = pc.list_flatten(rows[name].combine_chunks()).filter(stays)
        rows = with_column(rows, name, pa.ListArray.from_arrays(offsets, entries))
    return rows


def with_texts(rows: pa.Table, name: str, edit: Callable[[str], str]) -> pa.Table:
    texts = rows[name].drop_null().unique().to_pylist()
    return with_values(rows, name, {it: {name: new} for it in texts if (new := edit(it)) != it})
