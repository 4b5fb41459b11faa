"""A Delta Lake table, listed by `deltalake`. The workers need only read Parquet."""

import posixpath
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from unsupervised_core.extras import require
from unsupervised_core.sources import streams
from unsupervised_core.sources.lakehouse.data_files import (
    DataFile,
    FieldKey,
    field_id,
    without_file_scheme,
)
from unsupervised_core.sources.protocol import Listed
from unsupervised_core.sources.records import version_of
from unsupervised_core.types import Integers
from unsupervised_core.urls import without_secrets

_MAPPING = b"delta.columnMapping."


@dataclass(frozen=True, kw_only=True)
class DeltaFile(DataFile):
    deletions: bytes  # a bit for each row, compressed

    def keys_of(self, field: pa.Field) -> Sequence[FieldKey]:
        stored = (field.metadata or {}).get(_MAPPING + b"physicalName", b"").decode() or field.name
        return [field_id(field, _MAPPING + b"id") or 0, stored.casefold()]

    def deleted_rows(self) -> Integers:
        bits = zlib.decompress(self.deletions) if self.deletions else b""
        return np.flatnonzero(np.unpackbits(np.frombuffer(bits, np.uint8)))


def open_table(url: str, shown: str) -> Listed:
    deltalake = require("deltalake", "delta", f"{shown} is a Delta table, which")
    table = deltalake.DeltaTable(url, storage_options=streams.object_store_options(url))
    schema, written_schema = pa.schema(table.schema().to_arrow()), table.schema().to_json()
    by_id = table.metadata().configuration.get("delta.columnMapping.mode") == "id"
    actions = pa.table(table.get_add_actions())
    actions = actions.drop_columns({"min", "max", "null_count"} & set(actions.column_names))
    files = actions.sort_by([("modification_time", "ascending"), ("path", "ascending")]).to_pylist()
    deletions = {}
    for batch in table.deletion_vectors() if any(it.get("deletion_vector") for it in files) else ():
        for path, is_live in zip(*pa.record_batch(batch).columns, strict=True):
            bits = np.packbits(~is_live.values.to_numpy(zero_copy_only=False))
            deletions[unquote(path.as_py())] = zlib.compress(bits.tobytes())

    partitions = []
    for it in files:
        path = unquote(it["path"])  # It is absolute in a shallow clone.
        is_absolute = "://" in path or path.startswith("file:")
        address = path if is_absolute else posixpath.join(unquote(table.table_uri), path)
        deleted = deletions[address] if it.get("deletion_vector") else b""
        path = without_file_scheme(path)
        partitions.append(
            DeltaFile(
                without_secrets(path) if is_absolute else f"{shown}/{path}",
                version_of(written_schema, it["size_bytes"], it["modification_time"], deleted),
                it["size_bytes"],
                url=path if is_absolute else f"{url}/{path}",
                root=without_secrets(url),
                schema=schema,
                constants=it.get("partition") or {},
                matches_by_id=by_id,
                deletions=deleted,
            )
        )
    return Listed(partitions, f"Input: version {table.version()} of the Delta table {shown}.")
