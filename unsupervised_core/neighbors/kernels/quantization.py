"""Scalar quantization: each dimension of a vector becomes one byte, on a grid with one step size.

The squared distance between two codes is an exact integer, and a block of such distances is one
8-bit matrix product. Values beyond the grid are clipped, which can only shorten a distance. So a
code distance, less the rounding error, is a lower bound on the true distance.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.numerics import int8
from unsupervised_core.numerics.compiled import kernel
from unsupervised_core.numerics.threads import parallel_map, spans
from unsupervised_core.types import Floats

Rows = NDArray[np.int32]  # row numbers, or other indices; never the vectors themselves

# Codes lie within this many steps of the centre. Without VNNI, x86 adds two products of an unsigned
# and a signed code in 16 bits, and 2 * 180 * 90 is the most that fits.
_MAX_LEVEL = 90
_GRID_SAMPLE = 1024
_UNCLIPPED_SHARE = 0.98  # of the sample. Fitting every outlier would coarsen all other rows.


class Quantized(NamedTuple):
    """Some of an array's rows, with their codes. A named tuple, so that kernels can take it."""

    vectors: Floats  # (all rows, d)
    rows: Rows  # (n,) the row of `vectors` that each code stands for
    codes: int8.Codes  # (n, d) `level` + the steps from the grid's centre
    norms: NDArray[np.int32]  # (n,) squared, in steps
    clipped: NDArray[np.bool_]  # (n,) whether clipping moved the row further than rounding can

    def take(self, which: NDArray[Any] | slice) -> Quantized:
        return Quantized._make([self.vectors, *(array[which] for array in self[1:])])


@dataclass(frozen=True)
class Grid:
    centre: Floats  # (d,)
    step: np.float32
    level: int

    @classmethod
    def fit(cls, vectors: Floats, rows: Rows | None = None) -> Grid:
        """The finest grid that spans most of these rows."""
        rows = np.arange(len(vectors), dtype=np.int32) if rows is None else rows
        sample = vectors[rows[:: 1 + len(rows) // _GRID_SAMPLE]]
        few = np.sort(sample[:: 1 + len(sample) // 64], axis=0)
        centre = few[len(few) // 16] / 2 + few[-1 - len(few) // 16] / 2
        extents = np.sort(np.abs(sample / 2 - centre / 2).max(axis=1))
        extent = 2 * float(extents[int(_UNCLIPPED_SHARE * len(extents))] or extents[-1] or 1)
        # A squared distance must fit in 31 bits, with room to spare for the sums on the way.
        level = int(min(_MAX_LEVEL, (2**31 / 8 / vectors.shape[1]) ** 0.5))
        return cls(centre, np.float32(max(extent / level, 1e-36)), level)

    def quantize(self, vectors: Floats, rows: Rows | None = None) -> Quantized:
        rows = np.arange(len(vectors), dtype=np.int32) if rows is None else rows
        codes = np.empty((len(rows), vectors.shape[1]), np.uint8)
        norms, clipped = np.empty(len(rows), np.int32), np.empty(len(rows), np.bool_)
        quantized = Quantized(vectors, rows, codes, norms, clipped)
        scale = self.centre, np.float32(1) / self.step, np.float32(self.level)
        parallel_map(lambda part: _quantize(quantized.take(part), *scale), spans(len(rows), 4096))
        return quantized


@kernel
def _quantize(out: Quantized, centre: Floats, per_step: np.float32, level: np.float32) -> None:
    vectors, rows, codes, norms, clipped = out
    for i in range(len(rows)):
        row, norm, lost = rows[i], np.int32(0), np.float32(0)
        for j in range(len(centre)):
            value = (vectors[row, j] - centre[j]) * per_step
            inside = min(max(value, -level), level)
            code = np.int32(np.rint(inside))
            codes[i, j] = code + np.int32(level)
            norm = np.int32(norm + code * code)
            lost += (value - inside) * (value - inside)
        norms[i], clipped[i] = norm, lost > len(centre) / 4
