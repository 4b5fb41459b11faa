"""One round of NN-descent: a neighbour's neighbour is likely to be a neighbour.

The method is that of Dong, Charikar and Li, "Efficient k-nearest neighbor graph construction for
generic similarity measures" (WWW 2011). Each row measures the rows that are one or two edges away
in the current graph, following edges in both directions. A row changes only its own list and reads
a fixed copy of the graph, so threads need no locks and their number changes no result.
"""

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.neighbors.kernels.quantization import Quantized, Rows
from unsupervised_core.neighbors.kernels.topk import (
    EMPTY,
    Lists,
    Precision,
    code_limit,
    estimate,
    insert,
    radius,
)
from unsupervised_core.numerics.compiled import kernel
from unsupervised_core.numerics.threads import parallel_map, spans

_MAX_DEGREE = 24  # of a row's edges in either direction. A round's cost grows with its square.
_TASKS = 32


def descend(
    rows: Quantized, positions: Rows, cells: Rows, probed: Rows, lists: Lists, precision: Precision
) -> None:
    """Improve the lists of `rows`, whose entries `positions` translates to positions in `rows`.

    Each row lies in one of `cells`. It has already been offered all rows of its `probed` cells.
    """
    edges = _edges(lists, positions, min(_MAX_DEGREE, lists.shape[1] - 1))

    def improve(part: slice) -> None:
        _descend(rows, part.start, part.stop, edges, cells, probed, lists, precision)

    parallel_map(improve, spans(len(lists), -(-len(lists) // _TASKS)))


@kernel
def _edges(lists: Lists, positions: Rows, degree: int) -> NDArray[np.uint32]:
    """Each row's nearest rows, then rows that list it. Unused slots name the row itself."""
    count = len(lists)
    edges, reverse = np.empty((count, 2 * degree), np.uint32), np.zeros(count, np.int32)
    for at in range(count):
        for j in range(degree):
            row = np.int32(lists[at, j + 1])  # The first entry is the row itself.
            edges[at, j], edges[at, degree + j] = at if row == EMPTY else positions[row], at
    for at in range(count):
        for j in range(degree):
            other, mutual = edges[at, j], False
            for back in range(degree):
                mutual |= edges[other, back] == at
            if not mutual and reverse[other] < degree:
                edges[other, degree + reverse[other]] = at
                reverse[other] += 1
    return edges


@kernel
def _descend(
    rows: Quantized,
    start: int,
    stop: int,
    edges: NDArray[np.uint32],
    cells: Rows,
    probed: Rows,
    lists: Lists,
    precision: Precision,
) -> None:
    codes, width = rows.codes, edges.shape[1]
    # These hold the last row that met each candidate, and that probed each cell.
    met, was_probed = np.full(len(edges), EMPTY, np.int32), np.full(cells[-1] + 1, EMPTY, np.int32)
    candidates = np.empty(width * (width + 1) + 1, np.uint32)
    squares = np.empty(len(candidates), np.int32)
    for at in range(start, stop):
        for cell in probed[at]:
            if cell < len(was_probed):
                was_probed[cell] = at
        count = np.uint64(0)
        for i in range(-1, width):
            through = np.uint32(at) if i < 0 else edges[at, i]
            for j in range(width if i < 0 or through != at else 0):
                candidates[count] = other = edges[through, j]
                count += np.uint64((met[other] != at) & (was_probed[np.uint32(cells[other])] != at))
                met[other] = at
        # This loop has no branch, so the processor fetches several candidates' codes at once.
        for c in range(count):
            other, square = candidates[c], np.int32(0)
            for j in range(codes.shape[1]):
                gap = np.int32(np.int32(codes[at, j]) - np.int32(codes[other, j]))
                square = np.int32(square + np.int32(gap * gap))
            squares[c] = square
        limit = code_limit(radius(lists, at), rows.clipped[at], precision)
        for c in range(count):
            if squares[c] <= limit:
                found = estimate(rows, at, rows, candidates[c], squares[c], precision)
                insert(lists, at, found, rows.rows[candidates[c]])
