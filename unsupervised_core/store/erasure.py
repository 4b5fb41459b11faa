"""The redo log through which an erasure replaces many immutable files as one atomic step.

Each new version of a file is first written below the journal's folder. One commit then names that
folder, and from then on readers take the file from there. Any writer may move the files into place,
any number of times, and a last commit says that this is done. So whoever writes next completes an
erasure that was killed.
"""

import json
import os
import posixpath
import secrets
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from unsupervised_core.errors import StoreError
from unsupervised_core.store import inventory, latest
from unsupervised_core.store.blocklist import Blocklist
from unsupervised_core.store.checksums import ChecksumError
from unsupervised_core.store.commits import (
    Commit,
    current,
    head,
    link_newest,
    try_commit,
)
from unsupervised_core.store.files import JOURNALS, SCRATCH, Files, is_missing
from unsupervised_core.store.manifest import manifest_path, read_manifest
from unsupervised_core.types import Layout, StoredFile

_ENTRIES = "journal.json"


@dataclass(frozen=True)
class Journal(Files):
    """A store as it will be. Writes go to the journal, and reads see them."""

    folder: str = ""
    written: set[str] = field(default_factory=set, compare=False)
    removed: set[str] = field(default_factory=set, compare=False)

    @classmethod
    def begin(cls, files: Files, commit: int) -> Self:
        return cls(files.root, f"{JOURNALS}/{commit:06d}-{secrets.token_hex(4)}")

    @classmethod
    def read(cls, files: Files, folder: str) -> Self:
        entries = json.loads(files.read_bytes(f"{folder}/{_ENTRIES}"))
        return cls(files.root, folder, set(entries["written"]), set(entries["removed"]))

    def url(self, path: str) -> str:
        return super().url(f"{self.folder}/{path}" if path in self.written else path)

    def write_bytes(self, path: str, *pieces: Any, exclusive: bool = False) -> StoredFile:
        self.written.add(path)
        return super().write_bytes(path, *pieces)

    def save(self) -> None:
        written = [path for path in self.written if not path.startswith(f"{SCRATCH}/")]
        entries = {"written": sorted(written), "removed": sorted(self.removed)}
        Files(self.root).write_bytes(f"{self.folder}/{_ENTRIES}", json.dumps(entries).encode())

    def replay(self) -> None:
        files = Files(self.root)
        # A prune may have removed a run since its files were rewritten.
        pruned = {
            it for it in self.written if it.endswith("/manifest.json") and not files.exists(it)
        }
        files.each(self._move_into_place, sorted(self.written - self.removed - pruned))
        files.each(files.unlink, sorted(self.removed))

    def _move_into_place(self, path: str) -> None:
        """No bytes pass through this process, so a slow one cannot undo a later erasure."""
        source, target = self.url(path), super().url(path)
        with self._explained(path, "replaced", "Grant access, then repeat the command"):
            if not self.is_local:
                self.fs.cp_file(source, target)
                return
            link = Path(target).with_name(f".{Path(target).name}.{secrets.token_hex(4)}")
            link.parent.mkdir(parents=True, exist_ok=True)
            os.link(source, link)
            link.replace(target)
            link.unlink(missing_ok=True)  # It stays if the file was in place already.


def for_reading(files: Files) -> tuple[Files, Commit]:
    """The newest commit, and the files as it lists them, even if some still lie in a journal."""
    while True:
        commit = current(files)
        if not (folder := journal_of(commit)):
            return files, commit
        try:
            return Journal.read(files, folder), commit
        except StoreError:
            if current(files) == commit:
                raise


def journal_of(commit: Commit) -> str | None:
    return record.journal if (record := commit.forgotten) else None


def replay(files: Files) -> Commit | None:
    """Put a committed journal's files in place, tidy up after it, and return the newest commit."""
    while (commit := head(files)) and (record := commit.forgotten) and record.journal:
        try:
            Journal.read(files, record.journal).replay()
        except StoreError:
            if head(files) == commit:  # Otherwise another writer has finished first.
                raise
            continue
        if files.is_local:
            latest.remove_stale_links(Path(files.root), commit.run)
        done = replace(record, pending=(), journal=None)
        try_commit(files, commit.with_forgotten(done))
    record = commit.forgotten if commit else None
    if record and (files.names(JOURNALS) or set(record.stopped) & set(files.names(SCRATCH))):
        sweep(files)
    return commit


def sweep(files: Files) -> None:
    """Remove what else may hold an erased item, such as the last writes of a run that was stopped.

    This is safe beside any writer: none that can still commit has such a file.
    """
    commit = current(files)
    if not (record := commit.forgotten) or record.pending:
        return
    needed = {path for run in inventory.stored_runs(files) for path in run.paths}
    blocklist = Blocklist.read(files, record)
    layout = read_manifest(files, commit.run).features.layout
    tables = inventory.unlisted_tables(files, needed)
    # A segment's vectors have no hashes, so they go with its content.
    folders = {
        posixpath.dirname(it) for it in tables if _has_erased_item(files, it, blocklist, layout)
    }
    files.each(files.unlink, [it for it in tables if posixpath.dirname(it) in folders])
    for writer in record.stopped:
        own = (it.path for top in ("runs", "segments") for it in files.walk(f"{top}/{writer}"))
        if manifest_path(writer) not in needed:
            files.each(files.unlink, [path for path in own if path not in needed])
    _remove_cached_reports(files)
    link_newest(files, commit)  # Its writer may have been killed before it did so.
    # These go last, since they tell the next writer that a sweep is due.
    for writer in record.stopped:
        files.remove(f"{SCRATCH}/{writer}")
    for name in files.names(JOURNALS):
        if name < f"{commit.number:06d}":
            files.remove(f"{JOURNALS}/{name}")
    files.remove_if_empty(JOURNALS, SCRATCH)


def _has_erased_item(files: Files, path: str, blocklist: Blocklist, layout: Layout) -> bool:
    try:
        rows = files.read_table(files.describe(path), ["id", "hash", "digest"])
    except StoreError as error:
        if isinstance(error.__cause__, ChecksumError):  # Under work/ it may be somebody's own.
            return not inventory.is_work(path)
        if is_missing(error):
            return False
        raise
    return bool(blocklist.matches(rows, layout).any())


def _remove_cached_reports(files: Files) -> None:
    from unsupervised_core.store.output_files import report_cache  # Its writers load slowly.

    folder = report_cache()
    for run in inventory.stored_runs(files):
        (folder / f"{Path(run.commits[0].run).name}.html").unlink(missing_ok=True)
    for partial in folder.glob(".writing-*"):
        shutil.rmtree(partial, ignore_errors=True)
