"""Finds the files that a job's inputs stand for."""

import glob
import os
import posixpath
import re
import stat
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from unsupervised_core.errors import InputError
from unsupervised_core.job import Job
from unsupervised_core.sources import streams
from unsupervised_core.sources.records import Format, InputFile

_SUFFIXES: dict[Format, str] = {
    "delimited": "csv tsv tab psv",
    "json": "json jsonl ndjson",
    "workbook": "xlsx xlsm xlsb xls ods",
    "parquet": "parquet parq pq",
    "array": "npy",
    "document": "txt md markdown",
    "image": "jpg jpeg jpe jfif png webp tif tiff gif bmp heic heif avif ppm pgm pbm",
    "archive": "zip tar tgz tbz2 txz",
}
_FORMATS = {suffix: form for form, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_STREAMED = ("delimited", "json", "document", "archive")
_SIGNATURES: dict[bytes, Format] = {
    b"PAR1": "parquet",
    b"\x93NUMPY": "array",
    b"\xff\xd8\xff": "image",
    b"\x89PNG": "image",
    b"GIF8": "image",
}
_JUNK = re.compile(
    r"\..*|~\$.*|.*\.crc|thumbs\.db|desktop\.ini|__macosx|__pycache__|@eadir|\$recycle\.bin"
    r"|_success|_metadata|_common_metadata|_temporary|_spark_metadata|_(started|committed)_\d+"
    r"|lost\+found|.*_\$folder\$",
    re.IGNORECASE | re.DOTALL,
)

Found = tuple[str, Mapping[str, Any]]  # a file's address, and its details as fsspec gives them


def list_inputs(job: Job) -> list[InputFile]:
    """List each input's files once, in natural order."""
    files: dict[Any, InputFile] = {}
    for location in job.inputs:
        try:
            for identity, file in _files_of(location, job.out):
                files.setdefault(identity, file)
        except OSError as error:
            where = streams.printable(error.filename or _shown(location))
            raise InputError(
                f"{where} cannot be listed: {streams.cause_of(error)}. Check access to it."
            ) from error
    return list(files.values())


def format_of(name: str) -> Format:
    """What a file holds, by its name."""
    stem, _, suffix = name.lower().rpartition(".")
    if not streams.compression_of(name):
        return _FORMATS.get(suffix, "unknown") if stem else "unknown"
    inner = _FORMATS.get(stem.rpartition(".")[2], "unknown")
    return inner if inner in _STREAMED else "unknown"


def is_junk(path: str) -> bool:
    """Whether a system or a tool left the file, or a folder above it, beside the data."""
    return any(_JUNK.fullmatch(name) for name in path.split("/") if name not in (".", ".."))


def _natural(path: str) -> list[Any]:
    def key(name: str) -> tuple[list[Any], str]:
        pieces = re.split(r"([0-9]+)", name)
        return [int(p) if i % 2 else p.casefold() for i, p in enumerate(pieces)], name

    return [key(name) for name in path.split("/")]


def _shown(location: str) -> str:
    """An address without the password or signature that it may carry."""
    if streams.is_local(location):
        return location
    location = re.sub(r"(?<=://)[^/]*@", "", location, count=1)
    return location.partition("?")[0] if location.startswith("http") else location


def _files_of(location: str, out: str) -> Iterator[tuple[Any, InputFile]]:
    location = location.removeprefix("file://")
    local = streams.is_local(location)
    url = os.path.abspath(Path(location).expanduser()) if local else location.rstrip("/")  # noqa: PTH100
    fs, shown = streams.filesystem(url), _shown(location)
    is_web = url.startswith(("http://", "https://"))
    if Path(url).is_file() if local else fs.isfile(url) or is_web:
        name = unquote(urlsplit(url).path) if is_web else url
        info = _local_info(url) if local else fs.info(url)
        root = posixpath.dirname(_shown(url))
        yield info.get("real", url), _describe(url, info, shown, root, posixpath.basename(name))
        return

    root, pattern = url, None
    if not (Path(url).is_dir() if local else fs.isdir(url)):
        if local and Path(url).exists():
            raise InputError(f"{shown} is a pipe or a device. Save its content to a file first.")
        if not glob.has_magic(location):
            raise InputError(f"{streams.printable(shown)} does not exist. Check the path.")
        while glob.has_magic(root) and not (local and Path(root).is_dir()):
            root, shown = posixpath.dirname(root), posixpath.dirname(shown.rstrip("/"))
        pattern = posixpath.relpath(url, root)
    found = _local_files(root, pattern, out) if local else _remote_files(root, pattern, out)
    below = {path[len(root) :].lstrip("/"): (path, info) for path, info in found}
    if not below:
        raise InputError(
            f"{streams.printable(_shown(location))} {'matches' if pattern else 'holds'} no files "
            "to read. Check the path, and that the disk is mounted."
        )
    # Of two names for one file, the real one wins over a link.
    owners = {info.get("real", path): path for path, info in below.values() if not info.get("link")}
    for name in sorted(below, key=_natural):
        path, info = below[name]
        identity = info.get("real", path)
        if owners.get(identity, path) == path:
            source = posixpath.join("" if shown == "." else shown, name)
            yield identity, _describe(path, info, source, _shown(root), name, named=False)


def _describe(
    url: str, info: Mapping[str, Any], source: str, root: str, name: str, *, named: bool = True
) -> InputFile:
    form = format_of(name)
    if form == "unknown" and (named or "." not in posixpath.basename(name)):
        with streams.open_raw(url) as stream:
            head = stream.read(512)
        form = next((f for start, f in _SIGNATURES.items() if head.startswith(start)), "unknown")
        if form == "unknown" and named and b"\0" not in head and not streams.compression_of(name):
            form = "json" if head.lstrip().startswith((b"{", b"[")) else "delimited"
    modified = info.get("mtime") or info.get("LastModified") or 0
    return InputFile(
        url=url,
        source=streams.printable(source),
        size=int(info.get("size") or 0),
        version=streams.version_of(info),
        format=form,
        root=streams.printable(root),
        name=streams.printable(name),
        named=named,
        modified=modified.timestamp() if isinstance(modified, datetime) else float(modified),
    )


def _local_info(path: str, real: str | None = None, *, link: bool = False) -> dict[str, Any]:
    status = os.stat(path)  # noqa: PTH116
    return {
        "size": status.st_size,
        "mtime": status.st_mtime,
        "mode": status.st_mode,
        "real": real or os.path.realpath(path),
        "link": link,
    }


def _is_store(folder: str, out: str) -> bool:
    path = Path(folder)
    return folder == out or ((path / "commits").is_dir() and (path / "runs").is_dir())


def _local_files(root: str, pattern: str | None, out: str) -> Iterator[Found]:
    """Walk a folder. Links come last, so that each folder is entered once and by its own name."""
    out = os.path.realpath(Path(out.removeprefix("file://")).expanduser())
    matches = _matcher(pattern)
    depth = None if pattern is None or "**" in pattern else pattern.count("/")
    folders = [(root, False)] if Path(root).is_dir() else []
    links: list[tuple[str, bool]] = []
    top, seen = os.path.realpath(root), set()
    if _is_store(top, out):
        raise InputError(
            f"{streams.printable(root)} is a store, or the place for this job's store. "
            "Give the data and the store (--out) separate folders."
        )
    while folders or links:
        folder, linked = folders.pop() if folders else links.pop(0)
        real = os.path.realpath(folder)
        if real in seen or _is_store(real, out) or top.startswith(real.rstrip("/") + "/"):
            continue
        seen.add(real)
        _refuse_versioned_table(folder, Path(folder, "_delta_log").is_dir())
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
                if stat.S_ISREG(info["mode"]):
                    yield entry.path, info


def _remote_files(root: str, pattern: str | None, out: str) -> Iterator[Found]:
    fs, matches = streams.filesystem(root), _matcher(pattern)
    start = len(fs._strip_protocol(root).rstrip("/")) + 1
    listed = {path[start:]: info for path, info in fs.find(root, detail=True).items()}

    def holding(folder: str) -> set[str]:
        return {f"{root}/{n}".partition(folder)[0] for n in listed if folder in f"/{n}"}

    for table in holding("/_delta_log/"):
        _refuse_versioned_table(_shown(table), True)
    stores = tuple(f"{s}/" for s in (holding("/commits/") & holding("/runs/")) | {out.rstrip("/")})
    for name, info in listed.items():
        url = f"{root}/{name}"
        is_folder = not name or name.endswith("/")
        if not (is_folder or is_junk(name) or url.startswith(stores)) and matches(name):
            yield url, info


def _refuse_versioned_table(folder: str, has_log: bool) -> None:
    if has_log:
        raise InputError(
            f"{streams.printable(folder)} is a Delta table, whose files include deleted rows. "
            "Export its current rows to Parquet, and give that as the input."
        )


def _matcher(pattern: str | None) -> Any:
    """A test for the paths that match a glob or lie in a folder that does."""
    from fsspec.utils import glob_translate

    if pattern is None:
        return lambda name: True
    return re.compile(f"{glob_translate(pattern)}|{glob_translate(pattern + '/**')}").match
