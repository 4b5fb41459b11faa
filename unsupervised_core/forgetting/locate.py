"""Find every key, id and content hash under which a store has held some items."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import compress
from typing import Any

import pyarrow as pa

from unsupervised_core.labels.erase import files_with_ids
from unsupervised_core.labels.records import Work
from unsupervised_core.store.blocklist import Blocklist, ErasureRecord
from unsupervised_core.store.commits import current
from unsupervised_core.store.eraser import ErasedItems, is_in
from unsupervised_core.store.files import Files
from unsupervised_core.store.inventory import content_files, stored_runs
from unsupervised_core.store.manifest import read_manifest
from unsupervised_core.types import StoredFile

IDENTITY = ["key", "id", "hash", "digest"]


@dataclass(frozen=True)
class Located:
    """The items to erase, and what to tell the user about them."""

    items: ErasedItems
    equal_rows: tuple[str, ...]  # the ids that were not given, but derive from the same content
    copies: tuple[str, ...]  # the ids of remaining items with the same content
    remaining: int  # items of the current run


def locate(files: Files, given: Collection[str]) -> Located:
    manifest = read_manifest(files, current(files).run)
    contents, others = content_files(files), _other_files_with_ids(files)
    # Equal rows are numbered in the order of the input, so no later night could tell them apart.
    by_content = manifest.features.layout.ids == "content"
    texts = [it for it in given if not any("\ud800" <= letter <= "\udfff" for letter in it)]
    keys: set[int] = set()
    ids: set[str] = set()
    hashes: set[bytes] = set()
    sizes = None
    # An id leads to its keys, and a key to other ids and versions. Repeat until nothing is added.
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
    items = ErasedItems(frozenset(keys), frozenset(ids - shared), frozenset(hashes - shared))
    return Located(items, tuple(sorted(set(equal_rows) - set(given))), tuple(copies), remaining)


def locate_pending(files: Files, record: ErasureRecord) -> ErasedItems:
    """Find the items of an erasure that another writer began, which has left only their digests."""
    pending, found = Blocklist.of_pending(record), set[str]()
    for file in (*content_files(files), *_other_files_with_ids(files)):
        ids = files.read_table(file, ["id"])["id"].to_pylist()
        found.update(compress(ids, pending.contains(ids)))
    return locate(files, found).items


def _other_files_with_ids(files: Files) -> list[StoredFile]:
    """Besides the segments' content, the tables that may be the only ones to know an id."""
    found: dict[StoredFile, None] = {}
    for run in stored_runs(files):
        for commit in run.commits:
            found |= dict.fromkeys(files_with_ids(commit.section(Work), is_pruned=not run.manifest))
        found |= dict.fromkeys(run.manifest.tables["rejects"] if run.manifest else ())
    return [file for file in found if file.rows]


def _identities(files: Files, file: StoredFile) -> pa.Table:
    rows = files.read_table(file, IDENTITY)
    if "key" not in rows.column_names:  # A reject's digest is of its reason too.
        return rows.select(["id"])
    is_text = "hash" in rows.column_names and pa.types.is_string(rows["hash"].type)
    return rows.drop_columns("hash") if is_text else rows
