"""How runs and prunes tell each other what they are doing, with no lock and no waiting.

Each side first writes its own file and then looks for the other's, so at least one of the two sees
the other and gives way.

- A run puts up its sign, then reads the notices, and keeps clear of what they condemn. A prune puts
  up its notice, then reads the signs, and spares the segments if a run is at work.
- A run puts up COMMITTING, then commits only if STARTED is still there. A prune takes STARTED from
  a silent run, then removes its files only if COMMITTING is not there.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from unsupervised_core.store.files import SCRATCH, Files

STARTED, HEARTBEAT, COMMITTING = "started", "heartbeat", "committing"
NOTICE = re.compile(r"prune-\d{8}T\d{6}Z-[0-9a-f]{6}")
BEAT_SECONDS = 30.0
SILENT_SECONDS = 30 * 60  # twice the difference between clocks that S3 accepts


@dataclass(frozen=True)
class Sign:
    base: str | None  # The run can commit only while this one is current.
    committing: bool


def put(files: Files, run: str, name: str, base: str | None) -> None:
    files.write_bytes(f"{SCRATCH}/{run}/{name}", (base or "").encode())


def read(files: Files, run: str) -> Sign | None:
    """A run's sign. Without one, the run has committed already or never will."""
    started, committing = (
        files.read_if_present(f"{SCRATCH}/{run}/{name}") for name in (STARTED, COMMITTING)
    )
    base = started if committing is None else committing
    if base is None:
        return None
    return Sign(base.decode(errors="replace") or None, committing is not None)


def take_down(files: Files, run: str, seen: Sign) -> None:
    """Keep a silent run from committing, unless it has woken and is about to."""
    for name in (STARTED, COMMITTING) if seen.committing else (STARTED,):
        files.unlink(f"{SCRATCH}/{run}/{name}")


@contextmanager
def notice(files: Files, prune: str, paths: Iterable[str]) -> Iterator[str]:
    """Tell the runs that begin from now on which files may vanish."""
    path = f"{SCRATCH}/prune-{prune}"
    files.write_bytes(path, "\n".join(paths).encode())
    yield path
    files.unlink(path)  # It stays after a failure, since a removal may still be on its way.


def condemned(files: Files) -> frozenset[str]:
    """The files that the notices name, and their folders."""
    paths = [
        path
        for name in filter(NOTICE.fullmatch, files.names(SCRATCH))
        for path in (files.read_if_present(f"{SCRATCH}/{name}") or b"").decode().splitlines()
    ]
    return frozenset([*paths, *map(posixpath.dirname, paths)])
