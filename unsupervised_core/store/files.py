"""The files below a store's root, on a local disk or an object store."""

import os
import posixpath
import secrets
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem

from unsupervised_core.errors import InputError, StoreError
from unsupervised_core.types import StoredFile

# A reader decodes a row group at once, so this bounds the cost of fetching one row.
ROW_GROUP_BYTES = 8 << 20
SCRATCH = "scratch"  # No commit lists a file below this folder.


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
        # Other processes write here too, so a cached listing would be stale.
        return fsspec.url_to_fs(self.root, use_listings_cache=False)[0]

    def url(self, path: str) -> str:
        return posixpath.join(self.root, path)

    def exists(self, path: str) -> bool:
        with self._explained(path, "reached", "Check the address and your access to it"):
            return bool(self.fs.exists(self.url(path)))

    def names(self, folder: str) -> list[str]:
        """List a folder's entries in order; none if it is absent."""
        entries = []
        with (
            self._explained(folder, "listed", "Check the address and your access to it"),
            suppress(FileNotFoundError, NotADirectoryError),
        ):
            entries = self.fs.ls(self.url(folder), detail=False)
        return sorted(posixpath.basename(entry.rstrip("/")) for entry in entries)

    def remove(self, path: str) -> None:
        with (
            self._explained(path, "removed", "Check your access to it"),
            suppress(FileNotFoundError),
        ):
            self.fs.rm(self.url(path), recursive=True)

    def read_bytes(self, path: str) -> bytes:
        with self._reading(path):
            return bytes(self.fs.cat_file(self.url(path)))

    @contextmanager
    def parquet(self, file: StoredFile) -> Iterator[pq.ParquetFile]:
        """Open a Parquet file, checked against what the manifest says of it."""
        with self._reading(file.path), self._open(file.path) as source:
            parquet = pq.ParquetFile(source, page_checksum_verification=True)
            if (rows := parquet.metadata.num_rows) != file.rows:
                raise pa.ArrowInvalid(f"it has {rows:,} rows instead of {file.rows:,}")
            yield parquet

    def read_table(self, file: StoredFile, columns: Sequence[str] | None = None) -> pa.Table:
        with self.parquet(file) as parquet:
            return parquet.read(columns=columns, use_threads=False)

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

    def _reading(self, path: str) -> AbstractContextManager[None]:
        return self._explained(path, "read", "Check access to it, or restore it from a backup")

    @contextmanager
    def _explained(self, path: str, verb: str, remedy: str, expected: Any = ()) -> Iterator[None]:
        try:
            yield
        except expected:
            raise
        except Exception as error:
            # S3's client has errors of its own, such as for absent credentials.
            from_s3 = "botocore" in type(error).__module__
            if not (from_s3 or isinstance(error, OSError | pa.ArrowInvalid)):
                raise
            cause = getattr(error, "strerror", None) or str(error).rstrip(".")
            if isinstance(error, FileNotFoundError) and verb == "read":
                cause = "it is missing"
            raise StoreError(f"{self.url(path)} cannot be {verb}: {cause}. {remedy}.") from error


def _write_local(target: Path, data: bytes, *, exclusive: bool, durable: bool) -> None:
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
