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
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any, NoReturn

import fsspec
import pyarrow as pa

from unsupervised_core.errors import InputError, UnsupervisedError
from unsupervised_core.job import without_secrets
from unsupervised_core.retries import client_settings, is_transient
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


class OutageError(UnsupervisedError):
    """Storage kept failing. This is none of READ_ERRORS, so it fails the run and rejects no row."""


def is_local(url: str) -> bool:
    return "://" not in url


def printable(name: str) -> str:
    """Spell out the bytes of a file's name that are not UTF-8."""
    return name.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def filesystem(url: str) -> fsspec.AbstractFileSystem:
    if is_web(url):
        from unsupervised_core.sources.web import Web

        return Web()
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
    return kind(**kind._get_kwargs_from_urls(url), **client_settings(url))


def version_of(info: Mapping[str, Any]) -> str:
    marks = ("ETag", "etag", "mtime", "LastModified", "Last-Modified", "updated", "created")
    return f"{info.get('size')}-{next((info[mark] for mark in marks if info.get(mark)), '')}"


class _Remote(io.RawIOBase):
    """A remote file whose reads fail with our own errors."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._file: Any = io.BytesIO()
        if is_web(url):
            from unsupervised_core.sources.web import Download

            self._file = Download(url)
        else:
            with remote_errors(url):
                self._file = filesystem(url).open(url, "rb", block_size=4 << 20)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return bool(self._file.seekable())

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return int(self._file.seek(offset, whence))

    def readinto(self, buffer: Any) -> int:
        with remote_errors(self._url):
            return int(self._file.readinto(buffer))

    def close(self) -> None:
        self._file.close()
        super().close()


@contextmanager
def outages(url: str | None) -> Iterator[None]:
    """Fail the run for an error that has outlasted the retries, and is no fault of the file."""
    try:
        yield
    except Exception as error:
        if not is_transient(error):
            raise
        # fsspec calls a file missing whenever its web server fails.
        cause = isinstance(error, FileNotFoundError) and error.__cause__
        _raise_alone(
            OutageError(
                f"{printable(without_secrets(url)) if url else 'The input'} cannot be read after "
                f"several tries: {_unsigned(cause or error)}. Run again once its storage answers, "
                "or take it out of the input if it is gone for good."
            )
        )


@contextmanager
def remote_errors(url: str | None = None) -> Iterator[None]:
    """Each protocol's client has errors of its own, which may quote a signed address."""
    try:
        with outages(url):
            yield
    except UnsupervisedError:
        raise
    except FileNotFoundError:
        _raise_alone(FileNotFoundError("it does not exist, or its server is out of reach"))
    except Exception as error:
        _raise_alone(OSError(_unsigned(error)))


def _raise_alone(error: Exception) -> NoReturn:
    """A client's own error, even as the context, may quote a secret or fail to leave a worker."""
    try:
        raise error
    finally:
        error.__context__ = None


def _unsigned(error: BaseException) -> str:
    if isinstance(status := getattr(error, "status", None), int):
        return f"its server answers with status {status}"
    return re.sub(r"\?\S+|(?<=://)[^/\s]*@", "", cause_of(error))


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def open_raw(url: str, enough: float = math.inf) -> IO[bytes]:
    """Open the bytes as they are stored, with random access. A download stops past `enough`."""
    if is_local(url):
        return Path(url).open("rb")
    if not is_web(url):
        return io.BufferedReader(_Remote(url))
    # Many web servers cannot send a range, so the file is fetched to a nameless local one.
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    with _Remote(url) as remote:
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
    if part.is_whole:
        return
    url = part.file.url
    with nullcontext() if is_local(url) else remote_errors(url):
        version = version_of(filesystem(url).info(url))
    if version != part.file.version:
        raise changed(part.file)


def unpacked(stream: IO[bytes], compression: str | None) -> IO[bytes]:
    if compression == "zstd":
        return io.BufferedReader(pa.CompressedInputStream(stream, compression))
    return fsspec.compression.compr[compression](stream, mode="rb")


@contextmanager
def open_bytes(file: InputFile) -> Iterator[IO[bytes]]:
    """Open the file's content, unpacked if its name says that it is compressed."""
    raw = io.BufferedReader(_Remote(file.url)) if is_web(file.url) else open_raw(file.url)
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
