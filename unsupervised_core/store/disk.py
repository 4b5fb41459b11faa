"""Listing and atomic, durable writes on a local disk, which fsspec does not offer."""

import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tenacity import retry, retry_if_exception_type, stop_after_attempt

from unsupervised_core.retries import retry_transient


@dataclass(frozen=True)
class FileInfo:
    """A file or link, as a listing shows it."""

    path: str
    size: int
    modified: float  # Unix time
    is_link: bool = False


def walk(root: str, folder: str) -> Iterator[FileInfo]:
    """Unlike fsspec's walk, this tolerates another process that removes files meanwhile."""
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(Path(root, folder)) as entries:
        for entry in entries:
            path = f"{folder}/{entry.name}"
            if entry.is_dir(follow_symlinks=False):
                yield from walk(root, path)
            else:
                with suppress(FileNotFoundError):
                    status, is_link = entry.stat(follow_symlinks=False), entry.is_symlink()
                    yield FileInfo(path, 0 if is_link else status.st_size, status.st_mtime, is_link)


@retry_transient
# Another process that cleans up may remove the new folder while it is empty, so try twice.
@retry(retry=retry_if_exception_type(FileNotFoundError), stop=stop_after_attempt(2), reraise=True)
def write(target: Path, pieces: Sequence[Any], *, exclusive: bool, durable: bool) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
    try:
        with partial.open("wb") as stream:
            stream.writelines(pieces)
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        # A link fails if its name exists, and unlike an exclusive open it shows no partial file.
        (os.link if exclusive else os.replace)(partial, target)
    finally:
        partial.unlink(missing_ok=True)
    if exclusive:
        _sync(target.parent)


def _sync(folder: Path) -> None:
    """Make a commit's name outlast a power cut, where the system can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
