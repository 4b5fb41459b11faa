"""Walks the members of zip and tar files. Nothing is ever unpacked to a disk."""

import tarfile
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import IO

from unsupervised_core.errors import InputError
from unsupervised_core.sources import streams
from unsupervised_core.sources.formats import is_junk
from unsupervised_core.sources.records import InputFile, Part

# Images hardly shrink and texts about tenfold; raw pixels of blank pages stay below this too.
MAX_EXPANSION = 500
_ALWAYS_ALLOWED_BYTES = 256 << 20


@dataclass(frozen=True)
class Member:
    """A file in an archive. It can be read until the walk moves on."""

    position: int  # among all of the archive's entries
    name: str
    size: int
    read: Callable[[], bytes]
    offset: int | None = None  # of its bytes, where a tar file stores them as they are


def is_zip(name: str) -> bool:
    return name.lower().endswith(".zip")


def members(part: Part) -> Iterator[Member]:
    """The regular files that are not junk, in stored order."""
    file, unpacked = part.file, 0
    allowed = max(_ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * file.size)
    streams.check_unchanged(part)
    for member in walk(file.url, file.name, part.start, part.stop):
        unpacked += member.size
        if unpacked > allowed and file.size:
            raise _too_large(file)
        if not is_junk(member.name):
            yield member


def walk(url: str, name: str, start: int = 0, stop: int | None = None) -> Iterator[Member]:
    with streams.open_raw(url) as stream:
        if is_zip(name):
            with zipfile.ZipFile(stream) as archive:
                for position, info in list(enumerate(archive.infolist()))[start:stop]:
                    if not info.is_dir():
                        read = partial(read_zipped, archive, info)
                        yield Member(position, _clean(info.filename), info.file_size, read)
        else:
            yield from _tarred(stream, streams.compression_of(name))


def read_zipped(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> bytes:
    with open_zipped(archive, info) as member:
        return member.read(info.file_size)


def open_zipped(archive: zipfile.ZipFile, member: zipfile.ZipInfo | str) -> IO[bytes]:
    try:
        return archive.open(member)
    except RuntimeError as error:
        raise OSError("it is encrypted, or packed by a method that is not supported") from error


def _tarred(stream: IO[bytes], compression: str | None) -> Iterator[Member]:
    raw = stream
    if compression == "zstd":
        stream = streams.unpacked(stream, compression)
    mode = "r|" if compression == "zstd" else "r:*"
    with tarfile.open(fileobj=stream, mode=mode) as archive:  # type: ignore[call-overload]
        is_plain = archive.fileobj is raw
        position = 0
        while info := archive.next():
            archive.members.clear()  # or it would remember every entry
            if info.isfile():
                offset = info.offset_data if is_plain and not info.issparse() else None
                read = partial(_read_tarred, archive, info)
                yield Member(position, _clean(info.name), info.size, read, offset)
            position += 1
        # A whole archive ends in a block of zeros, which the walk has just read.
        if mode != "r|" and archive.fileobj.tell() < archive.offset + tarfile.BLOCKSIZE:
            raise EOFError("it is cut off")


def _read_tarred(archive: tarfile.TarFile, info: tarfile.TarInfo) -> bytes:
    member = archive.extractfile(info)
    return member.read() if member else b""


def _clean(name: str) -> str:
    return streams.printable(name).removeprefix("./").lstrip("/")


def _too_large(file: InputFile) -> InputError:
    return InputError(
        f"{file.source} unpacks to more than {MAX_EXPANSION} times its size. "
        "If you trust it, unpack it and give the folder as the input."
    )
