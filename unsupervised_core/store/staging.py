"""Tables that one task writes for another, in Arrow's own format: copied, and not encoded."""

import pyarrow as pa

from unsupervised_core.store.files import Files
from unsupervised_core.types import StoredFile


def write_staged(files: Files, path: str, table: pa.Table) -> StoredFile:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    written = files.write_bytes(path, sink.getvalue() if files.is_local else bytes(sink.getvalue()))
    return StoredFile(path, len(table), written.size)


def read_staged(files: Files, file: StoredFile) -> pa.Table:
    return pa.ipc.open_stream(files.read_bytes(file.path)).read_all()
