"""Leases and prune notices, by which runs and prunes coordinate without locks or waiting.

A run holds a lease, which is a few small files in its scratch folder, and renews it with a
heartbeat. A prune publishes a notice of the files that it is about to delete. As in Dekker's
algorithm, each side first writes its own file and then looks for the other's, so at least one of
the two sees the other and gives way.

- A run takes its lease, then reads the notices, and avoids the files that they list. A prune writes
  its notice, then reads the leases, and spares the segments if any run is active.
- A run writes COMMITTING, then commits only if STARTED still exists. A prune deletes STARTED of a
  run whose lease has expired, then removes that run's files only if COMMITTING does not exist.
"""

import posixpath
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from unsupervised_core.sizes import SIZES
from unsupervised_core.store.files import SCRATCH, Files

STARTED, HEARTBEAT, COMMITTING = "started", "heartbeat", "committing"
NOTICE = re.compile(r"prune-\d{8}T\d{6}Z-[0-9a-f]{6}")


@dataclass(frozen=True)
class Lease:
    base: str | None  # The run can commit only while this one is current.
    committing: bool


def write(files: Files, run: str, name: str, base: str | None) -> None:
    files.write_bytes(f"{SCRATCH}/{run}/{name}", (base or "").encode())


def read(files: Files, run: str) -> Lease | None:
    """Read a run's lease. Without one, the run has committed already or never will."""
    started, committing = (
        files.read_if_present(f"{SCRATCH}/{run}/{name}") for name in (STARTED, COMMITTING)
    )
    base = started if committing is None else committing
    if base is None:
        return None
    return Lease(base.decode(errors="replace") or None, committing is not None)


def live_writers(files: Files, base: str | None) -> set[str]:
    """The writers that build on the run `base`, and have missed no more than two heartbeats."""
    since = time.time() - 3 * SIZES.lease_renewal_seconds
    recent = (it.path.split("/") for it in files.walk(SCRATCH) if it.modified > since)
    runs = {parts[1] for parts in recent if parts[2:] in ([STARTED], [HEARTBEAT])}
    return {run for run in runs if (lease := read(files, run)) and lease.base == base}


def revoke(files: Files, run: str, seen: Lease) -> None:
    """Keep a run with an expired lease from committing, unless it has woken and is about to."""
    for name in (STARTED, COMMITTING) if seen.committing else (STARTED,):
        files.unlink(f"{SCRATCH}/{run}/{name}")


@contextmanager
def prune_notice(files: Files, prune: str, paths: Iterable[str]) -> Iterator[str]:
    """Tell the runs that begin from now on which files may vanish."""
    path = f"{SCRATCH}/prune-{prune}"
    files.write_bytes(path, "\n".join(paths).encode())
    yield path
    files.unlink(path)  # It stays after a failure, since a removal may still be on its way.


def paths_being_pruned(files: Files) -> frozenset[str]:
    """The files that the notices name, and their folders."""
    paths = [
        path
        for name in filter(NOTICE.fullmatch, files.names(SCRATCH))
        for path in (files.read_if_present(f"{SCRATCH}/{name}") or b"").decode().splitlines()
    ]
    return frozenset([*paths, *map(posixpath.dirname, paths)])
