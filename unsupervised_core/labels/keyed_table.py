"""Carry a book over to a run's segments, so that each value stays with its item.

A key settles most of that. But an item that leaves and comes back has a new key, so a new item is
also compared with those that are away: by its id, but a file by its content, since a name that has
come free may go to any other file.

An entry is an item without a `value`, a value without a `segment`, or the two once they have met.
"""

from collections.abc import Sequence

import pyarrow as pa
from dask.delayed import Delayed

from unsupervised_core.engine.buckets import bucketed, buckets_for
from unsupervised_core.engine.exchange import exchange
from unsupervised_core.engine.executor import compute
from unsupervised_core.engine.tasks import call
from unsupervised_core.labels.context import Desk
from unsupervised_core.store.books import Book
from unsupervised_core.store.files import Files
from unsupervised_core.store.sql import query
from unsupervised_core.types import StoredFile

PAGE = ["key", "id", "hash", "value"]


def carry(desk: Desk, book: Book, kind: pa.DataType, name: str) -> Book:
    """The book, for this run's items. Only the segments that are new to it are read."""
    files, contents = desk.space.files, [segment.content for segment in desk.manifest.segments]
    paths = tuple(content.path for content in contents)
    if paths == book.segments:
        return book
    pages = dict(zip(book.segments, book.pages, strict=True))
    fresh = [content for content in contents if content.path not in pages]
    current = set(paths)
    loose = [it for path, it in pages.items() if path not in current and it.rows] + [*book.away]
    folder = desk.space.derived(name)
    if loose:
        placed, away = _place(desk, book.next_key, loose, fresh, kind)
    else:
        placed, away = [call(_blank_page, kind) for _ in fresh], []
    tables = placed + away
    written = compute(
        [call(_write, files, f"{folder}/{at:05d}.parquet", it) for at, it in enumerate(tables)],
        [content.rows for content in fresh] + [0] * len(away),
        desk.progress,
        f"Following the {name}",
    )
    pages |= {content.path: page for content, page in zip(fresh, written, strict=False)}
    return Book(
        segments=paths,
        pages=tuple(pages[path] for path in paths),
        away=tuple(file for file in written[len(fresh) :] if file.rows),
        next_key=desk.manifest.next_key,
    )


def _place(
    desk: Desk,
    next_key: int,
    loose: Sequence[StoredFile],
    fresh: Sequence[StoredFile],
    kind: pa.DataType,
) -> tuple[list[Delayed], list[Delayed]]:
    """The rows of each fresh segment, and those that found no item."""
    files, buckets = desk.space.files, buckets_for(sum(it.rows for it in (*loose, *fresh)))
    entries = [call(_enter_values, files, file) for file in loose]
    entries += [call(_enter_items, files, file, at, kind) for at, file in enumerate(fresh)]

    def meet(entries: Sequence[Delayed], by: str, *rounds: str) -> list[Delayed]:
        return [call(_pair, it, rounds, next_key) for it in bucketed(entries, by, buckets)]

    entries = meet(entries, "key", "key")
    if desk.manifest.features.layout.ids == "path":
        entries = meet(entries, "hash", "hash, id", "hash")
    else:
        entries = meet(entries, "id", "id")
    away = [call(_select, it, "segment is null") for it in entries]
    met = [call(_select, it, "segment is not null and value is not null") for it in entries]
    return exchange(met, len(fresh), by="segment") if fresh else [], away


def _enter_values(files: Files, page: StoredFile) -> pa.Table:
    rows = files.read_table(page)
    return rows.append_column("segment", pa.nulls(len(rows), pa.int32()))


def _enter_items(files: Files, content: StoredFile, segment: int, kind: pa.DataType) -> pa.Table:
    rows = files.read_table(content, ["key", "id", "hash"])
    rows = rows.append_column("value", pa.nulls(len(rows), kind))
    return rows.append_column("segment", pa.repeat(pa.scalar(segment, pa.int32()), len(rows)))


def _pair(entries: pa.Table, rounds: Sequence[str], next_key: int) -> pa.Table:
    """Pair items with values that agree in a round's columns. Only new items wait for another."""
    for columns in rounds:
        entries = query(
            f"""
            with single as (
                select *, row_number() over (partition by {columns}, value is null
                                             order by key desc) as nth
                from entries where value is null or segment is null),
            item as (from single where value is null),
            held as (from single where segment is null)
            select coalesce(item.key, held.key) as key, coalesce(item.id, held.id) as id,
                coalesce(item.hash, held.hash) as hash, held.value, item.segment
            from item full join held using ({columns}, nth)
            where held.value is not null or item.key >= $next_key
            union all
            select key, id, hash, value, segment
            from entries where value is not null and segment is not null
            """,
            {"next_key": next_key},
            entries=entries,
        )
    return entries


def _select(entries: pa.Table, condition: str) -> pa.Table:
    return query(f"from entries where {condition}", entries=entries)


def _blank_page(kind: pa.DataType) -> pa.Table:
    types = [pa.int64(), pa.string(), pa.binary(), kind]
    return pa.schema(zip(PAGE, types, strict=True)).empty_table()


def _write(files: Files, path: str, rows: pa.Table) -> StoredFile:
    return files.write_table(path, rows.select(PAGE).sort_by("key"))
