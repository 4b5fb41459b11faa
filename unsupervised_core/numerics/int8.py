"""Scalar quantization of rows to 8 bits, and their exact integer products on ONNX Runtime."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.types import Floats

Codes: TypeAlias = NDArray[np.uint8]

ZERO = 128  # the code of a grid's centre
# Without VNNI, x86 adds two products in 16 bits, and 2 * 255 * 64 is the most that fits.
WEIGHT_LIMIT = 64
MAX_DIMS = 2**31 // (255 * WEIGHT_LIMIT)  # longer products overflow 32 bits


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
