"""Rank all centroids for a row by one matrix product, so that only the best few need measuring.

A row's estimated squared distances become sort keys: the bits of a float32, with the centroid's
number written over the lowest. Keys sort as the distances do, and the least is found without a
branch. Centroids take 7 bits in the integer product, so that it is exact with or without VNNI.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.numerics.compiled import kernel, row_kernel
from unsupervised_core.numerics.int8 import MAX_DIMS, WEIGHT_LIMIT
from unsupervised_core.types import Reals

SortKeys: TypeAlias = NDArray[np.uint32]

_NO_KEY = 2**32 - 1
# Below this many columns the product is not what takes the time.
_MIN_8_BIT_DIMS = 24
# A tile's rows and products should stay in the cache, yet each call repacks the centroids.
_TILE_VALUES, _MIN_TILE, _MAX_TILE = 2**18, 256, 4096


class PackedCentroids(NamedTuple):
    """Centroids laid out for the product. It is a tuple because the kernels take it whole."""

    matrix: NDArray[Any]  # (d, k), int8 or real
    scales: Reals  # (k,) from a product to its share of a squared distance
    zeros: NDArray[Any]  # (k,) the product of a row that lies at the origin
    norms: Reals  # (k,) what each centroid adds to a squared distance
    mask: np.uint32  # the bits of a key that hold the centroid's number
    rounding: float  # the farthest that a centroid was moved to fit its bits


def suits_8_bits(dims: int) -> bool:
    """Whether rows of this length multiply faster in 8 bits."""
    return _MIN_8_BIT_DIMS <= dims <= MAX_DIMS


def tile_rows(dims: int, count: int) -> int:
    """How many rows to multiply with `count` centroids at a time."""
    return min(max(_TILE_VALUES // (dims + count), _MIN_TILE), _MAX_TILE)


def pack_in_floats(vectors: Reals) -> PackedCentroids:
    """Lay out centred (k, d) vectors for centred rows of their own type."""
    scales = np.full(len(vectors), -2, vectors.dtype)
    norms = np.einsum("ij,ij->i", vectors, vectors)
    return PackedCentroids(
        np.ascontiguousarray(vectors.T), scales, 0 * scales, norms, _mask(vectors), 0.0
    )


def pack_in_8_bits(vectors: Reals, origin: NDArray[np.int32]) -> PackedCentroids:
    """Lay out centred vectors for 8-bit rows, whose codes at the centre are `origin`."""
    codes = np.empty(vectors.shape, np.int8)
    scales, norms, squared_errors = np.empty((3, len(vectors)), np.float32)
    zeros = np.empty(len(vectors), np.int32)
    _quantize_centroids(
        np.asarray(vectors, np.float32), origin, codes, scales, zeros, norms, squared_errors
    )
    rounding = float(np.sqrt(squared_errors.max()))
    return PackedCentroids(
        np.ascontiguousarray(codes.T), scales, zeros, norms, _mask(vectors), rounding
    )


def _mask(vectors: Reals) -> np.uint32:
    return np.uint32(2 ** (len(vectors) - 1).bit_length() - 1)


@kernel
def new_keys(count: int) -> SortKeys:
    """Room for keys, padded so that a search needs no scalar loop for the last few."""
    keys = np.empty(-(-count // 32) * 32, np.uint32)
    for j in range(count, len(keys)):
        keys[j] = _NO_KEY
    return keys


@row_kernel
def fill_keys(
    products: Reals, scale: Any, norm: Any, packed: PackedCentroids, keys: SortKeys
) -> None:
    """Turn one row's products into keys. `norm` is the row's squared length."""
    scales, zeros, norms, keep = packed.scales, packed.zeros, packed.norms, np.uint32(~packed.mask)
    for j in range(len(products)):
        product = scales.dtype.type(zeros.dtype.type(products[j] - zeros[j]))
        estimate = np.float32(norm + norms[j] + scale * scales[j] * product)
        # An overflow says nothing about the distance, so that centroid comes first.
        known = (estimate > np.float32(0)) & (estimate < np.float32(np.inf))
        bits = np.float32(estimate if known else np.float32(0)).view(np.uint32)
        keys[j] = (bits & keep) | np.uint32(j)


@row_kernel
def next_key(keys: SortKeys, floor: Any) -> Any:
    """The least key that is at least `floor`. There must be one."""
    least = np.uint32(_NO_KEY)
    for j in range(len(keys)):
        least = min(least, np.uint32(keys[j] - np.uint32(floor)))  # lesser keys wrap around
    return np.uint32(least + np.uint32(floor))


@row_kernel
def key_value(key: Any, mask: Any) -> Any:
    """The squared distance in a key, rounded down."""
    return np.uint32(key & ~mask).view(np.float32)


@row_kernel
def squared_distance(row: NDArray[Any], vector: Reals) -> Any:
    """Measured from differences, so that no offset costs precision."""
    total = vector.dtype.type(0)
    for j in range(len(vector)):
        difference = vector.dtype.type(row[j]) - vector[j]
        total += difference * difference
    return total


@row_kernel
def round_vector(vector: Reals, limit: int, zero: int, codes: NDArray[Any]) -> tuple[Any, Any, Any]:
    """Round to `zero` ± `limit`. Return the step, and the squared lengths of result and error."""
    bits = np.uint32(0)  # the largest of integers vectorises; that of floats does not
    for j in range(len(vector)):
        bits = max(bits, np.float32(abs(vector[j])).view(np.uint32))
    step = max(np.uint32(bits).view(np.float32), np.float32(1e-30)) / np.float32(limit)
    per_step = np.float32(1) / step
    norm = error = np.float32(0)
    for j in range(len(vector)):
        value = np.float32(vector[j])
        code = np.rint(value * per_step)
        codes[j] = np.int32(code + np.float32(zero))
        norm += (code * step) * (code * step)
        error += (code * step - value) * (code * step - value)
    return step, norm, error


@kernel
def _quantize_centroids(
    vectors: Reals,
    origin: NDArray[np.int32],
    codes: NDArray[np.int8],
    scales: Reals,
    zeros: NDArray[np.int32],
    norms: Reals,
    squared_errors: Reals,
) -> None:
    for i in range(len(vectors)):
        step, norms[i], squared_errors[i] = round_vector(vectors[i], WEIGHT_LIMIT, 0, codes[i])
        scales[i] = -2 * step
        zero = np.int32(0)
        for j in range(len(origin)):
            zero = np.int32(zero + origin[j] * codes[i, j])
        zeros[i] = zero
