"""A store's vectors as a Dask array."""

from collections.abc import Sequence
from functools import partial

import dask.array as da
import numpy as np

from unsupervised_core.store.files import Files
from unsupervised_core.store.vectors import read_vectors
from unsupervised_core.types import Floats, StoredFile


def stored_array(files: Files, vectors: Sequence[StoredFile], dims: int) -> da.Array:
    """One chunk a file. A task reads its own chunk, so none stays in memory between steps."""
    return da.map_blocks(
        partial(_read_chunk, files, tuple(vectors)),
        chunks=(tuple(file.rows for file in vectors), (dims,)),
        meta=np.empty((0, dims), np.float32),
    )


def _read_chunk(files: Files, vectors: Sequence[StoredFile], block_id: tuple[int, int]) -> Floats:
    return read_vectors(files, vectors[block_id[0]])
