"""The files below a store's root, on a local disk or an object store.

`Files` wraps fsspec with what a store needs: atomic and exclusive writes, checksums, retries, and
errors that name the file and the remedy.
"""

import glob
import os
import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO, Any, Self, TypeVar

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem

from unsupervised_core.errors import InputError, StoreError
from unsupervised_core.extras import install_command
from unsupervised_core.retries import (
    client_settings,
    is_transient,
    retry_on_conflict,
    retry_transient,
    status_of,
)
from unsupervised_core.store import checksums, disk
from unsupervised_core.store.disk import FileInfo
from unsupervised_core.store.parquet import VerifiedParquetFile, check_rows, encode
from unsupervised_core.types import Integers, StoredFile

SCRATCH = "scratch"  # No commit lists a file below this folder.
WORK = "work"  # The folder of people's work, such as labels. No prune touches it.
JOURNALS = f"{WORK}/erasing"  # The redo logs of erasures.
REQUESTS = 10  # at once, which is the size of the S3 client's pool of connections
_REACH = "Check the address and your access to it"
_ACCESS = "Check your access to it"
_UNUSABLE = (OSError, pa.ArrowInvalid, checksums.ChecksumError)

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Pieces(list[Any]):
    """A stream that keeps the buffers that it is given, instead of copying them."""

    write, closed = list.append, False


@dataclass(frozen=True)
class Files:
    """Reads and writes paths below one root. It is small, and travels to workers."""

    root: str  # an absolute path or a URL

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> Self:
        scheme, is_url, _ = os.fspath(location).partition("://")
        if is_url and scheme not in ("file", "s3", "s3a"):
            raise InputError(
                f"A store cannot lie at {scheme}://, where commits are not known to be atomic. "
                "Give a folder or an s3:// prefix."
            )
        try:
            fs, path = fsspec.url_to_fs(os.fspath(location))
        except ImportError as error:
            remedy = f"Install it with: {install_command('s3')}"
            raise InputError(f"{location} needs another package: {error}. {remedy}") from None
        except ValueError as error:
            raise InputError(f"{location} cannot be a store: {error}.") from None
        return cls(path if isinstance(fs, LocalFileSystem) else fs.unstrip_protocol(path))

    @property
    def is_local(self) -> bool:
        return "://" not in self.root

    @property
    def fs(self) -> fsspec.AbstractFileSystem:
        return fsspec.url_to_fs(self.root, **client_settings(self.root))[0]

    def url(self, path: str) -> str:
        return posixpath.join(self.root, path)

    def exists(self, path: str) -> bool:
        with self._explained(path, "reached", _REACH):
            try:
                # fsspec's own `exists` takes any failure of a local disk for absence.
                self._retried(self.fs.info)(self.url(path))
            except (FileNotFoundError, NotADirectoryError):
                return False
            return True

    def names(self, folder: str) -> list[str]:
        """List a folder's entries in order; none if it is absent."""
        entries: list[str] = []
        with (
            self._explained(folder, "listed", _REACH),
            suppress(FileNotFoundError, NotADirectoryError),
        ):
            url = self.url(folder)
            entries = (
                retry_transient(os.listdir)(url) if self.is_local else self.fs.ls(url, detail=False)
            )
        return sorted(posixpath.basename(entry.rstrip("/")) for entry in entries)

    def walk(self, folder: str) -> list[FileInfo]:
        """List every file below a folder. Links are listed, not followed."""
        with self._explained(folder, "listed", _REACH):
            if self.is_local:
                return retry_transient(lambda: list(disk.walk(self.root, folder)))()
            start = len(self.fs._strip_protocol(self.url(folder)))
            return [
                FileInfo(folder + name[start:], it["size"], modified.timestamp())
                for name, it in self.fs.find(self.url(folder), detail=True).items()
                if it["type"] == "file" and not name.endswith("/")
                if (modified := it.get("LastModified") or self.fs.modified(name))
            ]

    def remove(self, path: str) -> None:
        """Remove a file, or a folder with all that it holds."""
        with self._explained(path, "removed", _ACCESS), suppress(FileNotFoundError):
            # s3fs takes the path for a pattern, which a prefix with * or [ would spread.
            url = self.url(path) if self.is_local else glob.escape(self.url(path))
            self._retried(self.fs.rm)(url, recursive=True)

    def unlink(self, path: str) -> None:
        """Remove one file or link. Unlike `remove` on S3, it fails if that is denied."""
        with self._explained(path, "removed", _ACCESS), suppress(FileNotFoundError):
            self._retried(self.fs.rm_file)(self.url(path))

    def each(self, request: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Make a small request for each item, in threads if each is a network round trip."""
        if self.is_local:
            return list(map(request, items))
        with ThreadPoolExecutor(REQUESTS) as pool:
            return list(pool.map(request, items))

    def read_bytes(self, path: str) -> bytes:
        with self._reading(path):
            # In one request, s3fs asks for no size and retries a cut-off body of any length.
            whole = {"max_concurrency": 1} if self.root.startswith("s3://") else {}
            return bytes(self._retried(self.fs.cat_file)(self.url(path), **whole))

    def read_range(self, path: str, start: int, size: int) -> bytes:
        def read() -> bytes:
            if not self.is_local:
                return bytes(self.fs.cat_file(self.url(path), start=start, end=start + size))
            with self._open(path) as source:  # fsspec takes longer than a small read does.
                source.seek(start)
                return source.read(size)

        with self._reading(path):
            return self._retried(read)()

    def read_if_present(self, path: str) -> bytes | None:
        """Read a file that another process may remove at any moment."""
        return unless_missing(self.read_bytes, path)

    def read_verified(self, path: str) -> bytes:
        """Read a whole file, and verify its checksum."""
        data = self.read_bytes(path)
        with self._reading(path):
            checksums.verify(path, data)
        return data

    @contextmanager
    def parquet(self, file: StoredFile) -> Iterator[pq.ParquetFile]:
        """Open a Parquet file. Its footer is checked now, and each page as it is read."""
        with self._reading(file.path), self._open(file.path) as source:
            parquet = VerifiedParquetFile(file.path, source)
            check_rows(parquet.metadata.num_rows, file.rows)
            yield parquet

    def schema(self, file: StoredFile) -> pa.Schema:
        with self.parquet(file) as parquet:
            return parquet.schema_arrow

    def read_table(self, file: StoredFile, columns: Sequence[str] | None = None) -> pa.Table:
        def read() -> pa.Table:
            with self.parquet(file) as parquet:
                if self.is_local or parquet.num_row_groups <= REQUESTS:
                    return parquet.read(columns=columns, use_threads=False)
            # One request for the whole file is quicker than one for each of many row groups.
            whole = pq.ParquetFile(pa.BufferReader(self.read_verified(file.path)))
            return whole.read(columns=columns, use_threads=False)

        return self._retried(read)()

    def read_rows(self, file: StoredFile, positions: Integers, columns: Sequence[str]) -> pa.Table:
        """Read some rows of a table, and only the row groups that hold them."""

        def read() -> pa.Table:
            with self.parquet(file) as parquet:
                size = parquet.metadata.row_group(0).num_rows  # of all but the last
                groups, group_of_row = np.unique(positions // size, return_inverse=True)
                table = parquet.read_row_groups(groups.tolist(), columns, use_threads=False)
            # Unlike `take`, a filter does not first copy the row groups into one array.
            rows, order = np.unique(group_of_row * size + positions % size, return_inverse=True)
            return table.filter(np.bincount(rows, minlength=len(table)) > 0).take(order)

        return self._retried(read)()

    def describe(self, path: str) -> StoredFile:
        """Describe a Parquet file that another task wrote."""
        with self._reading(path), self._open(path) as source:
            parquet = VerifiedParquetFile(path, source)
            return StoredFile(path, parquet.metadata.num_rows, parquet.size)

    def describe_if_intact(self, path: str) -> StoredFile | None:
        """Describe a Parquet file that an earlier run may have left, unless absent or damaged."""
        data = self.read_if_present(path) or b""
        with suppress(checksums.ChecksumError):
            checksums.verify(path, data)
            return StoredFile(path, pq.read_metadata(pa.BufferReader(data)).num_rows, len(data))
        return None

    def write_bytes(self, path: str, *pieces: Any, exclusive: bool = False) -> StoredFile:
        """Write buffers as one file, whole or not at all.

        If `exclusive`, an existing file is a FileExistsError.
        """
        remedy = "The last commit stays current; make room or grant access, then run again"
        with self._explained(path, "written", remedy, *[FileExistsError] * exclusive):
            if self.is_local:
                durable = not path.startswith(f"{SCRATCH}/")
                disk.write(Path(self.url(path)), pieces, exclusive=exclusive, durable=durable)
            elif exclusive:
                _create_object(self.fs, self.url(path), b"".join(pieces))
            else:
                self.fs.pipe_file(self.url(path), b"".join(pieces))
        return StoredFile(path, 0, sum(map(len, pieces)))

    def write_checksummed(self, path: str, data: Any, rows: int = 0) -> StoredFile:
        """Fill in the checksum's placeholder in a writable buffer, and write the file."""
        checksums.fill_in(path, data)
        return StoredFile(path, rows, self.write_bytes(path, data).size)

    def write_table(self, path: str, table: pa.Table) -> StoredFile:
        return self.write_checksummed(path, encode(table), len(table))

    def write_ipc(self, path: str, table: pa.Table) -> StoredFile:
        """Write a scratch table in Arrow's IPC format, with no encoding, copy or checksum."""
        return StoredFile(path, len(table), self.write_ipc_streams(path, [table])[0])

    def write_ipc_streams(self, path: str, tables: Iterable[pa.Table]) -> list[int]:
        """Write several in one file, each readable alone. Return their sizes in bytes."""
        streams = []
        for table in tables:
            streams.append(_Pieces())
            with pa.ipc.new_stream(streams[-1], table.schema) as writer:
                writer.write_table(table)
        self.write_bytes(path, *chain.from_iterable(streams))
        return [sum(map(len, pieces)) for pieces in streams]

    def read_ipc_if_present(self, path: str) -> pa.Table | None:
        """Read a file of one table, of which only the path is known."""
        data = self.read_if_present(path)
        return pa.ipc.open_stream(data).read_all() if data else None

    def read_ipc(self, file: StoredFile, start: int = 0) -> pa.Table:
        """Read the table that takes `file.size` bytes from `start`."""
        data = self.read_range(file.path, start, file.size)
        with self._reading(file.path):
            table = pa.ipc.open_stream(data).read_all()
            check_rows(len(table), file.rows)
        return table

    def remove_if_empty(self, *folders: str) -> None:
        """Remove empty folders from a disk. An object store has no folders."""
        for folder in folders if self.is_local else ():
            with suppress(OSError):
                Path(self.url(folder)).rmdir()

    def _open(self, path: str) -> IO[bytes]:
        if self.is_local:
            return pa.OSFile(self.url(path))
        return self.fs.open(self.url(path), cache_type="none")

    def _retried(self, request: Callable[..., Result]) -> Callable[..., Result]:
        """Retry on a disk, which may be remote. An object store's client retries by itself."""
        return retry_transient(request) if self.is_local else request

    def _reading(self, path: str) -> AbstractContextManager[None]:
        return self._explained(path, "read", "Check access to it, or restore it from a backup")

    @contextmanager
    def _explained(self, path: str, verb: str, remedy: str, *expected: Any) -> Iterator[None]:
        try:
            yield
        except expected:
            raise
        except StoreError:  # from a step within
            raise
        except Exception as error:
            # S3's client has errors of its own, such as for absent credentials.
            from_s3 = "botocore" in type(error).__module__
            if not (from_s3 or isinstance(error, _UNUSABLE) or is_transient(error)):
                raise
            cause = getattr(error, "strerror", None) or str(error).rstrip(".")
            if isinstance(error, FileNotFoundError) and verb == "read":
                cause = "it is missing"
            elif is_transient(error):
                cause = cause or "the time ran out"
                remedy = "The last commit stays current; run again once the storage answers"
            raise StoreError(f"{self.url(path)} cannot be {verb}: {cause}. {remedy}.") from error


def is_missing(error: StoreError) -> bool:
    return isinstance(error.__cause__, FileNotFoundError | NotADirectoryError)


def unless_missing(read: Callable[..., Result], *arguments: Any) -> Result | None:
    """Call a function that reads a file, and return None if the file is not there."""
    try:
        return read(*arguments)
    except StoreError as error:
        if is_missing(error):
            return None
        raise


def _create_object(fs: fsspec.AbstractFileSystem, url: str, data: bytes) -> None:
    try:
        retry_on_conflict(fs.pipe_file)(url, data, mode="create")
    except OSError as error:
        # s3fs knows this answer only by a field that Amazon's has and other servers' lack.
        if status_of(error) == 412:
            raise FileExistsError(url) from error
        raise
