"""The folders that one run writes in, from its first file to its commit or its failure."""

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
from unsupervised_core.store import signs
from unsupervised_core.store.commits import check_unmoved, commit_numbers, has_committed, head
from unsupervised_core.store.files import SCRATCH, Files
from unsupervised_core.store.forgotten import Forgotten
from unsupervised_core.store.latest import VIEWS
from unsupervised_core.store.marker import MARKER, mark
from unsupervised_core.store.work import WORK

RUN_ID = re.compile(r"\d{8}T\d{6}Z-[0-9a-f]{6}")
FOLDERS = ("commits", "runs", "segments", WORK, "history", "latest", VIEWS, SCRATCH)


def new_id(moment: datetime) -> str:
    return f"{moment:%Y%m%dT%H%M%SZ}-{secrets.token_hex(3)}"


def is_store(files: Files) -> bool:
    return files.exists(MARKER) or bool(commit_numbers(files))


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
    """One run's part of a store. It is small, and travels to workers."""

    files: Files
    run: str
    started: datetime
    first: bool  # whether this run founded the store
    base: str | None = None  # the run that was current when this one began
    condemned: frozenset[str] = frozenset()  # what a prune was about to remove then
    made_root: bool = False
    forgotten: Forgotten | None = None  # as it was then

    @classmethod
    def begin(cls, files: Files) -> Self:
        now, last = datetime.now(UTC), head(files)
        run, base = new_id(now), last.run if last else None
        forgotten = last.work.forgotten if last else None
        if forgotten and forgotten.pending:
            raise erased_meanwhile(files)
        first = last is None and not files.exists(MARKER)
        made_root = first and files.is_local and not Path(files.root).exists()
        mark(files)
        # In this order: a prune whose notice is not there yet will see the sign.
        signs.put(files, run, signs.STARTED, base)
        return cls(files, run, now, first, base, signs.condemned(files), made_root, forgotten)

    @property
    def sign(self) -> str:
        """A file that exists while the run is at work."""
        return self.scratch(signs.STARTED)

    @contextmanager
    def heartbeat(self) -> Iterator[None]:
        """Tell every prune that this run is alive, however long it takes."""
        stop = threading.Event()

        def beat() -> None:
            while not stop.wait(signs.BEAT_SECONDS):
                with suppress(StoreError):  # Many beats may fail before the run counts as dead.
                    signs.put(self.files, self.run, signs.HEARTBEAT, self.base)

        thread = threading.Thread(target=beat, name="heartbeat", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def seal(self, base: str | None) -> None:
        """Make sure that no prune has taken this run's files, or will. Its commit comes next."""
        # In this order: a prune takes the first sign away, and then looks for the second.
        signs.put(self.files, self.run, signs.COMMITTING, base)
        self.check_alive()

    def check_alive(self) -> None:
        """Fail with the reason if an erasure, another run or a prune has cleared this run away."""
        if self.is_stopped():
            raise erased_meanwhile(self.files)
        if not self.files.exists(self.sign):
            check_unmoved(self.files, self.base)
            raise StoreError(
                f"Run {self.run} gave no sign of life for {signs.SILENT_SECONDS // 60} minutes, "
                "so a prune removed its files. The last commit stays current; run again."
            )

    def is_stopped(self) -> bool:
        """Whether an erasure has begun since, so that this writer can never commit."""
        last = head(self.files)
        return bool(last and last.work.forgotten != self.forgotten)

    def reusable(self, path: str) -> str:
        """Where to find or write a file or folder that is named by its content.

        That is `path`, unless a prune may be about to remove what lies there.
        """
        stem, suffix = posixpath.splitext(path)
        return f"{stem}-{self.run}{suffix}" if path in self.condemned else path

    def own(self, name: str) -> str:
        """A path for this run's tables."""
        return f"runs/{self.run}/{name}"

    def shared(self, name: str) -> str:
        """A path for files that later runs may list too."""
        return f"segments/{self.run}/{name}"

    def derived(self, table: str) -> str:
        """A fresh folder for a table that follows from people's work."""
        return self.shared(f"{table}/{secrets.token_hex(4)}")

    def lasting(self, table: str) -> str:
        """A fresh folder for people's work itself."""
        return f"{WORK}/{self.run}/{table}/{secrets.token_hex(4)}"

    def scratch(self, name: str) -> str:
        """A path that lasts as long as the run."""
        return f"{SCRATCH}/{self.run}/{name}"

    def end(self, *, keep_segments: bool) -> None:
        """Remove what no commit needs. Finished segments can spare the next run their work."""
        files = self.files
        # With a manifest, a commit may be in flight even if this run was interrupted.
        published = files.exists(self.own("manifest.json"))
        current = last.run if (last := head(files)) else None
        committing = published and signs.read(files, self.run) == signs.Sign(current, True)
        if committing and not self.is_stopped():
            for file in files.walk(f"{SCRATCH}/{self.run}"):
                if file.path != self.scratch(signs.COMMITTING):
                    files.unlink(file.path)
            return
        files.remove(f"{SCRATCH}/{self.run}")
        if not (published and has_committed(files, self.run, self.base)):
            self._discard()
            spare = keep_segments and files.names("segments")
            # Signs before commits: a rival that ends in between is then seen in one or the other.
            if self.first and not (spare or files.names(SCRATCH) or commit_numbers(files)):
                for path in ("segments", "history", MARKER):
                    files.remove(path)
        elif current == self.run:
            self._clear_outrun()
        if files.is_local:
            for folder in (SCRATCH, "runs", *([""] if self.made_root else [])):
                with suppress(OSError):  # only if empty
                    Path(files.url(folder)).rmdir()

    def end_work(self, *, committed: bool) -> None:
        """End a sitting that changed people's work, or didn't."""
        self.files.remove(f"{SCRATCH}/{self.run}")
        if not committed:
            self._discard()
        if self.files.is_local:
            with suppress(OSError):  # only if empty
                Path(self.files.url(SCRATCH)).rmdir()

    def _discard(self) -> None:
        """Remove what this writer made, and will never commit."""
        for folder in ("runs", "segments", WORK):
            self.files.remove(f"{folder}/{self.run}")

    def _clear_outrun(self) -> None:
        """Runs that began before this one's commit can no longer make their own."""
        files = self.files
        others = {
            run: signs.read(files, run) for run in filter(RUN_ID.fullmatch, files.names(SCRATCH))
        }
        # Signs, not ids, tell when a run began: another machine's clock may be behind.
        if others and (last := head(files)) and last.run == self.run:
            for run, sign in others.items():
                if sign.base != self.run if sign else run < self.run:
                    files.remove(f"{SCRATCH}/{run}")
