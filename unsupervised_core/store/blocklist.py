"""Salted digests of forgotten items, by which a run recognises and rejects them in its input."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unsupervised_core.store.files import Files
from unsupervised_core.types import Layout, StoredFile

DIGEST_BYTES = 16


@dataclass(frozen=True)
class ErasureRecord:
    """A commit's record of erasures. A writer commits only if this is unchanged since it began."""

    salt: str  # hexadecimal
    digests: tuple[StoredFile, ...] = ()  # under work/, one table for each erasure
    pending: tuple[str, ...] = ()  # the digests of the ids whose erasure is not finished
    journal: str | None = None  # the folder of the rewritten files, until they are all in place
    stopped: tuple[str, ...] = ()  # the writers that the last erasure kept from committing


@dataclass(frozen=True)
class Blocklist:
    """The digests of forgotten items' ids and content hashes."""

    salt: bytes = b""
    digests: frozenset[bytes] = frozenset()

    @classmethod
    def read(cls, files: Files, record: ErasureRecord | None) -> Self:
        if record is None:
            return cls()
        tables = (files.read_table(file) for file in record.digests)
        digests = frozenset(it for table in tables for it in table["digest"].to_pylist())
        return cls(bytes.fromhex(record.salt), digests)

    @classmethod
    def of_pending(cls, record: ErasureRecord) -> Self:
        """The digests of the ids whose erasure has begun and is not finished."""
        return cls(bytes.fromhex(record.salt), frozenset(map(bytes.fromhex, record.pending)))

    def digest(self, value: str | bytes) -> bytes:
        data = value.encode(errors="surrogateescape") if isinstance(value, str) else value
        return blake2b(data, digest_size=DIGEST_BYTES, salt=self.salt).digest()

    def contains(self, values: Iterable[str | bytes | None]) -> NDArray[np.bool_]:
        found = (it is not None and self.digest(it) in self.digests for it in values)
        return np.fromiter(found, np.bool_)

    def matches(self, rows: pa.Table, layout: Layout) -> NDArray[np.bool_]:
        """Which rows are of forgotten items.

        Under a column of ids, equal content may be another item's, so only the id or the whole row
        counts. Other ids derive from the content or change with a file's name.
        """
        names = ["id", "digest", *([] if layout.ids == "column" else ["hash"])]
        found = np.zeros(len(rows), np.bool_)
        for name in names if self.digests else ():
            if name in rows.column_names:
                found |= self.contains(rows[name].to_pylist())
        return found

    def hiding_inputs(self, job: Mapping[str, Any], layout: Layout) -> Mapping[str, Any]:
        """A job's settings for the manifest, without input paths that are forgotten items' ids."""

        def hidden(location: str) -> str:
            names = location.split("/")
            found = self.contains("/".join(names[at:]) for at in range(len(names)))
            return "/".join([*names[: found.argmax()], "(forgotten)"]) if found.any() else location

        may_name_one = self.digests and layout.ids == "path"
        return {**job, "inputs": list(map(hidden, job["inputs"]))} if may_name_one else job
