"""What a store needs of a local disk and fsspec lacks: whole writes, and a walk beside removals."""

import os
import secrets
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from unsupervised_core.retries import patiently


@dataclass(frozen=True)
class Found:
    """A file or link, as a listing shows it."""

    path: str
    size: int
    modified: float  # Unix time
    is_link: bool = False


def walk(root: str, folder: str) -> Iterator[Found]:
    # Whatever is listed here may be gone a moment later.
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(Path(root, folder)) as entries:
        for entry in entries:
            path = f"{folder}/{entry.name}"
            if entry.is_dir(follow_symlinks=False):
                yield from walk(root, path)
            else:
                with suppress(FileNotFoundError):
                    status, is_link = entry.stat(follow_symlinks=False), entry.is_symlink()
                    yield Found(path, 0 if is_link else status.st_size, status.st_mtime, is_link)


@patiently
def write(target: Path, data: bytes, *, exclusive: bool, durable: bool) -> None:
    # Another process that tidies up may take the folder while it is still empty.
    with suppress(FileNotFoundError):
        return _write_beside(target, data, exclusive=exclusive, durable=durable)
    return _write_beside(target, data, exclusive=exclusive, durable=durable)


def _write_beside(target: Path, data: bytes, *, exclusive: bool, durable: bool) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
    try:
        with partial.open("wb") as stream:
            stream.write(data)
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
