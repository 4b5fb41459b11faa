"""Parses a column of vectors: lists of numbers, or such lists written as text.

The text may be as JSON, PostgreSQL, NumPy or PyTorch print it, such as `array([0.1, 0.2])`.
A vector that is null, has the wrong length or is not finite in float32 rejects its row.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.sources.columns import cells
from unsupervised_core.types import Floats

_NUMBER = r"(?i)^([-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity))$"
# JSON's brackets, PostgreSQL's braces, or a tuple's parentheses.
_BRACKETED = r"^\s*[\[{(][^:]*[\]})]\s*$"
_BARE = r"^\s*[-+.\d][-+.\deE]*((\s*,\s*|\s+)[-+.\d][-+.\deE]*)+\s*$"

# What NumPy, PyTorch and their like print around each number of a list, and around an array.
_SCALAR_CALL = r"\b(?:\w+\.)*(?:u?int\d+|float\d+|tensor)\(([-+.\w]+)(?:,[^()]*)?\)"
_ARRAY_CALL = r"(?i)\b(?:\w+\.)*(?:array|matrix|tensor)\(\s*(\[[^()]*\])(?:[^()]|\([^()]*\))*\)"
# NumPy and PyTorch leave out the middle of a long vector, and pandas its end.
_ELIDED = r"^\s*(?:[\w.]+\()?\[[-+.,\deE\s\[\]]*\d[-+.,eE\s]*\.\.\.[-+.,\deE\s\[\]]*$"


def as_plain_text(text: pa.Array) -> pa.Array:
    """Strip `array(...)`, `tensor(...)` and `np.float32(...)` from printed vectors."""
    if not pc.any(pc.match_substring(text, "(")).as_py():
        return text
    text = pc.replace_substring_regex(text, _SCALAR_CALL, r"\1")
    return pc.replace_substring_regex(text, _ARRAY_CALL, r"\1")


def are_elided(array: pa.Array) -> np.ndarray:
    """Which cells are vectors that were printed with "..." for most of their numbers."""
    found = pc.match_substring_regex(as_plain_text(cells.as_text(array)), _ELIDED)
    return found.fill_null(False).to_numpy(zero_copy_only=False)


def is_matrix(kind: pa.DataType) -> bool:
    """Whether a cell holds lists of floats, as a model's output of shape (1, dims) does."""
    inner = kind.value_type if cells.is_list(kind) else kind
    return cells.is_list(inner) and pa.types.is_floating(inner.value_type)


def as_lists(array: pa.Array) -> pa.Array:
    """The column as lists of numbers. A cell that is no list, or a word in one, becomes null."""
    if cells.is_number_list(array.type):
        return array
    if is_matrix(array.type):
        outer = array.cast(pa.list_(pa.list_(array.type.value_type.value_type)))
        offsets = outer.values.offsets.take(outer.offsets)
        return pa.ListArray.from_arrays(offsets, outer.values.values, mask=outer.is_null())
    text = as_plain_text(cells.as_text(array))
    text = pc.if_else(pc.match_substring_regex(text, f"{_BRACKETED}|{_BARE}"), text, None)
    inner = pc.utf8_trim(text, "[]{}() \t\r\n")
    # NumPy prints an array with spaces, and pandas writes that to CSV.
    spaced = pc.invert(pc.match_substring(inner, ","))
    if pc.any(spaced).as_py():
        inner = pc.if_else(spaced, pc.replace_substring_regex(inner, r"\s+", ","), inner)
    words = pc.split_pattern(inner, ",")
    flat = pc.ascii_trim(words.values, ' \t\r\n"')
    try:
        values = flat.cast(pa.float64())
    except pa.ArrowInvalid:
        values = pc.if_else(pc.match_substring_regex(flat, _NUMBER), flat, None).cast(pa.float64())
    return pa.ListArray.from_arrays(words.offsets, values, mask=words.is_null())


def parse(
    array: pa.Array, dims: int, origin: Sequence[float] = ()
) -> tuple[Floats, dict[int, str]]:
    """A row of float32 for each cell, and the reason for each that is no usable vector."""
    lists = as_lists(array)
    lengths = pc.list_value_length(lists).fill_null(-1).to_numpy()
    fits = lengths == dims
    flat = (lists if fits.all() else lists.filter(fits)).flatten()
    if pa.types.is_decimal(flat.type):
        flat = flat.cast(pa.float64())
    matrix, faults = narrow(flat.to_numpy(zero_copy_only=False).reshape(-1, dims), origin)
    if fits.all() and not faults:
        return matrix, faults
    rows = np.flatnonzero(fits)
    faults = {int(rows[row]): reason for row, reason in faults.items()}
    for row in np.flatnonzero(~fits).tolist():
        faults[row] = (
            f"the vector has length {lengths[row]:,} instead of {dims:,}"
            if lengths[row] >= 0
            else "the vector is null, or is not a list of numbers"
        )
    if pa.types.is_string(array.type):
        failed = np.array(list(faults))
        for row in failed[are_elided(array.take(failed))].tolist():
            faults[row] = 'the vector was printed with "..." for most of its numbers'
    whole = np.zeros((len(lists), dims), np.float32)
    whole[rows] = matrix
    return whole, faults


def narrow(
    given: np.ndarray, origin: Sequence[float], names: Sequence[str] = ()
) -> tuple[Floats, dict[int, str]]:
    """Convert rows of numbers to float32, and give the reason for each row that is not finite."""
    with np.errstate(over="ignore", invalid="ignore"):
        matrix = np.ascontiguousarray(given - origin if origin else given, np.float32)
        matrix = matrix + np.float32(0)  # turns -0 into 0, so that equal vectors have equal bytes
    finite = np.isfinite(matrix)
    faults = {}
    for row in np.flatnonzero(~finite.all(axis=1)).tolist():
        position = int(finite[row].argmin())
        value = given[row, position]
        where = cells.quoted(names[position]) if names else "the vector"
        if np.isnan(value):
            faults[row] = f"{where} holds NaN, null or no number"
        elif np.isinf(value):
            faults[row] = f"{where} holds infinity"
        else:
            faults[row] = f"{where} holds {value:.3g}, which is too large for float32"
    return matrix, faults
