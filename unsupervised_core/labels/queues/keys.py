"""A queue's `key`: names an item in a way that a spreadsheet leaves alone.

`k12-9f3a1c-bcdfg` is the item's integer key, the check of its content, and a seal over both that
only this store and its copies give.
"""

import re
from hashlib import blake2b

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.store.commits import read_commit
from unsupervised_core.store.files import Files
from unsupervised_core.store.labels import checks
from unsupervised_core.store.manifest import Manifest

# No digit, which dragging a cell would count up, and no vowel, so that no word appears.
_LETTERS = "bcdfghjklmnpqrstvwxz"
_LENGTH = 5
_WRITTEN = re.compile(rf"k([0-9]{{1,18}})-([0-9a-f]+)-([{_LETTERS}]{{{_LENGTH}}})")
_NO_ITEM = -1
_READ = pa.schema({"key": pa.int64(), "check": pa.string()})


def write_keys(files: Files, items: pa.Table) -> pa.Array:
    """Spell the keys of items that are given as key and hash."""
    store = _identity(files)
    pairs = zip(items["key"].to_pylist(), checks(items["hash"]).to_pylist(), strict=True)
    return pa.array([f"k{n}-{check}-{_seal(store, n, check)}" for n, check in pairs], pa.string())


def with_queue_keys(files: Files, manifest: Manifest, rows: pa.Table) -> pa.Table:
    """Replace the rows' integer `key` by a queue key, so that they can be imported again."""
    listed = pc.field("key").isin(rows["key"].combine_chunks())
    items = pa.concat_tables(
        files.read_table(it.content, ["key", "hash"]).filter(listed) for it in manifest.segments
    )
    items = items.take(pc.index_in(rows["key"], items["key"].combine_chunks()))
    return rows.drop_columns("key").append_column("key", write_keys(files, items))


def read_keys(files: Files, cells: pa.ChunkedArray) -> pa.Table:
    """Each cell's key and check, which are null if it is empty.

    A key that this store did not give names no item, so its row counts only where the id and the
    check agree. What is no key at all has a check that nothing agrees with.
    """
    if cells.null_count == len(cells):
        return pa.table([pa.nulls(len(cells), kind) for kind in _READ.types], schema=_READ)
    store = _identity(files)

    def read(cell: str | None) -> tuple[int | None, str | None]:
        if not (found := _match(cell)):
            return (_NO_ITEM, "") if cell and cell.strip() else (None, None)
        number, check = int(found[1]), found[2]
        return number if found[3] == _seal(store, number, check) else _NO_ITEM, check

    return pa.table(list(zip(*map(read, cells.to_pylist()), strict=True)), schema=_READ)


def is_key(cell: str | None) -> bool:
    return _match(cell) is not None


def _match(cell: str | None) -> re.Match[str] | None:
    return _WRITTEN.fullmatch((cell or "").strip().lower())


def _identity(files: Files) -> str:
    """The id of the first run, which a store has in common with its copies alone."""
    return read_commit(files, 1).run


def _seal(store: str, number: int, check: str) -> str:
    digest = blake2b(f"{store} {number} {check}".encode(), digest_size=8).digest()
    value, base = int.from_bytes(digest), len(_LETTERS)
    return "".join(_LETTERS[value // base**place % base] for place in range(_LENGTH))
