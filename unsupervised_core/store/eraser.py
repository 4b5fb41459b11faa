"""Rewrite stored tables without some items: the tools for each capability's `erase` module."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from unsupervised_core.store.arrays import to_matrix
from unsupervised_core.store.erasure import Journal
from unsupervised_core.store.files import Files
from unsupervised_core.store.inventory import content_files
from unsupervised_core.store.manifest import Segment
from unsupervised_core.store.private_strings import PrivateStrings
from unsupervised_core.types import StoredFile

Edit: TypeAlias = Callable[[pa.Table], pa.Table]
Mask: TypeAlias = NDArray[np.bool_]


@dataclass(frozen=True)
class ErasedItems:
    """The items to erase. An id or a hash that a remaining current item has is not among these."""

    keys: frozenset[int]
    ids: frozenset[str]  # including those that a file had before it was renamed
    hashes: frozenset[bytes]  # of every version's content, and of its whole row

    def mask(self, rows: pa.Table) -> Mask:
        """Which rows of any table belong to these items, by the most exact column that it has."""
        for name, values in {"key": self.keys, "id": self.ids, "hash": self.hashes}.items():
            if name in rows.column_names:
                return is_in(rows[name], values)
        return np.zeros(len(rows), np.bool_)


@dataclass(frozen=True)
class Eraser:
    """Writes new versions of files into a journal, under their old paths.

    Runs share files, so each is rewritten at most once: the first edit of a path is the only one.
    """

    before: Files  # the store as it is
    after: Journal  # the store as it will be
    items: ErasedItems
    name: str  # of the folders for new files
    rewritten: dict[str, StoredFile] = field(default_factory=dict)  # by path

    @cached_property
    def strings(self) -> PrivateStrings:
        """Tells which words and phrases come from the erased items alone."""
        contents = content_files(self.before)

        def erased() -> Iterator[pa.Table]:
            return self._erased_parts(contents)

        def remaining() -> Iterator[pa.Table]:
            tables = map(self.before.read_table, contents)
            return (rows.filter(~self.items.mask(rows)) for rows in tables)

        return PrivateStrings(self.items.ids, erased, remaining)

    def rewrite(self, file: StoredFile, edit: Edit) -> StoredFile:
        """Edit a table. If that changes nothing, the file stays as it is."""
        if file.path not in self.rewritten:
            rows = self.before.read_table(file)
            new = edit(rows)
            same = new is rows or new.equals(rows)
            self.rewritten[file.path] = file if same else self.after.write_table(file.path, new)
        return self.rewritten[file.path]

    def without_items(self, file: StoredFile, edit: Edit | None = None) -> StoredFile:
        """Drop the items' rows from any table, and then edit the rest."""
        if file.path in self.rewritten or not file.path.endswith(".parquet"):
            return self.rewritten.get(file.path, file)
        if edit is None and not self.mask(file).any():
            return self.rewritten.setdefault(file.path, file)

        def drop_and_edit(rows: pa.Table) -> pa.Table:
            found = self.items.mask(rows)
            rows = rows.filter(~found) if found.any() else rows
            return edit(rows) if edit else rows

        return self.rewrite(file, drop_and_edit)

    def mask(self, file: StoredFile) -> Mask:
        """Which rows of a file belong to the items. This reads one column."""
        with self.before.parquet(file) as parquet:
            names = [it for it in ("key", "id", "hash") if it in parquet.schema_arrow.names]
            if not (names and file.rows):
                return np.zeros(file.rows, np.bool_)
            return self.items.mask(parquet.read(names[:1], use_threads=False))

    def erased_rows(self, table: Sequence[StoredFile]) -> list[dict[str, Any]]:
        """The items' rows in a table."""
        return [row for part in self._erased_parts(table) for row in part.to_pylist()]

    def item_values(
        self, segments: Sequence[Segment], part: str, column: str, keys: Collection[int]
    ) -> dict[int, Any]:
        """Some items' values, by key, in a column of the file `part` of their segments."""
        values: dict[int, Any] = {}
        for segment in segments:
            if any(segment.keys[0] <= key <= segment.keys[1] for key in keys):
                rows = self.before.read_table(getattr(segment, part), ["key", column])
                rows = rows.filter(is_in(rows["key"], keys))
                found = to_matrix(rows[column]) if column == "vector" else rows[column].to_pylist()
                values |= dict(zip(rows["key"].to_pylist(), found, strict=True))
        return values

    def _erased_parts(self, table: Sequence[StoredFile]) -> Iterator[pa.Table]:
        masks = ((file, self.mask(file)) for file in table)
        return (self.before.read_table(file).filter(mask) for file, mask in masks if mask.any())


def is_in(column: pa.Array | pa.ChunkedArray, values: Collection[Any]) -> Mask:
    return np.asarray(pc.is_in(column, pa.array(list(values), column.type)), np.bool_)


def with_values(rows: pa.Table, by: str, updates: Mapping[Any, Mapping[str, Any]]) -> pa.Table:
    """Update the rows whose value in the column `by` is a key of `updates`."""
    if not (found := is_in(rows[by], updates)).any():
        return rows
    changed = [row | updates[row[by]] for row in rows.filter(found).to_pylist()]
    both = pa.concat_tables([rows.filter(~found), pa.Table.from_pylist(changed, rows.schema)])
    return both.take(np.argsort(np.concatenate([np.flatnonzero(~found), np.flatnonzero(found)])))


def without_entries(rows: pa.Table, values: Collection[Any], by: str, *parallel: str) -> pa.Table:
    """Remove values from a column of lists, and the same positions from the parallel columns."""
    lists = rows[by].combine_chunks()
    kept = ~is_in(pc.list_flatten(lists), values)
    if kept.all():
        return rows
    counts = np.bincount(np.asarray(pc.list_parent_indices(lists))[kept], minlength=len(rows))
    offsets = pa.array(np.append(0, np.cumsum(counts)), pa.int32())
    for name in (by, *parallel):
        entries = pc.list_flatten(rows[name].combine_chunks()).filter(kept)
        column = rows.schema.field(name)
        shorter = pa.ListArray.from_arrays(offsets, entries).cast(column.type)
        rows = rows.set_column(rows.column_names.index(name), column, shorter)
    return rows


def with_texts(rows: pa.Table, name: str, edit: Callable[[str], str]) -> pa.Table:
    """Apply `edit` to each distinct text of a column."""
    texts = rows[name].drop_null().unique().to_pylist()
    return with_values(rows, name, {it: {name: new} for it in texts if (new := edit(it)) != it})
