"""Reads NumPy's files: the rows of one array, or several arrays as a table's columns.

A row of a .npy file is an entry of its first axis, flattened. `numpy.load` is not used, since it
can read part of an array neither from a remote file nor from a .npz file.
"""

import math
import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from tokenize import TokenError
from typing import IO

import numpy as np
import pyarrow as pa

from unsupervised_core.errors import InputError
from unsupervised_core.limits import MAX_DIMS
from unsupervised_core.sizes import SIZES
from unsupervised_core.sources import streams
from unsupervised_core.sources.columns import cells
from unsupervised_core.sources.columns.arrow import CHUNK_BYTES
from unsupervised_core.sources.files import opening
from unsupervised_core.sources.files.opening import FileRange, InputFile
from unsupervised_core.sources.protocol import ReadOptions, RowBatch
from unsupervised_core.store.arrays import to_column

_NUMBERS, _TEXTS = "fiub", "US"
_MAX_ARRAYS = 256  # of one file; more are an array for each item, and each is held open


@dataclass(frozen=True)
class NpyArray:
    """An open .npy file. Each entry of its first axis belongs to one item."""

    stream: IO[bytes]
    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype
    offset: int

    @property
    def dims(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def row_bytes(self) -> int:
        return self.dims * self.dtype.itemsize

    def rows(self, first: int, count: int) -> np.ndarray:
        """A (count, dims) block."""
        total, *inner = self.shape
        if not self.fortran:
            return self._values(first * self.dims, count * self.dims).reshape(count, -1)
        columns = np.stack([self._values(i * total + first, count) for i in range(self.dims)])
        return columns.T.reshape((count, *inner), order="F").reshape(count, -1)

    def column(self, first: int, count: int) -> pa.Array:
        block = self.rows(first, count)
        if len(self.shape) == 1 or self.dtype.kind not in _NUMBERS:
            return cells.column_of(block.ravel().tolist())
        wide = np.float64 if self.dtype.itemsize > 4 else np.float32
        return to_column(np.asarray(block, wide))

    def _values(self, position: int, count: int) -> np.ndarray:
        size = count * self.dtype.itemsize
        self.stream.seek(self.offset + position * self.dtype.itemsize)
        if len(data := self.stream.read(size)) < size:
            raise OSError("it is cut off")
        return np.frombuffer(data, self.dtype)


def open_npy(stream: IO[bytes], file: InputFile) -> NpyArray:
    """The array of a .npy file, which must be rows of numbers."""
    array = _header(stream)
    if array.dtype.kind not in _NUMBERS or not array.shape:
        raise InputError(
            f"{file.source} holds {array.dtype} values in the shape {array.shape}, and not rows "
            "of numbers. Save an array of numbers with a row for each item."
        )
    _check_dims(array, file)
    if stream.seek(0, 2) != array.offset + array.shape[0] * array.row_bytes:
        raise OSError("it is cut off, or holds more than one array")
    return array


def shape_of_item(file: InputFile) -> tuple[int, ...]:
    """The shape of what would be the file's vector, were the file one item."""
    with ExitStack() as stack:
        array = _only_array(file, stack)
        return array.shape if array else ()


def _only_array(file: InputFile, stack: ExitStack) -> NpyArray | None:
    if file.format == "npy":
        return open_npy(stack.enter_context(opening.open_seekable(file)), file)
    arrays = _members(file, stack).values()
    found = [it for it in arrays if it.dtype.kind in _NUMBERS and math.prod(it.shape) > 1]
    return found[0] if len(found) == 1 else None


def _item_vector(file: InputFile, stack: ExitStack) -> NpyArray:
    array = _only_array(file, stack)
    if not array or math.prod(array.shape) != max(array.shape):
        raise InputError(
            f"{file.source} does not hold one vector, as the other files do. Move it out of "
            "the input, or give the others by a pattern."
        )
    array = replace(array, shape=(1, max(array.shape)), fortran=False)
    _check_dims(array, file)
    return array


def read(file: InputFile, part: FileRange, options: ReadOptions) -> Iterator[RowBatch]:
    with ExitStack() as stack:
        skipped: list[str] = []
        if options.file_is_item:
            columns = {"vector": _item_vector(file, stack)}
        elif file.format == "npz":
            columns = _columns(found := _members(file, stack), file, options)
            skipped = [name for name in found if name not in columns]
        else:
            stream = stack.enter_context(opening.open_seekable(file))
            opening.check_unchanged(file, part)
            array = open_npy(stream, file)
            if len(shape := array.shape) == 1:  # one vector, or else one number for each item
                shape = (1, *shape) if part.is_whole and shape == (options.dims,) else (*shape, 1)
            columns = {"vector": replace(array, shape=shape)}
        note = f"{file.source}: passed over the array(s) {cells.listed(skipped)}."
        arrays, names = list(columns.values()), cells.unique_names(columns)
        row_bytes = sum(max(4 * it.dims, it.row_bytes) for it in arrays)
        step = max(1, min(SIZES.batch_rows, CHUNK_BYTES // row_bytes))
        stop = arrays[0].shape[0] if part.stop is None else part.stop
        for first in range(part.start, stop, step):
            count = min(step, stop - first)
            table = pa.table([it.column(first, count) for it in arrays], names)
            yield RowBatch(table, np.arange(first, first + count), notes=[note] if skipped else [])


def split_npy(file: InputFile, options: ReadOptions, target_bytes: int) -> Iterator[FileRange]:
    if options.file_is_item:
        return
    with streams.open_raw(file.url) as stream:
        array = open_npy(stream, file)
    step, rows = max(1, target_bytes // array.row_bytes), array.shape[0]
    for start in range(0, rows, step):
        stop = min(start + step, rows)
        yield FileRange(start, stop, (stop - start) * array.row_bytes)


def _header(stream: IO[bytes]) -> NpyArray:
    npy = np.lib.format
    try:
        with warnings.catch_warnings(action="ignore"):  # of a header that Python 2 wrote
            is_first = npy.read_magic(stream) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
            shape, fortran, dtype = read_header(stream)
    except (ValueError, SyntaxError, TypeError, TokenError, LookupError, RecursionError) as error:
        raise OSError("it is not a NumPy array") from error
    if min(shape, default=0) < 0:
        raise OSError("it is not a NumPy array")
    return NpyArray(stream, shape, fortran, dtype, stream.tell())


def _check_dims(array: NpyArray, file: InputFile) -> None:
    if not 1 <= array.dims <= MAX_DIMS:
        raise InputError(
            f"{file.source} has {array.dims:,} numbers in a row, and a vector may have from 1 to "
            f"{MAX_DIMS:,}. Check that each row is one item."
        )


def _members(file: InputFile, stack: ExitStack) -> dict[str, NpyArray]:
    stream = stack.enter_context(opening.open_seekable(file))
    archive = stack.enter_context(opening.open_zip(stream))
    opening.check_expansion(file, opening.unpacked_size(archive))
    if "format.npy" in (names := archive.namelist()) and "shape.npy" in names:
        raise InputError(f"{file.source} holds a sparse matrix. Save it with numpy.save, dense.")
    if len(names) > _MAX_ARRAYS:
        raise InputError(f"{file.source} holds {len(names):,} arrays. Stack them into one.")
    found = {}
    for name in names:
        array = _header(member := stack.enter_context(opening.open_member(archive, name)))
        if array.fortran:
            member.seek(0)
            array = _header(stack.enter_context(opening.temporary_copy(member)))
        found[name.removesuffix(".npy")] = array
    return found


def _columns(
    found: dict[str, NpyArray], file: InputFile, options: ReadOptions
) -> dict[str, NpyArray]:
    """The arrays of a .npz file that are as long as its vectors. A pickled one is never loaded."""
    usable = {
        name: array
        for name, array in found.items()
        if array.shape and array.dtype.itemsize
        if array.dtype.kind in _NUMBERS or (array.dtype.kind in _TEXTS and array.dims == 1)
    }
    named = {name: it for name, it in usable.items() if cells.name_key(name) in options.columns}
    leading = named or {name: it for name, it in usable.items() if len(it.shape) > 1} or usable
    lengths = {array.shape[0] for array in leading.values()}
    if not lengths:
        raise InputError(f"{file.source} holds no rows of numbers. Save an array that has them.")
    if len(lengths) > 1:
        raise InputError(
            f"{file.source} holds arrays of different lengths, {cells.listed(list(leading))}. "
            "Choose with --vector-column."
        )
    kept = {name: array for name, array in usable.items() if array.shape[0] in lengths}
    for array in kept.values():
        _check_dims(array, file)
    return kept
