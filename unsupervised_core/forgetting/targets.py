"""Find every key, id and content hash under which a store has held some items."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from unsupervised_core.store.commits import current
from unsupervised_core.store.files import Files
from unsupervised_core.store.inventory import is_work, stored_runs
from unsupervised_core.store.manifest import read_manifest
from unsupervised_core.types import StoredFile

IDENTITY = ["key", "id", "hash", "digest"]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Targets:
    """The items to erase. An id or a hash that a remaining current item has is not among these."""

    keys: frozenset[int]
    ids: frozenset[str]  # with those that a file had before it was renamed
    hashes: frozenset[bytes]  # of every version's content, and of its whole row
    equal_rows: tuple[str, ...]  # the ids that were not given, but derive from the same content
    copies: tuple[str, ...]  # the ids of remaining items with the same content
    remaining: int  # items of the current run

    def among(self, rows: pa.Table) -> Mask:
        """Which rows of any table are of these items, by the most exact column that it has."""
        for name, values in {"key": self.keys, "id": self.ids, "hash": self.hashes}.items():
            if name in rows.column_names:
                return is_in(rows[name], values)
        return np.zeros(len(rows), np.bool_)


def is_in(column: pa.Array | pa.ChunkedArray, values: Collection[Any]) -> Mask:
    return np.asarray(pc.is_in(column, pa.array(list(values), column.type)), np.bool_)


def locate(files: Files, given: Collection[str]) -> Targets:
    manifest = read_manifest(files, current(files).run)
    contents, others = _origins(files)
    # Equal rows are numbered in the order of the input, so no later night could tell them apart.
    by_content = manifest.features.layout.ids == "content"
    texts = [it for it in given if not any("\ud800" <= letter <= "\udfff" for letter in it)]
    keys: set[int] = set()
    ids: set[str] = set()
    hashes: set[bytes] = set()
    sizes = None
    # An id leads to its keys, and a key to other ids and versions.
    while sizes != (sizes := (len(keys), len(hashes) * by_content)):
        for file in (*contents, *others):
            rows = _identities(files, file)
            found = is_in(rows["id"], texts)
            if "key" in rows.column_names:
                found |= is_in(rows["key"], keys)
            if by_content and "hash" in rows.column_names:
                found |= is_in(rows["hash"], hashes)
            mine = rows.filter(found).to_pydict()
            keys.update(mine.get("key", ()))
            ids.update(mine["id"])
            hashes.update(mine.get("hash", ()), mine.get("digest", ()))

    live = {segment.content for segment in manifest.segments}
    copies: dict[str, None] = {}
    equal_rows: list[str] = []
    shared: set[Any] = set()
    remaining = 0
    for file in contents:
        rows = _identities(files, file)
        mine = is_in(rows["key"], keys)
        rest = rows.filter(~mine)
        same = rest.filter(is_in(rest["hash"], hashes))
        copies |= dict.fromkeys(same["id"].to_pylist())
        if file in live:
            remaining += len(rest)
            equal_rows += rows["id"].filter(mine).to_pylist() if by_content else []
            shared.update(same["hash"].to_pylist(), same["digest"].to_pylist())
            shared.update(rest["id"].filter(is_in(rest["id"], ids)).to_pylist())
    return Targets(
        keys=frozenset(keys),
        ids=frozenset(ids - shared),
        hashes=frozenset(hashes - shared),
        equal_rows=tuple(sorted(set(equal_rows) - set(given))),
        copies=tuple(copies),
        remaining=remaining,
    )


def stored_ids(files: Files) -> Iterator[list[str]]:
    """Every id in the store, a file at a time."""
    contents, others = _origins(files)
    return (files.read_table(file, ["id"])["id"].to_pylist() for file in (*contents, *others))


def content_files(files: Files) -> list[StoredFile]:
    """Of every run, newest first."""
    return _origins(files)[0]


def _origins(files: Files) -> tuple[list[StoredFile], list[StoredFile]]:
    """The segments' content, and the other tables that may be the only ones to know an id."""
    contents: dict[StoredFile, None] = {}
    others: dict[StoredFile, None] = {}
    for run in stored_runs(files):
        for commit in run.commits:
            lasting = (file for table in commit.work.tables.values() for file in table)
            others |= dict.fromkeys(file for file in lasting if is_work(file.path))
            for part in (commit.work.labels, commit.work.splits) if run.manifest else ():
                others |= dict.fromkeys(part.book.away if part else ())
        if run.manifest:
            contents |= dict.fromkeys(segment.content for segment in run.manifest.segments)
            others |= dict.fromkeys(run.manifest.tables["rejects"])
    return list(contents), [file for file in others if file.rows]


def _identities(files: Files, file: StoredFile) -> pa.Table:
    rows = files.read_table(file, IDENTITY)
    if "key" not in rows.column_names:  # A reject's digest is of its reason too.
        return rows.select(["id"])
    is_spelled = "hash" in rows.column_names and pa.types.is_string(rows["hash"].type)
    return rows.drop_columns("hash") if is_spelled else rows
