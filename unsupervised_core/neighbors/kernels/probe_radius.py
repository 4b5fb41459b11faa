"""Which cells and shards a query probes.

A plain IVF index probes a fixed number of cells, `nprobe`. Here the number adapts to each query,
under one parameter for the whole index, the *probe radius*. The query first scans its nearest cell.
Another cell is then probed if

    gap * sqrt(1 + rank) <= probe_radius * scale

- The *gap* of a cell is how much farther from the query its centroid is than the nearest centroid.
- Its *rank* is the number of cells with a smaller gap, in the shard that owns the query.
- The query's *scale* is the distance to the kth nearest row of its first cell.

Through the gap, a query deep inside a cell probes few others. The rank restrains a query to which
many centroids are about equally near, as is common among text embeddings. The rule comes down to
one number for each query, its *max gap*. Shards have gaps too, by their coarse centroids, and are
probed up to the same max gap. An infinite probe radius makes the search exact.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.neighbors.kernels.coarse_quantizer import CoarseQuantizer, IndexSpace
from unsupervised_core.types import Doubles, Floats

# The probe radius is calibrated on the index's rows, and queries unlike those need a larger one.
# Where queries are few, probing with this factor costs less than finding out what they need.
SAFETY_FACTOR = 2.5


@dataclass(frozen=True)
class SearchPlan:
    """What every task of one search needs to know."""

    space: IndexSpace
    quantizer: CoarseQuantizer
    k: int  # neighbours to find; no more than exist
    probe_radius: float

    @property
    def is_exact(self) -> bool:
        return self.probe_radius == np.inf

    def widened(self, factor: float) -> SearchPlan:
        return replace(self, probe_radius=self.probe_radius * factor)


@dataclass(frozen=True)
class ProbeRanges:
    """How far queries probe. The owning shard works this out, and it holds in the others too."""

    closest: Floats  # (q,) the distance to the nearest cell's centroid
    max_gaps: Floats  # (q,)

    @classmethod
    def unlimited(cls, queries: int) -> ProbeRanges:
        return cls(np.zeros(queries, np.float32), np.full(queries, np.inf, np.float32))

    @property
    def limits(self) -> Floats:
        """A query probes the cells whose centroids lie within this distance."""
        return self.closest + self.max_gaps

    def __getitem__(self, which: slice) -> ProbeRanges:
        return ProbeRanges(self.closest[which], self.max_gaps[which])


def max_gap(sorted_gaps: Floats, scale: float, probe_radius: float) -> float:
    """One query's max gap, from the gaps of all cells in the shard that owns it."""
    if probe_radius == np.inf:
        return np.inf
    allowed = probe_radius * scale / np.sqrt(1 + np.arange(len(sorted_gaps) + 1))
    return float(np.minimum(allowed, np.append(sorted_gaps, np.inf)).max())


def radius_needed(gaps: NDArray[Any], ranks: NDArray[Any], scales: Floats) -> Doubles:
    """The least probe radius at which cells of these gaps and ranks are probed."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(gaps > 0, gaps * np.sqrt(1.0 + ranks) / scales, 0)
