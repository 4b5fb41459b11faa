"""An input file, and how to open one that is compressed or lies in a zip file.

To stop decompression bombs, each reader gives `check_expansion` a file's unpacked size as
early as its format tells: a zip file's list of members, Parquet's footer, each header of a tar
file. A compressed stream is measured as it is read.
"""

import io
import posixpath
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import IO, Any

import fsspec
import pyarrow as pa

from unsupervised_core.errors import InputError
from unsupervised_core.limits import MAX_EXPANSION
from unsupervised_core.sizes import SIZES
from unsupervised_core.sources import streams

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd"}
_BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class InputFile:
    """One file that a job names, or that lies below a folder that it names."""

    url: str  # an absolute path or a URL
    source: str  # as shown to people
    root: str  # the folder that the input stands for
    name: str  # the path below that folder
    size: int
    format: str  # a key of `readers.FORMATS`
    weak_etag: str  # shows a change while the file is read
    version: bytes | None = None  # If there is one, an equal version proves equal place and bytes.
    modified: float = 0.0
    is_named: bool = False  # The job names this very file.
    is_backup: bool = False  # of other files in the input, and so skipped
    zip_member: tuple[str, str] | None = None  # the zip file that holds it, and its name there
    unsupported_format: str | None = None  # its name, if it is well known but not read


@dataclass(frozen=True)
class FileRange:
    """A part of a file: row groups of Parquet, rows of an array, members of a zip, else bytes."""

    start: int = 0
    stop: int | None = None
    size: int = 0  # bytes, roughly
    first_row: int = 0
    checksum: int | None = None  # of a range of bytes
    rows: range | None = None  # of the file, where several tasks share these row groups

    @property
    def is_whole(self) -> bool:
        return self.start == 0 and self.stop is None


WHOLE = FileRange()


def group_into_ranges(units: Sequence[tuple[int, int]], target_bytes: int) -> list[FileRange]:
    """Join consecutive units of a file, each given by its bytes and rows, up to the target."""
    ranges, start, first, size, rows = [], 0, 0, 0, 0
    for position, (unit_size, unit_rows) in enumerate(units):
        if size and size + unit_size > target_bytes:
            ranges.append(FileRange(start, position, size, first))
            start, first, size = position, rows, 0
        size, rows = size + unit_size, rows + unit_rows
    return [*ranges, FileRange(start, len(units), size, first)]


@contextmanager
def reading(file: InputFile) -> Iterator[None]:
    """Turn a failure to read the file into a message."""
    try:
        yield
    except UnicodeError as error:
        if getattr(error, "reason", "") in ("unexpected end of data", "truncated data"):
            raise InputError(
                f"{file.source} ends in the middle of a character, so it seems to be cut off. "
                "Copy or export it again. If it is whole, save it as UTF-8."
            ) from None
        raise InputError(
            f"{file.source} is not text in the expected encoding, which is UTF-8 by default. "
            f"{streams.ENCODING_ADVICE}."
        ) from None
    except MemoryError:
        raise InputError(f"{file.source} does not fit in memory. Save it in parts.") from None
    except streams.READ_ERRORS as error:
        raise InputError(
            f"{file.source} cannot be read: {streams.cause_of(error)}. "
            "Check that it is whole and that you have access to it."
        ) from error


def changed_error(file: InputFile) -> InputError:
    return InputError(f"{file.source} changed while it was read. Run again once it is complete.")


def check_unchanged(file: InputFile, part: FileRange | None = None) -> None:
    """The ranges of one file must come from one version of it, or rows would be misplaced."""
    if part and part.is_whole:
        return
    with nullcontext() if streams.is_local(file.url) else streams.remote_errors(file.url):
        info = streams.filesystem(file.url).info(file.url)
    if streams.weak_etag(info) != file.weak_etag:
        raise changed_error(file)


def compression_of(name: str) -> str | None:
    return _COMPRESSIONS.get(posixpath.splitext(name)[1].lower())


def check_expansion(file: InputFile, unpacked: int) -> None:
    # A web server may not tell the size.
    if file.size and unpacked > max(SIZES.small_unpacked_bytes, MAX_EXPANSION * file.size):
        raise InputError(
            f"{file.source} unpacks to more than {MAX_EXPANSION} times its size. "
            "If you trust it, unpack it or save it without compression."
        )


def check_expansion_ahead(file: InputFile) -> None:
    """Measure a small file before it is parsed, since parsing up to the limit takes minutes."""
    if compression_of(file.name) and 0 < file.size <= _BLOCK_BYTES:
        with open_bytes(file) as stream:
            while stream.read(_BLOCK_BYTES):
                pass


class BlockStream(io.RawIOBase):
    """A file whose bytes come from an iterator of blocks."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._block = map(io.BytesIO, blocks), io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (count := self._block.readinto(buffer)) and (block := next(self._blocks, None)):
            self._block = block
        return count


def _up_to_the_limit(stream: IO[bytes], file: InputFile) -> Iterator[bytes]:
    unpacked = 0
    while block := stream.read(64 << 10):
        check_expansion(file, unpacked := unpacked + len(block))
        yield block


def decompress(stream: IO[bytes], compression: str) -> IO[bytes]:
    if compression == "zstd":
        return io.BufferedReader(pa.CompressedInputStream(stream, compression))
    return fsspec.compression.compr[compression](stream, mode="rb")


@contextmanager
def open_bytes(file: InputFile) -> Iterator[IO[bytes]]:
    """Open the file's content, to be read in order. Only a plain file can skip ahead."""
    if file.zip_member:
        url, name = file.zip_member
        with streams.open_raw(url) as raw, open_zip(raw) as archive:
            if name not in archive.namelist():
                raise changed_error(file)
            with open_member(archive, name) as member:
                yield member
    elif compression := compression_of(file.name):
        with streams.open_in_order(file.url) as raw, decompress(raw, compression) as stream:
            yield io.BufferedReader(BlockStream(_up_to_the_limit(stream, file)), 64 << 10)
    else:
        with streams.open_in_order(file.url) as raw:
            yield raw


@contextmanager
def open_seekable(file: InputFile) -> Iterator[IO[bytes]]:
    """Open the file's content with random access."""
    if file.zip_member:
        with open_bytes(file) as member, temporary_copy(member) as copy:
            yield copy
    else:
        with streams.open_raw(file.url) as raw:
            yield raw


@contextmanager
def temporary_copy(member: IO[bytes]) -> Iterator[IO[bytes]]:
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
