"""Finds the files that a job's inputs stand for, and the version of each.

Folders are walked to any depth. Links are followed, but no file comes twice. Hidden files, markers
such as `_SUCCESS`, and stores are skipped.

On a disk, a file's version covers its path, size, inode, modification time and status-change time.
In an object store it covers the key, size, ETag and modification time. A file on a web server has
none, and nor has one that was written a moment ago, so the next run reads those again.
"""

import glob
import os
import posixpath
import re
import stat
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from fsspec.utils import glob_translate

from unsupervised_core.errors import InputError
from unsupervised_core.job import Job
from unsupervised_core.sizes import SIZES
from unsupervised_core.sources import streams
from unsupervised_core.sources.files import backups, opening, saved_datasets, unsupported
from unsupervised_core.sources.files.names import is_documentation, is_junk, natural_order
from unsupervised_core.sources.files.opening import InputFile
from unsupervised_core.sources.files.partitions import FilePartition
from unsupervised_core.sources.lakehouse.logs import LakehouseGuard
from unsupervised_core.sources.readers import format_of, format_of_content
from unsupervised_core.sources.records import hash_of
from unsupervised_core.urls import without_secrets

# The data of a build server may have folders named commits and runs too.
_COMMIT = re.compile(r"/commits/[0-9]+\.json$")

_Entry = tuple[str, Mapping[str, Any]]  # a file's address, and its details as fsspec gives them


class FileSource:
    """The files, folders, globs and URLs among a job's inputs. Each file is a partition."""

    def __init__(self, job: Job) -> None:
        self._files = list_files(job)

    def snapshot(self) -> str | None:
        versions = [file.version for file in self._files if file.version]
        return hash_of(b"".join(versions)).hex() if len(versions) == len(self._files) else None

    def partitions(self) -> list[FilePartition]:
        return list(map(FilePartition.of, self._files))


def list_files(job: Job) -> list[InputFile]:
    """List each input's files once, in natural order."""
    files: dict[str, InputFile] = {}
    lakehouses = LakehouseGuard()
    for location in job.inputs:
        try:
            for identity, file in _files_of(location, job, lakehouses):
                lakehouses.check(file, identity)
                if files.setdefault(identity, file).is_named < file.is_named:
                    files[identity] = replace(files[identity], is_named=True)
        except OSError as error:
            where = streams.printable(error.filename or without_secrets(location))
            raise InputError(
                f"{where} cannot be listed: {streams.cause_of(error)}. Check access to it."
            ) from error
    if not files:
        raise InputError("The inputs hold no files to read. Check the paths.")
    found = backups.expand_zips(backups.mark_backups(list(files.values())))
    return saved_datasets.without_leftovers(found)


def _files_of(
    location: str, job: Job, lakehouses: LakehouseGuard
) -> Iterator[tuple[str, InputFile]]:
    location, out = location.removeprefix("file://"), job.out
    local, is_web = streams.is_local(location), streams.is_web(location)
    url, shown = streams.resolved(location)[0], without_secrets(location)
    name = posixpath.basename(unquote(urlsplit(url).path) if is_web else url)
    # A shell's * also names the junk and the store that lie among the data.
    is_one_of_many = len(job.inputs) > 1 and Path(url).exists()
    if is_one_of_many and name[:1] != "." and (is_junk(name) or _is_store(url, out)):
        return
    info = _local_info(url) if local and Path(url).exists() else {} if local else _remote_info(url)
    if info.get("type") == "file":
        folder = posixpath.dirname(without_secrets(url))
        yield info.get("real", url), _describe(url, info, shown, folder, name)
        return

    root, pattern = url, None
    if info.get("type") != "directory":
        if info:
            raise InputError(f"{shown} is a pipe or a device. Save its content to a file first.")
        if not glob.has_magic(location):
            raise InputError(f"{streams.printable(shown)} does not exist. Check the path.")
        while glob.has_magic(root) and not (local and Path(root).is_dir()):
            root, shown = posixpath.dirname(root), posixpath.dirname(shown.rstrip("/"))
        pattern = posixpath.relpath(url, root)
    found = (
        _local_files(root, pattern, out) if local else _remote_files(root, pattern, out, lakehouses)
    )
    below = {path[len(root) :].lstrip("/"): (path, info) for path, info in found}
    if not below:
        raise InputError(
            f"{streams.printable(shown)} {'matches' if pattern else 'holds'} no files to read. "
            "Check the path, and that the disk is mounted."
        )
    # Of two names for one file, the real one wins over a link.
    owners = {info.get("real", path): path for path, info in below.values() if not info.get("link")}
    for name in sorted(below, key=natural_order):
        path, info = below[name]
        identity = info.get("real", path)
        if owners.get(identity, path) == path:
            source = posixpath.join("" if shown == "." else shown, name)
            yield identity, _describe(path, info, source, without_secrets(root), name, named=False)


def _describe(
    url: str, info: Mapping[str, Any], source: str, root: str, name: str, *, named: bool = True
) -> InputFile:
    form = format_of(name)
    other = unsupported.format_of(name) if form == "unknown" else None
    is_unclear = form == "unknown" and not (other or is_documentation(name))
    if is_unclear and (named or "." not in posixpath.basename(name)):
        with streams.open_raw(url, enough=512) as stream:
            head = stream.read(512)
        if not (other := unsupported.format_of(name, head)):
            form = format_of_content(head, may_be_text=named and not opening.compression_of(name))
    modified = info.get("mtime") or info.get("LastModified") or info.get("last_modified") or 0
    return InputFile(
        url=url,
        source=streams.printable(source),
        size=int(info.get("size") or 0),
        weak_etag=streams.weak_etag(info),
        format=form,
        root=streams.printable(root),
        name=streams.printable(name),
        is_named=named,
        modified=modified.timestamp() if isinstance(modified, datetime) else float(modified),
        version=_version(url, source, info),
        unsupported_format=other,
    )


def _version(url: str, source: str, info: Mapping[str, Any]) -> bytes | None:
    """A web server's word is not taken: it may derive its ETag from a time in whole seconds."""
    etag = None if streams.is_web(url) else streams.etag_of(info)
    if not (change_id := info.get("change_id") or etag):
        return None
    facts = url, source, info["size"], change_id, str(info.get("LastModified"))
    return hash_of(ascii(facts).encode())


def _local_info(path: str, real: str | None = None, *, link: bool = False) -> dict[str, Any]:
    status = os.stat(path)  # noqa: PTH116
    # A copy can keep the old modification time, but not the time of the last change.
    settled = time.time() - max(status.st_ctime, status.st_mtime) > SIZES.file_settle_seconds
    return {
        "change_id": settled and (status.st_ino, status.st_mtime_ns, status.st_ctime_ns),
        "size": status.st_size,
        "mtime": status.st_mtime,
        "type": {stat.S_IFREG: "file", stat.S_IFDIR: "directory"}.get(stat.S_IFMT(status.st_mode)),
        "real": real or os.path.realpath(path),
        "link": link,
    }


def _remote_info(url: str) -> Mapping[str, Any]:
    try:
        with streams.remote_errors():
            return streams.filesystem(url).info(url)
    except FileNotFoundError:
        if streams.is_web(url):
            raise
        return {}


def _is_store(folder: str, out: str) -> bool:
    path = Path(folder).resolve()
    if path == Path(out.removeprefix("file://")).expanduser().resolve():
        return True
    commits = (f"/commits/{file.name}" for file in path.glob("commits/*.json"))
    return (path / "runs").is_dir() and any(map(_COMMIT.search, commits))


def _local_files(root: str, pattern: str | None, out: str) -> Iterator[_Entry]:
    """Walk a folder. Links come last, so that each folder is entered once and by its own name."""
    matches = _glob_matcher(pattern)
    depth = None if pattern is None or "**" in pattern else pattern.count("/")
    folders = [(root, False)] if Path(root).is_dir() else []
    links: list[tuple[str, bool]] = []
    top, seen = os.path.realpath(root), set()
    if depth is None and _is_store(top, out):
        raise InputError(
            f"{streams.printable(root)} is a store, or the place for this job's store. "
            "Give the data and the store (--out) separate folders."
        )
    while folders or links:
        folder, linked = folders.pop() if folders else links.pop(0)
        real = os.path.realpath(folder)
        is_above = top.startswith(real.rstrip("/") + "/")
        if real in seen or is_above or (real != top and _is_store(real, out)):
            continue
        seen.add(real)
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            name, is_link = entry.path[len(root) :].lstrip("/"), entry.is_symlink()
            if is_junk(entry.name):
                continue
            if is_link and not Path(entry.path).exists():
                # A link to nothing is reported when it is read, like any file that is gone.
                if format_of(name) != "unknown" and matches(name):
                    yield entry.path, {"size": 1}
            elif entry.is_dir():
                if depth is None or name.count("/") < depth or matches(name):
                    (links if is_link else folders).append((entry.path, linked or is_link))
            elif matches(name):
                target = None if is_link else posixpath.join(real, entry.name)
                info = _local_info(entry.path, target, link=linked or is_link)
                if info["type"] == "file":
                    yield entry.path, info


def _remote_files(
    root: str, pattern: str | None, out: str, lakehouses: LakehouseGuard
) -> Iterator[_Entry]:
    fs, matches = streams.filesystem(root), _glob_matcher(pattern)
    start = len(fs._strip_protocol(root).rstrip("/")) + 1
    # An object store lists only the keys that start as the pattern does.
    prefix = re.split(r"[*?[]", pattern or "")[0]
    only = {"prefix": prefix} if prefix and streams.is_object_store(root) else {}
    with streams.remote_errors():
        listed = {path[start:]: it for path, it in fs.find(root, detail=True, **only).items()}

    def holding(folder: str) -> set[str]:
        return {root + f"/{n}".partition(folder)[0] for n in listed if folder in f"/{n}"}

    lakehouses.note_listing(f"{root}/{only.get('prefix', '')}", [f"{root}/{it}" for it in listed])
    committed = {root + f"/{n}"[: it.start()] for n in listed if (it := _COMMIT.search(f"/{n}"))}
    stores = tuple(f"{s}/" for s in (committed & holding("/runs/")) | {out.rstrip("/")})
    for name, info in listed.items():
        url = f"{root}/{name}"
        is_folder = not name or name.endswith("/")
        if not (is_folder or is_junk(name) or url.startswith(stores)) and matches(name):
            yield url, info


def _glob_matcher(pattern: str | None) -> Callable[[str], object]:
    """A test for the paths that match a glob or lie in a folder that does."""
    if pattern is None:
        return lambda name: True
    try:
        return re.compile(f"{glob_translate(pattern)}|{glob_translate(pattern + '/**')}").match
    except (ValueError, re.error):
        raise InputError(
            f"The pattern {streams.printable(pattern)} is not valid. For any depth write **/*.csv."
        ) from None
