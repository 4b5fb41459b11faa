"""Take centroids from where they are least missed, and split the clusters that gain most."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.clustering.kernels.hartigan import Partition
from unsupervised_core.numerics.compiled import kernel, row_kernel
from unsupervised_core.numerics.threads import each, spans
from unsupervised_core.types import Reals

_AXIS_ROWS, _AXIS_STEPS = 96, 2  # power steps on a few rows find a cluster's long axis well enough
_PIECE_VALUES = 2**19  # enough work to be worth handing to a thread
_CUTS = 32  # places along that axis where a cut is tried


@dataclass(frozen=True)
class Offers:
    """What splitting each cluster would gain, and what dissolving it would cost."""

    gains: Reals  # (k,)
    halves: Reals  # (k, 2, d) the means after a split
    costs: Reals  # (k,)
    heirs: NDArray[np.int64]  # (k,) the cluster that would take most of its rows


class _Members(NamedTuple):
    """Cluster j holds `rows[starts[j] : starts[j + 1]]`."""

    rows: NDArray[np.int64]
    starts: NDArray[np.int64]


def appraise(partition: Partition) -> Offers:
    """Price a split and a removal of every cluster."""
    count, dims = partition.means.shape
    gains, costs, heirs = np.zeros(count), np.zeros(count), np.arange(count)
    halves = np.empty((count, 2, dims), partition.means.dtype)
    labels = partition.nearest[:, 0].astype(np.min_scalar_type(count))  # short ones sort faster
    members = _Members(np.argsort(labels, kind="stable"), np.append(0, partition.counts.cumsum()))

    def price(run: slice) -> None:
        _price_splits(partition, members, run.start, run.stop, gains, halves)
        _price_removals(partition, members, run.start, run.stop, costs, heirs)

    each(price, spans(count, count * _PIECE_VALUES // partition.values.size + 1))
    return Offers(gains, halves, costs, heirs)


def relocate(means: Reals, offers: Offers, limit: int | None = None) -> tuple[Reals, float]:
    """Make up to `limit` moves that gain more than they cost. Return new means and the net gain."""
    means = means.copy()
    taken = np.zeros(len(means), bool)
    needed = np.zeros(len(means), bool)  # heirs must stay, or two twins would both go
    cheapest = np.argsort(offers.costs, kind="stable").tolist()[::-1]
    net = 0.0
    for split in np.argsort(-offers.gains, kind="stable")[:limit]:
        if taken[split]:
            continue
        while cheapest and (taken[cheapest[-1]] or needed[cheapest[-1]] or cheapest[-1] == split):
            cheapest.pop()
        if not cheapest or offers.gains[split] <= offers.costs[cheapest[-1]]:
            break
        removed = cheapest.pop()
        means[[split, removed]] = offers.halves[split]
        taken[[split, removed]] = needed[offers.heirs[removed]] = True
        net += offers.gains[split] - offers.costs[removed]
    return means, net


@kernel
def _price_removals(
    p: Partition, members: _Members, start: int, stop: int, costs: Reals, heirs: NDArray[np.int64]
) -> None:
    votes = np.zeros(len(costs), np.int64)
    for cluster in range(start, stop):
        most = 0
        rows = members.rows[members.starts[cluster] : members.starts[cluster + 1]]
        for i in rows:
            second = 1
            for place in range(2, p.nearest.shape[1]):
                if p.distances[i, place] < p.distances[i, second]:
                    second = place
            costs[cluster] += max(p.distances[i, second] ** 2 - p.distances[i, 0] ** 2, 0)
            heir = p.nearest[i, second]
            votes[heir] += 1
            if votes[heir] > most:
                most, heirs[cluster] = votes[heir], heir
        votes[:] = 0


@kernel
def _price_splits(
    p: Partition, members: _Members, start: int, stop: int, gains: Reals, halves: Reals
) -> None:
    real = p.means.dtype.type
    dims = p.means.shape[1]
    axis, turned = np.empty(dims, real), np.empty(dims, real)
    for cluster in range(start, stop):
        rows = members.rows[members.starts[cluster] : members.starts[cluster + 1]]
        if len(rows) < 2:
            continue
        mean, farthest = p.means[cluster], rows[0]
        for i in rows:
            if p.distances[i, 0] > p.distances[farthest, 0]:
                farthest = i
        for j in range(dims):
            axis[j] = real(p.values[farthest, j]) - mean[j]
        _to_unit(axis, axis)
        few = min(len(rows), _AXIS_ROWS)
        for _ in range(_AXIS_STEPS):
            turned[:] = 0
            # A far row beyond the few must still turn the axis, by its true share.
            for place in range(few + (farthest > rows[few - 1])):
                row = p.values[rows[place] if place < few else farthest]
                weight = _along(row, mean, axis) * real(1 if place < few else few / len(rows))
                for j in range(dims):
                    turned[j] += weight * (real(row[j]) - mean[j])
            _to_unit(turned, axis)
        places = np.empty(len(rows))
        for place in range(len(rows)):
            places[place] = _along(p.values[rows[place]], mean, axis)
        gains[cluster], below, above = _best_cut(places)
        for j in range(dims):
            halves[cluster, 0, j] = mean[j] + below * axis[j]
            halves[cluster, 1, j] = mean[j] + above * axis[j]


@row_kernel
def _along(row: Reals, mean: Reals, axis: Reals) -> float:
    total = mean.dtype.type(0)
    for j in range(len(mean)):
        total += (mean.dtype.type(row[j]) - mean[j]) * axis[j]
    return total


@row_kernel
def _to_unit(vector: Reals, unit: Reals) -> None:
    total = 1e-300
    for j in range(len(vector)):
        total += np.float64(vector[j]) ** 2
    scale = 1 / np.sqrt(total)
    for j in range(len(vector)):
        unit[j] = vector[j] * scale


@row_kernel
def _best_cut(places: Reals) -> tuple[float, float, float]:
    """Cut numbers in two. Return the squared error that this saves, and the two means."""
    low, high, total = np.inf, -np.inf, 0.0
    for place in places:
        low, high, total = min(low, place), max(high, place), total + place
    best = (0.0, 0.0, 0.0)
    if not 0 < high - low < np.inf:
        return best
    counts, sums = np.zeros(_CUTS), np.zeros(_CUTS)
    for place in places:
        cut = min(int((place - low) / (high - low) * _CUTS), _CUTS - 1)
        counts[cut] += 1
        sums[cut] += place
    count = below = 0.0
    for cut in range(_CUTS - 1):
        count, below = count + counts[cut], below + sums[cut]
        lower, upper = below / count, (total - below) / (len(places) - count)
        gain = count * (len(places) - count) / len(places) * (upper - lower) ** 2
        if gain > best[0]:
            best = (gain, lower, upper)
    return best
