"""Which cells a query probes.

A cell's gap is how much farther from the query its centroid is than the nearest one. Its rank is
the number of the home shard's cells with a smaller gap, and the query's scale is the distance to
the kth nearest row of its first cell. The cell is probed if

    gap * sqrt(1 + rank) <= reach * scale

The gap spares a query that lies deep inside a cell. The rank restrains one to which many centroids
are about equally near, as is common among text embeddings. The widest gap probed is the leeway.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.neighbors.kernels.coarse_quantizer import Districts
from unsupervised_core.neighbors.kernels.space import Space
from unsupervised_core.types import Floats

# Queries unlike the index's rows need more than the reach that was measured on those. Where queries
# are few, this much more costs less than finding out.
AMPLE = 2.5


@dataclass(frozen=True)
class Plan:
    """All that a query needs to find its way through an index."""

    space: Space
    districts: Districts
    k: int  # no more than exist
    reach: float  # infinite for an exact search

    def widened(self, factor: float) -> "Plan":
        return replace(self, reach=self.reach * factor)


def leeway(home_gaps: Floats, scale: float, reach: float) -> float:
    """One query's leeway, from the gaps of its home's cells in rising order."""
    if reach == np.inf:
        return np.inf
    allowed = reach * scale / np.sqrt(1 + np.arange(len(home_gaps) + 1))
    return float(np.minimum(allowed, np.append(home_gaps, np.inf)).max())


def reach_for(gaps: NDArray[Any], ranks: NDArray[Any], scales: Floats) -> NDArray[np.float64]:
    """The least reach that probes cells of these gaps and ranks."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(gaps > 0, gaps * np.sqrt(1.0 + ranks) / scales, 0)
