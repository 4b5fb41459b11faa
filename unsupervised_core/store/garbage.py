"""Find the files that no kept run needs: the mark phase of a prune. This only reads."""

import posixpath
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import compress, groupby
from pathlib import Path
from typing import Any

from unsupervised_core.errors import StoreError
from unsupervised_core.sizes import SIZES
from unsupervised_core.store import latest, leases
from unsupervised_core.store.checksums import ChecksumError
from unsupervised_core.store.commits import Commit, commit_numbers, read_commit
from unsupervised_core.store.disk import FileInfo
from unsupervised_core.store.files import SCRATCH, Files, is_missing
from unsupervised_core.store.history import FAILURE, HISTORY, was_pruned
from unsupervised_core.store.manifest import listed_files, manifest_path, read_manifest
from unsupervised_core.store.workspace import RUN_ID

# How long unfinished work is kept for a later run to reuse: a long weekend, with room to spare.
GRACE_SECONDS = 7 * 24 * 3600

# What a run writes outside scratch, whole or half.
_WRITTEN = r".+\.(?:parquet|safetensors|json|html)(?:\.[0-9a-f]{8})?"
_OF_RUN = re.compile(
    rf"(?:runs|segments)/({RUN_ID.pattern})/{_WRITTEN}|{SCRATCH}/({RUN_ID.pattern})/.+"
)
# A run's files that have no checksum: half-written ones, and the links to its tables.
PARTIAL = re.compile(r".*/\.[^/]+\.[0-9a-f]{8}")
_LINK = re.compile(r"runs/[^/]+/[^/]+/\d{5,}\.parquet")
_MANIFEST = re.compile(rf"runs/({RUN_ID.pattern})/manifest\.json")
SEGMENT = re.compile(rf"segments/[0-9a-f]{{24}}(?:-{RUN_ID.pattern})?/{_WRITTEN}")


@dataclass(frozen=True)
class Garbage:
    kept: tuple[str, ...]  # runs, newest first
    needed: frozenset[str]  # the files that they list
    old: tuple[Commit, ...]  # of the committed runs that are to go
    active: tuple[str, ...]  # runs that may still commit
    expired: Mapping[str, leases.Lease]  # those of them whose heartbeat has stopped
    of_runs: Mapping[str, Sequence[FileInfo]]  # what no other run can reuse, by writer
    segments: tuple[FileInfo, ...]  # what no kept run lists, but any run may reuse
    records: tuple[FileInfo, ...]  # of old failures and of killed prunes


def list_candidates(files: Files) -> list[FileInfo]:
    return [it for folder in ("runs", "segments", SCRATCH, HISTORY) for it in files.walk(folder)]


def find_garbage(files: Files, found: Sequence[FileInfo], keep: int) -> Garbage:
    """Sort out the garbage among files that were listed before this call."""
    now = time.time()
    modified = {file.path: file.modified for file in found}
    # Leases before commits: a run that ends in between is then seen in one or the other.
    held = {run: leases.read(files, run) for run in filter(RUN_ID.fullmatch, files.names(SCRATCH))}
    kept, needed, old = _mark_reachable(files, keep, modified)
    current = kept[0].run if kept else None
    active = {run: lease for run, lease in held.items() if lease and lease.base == current}

    def is_expired(run: str, lease: leases.Lease) -> bool:
        names = (leases.COMMITTING,) if lease.committing else (leases.STARTED, leases.HEARTBEAT)
        times = (modified.get(f"{SCRATCH}/{run}/{name}") for name in names)
        last = max(filter(None, times), default=now)
        return now - last > (GRACE_SECONDS if lease.committing else SIZES.lease_expiry_seconds)

    # What a killed run finished since the last commit saves the next run its work.
    since = modified.get(manifest_path(current), now) if current else 0
    expiry = now - GRACE_SECONDS
    # Copying a store changes its files' times, so the old runs' own lists count for more.
    of_old_runs = {path for commit in old for path in _old_paths(files, commit)}

    of_runs, segments, records = defaultdict(list), [], []
    kept_runs = {commit.run for commit in kept}
    for file in found:
        folder, name = posixpath.split(file.path)
        if file.path in needed:
            continue
        if owned := _OF_RUN.fullmatch(file.path):
            if owned[1] not in kept_runs:
                of_runs[owned[1] or owned[2]].append(file)
        elif SEGMENT.fullmatch(file.path):
            if file.modified <= max(since, expiry) or file.path in of_old_runs:
                segments.append(file)
        elif folder == HISTORY and (failure := FAILURE.fullmatch(name)):
            if kept and failure[1] < kept[-1].run:
                records.append(file)
        elif folder == SCRATCH and leases.NOTICE.fullmatch(name) and file.modified < expiry:
            records.append(file)

    def ours(some: Sequence[FileInfo]) -> tuple[FileInfo, ...]:
        return tuple(compress(some, files.each(partial(is_ours, files, of_old_runs), some)))

    return Garbage(
        kept=tuple(commit.run for commit in kept),
        needed=frozenset(needed),
        old=tuple(old),
        active=tuple(active),
        expired={run: lease for run, lease in active.items() if is_expired(run, lease)},
        of_runs={run: ours(own) for run, own in of_runs.items()},
        segments=ours(segments),
        records=tuple(records),
    )


def is_ours(files: Files, of_old_runs: set[str], file: FileInfo) -> bool:
    """Whether the product wrote a file. People also save theirs into a run's folder, `latest`."""
    path = file.path
    if path in of_old_runs or path.startswith(SCRATCH) or PARTIAL.fullmatch(path):
        return True
    if file.is_link or _MANIFEST.fullmatch(path):
        return not file.is_link or bool(_LINK.fullmatch(path))
    try:
        files.describe(path) if path.endswith(".parquet") else files.read_verified(path)
    except StoreError as error:
        if isinstance(error.__cause__, ChecksumError | FileNotFoundError | PermissionError):
            return False
        raise
    return True


def _listed_paths(record: Any) -> Iterator[str]:
    return (file.path for file in listed_files(record))


def _mark_reachable(
    files: Files, keep: int, present: Mapping[str, float]
) -> tuple[list[Commit], set[str], list[Commit]]:
    """The kept runs' commits, the files that they need, and the older runs' commits."""
    kept: list[Commit] = []
    old: list[Commit] = []
    needed: set[str] = set()
    linked = _linked_run(files)  # It lags if a run was killed just after its commit.
    whole = {found[1] for path in present if (found := _MANIFEST.fullmatch(path))}
    commits = (read_commit(files, number) for number in reversed(commit_numbers(files)))
    for run, group in groupby(commits, lambda commit: commit.run):
        is_kept = len(kept) < keep or run == linked
        if not is_kept and run not in whole:
            # Earlier prunes got this far, unless they spared an older run. Ids start with a time.
            if all(other.partition("-")[0] > run for other in whole):
                break
            continue
        whole.discard(run)
        own = list(group)
        if not is_kept:
            old.append(own[-1])
            continue
        try:
            needed.update(_listed_paths([own, read_manifest(files, run)]))
            kept.append(own[-1])
        except StoreError as error:
            if not (is_missing(error) and was_pruned(files, run)):
                raise
            if kept:
                keep = len(kept)
            elif read_commit(files, commit_numbers(files)[-1]).run == run:
                raise
            else:  # A newer run and its prune have overtaken this one.
                return _mark_reachable(files, keep, present)
    return kept, needed, old


def _old_paths(files: Files, commit: Commit) -> Iterator[str]:
    # Its links, which a copy of the store may have turned into files.
    for name, table in commit.tables.items():
        yield from (f"runs/{commit.run}/{name}/{at:05d}.parquet" for at in range(len(table)))
    with suppress(StoreError):  # A run that is to go may be damaged.
        yield from _listed_paths(read_manifest(files, commit.run))


def _linked_run(files: Files) -> str | None:
    """`latest` names a run's folder, or the view of a commit."""
    linked = latest.link_target(Path(files.root)) if files.is_local else None
    return read_commit(files, linked).run if isinstance(linked, int) else linked
