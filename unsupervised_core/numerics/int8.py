"""Rows in 8 bits, and their exact integer products on ONNX Runtime."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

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


def fit_grid(rows: Floats) -> Grid:
    """The finest grid that spans these rows."""
    low, high = rows.min(axis=0).astype(np.float64), rows.max(axis=0).astype(np.float64)
    step = float((high - low).max()) / 254
    return Grid(((low + high) / 2).astype(np.float32), step if step > 1e-30 else 1.0)


def multiply(codes: NDArray[Any], weights: NDArray[Any]) -> NDArray[Any]:
    """The (n, k) int32 product of (n, d) codes and (d, k) weights within ±WEIGHT_LIMIT.

    It is exact on every CPU, runs on the calling thread, and releases the GIL. Two float arrays of
    one type are multiplied too: unlike BLAS, this needs no limit on the whole process's threads.
    """
    return _session(codes.dtype.char).run(None, {"codes": codes, "weights": weights})[0]


@cache
def _session(type_code: str) -> Any:
    import onnxruntime
    from onnx.parser import parse_model

    left, right, result, operator = _OPERATORS[np.dtype(type_code).type]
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
