"""Which of a store's files nothing needs any more. This only reads."""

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
from unsupervised_core.store import latest, seals, signs
from unsupervised_core.store.commits import Commit, commit_numbers, read_commit, read_manifest
from unsupervised_core.store.disk import Found
from unsupervised_core.store.files import SCRATCH, Files, is_missing
from unsupervised_core.store.history import FAILURE, HISTORY, was_pruned
from unsupervised_core.store.integrity import listed
from unsupervised_core.store.workspace import RUN_ID

# How long unfinished work waits for someone to take it up: a long weekend, with room to spare.
GRACE_SECONDS = 7 * 24 * 3600

# What a run writes outside scratch, whole or half.
_WRITTEN = r".+\.(?:parquet|safetensors|json|html)(?:\.[0-9a-f]{8})?"
_OF_RUN = re.compile(
    rf"(?:runs|segments)/({RUN_ID.pattern})/{_WRITTEN}|{SCRATCH}/({RUN_ID.pattern})/.+"
)
# A run's files that have no seal to show for it: half-written ones, and the links to its tables.
HALF = re.compile(r".*/\.[^/]+\.[0-9a-f]{8}")
_LINK = re.compile(r"runs/[^/]+/[^/]+/\d{5,}\.parquet")
_MANIFEST = re.compile(rf"runs/({RUN_ID.pattern})/manifest\.json")
SEGMENT = re.compile(rf"segments/[0-9a-f]{{24}}(?:-{RUN_ID.pattern})?/{_WRITTEN}")


@dataclass(frozen=True)
class Garbage:
    kept: tuple[str, ...]  # runs, newest first
    needed: frozenset[str]  # the files that they list
    old: tuple[Commit, ...]  # of the committed runs that are to go
    at_work: tuple[str, ...]  # runs that may still commit
    silent: Mapping[str, signs.Sign]  # those of them that seem dead
    of_runs: Mapping[str, Sequence[Found]]  # what no other run takes up, by the run that wrote it
    segments: tuple[Found, ...]  # what no kept run lists, but any run may take up
    records: tuple[Found, ...]  # of old failures and of killed prunes


def listing(files: Files) -> list[Found]:
    return [it for folder in ("runs", "segments", SCRATCH, HISTORY) for it in files.walk(folder)]


def survey(files: Files, found: Sequence[Found], keep: int) -> Garbage:
    """Judge files that were listed before this call."""
    now = time.time()
    modified = {file.path: file.modified for file in found}
    # Signs before commits: a run that ends in between is then seen in one or the other.
    signed = {run: signs.read(files, run) for run in filter(RUN_ID.fullmatch, files.names(SCRATCH))}
    kept, needed, old = _reach(files, keep, modified)
    current = kept[0].run if kept else None
    at_work = {run: sign for run, sign in signed.items() if sign and sign.base == current}

    def is_silent(run: str, sign: signs.Sign) -> bool:
        names = (signs.COMMITTING,) if sign.committing else (signs.STARTED, signs.HEARTBEAT)
        times = (modified.get(f"{SCRATCH}/{run}/{name}") for name in names)
        last = max(filter(None, times), default=now)
        return now - last > (GRACE_SECONDS if sign.committing else signs.SILENT_SECONDS)

    # What a killed run finished since the last commit saves the next run its work.
    since = modified.get(_manifest(current), now) if current else 0
    expiry = now - GRACE_SECONDS
    # Copying a store changes its files' times, so the old runs' own lists count for more.
    spent = {path for commit in old for path in _old_paths(files, commit)}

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
            if file.modified <= max(since, expiry) or file.path in spent:
                segments.append(file)
        elif folder == HISTORY and (failure := FAILURE.fullmatch(name)):
            if kept and failure[1] < kept[-1].run:
                records.append(file)
        elif folder == SCRATCH and signs.NOTICE.fullmatch(name) and file.modified < expiry:
            records.append(file)

    def ours(some: Sequence[Found]) -> tuple[Found, ...]:
        return tuple(compress(some, files.each(partial(is_ours, files, spent), some)))

    return Garbage(
        kept=tuple(commit.run for commit in kept),
        needed=frozenset(needed),
        old=tuple(old),
        at_work=tuple(at_work),
        silent={run: sign for run, sign in at_work.items() if is_silent(run, sign)},
        of_runs={run: ours(own) for run, own in of_runs.items()},
        segments=ours(segments),
        records=tuple(records),
    )


def is_ours(files: Files, spent: set[str], file: Found) -> bool:
    """People save files into `latest`, and so among a run's own."""
    path = file.path
    if path in spent or path.startswith(SCRATCH) or HALF.fullmatch(path):
        return True
    if file.is_link or _MANIFEST.fullmatch(path):
        return not file.is_link or bool(_LINK.fullmatch(path))
    try:
        files.describe(path) if path.endswith(".parquet") else files.read_sealed(path)
    except StoreError as error:
        if isinstance(error.__cause__, seals.BrokenSealError | FileNotFoundError | PermissionError):
            return False
        raise
    return True


def _listed_paths(record: Any) -> Iterator[str]:
    return (file.path for file in listed(record))


def _reach(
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
                return _reach(files, keep, present)
    return kept, needed, old


def _old_paths(files: Files, commit: Commit) -> Iterator[str]:
    # Its links, which a copy of the store may have turned into files.
    for name, table in commit.tables.items():
        yield from (f"runs/{commit.run}/{name}/{at:05d}.parquet" for at in range(len(table)))
    with suppress(StoreError):  # A run that is to go may be damaged.
        yield from _listed_paths(read_manifest(files, commit.run))


def _linked_run(files: Files) -> str | None:
    """`latest` names a run's folder, or the view of a commit."""
    linked = latest.linked(Path(files.root)) if files.is_local else None
    return read_commit(files, linked).run if isinstance(linked, int) else linked


def _manifest(run: str) -> str:
    return f"runs/{run}/manifest.json"
