"""Keep a value, such as a label or a split, with its item while runs rewrite the segments.

A `KeyedTable` has one partition for each segment. When a run replaces segments, the values in their
partitions are hash-joined with the items of the new segments, first by key. An item that leaves and
comes back has a new key, so new items are then joined with the values of absent items: by id, or
for files by content hash, since a name that has come free may go to any other file.

The joins work on one kind of row: an item without a `value`, a value without a `segment`, or both
once they are matched.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

import pyarrow as pa
from dask.delayed import Delayed

from unsupervised_core.engine.shuffle import bucket_count, shuffle, shuffle_by_hash
from unsupervised_core.engine.sql import query
from unsupervised_core.engine.tasks import call
from unsupervised_core.labels.context import LabelContext
from unsupervised_core.labels.records import KeyedTable
from unsupervised_core.store.files import Files
from unsupervised_core.types import StoredFile

_COLUMNS = ["key", "id", "hash", "value"]


@dataclass(frozen=True)
class PartitionWriter:
    """Writes a segment's files: its partition, its part of the public table, and of the history."""

    files: Files
    derived_folder: str
    history_folder: str  # under work/, which no prune touches
    time: datetime

    @classmethod
    def of(cls, context: LabelContext, name: str) -> Self:
        workspace = context.workspace
        folders = workspace.new_derived_folder(name), workspace.new_work_folder(name)
        return cls(context.files, *folders, datetime.now(UTC))

    def write_values(self, segment: int, rows: pa.Table) -> StoredFile:
        return self.files.write_table(f"{self.derived_folder}/book/{segment:05d}.parquet", rows)

    def write_view(self, segment: int, rows: pa.Table) -> StoredFile:
        return self.files.write_table(f"{self.derived_folder}/{segment:05d}.parquet", rows)

    def write_history(self, segment: int, rows: pa.Table, time_column: int) -> StoredFile:
        rows = rows.add_column(time_column, "time", pa.repeat(pa.scalar(self.time), len(rows)))
        return self.files.write_table(f"{self.history_folder}/{segment:05d}.parquet", rows)


def repartition(
    context: LabelContext, table: KeyedTable, value_type: pa.DataType, name: str
) -> KeyedTable:
    """Partition the table by this run's segments. Only the segments that it lacks are read."""
    contents = [segment.content for segment in context.manifest.segments]
    paths = tuple(content.path for content in contents)
    if paths == table.segments:
        return table
    partitions, current = dict(zip(table.segments, table.partitions, strict=True)), set(paths)
    new = [content for content in contents if content.path not in partitions]
    displaced = [it for path, it in partitions.items() if path not in current and it.rows]
    folder = context.workspace.new_derived_folder(name)
    if displaced or table.absent:
        parts = _match(context, [*displaced, *table.absent], new, value_type, table.next_key)
        tasks = [call(_write, context.files, folder, *it) for it in enumerate(parts)]
        written = context.executor.compute(tasks, f"Following the {name}", unit="parts")
    else:  # The new segments share one empty file.
        types = [pa.int64(), pa.string(), pa.binary(), value_type]
        empty = pa.schema(zip(_COLUMNS, types, strict=True)).empty_table()
        written = [_write(context.files, folder, 0, empty)] * len(new) if new else []
    partitions |= {content.path: file for content, file in zip(new, written, strict=False)}
    return KeyedTable(
        segments=paths,
        partitions=tuple(partitions[path] for path in paths),
        absent=tuple(file for file in written[len(new) :] if file.rows),
        next_key=context.manifest.next_key,
    )


def _match(
    context: LabelContext,
    values: Sequence[StoredFile],
    contents: Sequence[StoredFile],
    value_type: pa.DataType,
    next_key: int,
) -> list[Delayed]:
    """The values of each new segment, and then, in any number of parts, those without an item."""
    buckets = bucket_count(sum(file.rows for file in (*values, *contents)))
    rows = [call(_read, context.files, file, None, value_type) for file in values]
    rows += [call(_read, context.files, it, at, value_type) for at, it in enumerate(contents)]
    # Each pass is the column to shuffle by, and the columns of one or more joins.
    is_by_content = context.manifest.features.layout.ids == "path"
    second_pass = ("hash", ["hash, id", "hash"]) if is_by_content else ("id", ["id"])
    for by, joins in ("key", ["key"]), second_pass:
        rows = [call(_join, it, joins, next_key) for it in shuffle_by_hash(rows, buckets, by)]
    absent = [call(_where, it, "segment is null") for it in rows]
    matched = [call(_where, it, "segment is not null and value is not null") for it in rows]
    return (shuffle(matched, len(contents), by="segment") if contents else []) + absent


def _read(files: Files, file: StoredFile, segment: int | None, kind: pa.DataType) -> pa.Table:
    """A segment's items, or without a `segment` a file of values."""
    rows = files.read_table(file, _COLUMNS if segment is None else _COLUMNS[:-1])
    rows = rows if segment is None else rows.append_column("value", pa.nulls(len(rows), kind))
    return rows.append_column("segment", pa.repeat(pa.scalar(segment, pa.int32()), len(rows)))


def _join(rows: pa.Table, joins: Sequence[str], next_key: int) -> pa.Table:
    """Match items with values one to one. Only a new item stays unmatched for the next join."""
    for columns in joins:
        rows = query(
            f"""
            with unmatched as (
                select *, row_number() over (partition by {columns}, value is null
                                             order by key desc) as nth
                from rows where value is null or segment is null),
            item as (from unmatched where value is null),
            stored as (from unmatched where segment is null)
            select coalesce(item.key, stored.key) as key, coalesce(item.id, stored.id) as id,
                coalesce(item.hash, stored.hash) as hash, stored.value, item.segment
            from item full join stored using ({columns}, nth)
            where stored.value is not null or item.key >= $next_key
            union all
            select key, id, hash, value, segment
            from rows where value is not null and segment is not null
            """,
            {"next_key": next_key},
            rows=rows,
        )
    return rows


def _where(rows: pa.Table, condition: str) -> pa.Table:
    return query(f"from rows where {condition}", rows=rows)


def _write(files: Files, folder: str, number: int, rows: pa.Table) -> StoredFile:
    return files.write_table(f"{folder}/{number:05d}.parquet", rows.select(_COLUMNS).sort_by("key"))
