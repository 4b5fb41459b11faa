"""Kernels that decide which cells each query probes, and note it in one bit."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.numerics.compiled import kernel
from unsupervised_core.types import Floats

Marks: TypeAlias = NDArray[np.uint8]  # (cells, q / 8) one bit for each query that probes a cell


@kernel
def narrow(to_cells: Floats, closest: Floats, widest: Floats, leeways: Floats) -> None:
    """Solve the rule of `leeway.py` by bisection, which unlike sorting vectorises."""
    for query in range(len(closest)):
        low, high = np.float32(0), widest[query]
        for _ in range(10 if high < np.inf else 0):
            gap = np.float32(0.5) * (low + high)
            limit, rank = closest[query] + gap, np.int32(0)
            for cell in range(to_cells.shape[1]):
                rank = np.int32(rank + (to_cells[query, cell] < limit))
            if gap * np.sqrt(1.0 + rank) <= widest[query]:
                low = gap
            else:
                high = gap
        leeways[query] = high


@kernel
def mark(to_cells: Floats, limits: Floats, marks: Marks, first: int) -> None:
    for query in range(to_cells.shape[0]):
        limit, byte, bit = limits[query], (first + query) >> 3, 1 << ((first + query) & 7)
        for cell in range(to_cells.shape[1]):
            if to_cells[query, cell] <= limit:
                marks[cell, byte] |= bit


@kernel
def list_marked(marks: Marks, start: int, stop: int, who: NDArray[np.int32]) -> int:
    count = 0
    for byte in range(start >> 3, (stop + 7) >> 3):
        if marks[byte]:
            for query in range(max(start, 8 * byte), min(stop, 8 * byte + 8)):
                who[count] = query
                count += (marks[byte] >> (query & 7)) & 1
    return count


@kernel
def rule_out(
    to_cells: Floats, slacks: Floats, radii: Floats, bounds: Floats, cell_bounds: Floats
) -> None:
    """Blank the cells that lie wholly beyond both the query's bound and their own."""
    for query in range(to_cells.shape[0]):
        slack, bound = slacks[query], bounds[query]
        for cell in range(to_cells.shape[1]):
            farthest = (radii[cell] + max(bound, cell_bounds[cell]) + slack) * np.float32(1.0001)
            found = to_cells[query, cell]
            to_cells[query, cell] = np.float32(np.nan) if found > farthest else found
