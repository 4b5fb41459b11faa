"""Opens a path or a URL as bytes or as text."""

import io
import lzma
import math
import os
import re
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import fsspec
import pyarrow as pa

from unsupervised_core.errors import InputError
from unsupervised_core.sources.records import MAX_LINE_CHARS, InputFile, Part

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd"}
# What the libraries raise for a file that is absent, cut off or damaged.
READ_ERRORS = (
    OSError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
    NotImplementedError,
    pa.ArrowException,
)
ENCODING_ADVICE = "Name its encoding with --encoding, such as cp1252 or utf-16"


def is_local(url: str) -> bool:
    return "://" not in url


def printable(name: str) -> str:
    """Spell out the bytes of a file's name that are not UTF-8."""
    return name.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def filesystem(url: str) -> fsspec.AbstractFileSystem:
    # By protocol alone: `url_to_fs` would take a "::" in a name for a chain of file systems.
    protocol = "file" if is_local(url) else url.partition("://")[0]
    try:
        kind = fsspec.get_filesystem_class(protocol)
    except ImportError as error:
        raise InputError(
            f"{protocol}:// needs another package: {error}. "
            'For S3, run pip install ".[s3]" in the project folder.'
        ) from None
    except ValueError:
        raise InputError(f"{protocol}:// is no known kind of address. Check the input.") from None
    return kind(**kind._get_kwargs_from_urls(url), use_listings_cache=False)


def version_of(info: Mapping[str, Any]) -> str:
    marks = ("ETag", "etag", "mtime", "LastModified", "Last-Modified", "updated", "created")
    return f"{info.get('size')}-{next((info[mark] for mark in marks if info.get(mark)), '')}"


class _Download(io.RawIOBase):
    """A web server's answer, read once from its start."""

    def __init__(self, url: str) -> None:
        self._file = None
        with remote_errors():
            self._file = filesystem(url).open(url, "rb", block_size=0)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with remote_errors():
            return int(self._file.readinto(buffer)) if self._file else 0

    def close(self) -> None:
        if self._file:
            self._file.close()
        super().close()


@contextmanager
def remote_errors() -> Iterator[None]:
    """Each protocol's client has errors of its own, which may quote a signed address."""
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError as error:
        raise FileNotFoundError("it does not exist, or its server is out of reach") from error
    except Exception as error:
        raise OSError(re.sub(r"\?\S+|(?<=://)[^/\s]*@", "", cause_of(error))) from error


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def open_raw(url: str, enough: float = math.inf) -> IO[bytes]:
    """Open the bytes as they are stored, with random access. A download stops past `enough`."""
    if is_local(url):
        return Path(url).open("rb")
    if not is_web(url):
        with remote_errors():
            return filesystem(url).open(url, "rb", block_size=4 << 20)
    # Many web servers cannot send a range, so the file is fetched to a nameless local one.
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    with _Download(url) as remote:
        while copy.tell() <= enough and (block := remote.read(1 << 20)):
            copy.write(block)
    copy.seek(0)
    return copy


def compression_of(name: str) -> str | None:
    return COMPRESSIONS.get(os.path.splitext(name)[1].lower())  # noqa: PTH122


def cause_of(error: BaseException) -> str:
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return printable(text.strip().splitlines()[0].rstrip("."))


@contextmanager
def reading(file: InputFile) -> Iterator[None]:
    """Turn a failure to read the file into a message."""
    try:
        yield
    except UnicodeError:
        raise InputError(
            f"{file.source} is not text in the expected encoding, which is UTF-8 by default. "
            f"{ENCODING_ADVICE}."
        ) from None
    except READ_ERRORS as error:
        raise InputError(
            f"{file.source} cannot be read: {cause_of(error)}. "
            "Check that it is whole and that you have access to it."
        ) from error


def changed(file: InputFile) -> InputError:
    return InputError(f"{file.source} changed while it was read. Run again once it is complete.")


def check_unchanged(part: Part) -> None:
    """The stretches of one file must come from one version of it, or rows would be misplaced."""
    url = part.file.url
    if not part.is_whole and version_of(filesystem(url).info(url)) != part.file.version:
        raise changed(part.file)


def unpacked(stream: IO[bytes], compression: str | None) -> IO[bytes]:
    if compression == "zstd":
        return io.BufferedReader(pa.CompressedInputStream(stream, compression))
    return fsspec.compression.compr[compression](stream, mode="rb")


@contextmanager
def open_bytes(file: InputFile) -> Iterator[IO[bytes]]:
    """Open the file's content, unpacked if its name says that it is compressed."""
    raw = io.BufferedReader(_Download(file.url)) if is_web(file.url) else open_raw(file.url)
    with raw, unpacked(raw, compression_of(file.name)) as stream:
        yield stream


@contextmanager
def open_text(part: Part, encoding: str | None) -> Iterator[IO[str]]:
    """Open a file or a stretch of its bytes as text. Line ends stay as they are written."""
    with open_bytes(part.file) as stream:
        if part.start:
            stream.seek(part.start)
        if part.stop is not None:
            stretch = stream.read(part.stop - part.start)
            if zlib.crc32(stretch) != part.checksum:
                raise changed(part.file)
            stream = io.BytesIO(stretch)
        yield io.TextIOWrapper(stream, encoding=codec(encoding), newline="")


def codec(encoding: str | None) -> str:
    """The codec for a job's encoding. UTF-8 may start with a byte-order mark."""
    try:
        is_utf8 = "é".encode(encoding or "utf-8", "replace") == "é".encode()
    except LookupError:
        raise InputError(
            f'--encoding "{encoding}" is not known. Try cp1252, latin-1 or utf-16.'
        ) from None
    return encoding if encoding and not is_utf8 else "utf-8-sig"


def lines_of(text: IO[str], file: InputFile) -> Iterator[str]:
    while line := text.readline(MAX_LINE_CHARS + 1):
        if len(line) > MAX_LINE_CHARS:
            raise InputError(
                f"{file.source} has a line of more than {MAX_LINE_CHARS:,} characters. "
                "Write one item on each line."
            )
        yield line
