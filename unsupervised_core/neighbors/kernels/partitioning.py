"""Group the coarse centroids into shards of about equal size, whose borders cut few neighbours.

Recursive bisection gives the sizes. Its planes also cut through dense groups of rows, which
size-constrained label propagation then mends (Meyerhenke, Sanders and Schulz, "Partitioning complex
networks via size-constrained clustering", SEA 2014). A *load* is a number of rows, in shards.
"""

import numpy as np

from unsupervised_core.neighbors.kernels import topk
from unsupervised_core.numerics.compiled import kernel
from unsupervised_core.types import Doubles, Integers

MAX_LOAD = 1.25  # a centroid's rows stay together, so a shard may exceed its share by this factor
_IMBALANCE = 0.15  # no move takes a shard further from its share
_ROUNDS = 6
# A row links its nearest centroid to another by the ratio of their distances, to this power. So
# only rows near a border count.
_LINK_POWER = 8


def bisect(members: Integers, centroids: Doubles, loads: Doubles) -> list[Integers]:
    """Halve a group across its longest axis until each part fits a shard or is one centroid."""
    load = loads[members].sum()
    if load <= MAX_LOAD or len(members) == 1:
        return [members]
    centred = centroids[members] - centroids[members].mean(axis=0)
    along = centred @ centred[np.abs(centred).sum(axis=1).argmax()]
    for _ in range(8):  # power iteration
        along = centred @ (centred.T @ (along / np.abs(along).max()))
    members = members[np.argsort(along, kind="stable")]
    parts = max(2, round(load))
    cut = 1 + np.abs(np.cumsum(loads[members])[:-1] - load * (parts // 2) / parts).argmin()
    return bisect(members[:cut], centroids, loads) + bisect(members[cut:], centroids, loads)


def refine(groups: list[Integers], loads: Doubles, nearest: topk.Lists) -> list[Integers]:
    """Move each centroid to the group that it has most links to, given some rows' `nearest`."""
    group_of = np.full(len(loads), -1)
    for number, members in enumerate(groups):
        group_of[members] = number
    labels, distances = topk.rows_of(nearest), topk.distances_of(nearest).astype(np.float64)
    row, rank = np.nonzero((labels != topk.EMPTY) & (group_of[labels] >= 0) & (distances > 0))
    row, rank = row[rank > 0], rank[rank > 0]
    ends = np.stack([labels[row, 0], labels[row, rank]]).astype(np.int64)
    weights = np.tile((distances[row, 0] / distances[row, rank]) ** _LINK_POWER, 2)
    order = np.argsort(ends.reshape(-1), kind="stable")  # each link in both directions
    starts = np.searchsorted(ends.reshape(-1)[order], np.arange(len(loads) + 1))
    totals = np.array([loads[members].sum() for members in groups])
    _propagate(starts, ends[::-1].reshape(-1)[order], weights[order], loads, group_of, totals)
    return [np.flatnonzero(group_of == number) for number in range(len(groups))]


@kernel
def _propagate(
    starts: Integers,
    targets: Integers,
    weights: Doubles,
    loads: Doubles,
    group_of: Integers,
    totals: Doubles,
) -> None:
    links = np.zeros(len(totals))  # of one centroid, to each group
    for step in range(_ROUNDS * len(loads)):
        centroid = step % len(loads)
        own = best = group_of[centroid]
        if own < 0 or totals[own] - loads[centroid] < 1 - _IMBALANCE:
            continue
        edges = range(starts[centroid], starts[centroid + 1])
        for edge in edges:
            links[group_of[targets[edge]]] += weights[edge]
        for edge in edges:
            other = group_of[targets[edge]]
            if links[other] > links[best] and totals[other] + loads[centroid] <= 1 + _IMBALANCE:
                best = other
        for edge in edges:
            links[group_of[targets[edge]]] = 0
        group_of[centroid] = best
        totals[own] -= loads[centroid]
        totals[best] += loads[centroid]
