"""k-means steps whose batch is all the rows, wherever those are."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from unsupervised_core.clustering.kernels.centroids import Centroids, winners
from unsupervised_core.clustering.kernels.relocation import Offers, relocate
from unsupervised_core.clustering.kernels.second_nearest import closest_others
from unsupervised_core.clustering.kernels.statistics import Tally, move
from unsupervised_core.errors import InputError
from unsupervised_core.types import Reals


class Rows(Protocol):
    """All the rows. Each call reads them once."""

    def tally(self, centroids: Centroids) -> Tally:
        """Sum and count the rows that each centroid wins."""

    def count_distinct(self, limit: int) -> int:
        """How many of them differ under the metric, counting no further than `limit`."""


@dataclass(frozen=True)
class Stop:
    """When to stop passing over the rows."""

    tolerance: float  # the share of the inertia that a pass must save
    max_passes: int


def refine(rows: Rows, centroids: Centroids, stop: Stop, *, keep_places: bool) -> Centroids:
    """Move centroids to their means until that gains little. No cluster ends empty.

    Unless `keep_places`, a centroid that is hardly needed goes to far rows that a sample missed.
    """
    for step in range(stop.max_passes):
        total = rows.tally(centroids)
        if step == 0:
            require_distinct(rows, total)
        moved = move(centroids, total)
        costs = np.where(total.counts > 0, np.inf, 0)
        heirs = np.arange(len(costs))
        if not keep_places:
            heirs, gaps = closest_others(moved.vectors)
            costs = total.counts * gaps
        # A cluster that gives up its far rows stays put, since they dragged its mean.
        halves = np.stack([centroids.vectors, total.farthest], axis=1)
        vectors, gain = relocate(moved.vectors, Offers(total.relief, halves, costs, heirs))
        if not gain and total.counts.all() and is_settled(centroids, moved, total, stop):
            # Centroids that fit from the start stay exactly as they are.
            stay = (keep_places and step == 0) or not wins_all(moved, total.nearest)
            return centroids if stay else moved
        centroids = replace(moved, vectors=vectors)
    return fill_empty(rows, centroids)


def is_settled(centroids: Centroids, moved: Centroids, total: Tally, stop: Stop) -> bool:
    """Whether a move saves too little to go on."""
    squares = np.square(moved.vectors - centroids.vectors, dtype=np.float64).sum(axis=1)
    return bool((total.counts * squares).sum() <= stop.tolerance * total.errors.sum())


def wins_all(centroids: Centroids, witnesses: Reals) -> bool:
    """Whether these few rows prove that no cluster is empty."""
    return len(np.unique(winners(witnesses, centroids)[0])) == len(centroids.vectors)


def fill_empty(rows: Rows, centroids: Centroids) -> Centroids:
    """Put the centroids that win nothing on far rows, and leave the others where they are."""
    while not (total := rows.tally(centroids)).counts.all():
        donors = np.argsort(-total.relief, kind="stable")[: np.count_nonzero(total.relief)]
        empty = np.flatnonzero(total.counts == 0)[: len(donors)]
        if not len(empty) and centroids.bias is None:
            raise too_few_rows(len(total.counts), int(np.count_nonzero(total.counts)))
        vectors, bias = centroids.vectors.copy(), centroids.bias
        vectors[empty] = total.farthest[donors[: len(empty)]]
        if bias is not None:
            bias = bias.copy()
            bias[empty] = bias.max()  # so that it wins the row that it lies on
        centroids = replace(centroids, vectors=vectors, bias=bias if len(empty) else None)
    return centroids


def require_distinct(rows: Rows, total: Tally) -> None:
    """Refuse rows that cannot fill the clusters."""
    wanted = len(total.counts)
    if not total.counts.all() and (found := rows.count_distinct(wanted)) < wanted:
        raise too_few_rows(wanted, found)


def too_few_rows(n_clusters: int, n_distinct: int) -> InputError:
    """The error for more clusters than distinct rows."""
    return InputError(
        f"{n_clusters} clusters were asked for, but the data has only {n_distinct} distinct "
        f"row{'s' * (n_distinct != 1)}. Lower --clusters (n_clusters) to at most {n_distinct}."
    )
