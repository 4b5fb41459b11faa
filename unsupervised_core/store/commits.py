"""Commits: the one step that publishes anything."""

import json
import re
import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
from pydantic import TypeAdapter

from unsupervised_core.errors import ConflictError, InputError, StoreError
from unsupervised_core.store.files import Files
from unsupervised_core.store.latest import link_latest
from unsupervised_core.store.manifest import FORMAT, Manifest
from unsupervised_core.store.named import show_names
from unsupervised_core.types import StoredFile

Record = TypeVar("Record")

WORK = "work"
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
    work: str | None = None  # the table that a person changed; None in a run's own commit
    format: int = FORMAT


def commit_numbers(files: Files) -> list[int]:
    names = files.names("commits")
    return sorted(int(name[:-5]) for name in names if re.fullmatch(r"\d{6,}\.json", name))


def read_commit(files: Files, number: int) -> Commit:
    return _read(files, _commit_path(number), Commit)


def head(files: Files) -> Commit | None:
    """The newest commit, if there is one."""
    numbers = commit_numbers(files)
    return read_commit(files, numbers[-1]) if numbers else None


def read_manifest(files: Files, run: str) -> Manifest:
    return _read(files, f"runs/{run}/manifest.json", Manifest)


def check_unmoved(files: Files, base: str | None) -> Commit | None:
    """Return the newest commit, which must still be of the run `base`."""
    parent = head(files)
    if parent and parent.run != base:
        raise ConflictError(
            f"Run {parent.run} committed to {files.root} while this one was working, and stays "
            "current. Run again to build on it."
        )
    return parent


def publish(files: Files, manifest: Manifest, base: str | None) -> Commit:
    """Commit a run that was built on the run `base`, unless another got there first."""
    files.write_bytes(f"runs/{manifest.run}/manifest.json", _json(manifest))
    while True:
        parent = check_unmoved(files, base)
        # People's work belongs to no run, and carries over from whichever commit is newest.
        kept = {name: it for name, it in (parent.tables if parent else {}).items() if _is_work(it)}
        now = datetime.now(UTC)
        commit = Commit(
            number=parent.number + 1 if parent else 1,
            parent=parent.number if parent else None,
            created=now,
            finished=now,
            run=manifest.run,
            tables=show_names(files, manifest.run, {**kept, **manifest.tables}),
        )
        if _create(files, commit):
            return commit


def commit_work(files: Files, name: str, edit: Callable[[Commit], pa.Table]) -> Commit:
    """Replace a table of people's work, in a commit of its own that keeps the current run.

    `edit` makes the whole table from the newest commit. It is called again whenever another writer
    gets in first, so nobody's work is lost.
    """
    while True:
        if (parent := head(files)) is None:
            raise InputError(
                f"{files.root} holds no committed run. Give the folder that was a run's --out."
            )
        number = parent.number + 1
        path = f"{WORK}/{name}/{number:06d}-{secrets.token_hex(4)}.parquet"
        tables = {**parent.tables, name: (files.write_table(path, edit(parent)),)}
        commit = replace(
            parent,
            number=number,
            parent=parent.number,
            created=datetime.now(UTC),
            tables=show_names(files, parent.run, tables),
            work=name,
        )
        if _create(files, commit):
            return commit
        files.remove(path)


def _is_work(table: tuple[StoredFile, ...]) -> bool:
    return bool(table) and table[0].path.startswith(f"{WORK}/")


def _create(files: Files, commit: Commit) -> bool:
    """Create a commit's file, unless another writer took its number."""
    path, data = _commit_path(commit.number), _json(commit)
    try:
        files.write_bytes(path, data, exclusive=True)
    except (FileExistsError, StoreError):
        # On an object store, a write can arrive although it or its retry reports a failure.
        if not files.exists(path):
            raise
        if files.read_bytes(path) != data:
            return False
    if files.is_local:
        with suppress(OSError):  # The links are a convenience that some disks don't offer.
            # A writer that was slow to link must not leave `latest` behind a newer commit.
            newest: Commit | None = commit
            while newest:
                link_latest(Path(files.root), newest.number, newest.run, newest.tables)
                newest = head(files) if commit_numbers(files)[-1] > newest.number else None
    return True


def _commit_path(number: int) -> str:
    return f"commits/{number:06d}.json"


def _json(record: Commit | Manifest) -> bytes:
    return _adapter(type(record)).dump_json(record, indent=1)


def _read(files: Files, path: str, kind: type[Record]) -> Record:
    data = files.read_bytes(path)
    try:
        if (written := json.loads(data)["format"]) > FORMAT:
            raise StoreError(
                f"{files.root} has store format {written}, and this version reads up to {FORMAT}. "
                "Upgrade unsupervised."
            )
        return _adapter(kind).validate_json(data)
    except (ValueError, KeyError, TypeError) as error:
        raise StoreError(
            f"The store's file {files.url(path)} is damaged. Restore it from a backup."
        ) from error
