"""Walks the members of zip and tar files. No member's name is ever used as a path."""

import tarfile
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import IO

from unsupervised_core.sources import streams
from unsupervised_core.sources.files import opening
from unsupervised_core.sources.files.names import is_junk
from unsupervised_core.sources.files.opening import WHOLE, FileRange, InputFile
from unsupervised_core.sources.protocol import ReadOptions

# A tar file keeps a long name or a member's details in an entry of their own, which is read whole.
_MAX_EXTENDED_HEADER_BYTES = 1 << 20
_EXTENDED_HEADER_TYPES = b"KLXgx"


@dataclass(frozen=True)
class ArchiveMember:
    """A file in an archive. It can be read until the walk moves on."""

    position: int  # among all of the archive's entries
    stored_name: str
    size: int
    unpacked_so_far: int  # bytes of the whole archive, as far as they are known
    read: Callable[[], bytes]
    offset: int | None = None  # of its bytes, where a tar file stores them as they are

    @property
    def name(self) -> str:
        return streams.printable(self.stored_name).removeprefix("./").lstrip("/")


def is_zip(name: str) -> bool:
    return name.lower().endswith(".zip")


def members(file: InputFile, part: FileRange = WHOLE) -> Iterator[ArchiveMember]:
    """The regular files that are not junk, in stored order."""
    opening.check_unchanged(file, part)
    for member in walk(file.url, file.name, part.start, part.stop):
        opening.check_expansion(file, member.unpacked_so_far)
        if not is_junk(member.name):
            yield member


def split(file: InputFile, options: ReadOptions, target_bytes: int) -> list[FileRange]:
    if not is_zip(file.name):
        return []
    with streams.open_raw(file.url) as stream, opening.open_zip(stream) as archive:
        units = [(info.compress_size, 1) for info in archive.infolist()]
    return opening.group_into_ranges(units, target_bytes)


def walk(url: str, name: str, start: int = 0, stop: int | None = None) -> Iterator[ArchiveMember]:
    with streams.open_raw(url) as stream:
        if is_zip(name):
            yield from _walk_zip(stream, slice(start, stop))
        else:
            yield from _walk_tar(stream, opening.compression_of(name))


def read_zipped(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> bytes:
    with opening.open_member(archive, info) as member:
        return member.read(info.file_size)


def _walk_zip(stream: IO[bytes], positions: slice) -> Iterator[ArchiveMember]:
    with opening.open_zip(stream) as archive:
        total = opening.unpacked_size(archive)
        for position, info in list(enumerate(archive.infolist()))[positions]:
            if not info.filename.endswith("/"):
                read = partial(read_zipped, archive, info)
                yield ArchiveMember(position, info.filename, info.file_size, total, read)


class _CheckedTarInfo(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:  # meant for subclasses
        if self.type in _EXTENDED_HEADER_TYPES and not 0 <= self.size <= _MAX_EXTENDED_HEADER_BYTES:
            raise tarfile.TarError("the details of a member are damaged or too long")
        try:
            return super()._proc_member(archive)  # type: ignore[misc]
        except (ValueError, IndexError, OverflowError, RecursionError) as error:
            raise tarfile.TarError("the details of a member are damaged") from error


def _walk_tar(stream: IO[bytes], compression: str | None) -> Iterator[ArchiveMember]:
    raw = stream
    if compression == "zstd":
        stream = opening.decompress(stream, compression)
    mode = "r|" if compression == "zstd" else "r:*"
    with tarfile.open(fileobj=stream, mode=mode, tarinfo=_CheckedTarInfo) as archive:  # type: ignore[call-overload]
        is_plain = archive.fileobj is raw
        position = 0
        while info := archive.next():
            archive.members.clear()  # or it would remember every entry
            if info.size < 0:
                raise tarfile.TarError("the details of a member are damaged")
            if info.isfile():
                offset = info.offset_data if is_plain and not info.issparse() else None
                read = partial(_read_tarred, archive, info)
                yield ArchiveMember(position, info.name, info.size, archive.offset, read, offset)
            position += 1
        # A whole archive ends in a block of zeros, which the walk has just read.
        if mode != "r|" and archive.fileobj.tell() < archive.offset + tarfile.BLOCKSIZE:
            raise EOFError("it is cut off")


def _read_tarred(archive: tarfile.TarFile, info: tarfile.TarInfo) -> bytes:
    member = archive.extractfile(info)
    return member.read() if member else b""
