"""Escape a local minimum of k-means by moving whole centroids, as I-k-means-+ does (Ismkhan, 2018).

A move dissolves one cluster and splits another. Dissolving costs what the rows lose by going to
their second nearest centroids. Splitting gains what the best cut across the cluster's principal
axis saves. The largest gains are paired with the smallest costs, for as long as that pays.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.clustering.kernels.hartigan import HartiganState
from unsupervised_core.numerics.compiled import kernel, row_kernel
from unsupervised_core.numerics.threads import parallel_map, spans
from unsupervised_core.types import Reals

_AXIS_ROWS, _AXIS_STEPS = 96, 2  # power steps on a few rows find a cluster's long axis well enough
_PIECE_VALUES = 2**19  # enough work to be worth handing to a thread
_CUTS = 32  # points along that axis where a cut is tried


@dataclass(frozen=True)
class MoveCosts:
    """What splitting each cluster would gain, and what dissolving it would cost."""

    gains: Reals  # (k,)
    halves: Reals  # (k, 2, d) the means after a split
    costs: Reals  # (k,)
    receivers: NDArray[np.int64]  # (k,) the cluster that would take most of its rows


class _RowsByCluster(NamedTuple):
    """Cluster j holds `rows[starts[j] : starts[j + 1]]`."""

    rows: NDArray[np.int64]
    starts: NDArray[np.int64]


def evaluate_moves(state: HartiganState) -> MoveCosts:
    """Estimate a split and a removal of every cluster."""
    count, dims = state.means.shape
    gains, costs, receivers = np.zeros(count), np.zeros(count), np.arange(count)
    halves = np.empty((count, 2, dims), state.means.dtype)
    labels = state.nearest[:, 0].astype(np.min_scalar_type(count))  # short ones sort faster
    members = _RowsByCluster(np.argsort(labels, kind="stable"), np.append(0, state.counts.cumsum()))

    def estimate(run: slice) -> None:
        _split_gains(state, members, run.start, run.stop, gains, halves)
        _removal_costs(state, members, run.start, run.stop, costs, receivers)

    parallel_map(estimate, spans(count, count * _PIECE_VALUES // state.values.size + 1))
    return MoveCosts(gains, halves, costs, receivers)


def relocate(means: Reals, moves: MoveCosts, limit: int | None = None) -> tuple[Reals, float]:
    """Make up to `limit` moves that gain more than they cost. Return new means and the net gain."""
    means = means.copy()
    taken = np.zeros(len(means), bool)
    needed = np.zeros(len(means), bool)  # Receivers stay, or two close centroids would both go.
    cheapest = np.argsort(moves.costs, kind="stable").tolist()[::-1]
    net = 0.0
    for split in np.argsort(-moves.gains, kind="stable")[:limit]:
        if taken[split]:
            continue
        while cheapest and (taken[cheapest[-1]] or needed[cheapest[-1]] or cheapest[-1] == split):
            cheapest.pop()
        if not cheapest or moves.gains[split] <= moves.costs[cheapest[-1]]:
            break
        removed = cheapest.pop()
        means[[split, removed]] = moves.halves[split]
        taken[[split, removed]] = needed[moves.receivers[removed]] = True
        net += moves.gains[split] - moves.costs[removed]
    return means, net


@kernel
def _removal_costs(
    p: HartiganState,
    members: _RowsByCluster,
    start: int,
    stop: int,
    costs: Reals,
    receivers: NDArray[np.int64],
) -> None:
    votes = np.zeros(len(costs), np.int64)
    for cluster in range(start, stop):
        most = 0
        rows = members.rows[members.starts[cluster] : members.starts[cluster + 1]]
        for i in rows:
            second = 1
            for at in range(2, p.nearest.shape[1]):
                if p.distances[i, at] < p.distances[i, second]:
                    second = at
            costs[cluster] += max(p.distances[i, second] ** 2 - p.distances[i, 0] ** 2, 0)
            receiver = p.nearest[i, second]
            votes[receiver] += 1
            if votes[receiver] > most:
                most, receivers[cluster] = votes[receiver], receiver
        votes[:] = 0


@kernel
def _split_gains(
    p: HartiganState, members: _RowsByCluster, start: int, stop: int, gains: Reals, halves: Reals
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
            for at in range(few + (farthest > rows[few - 1])):
                row = p.values[rows[at] if at < few else farthest]
                weight = _along(row, mean, axis) * real(1 if at < few else few / len(rows))
                for j in range(dims):
                    turned[j] += weight * (real(row[j]) - mean[j])
            _to_unit(turned, axis)
        offsets = np.empty(len(rows))
        for at in range(len(rows)):
            offsets[at] = _along(p.values[rows[at]], mean, axis)
        gains[cluster], below, above = _best_cut(offsets)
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


@kernel
def _best_cut(offsets: Reals) -> tuple[float, float, float]:
    """Cut numbers in two. Return the squared error that this saves, and the two means."""
    low, high, total = np.inf, -np.inf, 0.0
    for offset in offsets:
        low, high, total = min(low, offset), max(high, offset), total + offset
    best = (0.0, 0.0, 0.0)
    if not 0 < high - low < np.inf:
        return best
    counts, sums = np.zeros(_CUTS), np.zeros(_CUTS)
    for offset in offsets:
        cut = min(int((offset - low) / (high - low) * _CUTS), _CUTS - 1)
        counts[cut] += 1
        sums[cut] += offset
    count = below = 0.0
    for cut in range(_CUTS - 1):
        count, below = count + counts[cut], below + sums[cut]
        lower, upper = below / count, (total - below) / (len(offsets) - count)
        gain = count * (len(offsets) - count) / len(offsets) * (upper - lower) ** 2
        if gain > best[0]:
            best = (gain, lower, upper)
    return best
