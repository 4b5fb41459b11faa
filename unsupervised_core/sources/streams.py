"""Opens a path or a URL through fsspec, and turns each client's failures into our own errors.

A file that is missing or damaged raises one of `READ_ERRORS`, which may reject one item. Storage
that keeps failing raises `OutageError`, which fails the run.
"""

import io
import lzma
import math
import os
import re
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NoReturn

import fsspec
import pyarrow as pa

from unsupervised_core.errors import InputError, UnsupervisedError
from unsupervised_core.extras import install_command
from unsupervised_core.retries import client_settings, is_transient, status_of
from unsupervised_core.urls import without_secrets

# What the libraries raise for a file that is absent, cut off or damaged.
READ_ERRORS = (
    OSError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
    NotImplementedError,  # from zipfile, for a compression method that it lacks
    pa.ArrowException,
)
_EXTRAS = {
    **dict.fromkeys(["s3", "s3a"], "s3"),
    **dict.fromkeys(["gs", "gcs"], "gcs"),
    **dict.fromkeys(["az", "abfs", "abfss"], "azure"),
}
ENCODING_ADVICE = (
    "Save it as UTF-8, or name its encoding with --encoding, such as cp1252 or utf-16; files in "
    "UTF-8 are still read as that"
)


class OutageError(UnsupervisedError):
    """Storage kept failing. This is none of READ_ERRORS, so it fails the run and rejects no row."""


class DeniedError(OSError):
    """A server refuses access, as when credentials expire. The file may well be unchanged."""


def is_local(url: str) -> bool:
    return "://" not in url


def resolved(location: str) -> tuple[str, str]:
    """An input as an absolute path or a URL, and as it is shown."""
    location = location.removeprefix("file://")
    url = os.path.abspath(Path(location).expanduser()) if is_local(location) else location  # noqa: PTH100
    return url.rstrip("/") or "/", printable(without_secrets(location).rstrip("/") or "/")


def printable(name: str) -> str:
    """Spell out the bytes of a file's name that are not UTF-8."""
    return name.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def filesystem(url: str) -> fsspec.AbstractFileSystem:
    if is_web(url):
        from unsupervised_core.sources.web import WebFileSystem

        return WebFileSystem()
    if url.startswith("hf://"):
        from unsupervised_core.sources.hub import HubFileSystem

        return HubFileSystem()
    # By protocol alone: `url_to_fs` would take a "::" in a name for a chain of file systems.
    protocol = "file" if is_local(url) else url.partition("://")[0]
    try:
        kind = fsspec.get_filesystem_class(protocol)
    except ImportError as error:
        extra = _EXTRAS.get(protocol)
        remedy = f"Install it with: {install_command(extra)}" if extra else error
        raise InputError(f"{protocol}:// needs another package. {remedy}") from None
    except ValueError:
        raise InputError(f"{protocol}:// is no known kind of address. Check the input.") from None
    with library_errors(without_secrets(url), "Check the address and the credentials"):
        return kind(**kind._get_kwargs_from_urls(url), **client_settings(url))


def object_store_options(url: str) -> dict[str, str]:
    """For Delta's and Lance's own client, which must be told that an endpoint may lack TLS."""
    is_plain = url.startswith("s3") and os.environ.get("AWS_ENDPOINT_URL", "").startswith("http:")
    return {"allow_http": "true"} if is_plain else {}


def etag_of(info: Mapping[str, Any]) -> Any:
    """What an object store or Hugging Face changes with a file's content."""
    return info.get("ETag") or info.get("etag") or info.get("blob_id")


def weak_etag(info: Mapping[str, Any]) -> str:
    """Text that changes with a file, as far as its size and its time or ETag can tell."""
    times = map(info.get, ("mtime", "LastModified", "Last-Modified", "updated", "created"))
    return f"{info.get('size')}-{etag_of(info) or next(filter(None, times), '')}"


class _RemoteFile(io.RawIOBase):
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
        message = (
            f"{printable(without_secrets(url)) if url else 'The input'} cannot be read after "
            f"several tries: {_cause_without_secrets(cause or error)}. Run again once its "
            "storage answers, or take it out of the input if it is gone for good."
        )
        _raise_bare(OutageError(message))


@contextmanager
def remote_errors(url: str | None = None) -> Iterator[None]:
    """Each protocol's client has errors of its own, which may quote a signed address."""
    try:
        with outages(url):
            yield
    except UnsupervisedError:
        raise
    except FileNotFoundError:
        _raise_bare(FileNotFoundError("it does not exist, or its server is out of reach"))
    except Exception as error:
        is_denied = isinstance(error, PermissionError) or status_of(error) in (401, 403)
        _raise_bare((DeniedError if is_denied else OSError)(_cause_without_secrets(error)))


@contextmanager
def library_errors(name: str, remedy: str, secrets: Iterable[str] = ()) -> Iterator[None]:
    """The library of a table format or a database raises errors of any type."""
    try:
        yield
    except UnsupervisedError:
        raise
    except Exception as error:
        cause = _cause_without_secrets(error)
        for secret in secrets:
            cause = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "…", cause)
        kind = OutageError if is_transient(error) else InputError
        failure = kind(f"{name} cannot be read: {cause}. {remedy}.")
        failure.private = (cause,)
        _raise_bare(failure)


def _raise_bare(error: Exception) -> NoReturn:
    """A client's own error, even as the context, may quote a secret or fail to leave a worker."""
    try:
        raise error
    finally:
        error.__context__ = None


def _cause_without_secrets(error: BaseException) -> str:
    if isinstance(status := getattr(error, "status", None), int):
        return f"its server answers with status {status}"
    return re.sub(r"\?\S+|(?<=://)[^/\s]*@", "", cause_of(error))


def is_object_store(url: str) -> bool:
    return url.partition("://")[0] in _EXTRAS


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def open_raw(url: str, enough: float = math.inf) -> IO[bytes]:
    """Open the bytes as they are stored, with random access. A download stops past `enough`."""
    if is_local(url):
        return Path(url).open("rb")
    if not is_web(url):
        return io.BufferedReader(_RemoteFile(url))
    # Many web servers cannot send a range, so the file is fetched to a nameless local one.
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    with _RemoteFile(url) as remote:
        while copy.tell() <= enough and (block := remote.read(1 << 20)):
            copy.write(block)
    copy.seek(0)
    return copy


def open_in_order(url: str) -> IO[bytes]:
    """Open the bytes to be read from their start, which spares a download its copy."""
    return io.BufferedReader(_RemoteFile(url)) if is_web(url) else open_raw(url)


def cause_of(error: BaseException) -> str:
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return printable(text.strip().splitlines()[0].rstrip("."))
