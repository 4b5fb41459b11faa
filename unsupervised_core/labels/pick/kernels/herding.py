"""Choose the items whose labels would tell most about all the others, one after another.

As in MaxHerding (Bae et al., 2024), an item is covered as well as its best pick covers it, and the
next pick is the one that most raises the weighted sum of that.
"""

from __future__ import annotations

import heapq

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.labels.pick.kernels.influence import Influence
from unsupervised_core.numerics.compiled import kernel
from unsupervised_core.types import Floats, Integers


def herd(
    influence: Influence, weights: NDArray[np.float64], taken: NDArray[np.bool_], budget: int
) -> Integers:
    """At most `budget` items, best first. Those `taken` count as picked before."""
    cover = _Cover(influence, weights)
    for item in np.flatnonzero(taken).tolist():
        cover.add(item)
    # A gain only ever falls. So an old one is a bound, and only the highest needs working out.
    bounds = [(-np.inf, item, -1) for item in np.flatnonzero(~taken).tolist()]
    picks: list[int] = []
    while bounds and len(picks) < budget:
        _, item, as_of = bounds[0]
        if as_of < len(picks):
            heapq.heapreplace(bounds, (-cover.gain(item), item, len(picks)))
        else:
            heapq.heappop(bounds)
            cover.add(item)
            picks.append(item)
    return np.array(picks, np.int64)


class _Cover:
    """How well the picks so far cover each item and each landmark."""

    def __init__(self, influence: Influence, weights: NDArray[np.float64]) -> None:
        self._influence = influence
        self._weights = weights
        self._masses = np.bincount(influence.homes, weights).astype(np.float64)
        self._items = np.zeros(len(weights), np.float32)
        self._landmarks = np.zeros(len(self._masses), np.float32)
        self._all_landmarks = np.arange(len(self._masses), dtype=np.int32)

    def gain(self, item: int) -> float:
        it = self._influence
        near = _gain(it.reached[item], it.near[item], self._items, self._weights)
        return near + _gain(self._all_landmarks, it.far[item], self._landmarks, self._masses)

    def add(self, item: int) -> None:
        np.maximum.at(self._items, self._influence.reached[item], self._influence.near[item])
        np.maximum(self._landmarks, self._influence.far[item], out=self._landmarks)


@kernel
def _gain(
    targets: NDArray[np.int32], offers: Floats, covers: Floats, weights: NDArray[np.float64]
) -> float:
    total = 0.0
    for place, target in enumerate(targets):
        total += max(offers[place] - covers[target], 0) * weights[target]
    return total
