"""Opens a file that is compressed or lies in a zip file, unless it unpacks to too much."""

import io
import posixpath
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import fsspec
import pyarrow as pa

from unsupervised_core.errors import InputError
from unsupervised_core.limits import MAX_EXPANSION, SMALL_UNPACKED_BYTES
from unsupervised_core.sources import streams
from unsupervised_core.sources.records import InputFile

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd"}
_BLOCK_BYTES = 1 << 20


def compression_of(name: str) -> str | None:
    return _COMPRESSIONS.get(posixpath.splitext(name)[1].lower())


def check_expansion(file: InputFile, unpacked: int) -> None:
    # A web server may not tell the size.
    if file.size and unpacked > max(SMALL_UNPACKED_BYTES, MAX_EXPANSION * file.size):
        raise InputError(
            f"{file.source} unpacks to more than {MAX_EXPANSION} times its size. "
            "If you trust it, unpack it or save it without compression."
        )


def check_ahead(file: InputFile) -> None:
    """Unpack a small file once for nothing: parsing up to the limit would take minutes."""
    if compression_of(file.name) and 0 < file.size <= _BLOCK_BYTES:
        with open_bytes(file) as stream:
            while stream.read(_BLOCK_BYTES):
                pass


class _Metered(io.RawIOBase):
    """What a compressed file unpacks to, up to the limit."""

    def __init__(self, stream: IO[bytes], file: InputFile) -> None:
        self._stream, self._file, self._given = stream, file, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        block = self._stream.read(min(len(buffer), _BLOCK_BYTES))
        buffer[: len(block)] = block
        self._given += len(block)
        check_expansion(self._file, self._given)
        return len(block)


def unpacked(stream: IO[bytes], compression: str) -> IO[bytes]:
    if compression == "zstd":
        return io.BufferedReader(pa.CompressedInputStream(stream, compression))
    return fsspec.compression.compr[compression](stream, mode="rb")


@contextmanager
def open_bytes(file: InputFile) -> Iterator[IO[bytes]]:
    """Open the file's content, to be read in order. Only a plain file can skip ahead."""
    if file.zipped:
        url, name = file.zipped
        with streams.open_raw(url) as raw, open_zip(raw) as archive:
            if name not in archive.namelist():
                raise streams.changed(file)
            with open_member(archive, name) as member:
                yield member
    elif compression := compression_of(file.name):
        with streams.open_in_order(file.url) as raw, unpacked(raw, compression) as stream:
            yield io.BufferedReader(_Metered(stream, file), 64 << 10)
    else:
        with streams.open_in_order(file.url) as raw:
            yield raw


@contextmanager
def open_seekable(file: InputFile) -> Iterator[IO[bytes]]:
    """Open the file's content with random access."""
    if file.zipped:
        with open_bytes(file) as member, copy_of(member) as copy:
            yield copy
    else:
        with streams.open_raw(file.url) as raw:
            yield raw


@contextmanager
def copy_of(member: IO[bytes]) -> Iterator[IO[bytes]]:
    """A nameless local copy, since a zip file's member is unpacked anew for each step back."""
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(member, copy)
        copy.seek(0)
        yield copy


def open_zip(stream: IO[bytes]) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(stream)
    except (ValueError, OverflowError) as error:
        raise OSError("its list of members is damaged") from error


def unpacked_size(archive: zipfile.ZipFile) -> int:
    return sum(member.file_size for member in archive.infolist())


def open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo | str) -> IO[bytes]:
    try:
        return archive.open(member)
    except RuntimeError as error:
        raise OSError("it is encrypted, or packed by a method that is not supported") from error
    except (ValueError, OverflowError) as error:
        raise OSError("its list of members is damaged") from error
