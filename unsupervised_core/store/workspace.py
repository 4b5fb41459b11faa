"""The folders that one run writes in, from its first file to its commit or its failure."""

import re
import secrets
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from unsupervised_core.errors import InputError
from unsupervised_core.store.commits import commit_numbers, read_commit
from unsupervised_core.store.files import SCRATCH, Files

MARKER = ".unsupervised"
RUN_ID = re.compile(r"\d{8}T\d{6}Z-[0-9a-f]{6}")
FOLDERS = ("commits", "runs", "segments", "work", "latest", SCRATCH)


def check_location(files: Files) -> None:
    """Refuse a place where a store would be mixed up with somebody's own files."""
    if files.is_local and Path(files.root).is_file():
        raise InputError(f"{files.root} is a file, and a store is a folder. Choose another --out.")
    names = files.names("")
    taken = [name for name in FOLDERS if name in names]
    if taken and MARKER not in names and not commit_numbers(files):
        raise InputError(
            f'{files.root} is not a store, and has a "{taken[0]}" of its own. Choose another --out.'
        )


@dataclass(frozen=True)
class Workspace:
    """One run's part of a store. It is small, and travels to workers."""

    files: Files
    run: str
    started: datetime
    first: bool  # whether this run founded the store

    @classmethod
    def begin(cls, files: Files) -> Self:
        now = datetime.now(UTC)
        first = not files.exists(MARKER) and not commit_numbers(files)
        files.write_bytes(MARKER, b"This folder is a store. `unsupervised status` describes it.\n")
        space = cls(files, f"{now:%Y%m%dT%H%M%SZ}-{secrets.token_hex(3)}", now, first)
        files.write_bytes(space.sign, b"")
        return space

    @property
    def sign(self) -> str:
        """A file that exists while the run is at work."""
        return self.scratch("started")

    def own(self, name: str) -> str:
        """A path for this run's tables."""
        return f"runs/{self.run}/{name}"

    def shared(self, name: str) -> str:
        """A path for files that later runs may list too."""
        return f"segments/{self.run}/{name}"

    def scratch(self, name: str) -> str:
        """A path that lasts as long as the run."""
        return f"{SCRATCH}/{self.run}/{name}"

    def end(self, *, keep_segments: bool) -> None:
        """Remove what no commit needs. Finished segments can spare the next run their work."""
        files = self.files
        files.remove(f"{SCRATCH}/{self.run}")
        numbers = commit_numbers(files)
        if not files.exists(self.own("manifest.json")):
            # With a manifest, a commit may be in flight even if this run was interrupted.
            files.remove(f"runs/{self.run}")
            files.remove(f"segments/{self.run}")
            spare = keep_segments and files.names("segments")
            if self.first and not (numbers or spare or files.names(SCRATCH)):
                files.remove("segments")
                files.remove(MARKER)
        elif numbers and read_commit(files, numbers[-1]).run == self.run:
            # Runs that began before this commit can no longer make their own.
            for run in files.names(SCRATCH):
                if RUN_ID.fullmatch(run) and run < self.run:
                    files.remove(f"{SCRATCH}/{run}")
        if files.is_local:
            for folder in (SCRATCH, "runs", *([""] if self.first else [])):
                with suppress(OSError):  # only if empty
                    Path(files.url(folder)).rmdir()
