"""The files below a store's root, on a local disk or an object store."""

import os
import posixpath
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self, TypeVar

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem

from unsupervised_core.errors import InputError, StoreError
from unsupervised_core.retries import client_settings, is_transient, patiently
from unsupervised_core.types import StoredFile

# A reader decodes a row group at once, so this bounds the cost of fetching one row.
ROW_GROUP_BYTES = 8 << 20
SCRATCH = "scratch"  # No commit lists a file below this folder.
REQUESTS = 10  # at once, which is the size of the S3 client's pool of connections
_REACH = "Check the address and your access to it"

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Found:
    """A file or link, as a listing shows it."""

    path: str
    size: int
    modified: float  # Unix time


@dataclass(frozen=True)
class Files:
    """Reads and writes paths below one root. It is small, and travels to workers."""

    root: str  # an absolute path or a URL

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> Self:
        try:
            fs, path = fsspec.url_to_fs(os.fspath(location))
        except ImportError as error:
            raise InputError(
                f"{location} needs another package: {error}. "
                'For S3, run pip install ".[s3]" in the project folder.'
            ) from None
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
            entries = patiently(os.listdir)(url) if self.is_local else self.fs.ls(url, detail=False)
        return sorted(posixpath.basename(entry.rstrip("/")) for entry in entries)

    def walk(self, folder: str) -> list[Found]:
        """List every file below a folder. Links are listed, not followed."""
        with self._explained(folder, "listed", _REACH):
            if self.is_local:
                return patiently(lambda: list(_walk_local(self.root, folder)))()
            start = len(self.fs._strip_protocol(self.url(folder)))
            return [
                Found(folder + name[start:], it["size"], self._modified(name, it))
                for name, it in self.fs.find(self.url(folder), detail=True).items()
                if it["type"] == "file" and not name.endswith("/")
            ]

    def remove(self, path: str) -> None:
        """Remove a file, or a folder with all that it holds."""
        with self._removing(path):
            self._retried(self.fs.rm)(self.url(path), recursive=True)

    def unlink(self, path: str) -> None:
        """Remove one file or link. Unlike `remove` on S3, it fails if that is denied."""
        with self._removing(path):
            self._retried(self.fs.rm_file)(self.url(path))

    def each(self, request: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Make a small request for each item; several at once where each is a round trip."""
        if self.is_local:
            return list(map(request, items))
        with ThreadPoolExecutor(REQUESTS) as pool:
            return list(pool.map(request, items))

    def read_bytes(self, path: str) -> bytes:
        with self._reading(path):
            # In one request, s3fs asks for no size and retries a cut-off body of any length.
            whole = {"max_concurrency": 1} if self.root.startswith("s3://") else {}
            return bytes(self._retried(self.fs.cat_file)(self.url(path), **whole))

    def read_if_present(self, path: str) -> bytes | None:
        """Read a file that another process may remove at any moment."""
        try:
            return self.read_bytes(path)
        except StoreError as error:
            if is_missing(error):
                return None
            raise

    @contextmanager
    def parquet(self, file: StoredFile) -> Iterator[pq.ParquetFile]:
        """Open a Parquet file, checked against what the manifest says of it."""
        with self._reading(file.path), self._open(file.path) as source:
            parquet = pq.ParquetFile(source, page_checksum_verification=True)
            if (rows := parquet.metadata.num_rows) != file.rows:
                raise pa.ArrowInvalid(f"it has {rows:,} rows instead of {file.rows:,}")
            yield parquet

    def read_table(self, file: StoredFile, columns: Sequence[str] | None = None) -> pa.Table:
        def read() -> pa.Table:
            with self.parquet(file) as parquet:
                return parquet.read(columns=columns, use_threads=False)

        return self._retried(read)()

    def describe(self, path: str) -> StoredFile:
        """Describe a Parquet file that an earlier run wrote."""
        with self._reading(path), self._open(path) as source:
            rows = pq.read_metadata(source).num_rows
            return StoredFile(path, rows, source.seek(0, os.SEEK_END))

    def write_bytes(self, path: str, data: bytes, *, exclusive: bool = False) -> StoredFile:
        """Write a file whole or not at all. If `exclusive`, an existing one is FileExistsError."""
        remedy = "The last commit stays current; make room or grant access, then run again"
        with self._explained(
            path, "written", remedy, expected=FileExistsError if exclusive else ()
        ):
            if self.is_local:
                durable = not path.startswith(f"{SCRATCH}/")
                _write_local(Path(self.url(path)), data, exclusive=exclusive, durable=durable)
            else:
                self.fs.pipe_file(self.url(path), data, mode="create" if exclusive else "overwrite")
        return StoredFile(path, 0, len(data))

    def write_table(self, path: str, table: pa.Table) -> StoredFile:
        # Vectors hardly compress, and encoding them any other way costs most of the write.
        leaves = [f.name for f in table.schema if not pa.types.is_nested(f.type)]
        sink = pa.BufferOutputStream()
        pq.write_table(
            table,
            sink,
            row_group_size=max(1, ROW_GROUP_BYTES * len(table) // max(1, table.nbytes)),
            compression=dict.fromkeys(leaves, "zstd") if "vector" in table.schema.names else "zstd",
            use_dictionary=[name for name in leaves if name not in ("key", "id", "hash", "digest")],
            write_statistics=leaves,
            write_page_checksum=True,
        )
        written = self.write_bytes(
            path, sink.getvalue() if self.is_local else bytes(sink.getvalue())
        )
        return StoredFile(path, len(table), written.size)

    def _open(self, path: str) -> IO[bytes]:
        if self.is_local:
            return pa.OSFile(self.url(path))
        return self.fs.open(self.url(path), cache_type="none")

    def _retried(self, request: Callable[..., Result]) -> Callable[..., Result]:
        """A disk may be a network's. An object store's client retries by itself."""
        return patiently(request) if self.is_local else request

    def _modified(self, name: str, info: Any) -> float:
        return float((info.get("LastModified") or self.fs.modified(name)).timestamp())

    @contextmanager
    def _removing(self, path: str) -> Iterator[None]:
        with (
            self._explained(path, "removed", "Check your access to it"),
            suppress(FileNotFoundError),
        ):
            yield

    def _reading(self, path: str) -> AbstractContextManager[None]:
        return self._explained(path, "read", "Check access to it, or restore it from a backup")

    @contextmanager
    def _explained(self, path: str, verb: str, remedy: str, expected: Any = ()) -> Iterator[None]:
        try:
            yield
        except expected:
            raise
        except StoreError:  # from a step within
            raise
        except Exception as error:
            # S3's client has errors of its own, such as for absent credentials.
            from_s3 = "botocore" in type(error).__module__
            if not (from_s3 or isinstance(error, OSError | pa.ArrowInvalid) or is_transient(error)):
                raise
            cause = getattr(error, "strerror", None) or str(error).rstrip(".")
            if isinstance(error, FileNotFoundError) and verb == "read":
                cause = "it is missing"
            elif is_transient(error):
                cause = cause or "the time ran out"
                remedy = "The last commit stays current; run again once the storage answers"
            raise StoreError(f"{self.url(path)} cannot be {verb}: {cause}. {remedy}.") from error


def is_missing(error: StoreError) -> bool:
    return isinstance(error.__cause__, FileNotFoundError)


def _walk_local(root: str, folder: str) -> Iterator[Found]:
    # Whatever is listed here may be gone a moment later.
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(Path(root, folder)) as entries:
        for entry in entries:
            path = f"{folder}/{entry.name}"
            if entry.is_dir(follow_symlinks=False):
                yield from _walk_local(root, path)
            else:
                with suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    yield Found(path, 0 if entry.is_symlink() else status.st_size, status.st_mtime)


@patiently
def _write_local(target: Path, data: bytes, *, exclusive: bool, durable: bool) -> None:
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
