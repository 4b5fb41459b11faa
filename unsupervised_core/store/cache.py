"""A read-through cache of a store's files, for a process that answers query after query.

A listed file changes only in an erasure, so whoever holds a cache must drop it after one.
"""

import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from threading import Lock
from typing import Any, Self, TypeVar, cast

import pyarrow as pa
import pyarrow.parquet as pq
from cachetools import LRUCache

from unsupervised_core.sizes import SIZES
from unsupervised_core.store.files import Files
from unsupervised_core.store.parquet import VerifiedParquetFile
from unsupervised_core.types import StoredFile

Value = TypeVar("Value")

_PARSED_FOOTER_FACTOR = 12  # A footer takes about this many times its stored size in memory.


def _size(value: Any) -> int:
    if isinstance(value, pq.FileMetaData):
        return int(_PARSED_FOOTER_FACTOR * value.serialized_size)
    if isinstance(value, tuple):
        return sum(map(_size, value))
    return getattr(value, "nbytes", 0) or sys.getsizeof(value)


@dataclass(frozen=True)
class CachedFiles(Files):
    """Keeps the footers, arrays and whole columns that were last read. Threads may share it."""

    source: Files
    _values: LRUCache[Hashable, Any] = field(
        default_factory=lambda: LRUCache(SIZES.read_cache_bytes, _size), compare=False
    )
    _lock: Lock = field(default_factory=Lock, compare=False)

    @classmethod
    def of(cls, source: Files) -> Self:
        return cls(source.root, source)

    def __reduce__(self) -> tuple[Any, ...]:
        return CachedFiles.of, (self.source,)

    def cached(self, key: Hashable, make: Callable[[], Value], version: object = None) -> Value:
        """Keep an array, a table or a tuple of them that derives from the store's files.

        A key holds one `version` of its value at a time.
        """
        with self._lock:
            held, value = self._values.get(key, (None, None))
        if value is None or held != version:
            value = make()
            with self._lock, suppress(ValueError):  # It is larger than the whole cache.
                self._values[key] = version, value
        return cast(Value, value)

    def url(self, path: str) -> str:
        return self.source.url(path)

    def read_verified(self, path: str) -> bytes:
        return self.cached(path, partial(self.source.read_verified, path))

    def read_table(self, file: StoredFile, columns: Sequence[str] | None = None) -> pa.Table:
        key = file, None if columns is None else tuple(columns)
        return self.cached(key, lambda: self.source.read_table(file, columns).combine_chunks())

    @contextmanager
    def parquet(self, file: StoredFile) -> Iterator[pq.ParquetFile]:
        def read_footer() -> pq.FileMetaData:
            with self.source.parquet(file) as parquet:
                return parquet.metadata

        footer = self.cached(file, read_footer)
        with self._reading(file.path), self._open(file.path) as source:
            yield VerifiedParquetFile(file.path, source, footer)
