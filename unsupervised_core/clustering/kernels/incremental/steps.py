"""A night's steps over chunks of rows: poll them, and follow their means within a budget of ids."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from unsupervised_core.clustering.kernels.centroids import Centroids, assign, in_metric, winners
from unsupervised_core.clustering.kernels.id_matching import (
    NEW,
    STRANGE,
    count_shared,
    displaced,
    merge_shared,
)
from unsupervised_core.clustering.kernels.incremental.weighted_sample import Poll
from unsupervised_core.clustering.kernels.lloyd import Rows, Stop, is_settled
from unsupervised_core.clustering.kernels.statistics import Tally, merge, move, tally_of
from unsupervised_core.types import Integers, Reals

# The share of the old rows that one night may give another id. Even sizes need more room.
_BUDGET, _EVEN_BUDGET = 0.018, 0.04
_BUDGET_PER_NEW_ROW = 0.15  # so that it grows in a night that adds much
# Centroids this much short of their means, in shares of the inertia, move whatever the budget.
_LAGGING = 0.02
# A night that adds more than this share may lag twice as far, and the next ones catch up.
_LAG, _SURGE = 0.022, 0.1
_MAX_PASSES, _SHORTER_STEPS = 12, 2


@dataclass(frozen=True)
class Census:
    """How many rows there are, of each of last night's clusters and new."""

    old: Integers  # (k,)
    new: int

    @property
    def growth(self) -> float:
        return self.new / max(int(self.old.sum()), 1)

    @property
    def lag(self) -> float:
        """How much more inertia than a fresh fit's is a fair price for lasting ids."""
        return _LAG * (2 if self.growth > _SURGE else 1)

    def budget(self, *, even: bool) -> float:
        return max(_EVEN_BUDGET if even else _BUDGET, _BUDGET_PER_NEW_ROW * self.growth)


@dataclass(frozen=True)
class Review:
    """A tally, and where its rows came from."""

    total: Tally
    shared: Integers  # rows of a centroid, a home, and their rows


class Reviewed(Rows, Protocol):
    """All the rows, each with the centroid that it had last night."""

    def review(self, centroids: Centroids) -> Review:
        """Tally the rows."""


def mark_strangers(rows: Reals, homes: Integers, last: Centroids, limit: float) -> Reals:
    """Mark in `homes` the new rows beyond `limit`, and return the distances of all new rows."""
    new = np.flatnonzero(homes == NEW)
    distances = assign(rows[new], last).distances
    homes[new[distances > limit]] = STRANGE
    return distances


def poll_chunk(
    rows: Reals,
    homes: Integers,
    distances: Reals,
    last: Centroids,
    census: Census,
    size: int,
    random: np.random.Generator,
) -> Poll:
    """Draw a chunk's part of about `size` rows, and more of small clusters and far new rows."""
    chances, old = np.ones(len(rows)), homes >= 0
    if (total := census.old.sum() + census.new) > size:
        rates = size / np.minimum(total, 2 * len(census.old) * np.maximum(census.old, 1))
        chances[old] = rates[homes[old]]
        squares = np.square(distances, dtype=np.float64)
        farness = squares * len(squares) / (squares.sum() or 1)
        chances[~old] = max(size / 2 / max(census.new, 1), size / total) * np.maximum(farness, 1)
    drawn = np.flatnonzero(random.random(len(rows)) < chances)
    weights = 1 / np.minimum(chances[drawn], 1)
    return Poll(in_metric(rows[drawn], last.metric), weights, homes[drawn])


def merge_polls(*parts: Poll) -> Poll:
    return Poll(
        *map(np.concatenate, zip(*((p.rows, p.weights, p.homes) for p in parts), strict=True))
    )


def review(rows: Reals, homes: Integers, centroids: Centroids) -> Review:
    labels, squares = winners(rows, centroids)
    return Review(tally_of(rows, centroids, labels, squares), count_shared(labels, homes))


def merge_reviews(*parts: Review) -> Review:
    return Review(merge([it.total for it in parts]), merge_shared(*(it.shared for it in parts)))


def follow(
    rows: Reviewed, centroids: Centroids, budget: float, stop: Stop
) -> tuple[Centroids, Tally]:
    """Move centroids to their means, until that gains little or would change too many ids."""
    count, seen, shortened = len(centroids.vectors), rows.review(centroids), 0
    for _ in range(_MAX_PASSES):
        total = seen.total
        moved = move(centroids, total)
        if not total.counts.all() or is_settled(centroids, moved, total, stop):
            break
        lagging = not is_settled(centroids, moved, total, replace(stop, tolerance=_LAGGING))
        trial = move(centroids, total, total.counts * (2**shortened - 1))
        after = rows.review(trial)
        if lagging or displaced(after.shared, count) <= max(budget, displaced(seen.shared, count)):
            centroids, seen = trial, after
        elif (shortened := shortened + 1) > _SHORTER_STEPS:
            break
    return centroids, seen.total
