"""Delete old runs, unused segments and what killed runs left: the sweep phase of a prune.

`leases` says why this is safe beside a run. A prune that is killed leaves every run either whole or
without its manifest, and the next one finishes the work.

| Files | When they go |
|---|---|
| A run older than the kept ones, and segments that no kept run lists | At once |
| A killed writer's own files | After the next commit, or when its lease expires |
| A failed run's finished segments | After the next commit, or after GRACE_SECONDS |
| The record of a failed attempt | When it is older than the oldest kept run |
| People's work, commits, and files that the product did not write | Never |
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from rich.filesize import decimal

from unsupervised_core.errors import InputError, StoreError
from unsupervised_core.store import leases
from unsupervised_core.store.disk import FileInfo
from unsupervised_core.store.erasure import replay
from unsupervised_core.store.files import SCRATCH, Files
from unsupervised_core.store.garbage import Garbage, find_garbage, list_candidates
from unsupervised_core.store.history import record_pruned
from unsupervised_core.store.latest import remove_pruned_views
from unsupervised_core.store.manifest import manifest_path, read_manifest
from unsupervised_core.store.workspace import is_store, new_id
from unsupervised_core.wording import counted

BATCH = 200  # files removed between two looks at the notice


@dataclass(frozen=True)
class Pruned:
    """What a prune freed, or would free."""

    kept: tuple[str, ...]  # runs, newest first
    runs: tuple[str, ...]  # the committed runs that went
    files: int
    size: int  # bytes
    at_work: tuple[str, ...]  # runs that may still commit
    waiting: int  # bytes of unused segments, which stay while one of those might reuse them

    def describe(self, *, dry_run: bool = False) -> str:
        freed = (
            f"{'Would free' if dry_run else 'Freed'} {decimal(self.size)} in "
            f"{counted(self.files, 'file')}"
            if self.files
            else "Nothing to free"
        )
        lines = [f"{freed}. Runs: {len(self.kept):,} kept, {len(self.runs):,} pruned."]
        lines += [f"Run {run} may still be at work, so its files stay." for run in self.at_work]
        if self.waiting:
            lines.append(f"Up to {decimal(self.waiting)} of segments can go once it has ended.")
        return "\n".join(lines)


def prune(files: Files, keep: int, *, dry_run: bool = False) -> Pruned:
    """Keep the last `keep` runs and all that they list."""
    if keep < 1:
        raise InputError(f"--keep cannot be {keep}. The current run stays, so it is at least 1.")
    if not is_store(files):
        raise InputError(f"{files.root} is not a store. Give the folder that was a run's --out.")
    if not dry_run:
        replay(files)  # Until then, the records may not list all the files that they will.
    found = list_candidates(files)
    garbage = find_garbage(files, found, keep)
    if garbage.expired and not dry_run:
        for run, lease in garbage.expired.items():
            leases.revoke(files, run, lease)
        garbage = find_garbage(files, found, keep)

    at_work = tuple(run for run in garbage.active if not (dry_run and run in garbage.expired))
    unused_files = [it for run, own in garbage.of_runs.items() if run not in at_work for it in own]
    unused_files += garbage.records
    segments: Sequence[FileInfo] = () if at_work else garbage.segments
    if not dry_run:
        # Runs go first. They need no notice, for which a full disk would have no room.
        _remove_runs(files, garbage, unused_files)
        if segments:
            segments, at_work = _remove_segments(files, keep, segments)
        if files.is_local:
            remove_pruned_views(Path(files.root))
            parents = {it for file in (*unused_files, *segments) for it in Path(file.path).parents}
            deepest_first = sorted((it for it in parents if len(it.parts) > 1), reverse=True)
            files.remove_if_empty(*map(str, deepest_first), SCRATCH)
    freed = [*unused_files, *segments]
    return Pruned(
        kept=garbage.kept,
        runs=tuple(commit.run for commit in garbage.old),
        files=len(freed),
        size=sum(file.size for file in freed),
        at_work=at_work,
        waiting=sum(file.size for file in garbage.segments) if at_work else 0,
    )


def _remove_runs(files: Files, garbage: Garbage, unused_files: Sequence[FileInfo]) -> None:
    unrecorded = []
    for commit in reversed(garbage.old):
        manifest = None
        try:
            manifest = read_manifest(files, commit.run)
            record_pruned(files, commit, manifest)
        except StoreError:  # The disk is full, or the manifest is damaged or gone already.
            unrecorded += [(commit, manifest)] if manifest else []
        files.unlink(manifest_path(commit.run))
    files.each(files.unlink, [file.path for file in unused_files])
    for commit, manifest in unrecorded:
        with suppress(StoreError):
            record_pruned(files, commit, manifest)


def _remove_segments(
    files: Files, keep: int, unused: Sequence[FileInfo]
) -> tuple[list[FileInfo], tuple[str, ...]]:
    """Return the removed files, and the runs that began just in time to prevent the removal."""
    removed: list[FileInfo] = []
    paths = [it.path for it in unused]
    with leases.prune_notice(files, new_id(datetime.now(UTC)), paths) as notice:
        # A run may have begun, or even committed, before the notice was up.
        garbage = find_garbage(files, (), keep)
        at_work = garbage.active
        free = [] if at_work else [file for file in unused if file.path not in garbage.needed]
        for start in range(0, len(free), BATCH):
            if not files.exists(notice):  # It expires if this process sleeps for days.
                break
            batch = free[start : start + BATCH]
            files.each(files.unlink, [file.path for file in batch])
            removed += batch
    return removed, at_work
