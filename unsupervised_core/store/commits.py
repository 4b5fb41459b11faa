"""Commits: the one step that publishes anything.

The protocol is optimistic concurrency control, as in Delta Lake and Iceberg. A writer first writes
immutable data files. It then creates `commits/<number>.json` with an exclusive write, which fails
if another writer has taken that number. A commit lists every table, so the newest one alone is the
state of the store.

A run that loses the race to another run or to an erasure fails. One that loses to people's work
takes that work in and tries again. A command that loses starts again from the new commit.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path
from typing import ClassVar, Protocol, Self

from unsupervised_core.errors import ConflictError, InputError, StoreError
from unsupervised_core.store.blocklist import ErasureRecord
from unsupervised_core.store.files import Files
from unsupervised_core.store.latest import link_latest
from unsupervised_core.store.manifest import (
    FORMAT,
    HasSections,
    Manifest,
    Section,
    Tables,
    encode_record,
    read_record,
    write_manifest,
)

# The newest commit's number, written after it. Without this, a lost commit would go unnoticed.
LAST_COMMIT = "history/last-commit"


class WorkSection(Section, Protocol):
    """People's work, such as labels. It belongs to no run, and passes from commit to commit."""

    @property
    def tables(self) -> Tables:
        """The public tables that it adds to a commit."""


@dataclass(frozen=True)
class _Erasures:
    """The only part of the section `work` that the store reads."""

    SECTION: ClassVar[str] = "work"

    forgotten: ErasureRecord | None = None


@dataclass(frozen=True)
class Commit(HasSections):
    """The whole state of a store at one moment."""

    number: int
    parent: int | None
    created: datetime
    finished: datetime  # when its run first committed
    run: str
    tables: Tables
    format: int = FORMAT

    @property
    def forgotten(self) -> ErasureRecord | None:
        return self.section(_Erasures).forgotten

    def with_forgotten(self, record: ErasureRecord) -> Self:
        work = (
            self.sections.get("work", {}) | self.with_sections(_Erasures(record)).sections["work"]
        )
        return replace(self, sections={**self.sections, "work": work})


def commit_numbers(files: Files) -> range:
    """The number of every commit that was made, even if its file is missing now."""
    noted = (files.read_if_present(LAST_COMMIT) or b"").strip()  # first, so that it is never ahead
    names = filter(re.compile(r"\d{6,}\.json").fullmatch, files.names("commits"))
    newest = max((int(name[:-5]) for name in names), default=0)
    # A network disk's listing may lag.
    if noted.isdigit() and int(noted) > newest:
        newest = int(noted)
        if not files.exists(_commit_path(newest)):
            raise StoreError(
                f"{files.url(_commit_path(newest))} is missing, and it held the store's newest "
                "state. Restore it from a backup. To do without it, and without the labels and "
                f"names that it added, remove {files.url(LAST_COMMIT)}."
            )
    return range(1, newest + 1)


def read_commit(files: Files, number: int) -> Commit:
    return read_record(files, _commit_path(number), Commit)


def is_newest(files: Files, number: int) -> bool:
    """Whether no commit has followed this one. It takes one request."""
    return not files.exists(_commit_path(number + 1))


def head(files: Files) -> Commit | None:
    """The newest commit, if there is one."""
    numbers = commit_numbers(files)
    return read_commit(files, numbers[-1]) if numbers else None


def current(files: Files) -> Commit:
    """The newest commit, where there has to be one."""
    if (commit := head(files)) is None:
        raise InputError(
            f"{files.root} holds no committed run. Give the folder that was a run's --out."
        )
    return commit


def overwrite_commit(files: Files, commit: Commit) -> None:
    """Replace a commit that exists. Only an erasure does this."""
    path = _commit_path(commit.number)
    files.write_bytes(path, encode_record(path, commit))


def has_committed(files: Files, run: str, base: str | None) -> bool:
    """Whether a run that began while the run `base` was current has a commit."""
    runs = (read_commit(files, number).run for number in reversed(commit_numbers(files)))
    return run in takewhile(lambda other: other != base, runs)


def check_base_is_current(files: Files, base: str | None) -> Commit | None:
    """Return the newest commit, which must still be of the run `base`."""
    parent = head(files)
    if parent and parent.run != base:
        raise ConflictError(
            f"Run {parent.run} committed to {files.root} while this one was working, and stays "
            "current. Run again to build on it."
        )
    return parent


def publish(
    files: Files,
    manifest: Manifest,
    base: str | None,
    contents: Callable[[Commit | None], tuple[Tables, WorkSection]],
) -> Commit:
    """Commit a run that was built on the run `base`, unless another run has committed since.

    `contents` takes the parent commit, and returns the new one's tables and people's work. It is
    called again whenever people commit first, so none of their work is lost.
    """
    write_manifest(files, manifest)
    while True:
        parent = check_base_is_current(files, base)
        tables, work = contents(parent)
        now = datetime.now(UTC)
        commit = Commit(
            number=parent.number + 1 if parent else 1,
            parent=parent.number if parent else None,
            created=now,
            finished=now,
            run=manifest.run,
            tables=tables,
        ).with_sections(work)
        if _create(files, commit):
            return commit


def commit_work(files: Files, seen: Commit, work: WorkSection) -> Commit:
    """Replace the work of the commit `seen`, in a commit of its own that keeps the run."""
    replaced = seen.section(type(work)).tables
    while True:
        parent = current(files)
        if (parent.run, parent.sections) != (seen.run, seen.sections):
            raise ConflictError(f"Another writer committed to {files.root} first.")
        others = {name: it for name, it in parent.tables.items() if name not in replaced}
        edited = replace(parent, tables={**others, **work.tables}).with_sections(work)
        if commit := try_commit(files, edited):
            return commit


def try_commit(files: Files, edited: Commit) -> Commit | None:
    """Commit an edited copy of the newest commit. Return None if another writer was quicker."""
    number, now = edited.number + 1, datetime.now(UTC)
    commit = replace(edited, number=number, parent=edited.number, created=now, format=FORMAT)
    return commit if _create(files, commit) else None


def _create(files: Files, commit: Commit) -> bool:
    """Create a commit's file, unless another writer took its number."""
    path = _commit_path(commit.number)
    data = encode_record(path, commit)
    try:
        files.write_bytes(path, data, exclusive=True)
    except (FileExistsError, StoreError):
        # On an object store, a write can arrive although it or its retry reports a failure.
        if not files.exists(path):
            raise
        if files.read_bytes(path) != data:
            return False
    with suppress(StoreError):  # Readers allow for this file to lag.
        files.write_bytes(LAST_COMMIT, b"%d\n" % commit.number)
    link_newest(files, commit)
    return True


def link_newest(files: Files, commit: Commit) -> None:
    """Point the link `latest` to this commit, or to a newer one."""
    if files.is_local:
        with suppress(OSError, StoreError):  # Some disks don't offer such links.
            # A writer that was slow to link must not leave `latest` behind a newer commit.
            newest: Commit | None = commit
            while newest:
                link_latest(Path(files.root), newest.number, newest.run, newest.tables)
                newest = head(files) if commit_numbers(files)[-1] > newest.number else None


def _commit_path(number: int) -> str:
    return f"commits/{number:06d}.json"
