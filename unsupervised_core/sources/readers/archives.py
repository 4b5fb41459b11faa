"""Walks the members of zip and tar files. No member's name is ever used as a path."""

import tarfile
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import IO

from unsupervised_core.sources import packing, streams
from unsupervised_core.sources.formats import (
    is_junk,
)
from unsupervised_core.sources.records import Part

# A tar file keeps a long name or a member's details in an entry of their own, which is read whole.
_MAX_DETAILS_BYTES = 1 << 20
_DETAILS = b"KLXgx"


@dataclass(frozen=True)
class Member:
    """A file in an archive. It can be read until the walk moves on."""

    position: int  # among all of the archive's entries
    written: str  # its name in the archive
    size: int
    reach: int  # bytes that the archive is known to unpack to
    read: Callable[[], bytes]
    offset: int | None = None  # of its bytes, where a tar file stores them as they are

    @property
    def name(self) -> str:
        return streams.printable(self.written).removeprefix("./").lstrip("/")


def is_zip(name: str) -> bool:
    return name.lower().endswith(".zip")


def members(part: Part) -> Iterator[Member]:
    """The regular files that are not junk, in stored order."""
    streams.check_unchanged(part)
    for member in walk(part.file.url, part.file.name, part.start, part.stop):
        packing.check_expansion(part.file, member.reach)
        if not is_junk(member.name):
            yield member


def walk(url: str, name: str, start: int = 0, stop: int | None = None) -> Iterator[Member]:
    with streams.open_raw(url) as stream:
        if is_zip(name):
            yield from _zipped(stream, slice(start, stop))
        else:
            yield from _tarred(stream, packing.compression_of(name))


def read_zipped(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> bytes:
    with packing.open_member(archive, info) as member:
        return member.read(info.file_size)


def _zipped(stream: IO[bytes], stretch: slice) -> Iterator[Member]:
    with packing.open_zip(stream) as archive:
        total = packing.unpacked_size(archive)
        for position, info in list(enumerate(archive.infolist()))[stretch]:
            if not info.filename.endswith("/"):
                read = partial(read_zipped, archive, info)
                yield Member(position, info.filename, info.file_size, total, read)


class _Entry(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:  # meant for subclasses
        if self.type in _DETAILS and not 0 <= self.size <= _MAX_DETAILS_BYTES:
            raise tarfile.TarError("the details of a member are damaged or too long")
        try:
            return super()._proc_member(archive)  # type: ignore[misc]
        except (ValueError, IndexError, OverflowError, RecursionError) as error:
            raise tarfile.TarError("the details of a member are damaged") from error


def _tarred(stream: IO[bytes], compression: str | None) -> Iterator[Member]:
    raw = stream
    if compression == "zstd":
        stream = packing.unpacked(stream, compression)
    mode = "r|" if compression == "zstd" else "r:*"
    with tarfile.open(fileobj=stream, mode=mode, tarinfo=_Entry) as archive:  # type: ignore[call-overload]
        is_plain = archive.fileobj is raw
        position = 0
        while info := archive.next():
            archive.members.clear()  # or it would remember every entry
            if info.size < 0:
                raise tarfile.TarError("the details of a member are damaged")
            if info.isfile():
                offset = info.offset_data if is_plain and not info.issparse() else None
                read = partial(_read_tarred, archive, info)
                yield Member(position, info.name, info.size, archive.offset, read, offset)
            position += 1
        # A whole archive ends in a block of zeros, which the walk has just read.
        if mode != "r|" and archive.fileobj.tell() < archive.offset + tarfile.BLOCKSIZE:
            raise EOFError("it is cut off")


def _read_tarred(archive: tarfile.TarFile, info: tarfile.TarInfo) -> bytes:
    member = archive.extractfile(info)
    return member.read() if member else b""
