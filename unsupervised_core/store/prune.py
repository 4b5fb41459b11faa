"""Free old runs, unused segments and what killed runs left.

`signs` says why this is safe beside a run. A prune that is killed leaves every run either whole or
without its manifest, and the next one finishes the work.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from rich.filesize import decimal

from unsupervised_core.errors import InputError, StoreError
from unsupervised_core.store import signs
from unsupervised_core.store.commits import read_manifest
from unsupervised_core.store.disk import Found
from unsupervised_core.store.erasure import replay
from unsupervised_core.store.files import SCRATCH, Files
from unsupervised_core.store.garbage import Garbage, listing, survey
from unsupervised_core.store.history import record_pruned
from unsupervised_core.store.latest import remove_pruned_views
from unsupervised_core.store.workspace import is_store, new_id

BATCH = 200  # files removed between two looks at the notice


@dataclass(frozen=True)
class Pruned:
    """What a prune freed, or would free."""

    kept: tuple[str, ...]  # runs, newest first
    runs: tuple[str, ...]  # the committed runs that went
    files: int
    size: int  # bytes
    at_work: tuple[str, ...]  # runs that may still commit
    waiting: int  # bytes of unused segments, which stay while one of those might take them up

    def describe(self, *, dry_run: bool = False) -> str:
        freed = (
            f"{'Would free' if dry_run else 'Freed'} {decimal(self.size)} in "
            f"{self.files:,} file{'s' * (self.files != 1)}"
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
    found = listing(files)
    garbage = survey(files, found, keep)
    if garbage.silent and not dry_run:
        for run, sign in garbage.silent.items():
            signs.take_down(files, run, sign)
        garbage = survey(files, found, keep)

    at_work = tuple(run for run in garbage.at_work if not (dry_run and run in garbage.silent))
    settled = [it for run, own in garbage.of_runs.items() if run not in at_work for it in own]
    settled += garbage.records
    segments: Sequence[Found] = () if at_work else garbage.segments
    if not dry_run:
        # These first: they need no notice, for which a full disk has no room.
        _remove_runs(files, garbage, settled)
        if segments:
            segments, at_work = _remove_segments(files, keep, segments)
        if files.is_local:
            remove_pruned_views(Path(files.root))
            _remove_empty_folders(Path(files.root), [*settled, *segments])
    freed = [*settled, *segments]
    return Pruned(
        kept=garbage.kept,
        runs=tuple(commit.run for commit in garbage.old),
        files=len(freed),
        size=sum(file.size for file in freed),
        at_work=at_work,
        waiting=sum(file.size for file in garbage.segments) if at_work else 0,
    )


def _remove_runs(files: Files, garbage: Garbage, settled: Sequence[Found]) -> None:
    unrecorded = []
    for commit in reversed(garbage.old):
        manifest = None
        try:
            manifest = read_manifest(files, commit.run)
            record_pruned(files, commit, manifest)
        except StoreError:  # The disk is full, or the manifest is damaged or gone already.
            unrecorded += [(commit, manifest)] if manifest else []
        files.unlink(f"runs/{commit.run}/manifest.json")
    files.each(files.unlink, [file.path for file in settled])
    for commit, manifest in unrecorded:
        with suppress(StoreError):
            record_pruned(files, commit, manifest)


def _remove_segments(
    files: Files, keep: int, unused: Sequence[Found]
) -> tuple[list[Found], tuple[str, ...]]:
    """Return what went, and the runs that began in time to prevent it."""
    removed: list[Found] = []
    with signs.notice(files, new_id(datetime.now(UTC)), [it.path for it in unused]) as notice:
        # A run may have begun, or even committed, before the notice was up.
        garbage = survey(files, (), keep)
        at_work = garbage.at_work
        free = [] if at_work else [file for file in unused if file.path not in garbage.needed]
        for start in range(0, len(free), BATCH):
            if not files.exists(notice):  # It expires if this process sleeps for days.
                break
            batch = free[start : start + BATCH]
            files.each(files.unlink, [file.path for file in batch])
            removed += batch
    return removed, at_work


def _remove_empty_folders(root: Path, removed: Sequence[Found]) -> None:
    folders = {it for file in removed for it in Path(file.path).parents if len(it.parts) > 1}
    for folder in [*sorted(folders, reverse=True), Path(SCRATCH)]:
        with suppress(OSError):  # only if empty
            (root / folder).rmdir()
