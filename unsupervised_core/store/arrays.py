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
