"""Commits: the one step that publishes anything."""

import json
import os
import re
import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter

from unsupervised_core.errors import ConflictError, StoreError
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import FORMAT, Manifest
from unsupervised_core.types import StoredFile

Record = TypeVar("Record")


@dataclass(frozen=True)
class Commit:
    """The whole state of a store at one moment."""

    number: int
    parent: int | None
    created: datetime
    run: str
    tables: Mapping[str, tuple[StoredFile, ...]]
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
    _write(files, f"runs/{manifest.run}/manifest.json", manifest)
    while True:
        parent = check_unmoved(files, base)
        # People's work belongs to no run, and carries over from whichever commit is newest.
        work = {
            name: table
            for name, table in (parent.tables if parent else {}).items()
            if table and table[0].path.startswith("work/")
        }
        commit = Commit(
            number=parent.number + 1 if parent else 1,
            parent=parent.number if parent else None,
            created=datetime.now(UTC),
            run=manifest.run,
            tables={**work, **manifest.tables},
        )
        try:
            _write(files, _commit_path(commit.number), commit)
        except (FileExistsError, StoreError):
            # On an object store, a write can arrive although it or its retry reports a failure.
            if not files.exists(_commit_path(commit.number)):
                raise
            if read_commit(files, commit.number).run != manifest.run:
                continue
        if files.is_local:
            with suppress(OSError):  # The links are a convenience that some disks don't offer.
                _link_latest(Path(files.root), manifest)
        return commit


def _link_latest(root: Path, manifest: Manifest) -> None:
    """Make `latest/<table>/*.parquet` name every table, those in shared segments too."""
    run = Path("runs", manifest.run)
    for name, table in manifest.tables.items():
        for number, file in enumerate(table):
            if not Path(file.path).is_relative_to(run):
                link = root / run / name / f"{number:05d}.parquet"
                link.parent.mkdir(exist_ok=True)
                link.symlink_to(os.path.relpath(root / file.path, link.parent))
    pointer = root / f".latest.{secrets.token_hex(4)}"
    pointer.symlink_to(run)
    try:
        pointer.replace(root / "latest")
    finally:
        pointer.unlink(missing_ok=True)


def _commit_path(number: int) -> str:
    return f"commits/{number:06d}.json"


def _write(files: Files, path: str, record: Commit | Manifest) -> None:
    data = TypeAdapter(type(record)).dump_json(record, indent=1)
    files.write_bytes(path, data, exclusive=isinstance(record, Commit))


def _read(files: Files, path: str, kind: type[Record]) -> Record:
    data = files.read_bytes(path)
    try:
        if (written := json.loads(data)["format"]) > FORMAT:
            raise StoreError(
                f"{files.root} has store format {written}, and this version reads up to {FORMAT}. "
                "Upgrade unsupervised."
            )
        return TypeAdapter(kind).validate_json(data)
    except (ValueError, KeyError, TypeError) as error:
        raise StoreError(
            f"The store's file {files.url(path)} is damaged. Restore it from a backup."
        ) from error
