"""Commits: the one step that publishes anything."""

import json
import re
import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
from pydantic import TypeAdapter

from unsupervised_core.errors import ConflictError, InputError, NewerFormatError, StoreError
from unsupervised_core.store import seals
from unsupervised_core.store.files import Files
from unsupervised_core.store.latest import link_latest
from unsupervised_core.store.manifest import FORMAT, Manifest
from unsupervised_core.store.marker import mark
from unsupervised_core.store.named import show_names
from unsupervised_core.store.work import WORK, Work
from unsupervised_core.types import StoredFile

Record = TypeVar("Record")
# A commit's number, noted after it was made. Without it, a lost commit would look like none.
WITNESS = "history/last-commit"

_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)  # Each takes milliseconds.


@dataclass(frozen=True)
class Commit:
    """The whole state of a store at one moment."""

    number: int
    parent: int | None
    created: datetime
    finished: datetime  # when its run first committed
    run: str
    tables: Mapping[str, tuple[StoredFile, ...]]
    work: Work = field(default_factory=Work)
    format: int = FORMAT


def commit_numbers(files: Files) -> range:
    """The number of every commit that was made, even if its file is missing now."""
    noted = (files.read_if_present(WITNESS) or b"").strip()  # first, so that it is never ahead
    names = filter(re.compile(r"\d{6,}\.json").fullmatch, files.names("commits"))
    newest = max((int(name[:-5]) for name in names), default=0)
    # A network disk's listing may lag.
    if noted.isdigit() and int(noted) > newest:
        newest = int(noted)
        if not files.exists(_commit_path(newest)):
            raise StoreError(
                f"{files.url(_commit_path(newest))} is missing, and it held the store's newest "
                "state. Restore it from a backup. To do without it, and without the labels and "
                f"names that it added, remove {files.url(WITNESS)}."
            )
    return range(1, newest + 1)


def read_commit(files: Files, number: int) -> Commit:
    return _read(files, _commit_path(number), Commit)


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


def read_manifest(files: Files, run: str) -> Manifest:
    return _read(files, f"runs/{run}/manifest.json", Manifest)


def write_record(files: Files, record: Commit | Manifest) -> None:
    """Only an erasure does this to a record that exists."""
    path = f"runs/{record.run}/manifest.json"
    if isinstance(record, Commit):
        path = _commit_path(record.number)
    files.write_bytes(path, _json(path, record))


def has_committed(files: Files, run: str, base: str | None) -> bool:
    """Whether a run that began while the run `base` was current has a commit."""
    runs = (read_commit(files, number).run for number in reversed(commit_numbers(files)))
    return run in takewhile(lambda other: other != base, runs)


def check_unmoved(files: Files, base: str | None) -> Commit | None:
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
    carried: Callable[[Work], Work] = lambda work: work,
) -> Commit:
    """Commit a run that was built on the run `base`, unless another got there first.

    People's work comes from whichever commit is newest, and `carried` fits it to this run's items.
    """
    write_record(files, manifest)
    seen = None
    while True:
        parent = check_unmoved(files, base)
        if (newest := parent.work if parent else Work()) != seen:
            seen, work = newest, carried(newest)
        names = {"names": parent.tables["names"]} if parent and "names" in parent.tables else {}
        now = datetime.now(UTC)
        commit = Commit(
            number=parent.number + 1 if parent else 1,
            parent=parent.number if parent else None,
            created=now,
            finished=now,
            run=manifest.run,
            tables=show_names(files, manifest.run, {**manifest.tables, **names, **work.tables}),
            work=work,
        )
        if _create(files, commit):
            return commit


def commit_work(files: Files, seen: Commit, work: Work) -> Commit:
    """Replace the work of the commit `seen`, in a commit of its own that keeps the run."""
    while True:
        parent = current(files)
        if (parent.run, parent.work) != (seen.run, seen.work):
            raise ConflictError(f"Another writer committed to {files.root} first.")
        others = {name: it for name, it in parent.tables.items() if name not in seen.work.tables}
        commit = replace(_after(parent), tables=others | work.tables, work=work)
        if _create(files, commit):
            return commit


def commit_names(files: Files, edit: Callable[[Commit], pa.Table]) -> Commit:
    """Replace the table `names`, in a commit of its own that keeps the run.

    `edit` makes the whole table from the newest commit. It is called again whenever another writer
    gets in first, so nobody's name is lost.
    """
    current(files)
    mark(files)
    while True:
        commit = _after(parent := current(files))
        path = f"{WORK}/names/{commit.number:06d}-{secrets.token_hex(4)}.parquet"
        tables = {**parent.tables, "names": (files.write_table(path, edit(parent)),)}
        commit = replace(commit, tables=show_names(files, parent.run, tables))
        if _create(files, commit):
            return commit
        files.remove(path)
        for copy in set(commit.tables["clusters"]) - set(parent.tables["clusters"]):
            files.remove(copy.path)  # It shows items, which the other writer may have erased.


def commit_erasure(files: Files, edited: Commit) -> bool:
    """Commit an edited copy of the newest commit, unless another writer has made a newer one."""
    return _create(files, _after(edited))


def _after(parent: Commit) -> Commit:
    number, now = parent.number + 1, datetime.now(UTC)
    return replace(parent, number=number, parent=parent.number, created=now, format=FORMAT)


def _create(files: Files, commit: Commit) -> bool:
    """Create a commit's file, unless another writer took its number."""
    path = _commit_path(commit.number)
    data = _json(path, commit)
    try:
        files.write_bytes(path, data, exclusive=True)
    except (FileExistsError, StoreError):
        # On an object store, a write can arrive although it or its retry reports a failure.
        if not files.exists(path):
            raise
        if files.read_bytes(path) != data:
            return False
    with suppress(StoreError):  # It may lag.
        files.write_bytes(WITNESS, b"%d\n" % commit.number)
    link_newest(files, commit)
    return True


def link_newest(files: Files, commit: Commit) -> None:
    if files.is_local:
        with suppress(OSError, StoreError):  # Some disks don't offer such links.
            # A writer that was slow to link must not leave `latest` behind a newer commit.
            newest: Commit | None = commit
            while newest:
                link_latest(Path(files.root), newest.number, newest.run, newest.tables)
                newest = head(files) if commit_numbers(files)[-1] > newest.number else None


def _commit_path(number: int) -> str:
    return f"commits/{number:06d}.json"


def _json(path: str, record: Commit | Manifest) -> bytes:
    fields = _adapter(type(record)).dump_json(record, indent=1).removesuffix(b"\n}")
    data = bytearray(fields + f',\n "seal": "{seals.BLANK}"\n}}'.encode())
    seals.seal(path, data)
    return bytes(data)


def _read(files: Files, path: str, kind: type[Record]) -> Record:
    data = files.read_bytes(path)
    try:
        if (written := json.loads(data)["format"]) > FORMAT:
            raise NewerFormatError(
                f"{files.root} has store format {written}, and this version reads up to {FORMAT}. "
                "Upgrade unsupervised."
            )
        seals.check(path, data)
        return _adapter(kind).validate_json(data)
    except (ValueError, KeyError, TypeError, seals.BrokenSealError) as error:
        raise StoreError(
            f"The store's file {files.url(path)} is damaged. Restore it from a backup."
        ) from error
