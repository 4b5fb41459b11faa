"""A queue's `key`, which names an item in a way that a spreadsheet leaves alone.

A spreadsheet saves the id 007 as 7, which may be another item's. The key `k12-9f3a1c-bcdfg` is the
item's integer key, the first digits of its content hash, and a checksum over both and the store's
first run. It finds an item that was renamed or edited since, and only this store and its copies
accept it.
"""

import re
from hashlib import blake2b

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.labels.current import find_items
from unsupervised_core.store.commits import read_commit
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest

CHECK_DIGITS = 6  # of the content hash
# No digit, which dragging a cell would count up, and no vowel, so that no word appears.
_LETTERS, _CHECKSUM_LENGTH = "bcdfghjklmnpqrstvwxz", 5
_KEY = re.compile(rf"k([0-9]{{1,18}})-([0-9a-f]+)-([{_LETTERS}]{{{_CHECKSUM_LENGTH}}})")
_NO_ITEM = -1


def format_keys(files: Files, items: pa.Table) -> pa.Array:
    """The queue keys of items that are given as `key` and `hash`."""
    store = read_commit(files, 1).run
    checks = (digest.hex()[:CHECK_DIGITS] for digest in items["hash"].to_pylist())
    pairs = zip(items["key"].to_pylist(), checks, strict=True)
    return pa.array([f"k{n}-{it}-{_checksum(store, n, it)}" for n, it in pairs], pa.string())


def with_queue_keys(files: Files, manifest: Manifest, rows: pa.Table) -> pa.Table:
    """Replace the rows' integer `key` by a queue key, so that they can be imported again."""
    items = find_items(files, manifest, "key", rows["key"].combine_chunks())
    items = items.take(pc.index_in(rows["key"], items["key"].combine_chunks()))
    return rows.drop_columns("key").append_column("key", format_keys(files, items))


def parse_keys(files: Files, cells: pa.ChunkedArray) -> tuple[pa.Array, pa.Array]:
    """Each cell's integer key and content check, which are null if the cell is empty.

    A key with a wrong checksum names no item, so its row counts only where both the id and the
    check agree. A cell that is no key at all gets a check that nothing agrees with.
    """
    if cells.null_count == len(cells):
        return pa.nulls(len(cells), pa.int64()), pa.nulls(len(cells), pa.string())
    store = read_commit(files, 1).run

    def parse(cell: str | None) -> tuple[int | None, str | None]:
        if not (found := match_key(cell)):
            return (_NO_ITEM, "") if cell and cell.strip() else (None, None)
        key, check = int(found[1]), found[2]
        return key if found[3] == _checksum(store, key, check) else _NO_ITEM, check

    keys, checks = zip(*map(parse, cells.to_pylist()), strict=True)
    return pa.array(keys, pa.int64()), pa.array(checks, pa.string())


def match_key(cell: str | None) -> re.Match[str] | None:
    return _KEY.fullmatch((cell or "").strip().lower())


def _checksum(store: str, key: int, check: str) -> str:
    digest = blake2b(f"{store} {key} {check}".encode(), digest_size=8).digest()
    value, base = int.from_bytes(digest), len(_LETTERS)
    return "".join(_LETTERS[value // base**place % base] for place in range(_CHECKSUM_LENGTH))
