"""The last steps of an erasure, which any writer can take for a `forget` that was killed."""

import posixpath
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from unsupervised_core.errors import StoreError
from unsupervised_core.store import inventory, latest
from unsupervised_core.store.commits import (
    Commit,
    commit_erasure,
    current,
    head,
    link_newest,
    read_manifest,
)
from unsupervised_core.store.files import SCRATCH, Files, is_missing
from unsupervised_core.store.forgotten import Blocklist
from unsupervised_core.store.journal import JOURNALS, Journal
from unsupervised_core.store.outfile import page_cache
from unsupervised_core.store.seals import BrokenSealError
from unsupervised_core.types import Layout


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
    return commit.work.forgotten.journal if commit.work.forgotten else None


def replay(files: Files) -> Commit | None:
    """Put a committed journal's files in place, tidy up after it, and return the newest commit."""
    while (commit := head(files)) and (record := commit.work.forgotten) and record.journal:
        try:
            Journal.read(files, record.journal).replay()
        except StoreError:
            if head(files) == commit:  # Otherwise another writer has finished first.
                raise
            continue
        if files.is_local:
            latest.remove_stale_links(Path(files.root), commit.run)
        done = replace(record, pending=(), journal=None)
        commit_erasure(files, replace(commit, work=replace(commit.work, forgotten=done)))
    record = commit.work.forgotten if commit else None
    if record and (files.names(JOURNALS) or set(record.stopped) & set(files.names(SCRATCH))):
        sweep(files)
    return commit


def sweep(files: Files) -> None:
    """Remove what else may hold an erased item, such as the last writes of a run that was stopped.

    This is safe beside any writer: none that can still commit has such a file.
    """
    commit = current(files)
    if not (record := commit.work.forgotten) or record.pending:
        return
    needed = {path for run in inventory.stored_runs(files) for path in run.paths}
    blocklist = Blocklist.read(files, record)
    layout = read_manifest(files, commit.run).features.layout
    tables = inventory.reusable(files, needed)
    # A segment's vectors have no hashes, so they go with its content.
    folders = {posixpath.dirname(it) for it in tables if _holds(files, it, blocklist, layout)}
    files.each(files.unlink, [it for it in tables if posixpath.dirname(it) in folders])
    for writer in record.stopped:
        own = (it.path for top in ("runs", "segments") for it in files.walk(f"{top}/{writer}"))
        if f"runs/{writer}/manifest.json" not in needed:
            files.each(files.unlink, [path for path in own if path not in needed])
    _remove_cached_pages(files)
    link_newest(files, commit)  # Its writer may have been killed before it did so.
    # These go last, since they tell the next writer that a sweep is due.
    for writer in record.stopped:
        files.remove(f"{SCRATCH}/{writer}")
    for name in files.names(JOURNALS):
        if name < f"{commit.number:06d}":
            files.remove(f"{JOURNALS}/{name}")
    if files.is_local:
        for folder in (JOURNALS, SCRATCH):
            with suppress(OSError):  # only if empty
                Path(files.url(folder)).rmdir()


def _holds(files: Files, path: str, blocklist: Blocklist, layout: Layout) -> bool:
    try:
        rows = files.read_table(files.describe(path), ["id", "hash", "digest"])
    except StoreError as error:
        if isinstance(error.__cause__, BrokenSealError):  # Under work/ it may be somebody's own.
            return not inventory.is_work(path)
        if is_missing(error):
            return False
        raise
    return bool(blocklist.matches(rows, layout).any())


def _remove_cached_pages(files: Files) -> None:
    folder = page_cache()
    for run in inventory.stored_runs(files):
        (folder / f"{Path(run.commits[0].run).name}.html").unlink(missing_ok=True)
    for partial in folder.glob(".writing-*"):
        shutil.rmtree(partial, ignore_errors=True)
