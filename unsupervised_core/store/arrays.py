"""NumPy arrays in a store: vectors as Arrow columns, and models as safetensors files."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import safetensors.numpy

from unsupervised_core.store import checksums
from unsupervised_core.store.files import Files
from unsupervised_core.types import Arrays, Floats, Integers, StoredFile


def to_column(vectors: Floats) -> pa.FixedSizeListArray:
    """View an (n, d) array as n lists."""
    values = pa.array(np.ascontiguousarray(vectors).reshape(-1))
    return pa.FixedSizeListArray.from_arrays(values, vectors.shape[1])


def to_matrix(column: pa.ChunkedArray | pa.FixedSizeListArray) -> Floats:
    """View n lists as an (n, d) array, which may be read-only."""
    lists = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    # flatten() honours a slice, which `values` does not.
    return lists.flatten().to_numpy(zero_copy_only=False).reshape(-1, lists.type.list_size)


def list_matrix(lists: pa.ChunkedArray) -> np.ndarray:
    """View n lists of one length, such as those of `neighbors`, as an (n, k) array."""
    values = lists.combine_chunks().flatten().to_numpy()
    return values.reshape(len(lists), len(values) // max(1, len(lists)))


def to_blobs(vectors: Floats) -> pa.FixedSizeBinaryArray:
    """View an (n, d) array as n blobs, which Parquet reads several times faster than lists."""
    values = pa.py_buffer(np.ascontiguousarray(vectors, "<f4").reshape(-1))
    return pa.Array.from_buffers(pa.binary(4 * vectors.shape[1]), len(vectors), [None, values])


def from_blobs(column: pa.ChunkedArray) -> Floats:
    """An (n, d) array of n blobs. It is a view, perhaps read-only, if they lie in one chunk."""
    width = column.type.byte_width
    chunks = [
        np.frombuffer(chunk.buffers()[1], "<f4", len(chunk) * width // 4, chunk.offset * width)
        for chunk in column.chunks
        if len(chunk)
    ]
    values = chunks[0] if len(chunks) == 1 else np.concatenate([np.empty(0, "<f4"), *chunks])
    return values.reshape(-1, width // 4)


def read_vectors(files: Files, file: StoredFile, positions: Integers | None = None) -> Floats:
    """Read the `vector` column of a file, or some rows of it."""
    if positions is None:
        return to_matrix(files.read_table(file, ["vector"])["vector"])
    return to_matrix(files.read_rows(file, positions, ["vector"])["vector"])


def write_arrays(files: Files, path: str, arrays: Arrays) -> StoredFile:
    """Write a model as safetensors, so that reading it never runs code."""
    contiguous = {name: np.require(array, requirements="C") for name, array in arrays.items()}
    return files.write_checksummed(
        path, bytearray(safetensors.numpy.save(contiguous, checksums.METADATA))
    )


def read_arrays(files: Files, file: StoredFile) -> Arrays:
    return safetensors.numpy.load(files.read_verified(file.path))
