"""Learn from one more batch, when the earlier ones survive only as counts."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.clustering.kernels.centroids import Centroids
from unsupervised_core.clustering.kernels.competitive import press
from unsupervised_core.clustering.kernels.lloyd import Rows
from unsupervised_core.clustering.kernels.relocation import Offers, relocate
from unsupervised_core.clustering.kernels.second_nearest import closest_others
from unsupervised_core.clustering.kernels.statistics import move

_MAX_MOVE_ROUNDS = 8
# With fewer wins a unit than this, a batch's counts are mostly chance and press more lightly.
_TRUSTED_WINS = 100


def absorb(
    rows: Rows, centroids: Centroids, counts: NDArray[np.int64]
) -> tuple[Centroids, NDArray[np.int64]]:
    """Move each centroid to the mean of all that it has won. Return it and the new counts.

    A stream may be sorted, so two close clusters merge when that frees a centroid for rows that
    need it more.
    """
    counts = counts.copy()
    total = rows.tally(centroids)
    for _ in range(_MAX_MOVE_ROUNDS):
        heirs, gaps = closest_others(centroids.vectors)
        moved = move(centroids, total, counts).vectors
        # Without a move, the old centroid would follow the new rows and save this much by itself.
        saved = (counts + total.counts) * np.square(moved - centroids.vectors).sum(axis=1)
        halves = np.stack([centroids.vectors, total.farthest], axis=1)
        costs = (counts + total.counts + 1) * gaps
        vectors, gain = relocate(
            centroids.vectors, Offers(total.relief - saved, halves, costs, heirs)
        )
        if not gain:
            break
        for freed in np.flatnonzero((vectors != centroids.vectors).any(axis=1)):
            heir = heirs[freed]
            counts[heir] += counts[freed]
            share = counts[freed] / max(counts[heir], 1)
            vectors[heir] += share * (centroids.vectors[freed] - vectors[heir])
            counts[freed] = 0
        centroids = replace(centroids, vectors=vectors)
        total = rows.tally(centroids)
    centroids = move(centroids, total, counts)
    if centroids.bias is not None:
        centroids = press(centroids, total, min(1, total.counts.mean() / _TRUSTED_WINS))
    return centroids, counts + total.counts
