"""A store's vectors as a Dask array."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from unsupervised_core.store.arrays import read_vectors
from unsupervised_core.store.files import Files
from unsupervised_core.types import Floats, StoredFile

if TYPE_CHECKING:
    import dask.array as da


def stored_array(files: Files, vectors: Sequence[StoredFile], dims: int) -> da.Array:
    """One chunk a file."""
    readers = [partial(read_vectors, files, file) for file in vectors]
    return lazy_array(readers, [file.rows for file in vectors], dims)


def lazy_array(readers: Sequence[Callable[[], Floats]], rows: Sequence[int], dims: int) -> da.Array:
    """A task reads its own chunk, so none stays in memory between steps."""
    import dask.array as da  # It takes a fifth of a second, and most runs don't need it.

    return da.map_blocks(
        partial(_read_chunk, tuple(readers)),
        chunks=(tuple(rows), (dims,)),
        meta=np.empty((0, dims), np.float32),
    )


def _read_chunk(readers: Sequence[Callable[[], Floats]], block_id: tuple[int, int]) -> Floats:
    return readers[block_id[0]]()
