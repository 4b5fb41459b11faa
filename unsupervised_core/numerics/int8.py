"""Rows in 8 bits, and their exact integer products on ONNX Runtime.

rows ≈ grid.centre + grid.step * (codes - ZERO)
vectors ≈ weights.scales[:, None] * weights.codes.T
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.numerics.compiled import kernel
from unsupervised_core.types import Floats

Codes: TypeAlias = NDArray[np.uint8]

ZERO = 128  # the code of a grid's centre
# Without VNNI, x86 adds two products in 16 bits, and 2 * 255 * 64 is the most that fits.
WEIGHT_LIMIT = 64
MAX_DIMS = 2**31 // (255 * WEIGHT_LIMIT)  # longer products overflow 32 bits

_OPERATORS: dict[type, tuple[str, str, str, str]] = {
    np.uint8: ("uint8", "int8", "int32", "MatMulInteger"),
    np.float32: ("float", "float", "float", "MatMul"),
    np.float64: ("double", "double", "double", "MatMul"),
}


@dataclass(frozen=True)
class Grid:
    """256 evenly spaced values for each column. One step for all keeps distances in proportion."""

    centre: Floats  # (d,)
    step: float


@dataclass(frozen=True)
class Weights:
    """The right-hand side of a product: vectors in 7 bits, each with a scale of its own."""

    codes: NDArray[np.int8]  # (d, k)
    scales: Floats  # (k,)
    sums: NDArray[np.int32]  # (k,) of the codes; ZERO * sums is what the rows' ZERO adds


def fit_grid(rows: Floats) -> Grid:
    """The finest grid that spans these rows."""
    low, high = rows.min(axis=0).astype(np.float64), rows.max(axis=0).astype(np.float64)
    step = float((high - low).max()) / 254
    return Grid(((low + high) / 2).astype(np.float32), step if step > 1e-30 else 1.0)


def quantise(rows: Floats, grid: Grid) -> Codes:
    """Round rows to a grid. Values beyond it are clipped."""
    codes = np.empty(rows.shape, np.uint8)
    _quantise(rows, grid.centre, np.float32(1 / grid.step), codes)
    return codes


def to_weights(vectors: Floats) -> Weights:
    """Round (k, d) vectors to 7 bits. Centre them first: the error follows the largest value."""
    codes = np.empty(vectors.shape, np.int8)
    scales = np.empty(len(vectors), np.float32)
    sums = np.empty(len(vectors), np.int32)
    _narrow(vectors, codes, scales, sums)
    return Weights(np.ascontiguousarray(codes.T), scales, sums)


def multiply(codes: NDArray[Any], weights: NDArray[Any]) -> NDArray[Any]:
    """The (n, k) int32 product of (n, d) codes and (d, k) weights within ±WEIGHT_LIMIT.

    It is exact on every CPU, runs on the calling thread, and releases the GIL. Two float arrays of
    one type are multiplied too: unlike BLAS, this needs no limit on the whole process's threads.
    """
    return _session(codes.dtype.type).run(None, {"codes": codes, "weights": weights})[0]


@cache
def _session(dtype: type) -> Any:
    import onnxruntime
    from onnx.parser import parse_model

    left, right, result, operator = _OPERATORS[dtype]
    model = parse_model(f"""
        <ir_version: 8, opset_import: ["" : 13]>
        product ({left}[n, d] codes, {right}[d, k] weights) => ({result}[n, k] products) {{
            products = {operator}(codes, weights)
        }}
    """)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_mem_pattern = False  # it would keep a plan for every shape that it meets
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


@kernel
def _quantise(rows: Floats, centre: Floats, per_step: np.float32, codes: Codes) -> None:
    for i in range(rows.shape[0]):
        for j in range(rows.shape[1]):
            value = (rows[i, j] - centre[j]) * per_step + np.float32(ZERO + 0.5)
            codes[i, j] = np.int32(min(max(value, np.float32(0)), np.float32(255)))


@kernel
def _narrow(
    vectors: Floats, codes: NDArray[np.int8], scales: Floats, sums: NDArray[np.int32]
) -> None:
    for i in range(vectors.shape[0]):
        largest = np.float32(1e-30)
        for j in range(vectors.shape[1]):
            largest = max(largest, abs(vectors[i, j]))
        scales[i] = largest / WEIGHT_LIMIT
        per_scale = np.float32(WEIGHT_LIMIT) / largest
        total = np.int32(0)
        for j in range(vectors.shape[1]):
            code = np.int32(np.rint(vectors[i, j] * per_scale))
            codes[i, j] = code
            total += code
        sums[i] = total
