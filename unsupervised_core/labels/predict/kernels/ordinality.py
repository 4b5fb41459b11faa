"""Whether numbers behave like codes or like quantities, by the labels of neighbouring items.

Neighbours often share a code, and otherwise their codes have nothing to do with each other. Their
quantities are alike, but about as often one step apart as equal. Near twins share a quantity too,
and then only the items beyond the twins show its order.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.neighbors.kernels.coarse_quantizer import Ruler
from unsupervised_core.types import Floats

_SHARED = 0.1  # of the neighbours at least, for codes
_LIKENESS = 0.4  # the least correlation of ranks, for quantities


@dataclass(frozen=True)
class Signs:
    of_codes: bool
    of_order: bool


def signs(rows: Floats, values: NDArray[np.float64]) -> Signs:
    _, firsts = np.unique(rows, axis=0, return_index=True)  # Copies agree on any label.
    rows, ranks = rows[firsts], np.unique(values[firsts], return_inverse=True)[1]
    squares = Ruler(rows).squares(rows)
    np.fill_diagonal(squares, np.inf)
    theirs = ranks[squares.argmin(axis=1)]

    # A quantity may be 0 for most items, so the commonest value proves nothing.
    steps = np.abs(ranks - theirs)[ranks != np.bincount(ranks).argmax()]
    same, adjacent = (steps == 0).sum(), (steps == 1).sum()
    of_codes = same >= max(3 * adjacent + 3, _SHARED * len(steps))

    if of_codes:
        squares[ranks[:, None] == ranks] = np.inf
        theirs = ranks[squares.argmin(axis=1)]
    mine, theirs = ranks[ranks != theirs], theirs[ranks != theirs]
    witnesses = len(np.unique(mine)) if of_codes else len(mine)  # Twins speak as one.
    varied = len(mine) > 2 and mine.std() > 0 and theirs.std() > 0
    of_order = varied and np.corrcoef(mine, theirs)[0, 1] >= max(_LIKENESS, 3 / witnesses**0.5)
    return Signs(bool(of_codes), bool(of_order))
