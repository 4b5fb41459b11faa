"""Exact integer products of rows that are quantized to 8 bits, on ONNX Runtime."""

from __future__ import annotations

from functools import cache
from importlib.resources import files
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Codes: TypeAlias = NDArray[np.uint8]

ZERO = 128  # the code that stands for 0
# Without VNNI, x86 adds two products in 16 bits, and 2 * 255 * 64 is the most that fits.
WEIGHT_LIMIT = 64
MAX_DIMS = 2**31 // (255 * WEIGHT_LIMIT)  # longer products overflow 32 bits


def multiply(codes: NDArray[Any], weights: NDArray[Any]) -> NDArray[Any]:
    """The (n, k) int32 product of (n, d) codes and (d, k) weights within ±WEIGHT_LIMIT.

    It is exact on every CPU, runs on the calling thread, and releases the GIL. Two float arrays of
    one type are multiplied too: unlike BLAS, this needs no limit on the whole process's threads.
    """
    return _session(codes.dtype).run(None, {"codes": codes, "weights": weights})[0]


@cache
def _session(dtype: np.dtype[Any]) -> Any:
    import onnxruntime

    # One operator each; tests/numerics/products.py holds their source.
    graph = files(__package__) / "products" / f"{dtype.name}.onnx"
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_mem_pattern = False  # it would keep a plan for every shape that it meets
    return onnxruntime.InferenceSession(
        graph.read_bytes(), options, providers=["CPUExecutionProvider"]
    )
