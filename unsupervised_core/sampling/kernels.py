"""Equal allocation over strata, and farthest-point sampling within one."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.types import Doubles, Integers


def round_robin(strata: NDArray[Any], ranks: NDArray[Any], size: int) -> tuple[Integers, Integers]:
    """Draw from each stratum in turn its row of the lowest rank, until `size` rows are drawn.

    Return those rows in that order, and the round in which each was drawn. A stratum that runs out
    leaves its quota to the others. The draw is associative, since more rows can only delay a row's
    round: drawing again from the draws of any parts of the rows gives the draw of all.
    """
    order = np.lexsort((ranks, strata))
    ordered = strata[order]
    rounds = np.arange(len(order)) - np.searchsorted(ordered, ordered)
    turns = np.argsort(rounds, kind="stable")[:size]
    return order[turns], rounds[turns]


def farthest_points(points: Doubles, count: int) -> Integers:
    """The first point, and then always the one farthest from those so far (Gonzalez, 1985)."""
    points = points - points[0]  # Dot products would lose small distances beside a large offset.
    squares = np.einsum("nd,nd->n", points, points)
    picks, nearest = np.zeros(count, np.int64), np.full(len(points), np.inf)
    for at in range(1, count):
        last = picks[at - 1]
        np.minimum(nearest, squares + squares[last] - 2 * (points @ points[last]), out=nearest)
        nearest[last] = -np.inf
        picks[at] = nearest.argmax()
    return picks
