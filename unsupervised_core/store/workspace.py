"""A writer's part of a store, from its first file to its commit or its failure.

A writer is a run, or a command that changes people's work. Its `Workspace` holds its lease, gives
it paths that no other writer uses, and removes what it does not commit.
"""

import errno
import posixpath
import re
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from unsupervised_core.errors import ConflictError, InputError, StoreError
from unsupervised_core.retries import status_of
from unsupervised_core.sizes import SIZES
from unsupervised_core.store import leases
from unsupervised_core.store.blocklist import ErasureRecord
from unsupervised_core.store.commits import (
    check_base_is_current,
    commit_numbers,
    has_committed,
    head,
)
from unsupervised_core.store.files import SCRATCH, WORK, Files
from unsupervised_core.store.latest import VIEWS
from unsupervised_core.store.manifest import manifest_path

RUN_ID = re.compile(r"\d{8}T\d{6}Z-[0-9a-f]{6}")
FOLDERS = ("commits", "runs", "segments", WORK, "history", "latest", VIEWS, SCRATCH)
MARKER = ".unsupervised"
_MARKER_TEXT = b"This folder is a store. `unsupervised status` describes it.\n"
_NO_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)


def new_id(moment: datetime) -> str:
    return f"{moment:%Y%m%dT%H%M%SZ}-{secrets.token_hex(3)}"


def is_store(files: Files) -> bool:
    return files.exists(MARKER) or bool(commit_numbers(files))


def mark_as_store(files: Files) -> None:
    """Write the marker, and refuse a place without the exclusive writes that commits need."""
    try:
        for _ in range(2):
            files.write_bytes(MARKER, _MARKER_TEXT, exclusive=True)
    except FileExistsError:
        return
    except StoreError as error:
        if status_of(error) != 501 and getattr(error.__cause__, "errno", None) not in _NO_LINKS:
            raise
    lack, instead = (
        ("disk has no hard links", "Put it on another disk")
        if files.is_local
        else ("server does not honour If-None-Match", "Upgrade the server, or use a folder")
    )
    raise InputError(
        f"{files.root} cannot hold a store: its {lack}, so one writer could undo another's "
        f"commit. {instead}."
    )


def erased_meanwhile(files: Files) -> ConflictError:
    return ConflictError(
        f"`unsupervised forget` erased items of {files.root} while this run was working, and the "
        "run might have brought them back. Nothing was committed; run again."
    )


def check_location(files: Files) -> None:
    """Refuse a place where a store would be mixed up with somebody's own files."""
    if files.is_local and Path(files.root).is_file():
        raise InputError(f"{files.root} is a file, and a store is a folder. Choose another --out.")
    names = files.names("")
    # On most Macs, `Runs` is `runs`.
    alike = (name for name in names if name.lower() in FOLDERS)
    taken = [name for name in alike if name in FOLDERS or files.exists(name.lower())]
    if taken and MARKER not in names and not commit_numbers(files):
        raise InputError(
            f'{files.root} is not a store, and has a "{taken[0]}" of its own. Choose another --out.'
        )


@dataclass(frozen=True)
class Workspace:
    """One writer's paths and lease. It is small, and travels to workers."""

    files: Files
    run: str
    started: datetime
    is_first: bool  # whether this writer created the store
    base: str | None = None  # the run that was current when this one began
    being_pruned: frozenset[str] = frozenset()  # what a prune was about to remove then
    made_root: bool = False
    forgotten: ErasureRecord | None = None  # as it was when this writer began

    @classmethod
    def begin(cls, files: Files) -> Self:
        now, last = datetime.now(UTC), head(files)
        run, base = new_id(now), last.run if last else None
        forgotten = last.forgotten if last else None
        if forgotten and forgotten.pending:
            raise erased_meanwhile(files)
        first = last is None and not files.exists(MARKER)
        made_root = first and files.is_local and not Path(files.root).exists()
        mark_as_store(files)
        # In this order: a prune whose notice is not there yet will see the lease.
        leases.write(files, run, leases.STARTED, base)
        being_pruned = leases.paths_being_pruned(files)
        return cls(files, run, now, first, base, being_pruned, made_root, forgotten)

    @property
    def lease_path(self) -> str:
        """A file that exists while the writer is active."""
        return self.scratch_path(leases.STARTED)

    @contextmanager
    def heartbeat(self) -> Iterator[None]:
        """Renew the lease from a thread, so that no prune takes this writer for dead."""
        stop = threading.Event()

        def beat() -> None:
            while not stop.wait(SIZES.lease_renewal_seconds):
                with suppress(StoreError):  # Many beats may fail before the run counts as dead.
                    leases.write(self.files, self.run, leases.HEARTBEAT, self.base)

        thread = threading.Thread(target=beat, name="heartbeat", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def prepare_commit(self, base: str | None) -> None:
        """Make sure that no prune has taken this run's files, or will. Its commit comes next."""
        # In this order: a prune deletes STARTED, and then looks for COMMITTING.
        leases.write(self.files, self.run, leases.COMMITTING, base)
        self.check_alive()

    def check_alive(self) -> None:
        """Fail with the reason if an erasure, another run or a prune has cleared this run away."""
        if self.is_stopped():
            raise erased_meanwhile(self.files)
        if not self.files.exists(self.lease_path):
            check_base_is_current(self.files, self.base)
            minutes = int(SIZES.lease_expiry_seconds // 60)
            raise StoreError(
                f"Run {self.run} gave no sign of life for {minutes} minutes, "
                "so a prune removed its files. The last commit stays current; run again."
            )

    def is_stopped(self) -> bool:
        """Whether an erasure has begun since, so that this writer can never commit."""
        last = head(self.files)
        return bool(last and last.forgotten != self.forgotten)

    def content_addressed_path(self, path: str) -> str:
        """Where to find or write a file or folder that is named by its content.

        That is `path`, unless a prune may be about to remove what lies there.
        """
        stem, suffix = posixpath.splitext(path)
        return f"{stem}-{self.run}{suffix}" if path in self.being_pruned else path

    def run_path(self, name: str) -> str:
        """A path for this run's tables."""
        return f"runs/{self.run}/{name}"

    def shared_path(self, name: str) -> str:
        """A path for files that later runs may list too."""
        return f"segments/{self.run}/{name}"

    def new_derived_folder(self, table: str) -> str:
        """A fresh folder for a table that follows from people's work."""
        return self.shared_path(f"{table}/{secrets.token_hex(4)}")

    def new_work_folder(self, table: str) -> str:
        """A fresh folder for people's work itself."""
        return f"{WORK}/{self.run}/{table}/{secrets.token_hex(4)}"

    def scratch_path(self, name: str) -> str:
        """A path that lasts as long as the run."""
        return f"{SCRATCH}/{self.run}/{name}"

    def end(self, *, keep_segments: bool) -> None:
        """Remove what no commit needs. Finished segments can spare the next run their work."""
        files = self.files
        # With a manifest, a commit may be in flight even if this run was interrupted.
        published = files.exists(manifest_path(self.run))
        current = last.run if (last := head(files)) else None
        committing = published and leases.read(files, self.run) == leases.Lease(current, True)
        if committing and not self.is_stopped():
            for file in files.walk(f"{SCRATCH}/{self.run}"):
                if file.path != self.scratch_path(leases.COMMITTING):
                    files.unlink(file.path)
            return
        files.remove(f"{SCRATCH}/{self.run}")
        if not (published and has_committed(files, self.run, self.base)):
            self._discard()
            spare = keep_segments and files.names("segments")
            # Leases before commits: a writer that ends in between is then seen in one or the other.
            if self.is_first and not (spare or files.names(SCRATCH) or commit_numbers(files)):
                for path in ("segments", "history", MARKER):
                    files.remove(path)
        elif current == self.run:
            self._remove_overtaken()
        files.remove_if_empty(SCRATCH, "runs", *([""] if self.made_root else []))

    def end_work(self, *, committed: bool) -> None:
        """Clean up after a transaction on people's work."""
        self.files.remove(f"{SCRATCH}/{self.run}")
        if not committed:
            self._discard()
        self.files.remove_if_empty(SCRATCH)

    def _discard(self) -> None:
        """Remove what this writer made, and will never commit."""
        for folder in ("runs", "segments", WORK):
            self.files.remove(f"{folder}/{self.run}")

    def _remove_overtaken(self) -> None:
        """Remove the scratch files of runs that began before this commit, and now cannot commit."""
        files = self.files
        others = {
            run: leases.read(files, run) for run in filter(RUN_ID.fullmatch, files.names(SCRATCH))
        }
        # Leases, not ids, tell when a run began: another machine's clock may be behind.
        if others and (last := head(files)) and last.run == self.run:
            for run, lease in others.items():
                if lease.base != self.run if lease else run < self.run:
                    files.remove(f"{SCRATCH}/{run}")
