"""Every file of a store: those that its runs and commits list, and those that nothing lists."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from unsupervised_core.sizes import SIZES
from unsupervised_core.store import checksums, latest
from unsupervised_core.store.commits import Commit, commit_numbers, read_commit
from unsupervised_core.store.disk import FileInfo
from unsupervised_core.store.files import JOURNALS, SCRATCH, WORK, Files, unless_missing
from unsupervised_core.store.garbage import PARTIAL, SEGMENT, is_ours
from unsupervised_core.store.manifest import Manifest, listed_files, manifest_path, read_manifest
from unsupervised_core.store.workspace import RUN_ID
from unsupervised_core.types import StoredFile

_OF_WRITER = re.compile(rf"{SCRATCH}/{RUN_ID.pattern}/.+")


@dataclass(frozen=True)
class StoredRun:
    manifest: Manifest | None  # None once it is pruned
    commits: tuple[Commit, ...]

    @property
    def paths(self) -> set[str]:
        """The files that it needs. Of a pruned run, that is only people's work."""
        paths = {file.path for file in listed_files([self.manifest, self.commits])}
        if self.manifest is None:
            return set(filter(is_work, paths))
        return {*paths, manifest_path(self.manifest.run)}


def is_work(path: str) -> bool:
    return path.startswith(f"{WORK}/")


def stored_runs(files: Files, *, oldest_first: bool = False) -> Iterator[StoredRun]:
    """Every committed run. A lost older commit is passed over."""
    numbers = commit_numbers(files)
    commits = (
        unless_missing(read_commit, files, it) for it in numbers[:: 1 if oldest_first else -1]
    )
    for run, own in groupby(filter(None, commits), lambda commit: commit.run):
        yield StoredRun(unless_missing(read_manifest, files, run), tuple(own))


def content_files(files: Files) -> list[StoredFile]:
    """The segments' files of content, of every run that is not pruned, newest first."""
    manifests = filter(None, (run.manifest for run in stored_runs(files)))
    return list(dict.fromkeys(it.content for manifest in manifests for it in manifest.segments))


def leftovers(files: Files, needed: Collection[str]) -> list[str]:
    """The store's own files that nothing needs, and that no later run or restored commit could use.

    A copy of a store that followed its links has such files in the links' places.
    """
    copies = [name for name in files.names("") if name.startswith("latest-of-")]
    if files.is_local and latest.is_taken(Path(files.root)):
        copies.append("latest")
    folders = ("runs", "segments", SCRATCH, latest.VIEWS, *copies)

    def is_leftover(file: FileInfo) -> bool:
        if file.path.startswith(f"{SCRATCH}/"):
            return bool(_OF_WRITER.fullmatch(file.path))
        if PARTIAL.fullmatch(file.path):
            return True
        if SEGMENT.fullmatch(file.path) or not file.path.startswith(folders):
            return False
        return unless_missing(_has_checksum, files, file) or is_ours(files, set(), file)

    return [
        file.path
        for folder in (*folders, WORK, "commits", "history")
        for file in files.walk(folder)
        if not (file.is_link or file.path in needed or file.path.startswith(f"{JOURNALS}/"))
        and is_leftover(file)
    ]


def unlisted_tables(files: Files, needed: Collection[str]) -> list[str]:
    """The tables that no record lists, but that are worth keeping if they hold no erased item."""
    paths = [file.path for folder in ("segments", WORK) for file in files.walk(folder)]
    return [
        path
        for path in paths
        if path.endswith(".parquet") and path not in needed and not path.startswith(f"{JOURNALS}/")
        if SEGMENT.fullmatch(path) or is_work(path)
    ]


def _has_checksum(files: Files, file: FileInfo) -> bool:
    """Whether a file has a checksum of ours, even one that was made for another path."""
    size = SIZES.footer_read_bytes
    ends = {0, max(0, file.size - size)}
    return any(
        checksums.PREFIX in files.read_range(file.path, at, size) for at in ends if file.size
    )
