"""Rows of a sample shared out among clusters, and improved one row at a time.

A row moves when that lowers the inertia once both means have followed it (Hartigan's rule), which
escapes many of the places where Lloyd's rule stops. Only a shortlist of clusters is considered for
each row, and only those whose means have travelled far enough to matter are measured again.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.clustering.kernels.quantized_sample import Sample
from unsupervised_core.clustering.kernels.shortlist import squared_distance
from unsupervised_core.numerics.compiled import kernel, row_kernel
from unsupervised_core.numerics.threads import each, spans
from unsupervised_core.types import Reals

_PIECE_VALUES = 2**21  # enough work to be worth handing to a thread
_MAX_SWEEPS = 30
# A mean's move changes a distance by up to its length, but in d dimensions most of it is sideways
# to any one row. This many times 1/√d of it is allowed for; at half that, the inertia suffers.
_SWAY = 8


class Partition(NamedTuple):
    """The state of a fit, changed in place. It is a tuple because the kernels take it whole."""

    values: NDArray[Any]  # (n, d)
    nearest: NDArray[np.int32]  # (n, t) shortlists; the first is the row's own cluster
    distances: Reals  # (n, t) when last measured
    stamps: Reals  # (n, t) `travel` at that time
    means: Reals  # (k, d)
    counts: NDArray[np.int64]  # (k,)
    errors: Reals  # (k,) sums of squared distances from the means
    travel: Reals  # (k,) how much the distances to each mean may have changed, in all
    curvature: float  # a squared step under cosine, else 0


def divide(sample: Sample, n_rows: int, means: Reals, shortlist: int) -> Partition:
    """Give each of the first rows to the nearest mean, and move the means to their rows."""
    nearest, distances = sample.shortlist(n_rows, means, shortlist)
    values, count = sample.values[:n_rows], len(means)
    # Each piece returns a (k, d) array, so it takes many rows for each cluster.
    pieces = spans(n_rows, max(_PIECE_VALUES // values.shape[1] + 1, 16 * count))
    parts = each(lambda run: _deviations(values[run], nearest[run], means), pieces)
    counts, shifts, errors = (sum(column[1:], column[0]) for column in zip(*parts, strict=True))
    shifts /= np.maximum(counts, 1).astype(means.dtype)[:, None]
    partition = Partition(
        values,
        nearest,
        distances,
        np.zeros_like(distances),
        means + shifts,
        counts,
        np.maximum(errors - counts * np.einsum("ij,ij->i", shifts, shifts), 0),
        np.zeros(count, np.float32),
        sample.step**2 if sample.metric == "cosine" else 0.0,
    )
    _add_travel(partition, means)
    return partition


def settle(partition: Partition, tolerance: float) -> None:
    """Sweep the rows until a sweep gains less than this share of the inertia."""
    n_rows, dims = partition.values.shape
    wishes = np.empty(n_rows, np.int8)
    pieces = spans(n_rows, _PIECE_VALUES // (dims + 64) + 1)

    def wish(run: slice) -> None:
        _wish(partition, prices, run.start, run.stop, wishes)

    for _ in range(_MAX_SWEEPS):
        before, prices = partition.means.copy(), _prices(partition)
        each(wish, pieces)
        gain = _grant(partition, wishes)
        _add_travel(partition, before)
        if gain <= tolerance * partition.errors.sum():
            return


def total_error(partition: Partition) -> float:
    """The inertia, in squared steps."""
    return float(_total_error(partition))


@row_kernel
def _cost(count: int, error: float, curvature: float) -> float:
    """A cluster's inertia. On the sphere it is measured from the mean stretched to unit length."""
    return 2 * error / (1 + np.sqrt(max(1 - curvature * error / max(count, 1), 0.0)))


@row_kernel
def _change(p: Partition, cluster: int, square: float, rows: Any) -> tuple[float, float]:
    """A cluster's error and its change of inertia, if a row at this distance joins or leaves."""
    count, error = p.counts[cluster], p.errors[cluster]
    changed = max(error + rows * square * count / max(count + rows, 1), 0.0)
    if p.curvature == 0:
        return changed, rows * square * count / max(count + rows, 1)
    return changed, _cost(count + rows, changed, p.curvature) - _cost(count, error, p.curvature)


@kernel
def _total_error(p: Partition) -> float:
    total = 0.0
    for j in range(len(p.counts)):
        total += _cost(p.counts[j], p.errors[j], p.curvature)
    return total


@kernel
def _prices(p: Partition) -> Reals:
    """(k, 4): the cost of joining, then the gain of leaving, as lines in the squared distance."""
    prices = np.empty((len(p.counts), 4), np.float32)
    for j in range(len(p.counts)):
        typical = p.errors[j] / max(p.counts[j], 1)
        slope = 1 / np.sqrt(max(1 - p.curvature * typical, 1e-6))
        for side in range(2):
            rows = 1 - 2 * side
            prices[j, 2 * side] = rate = slope * p.counts[j] / max(p.counts[j] + rows, 1)
            exact = rows * _change(p, j, typical, rows)[1]
            prices[j, 2 * side + 1] = exact - rate * typical if p.curvature else 0.0
    return prices


@kernel
def _wish(p: Partition, prices: Reals, start: int, stop: int, wishes: NDArray[np.int8]) -> None:
    """Find where on its shortlist each row would go, were it the only one to move."""
    values, nearest, distances, stamps = p.values, p.nearest, p.distances, p.stamps
    means, travel = p.means, p.travel
    for i in range(start, stop):
        own = nearest[i, 0]
        wishes[i] = 0
        reach = distances[i, 0] + travel[own] - stamps[i, 0]
        best = prices[own, 2] * reach * reach + prices[own, 3]
        fresh = False
        for place in range(1, nearest.shape[1]):
            other = nearest[i, place]
            reach = max(distances[i, place] - travel[other] + stamps[i, place], np.float32(0))
            least = prices[other, 0] * reach * reach + prices[other, 1]
            if least >= best:
                continue
            if not fresh:
                square = np.float32(squared_distance(values[i], means[own]))
                distances[i, 0], stamps[i, 0] = np.sqrt(square), travel[own]
                best, fresh = prices[own, 2] * square + prices[own, 3], True
                if least >= best:
                    continue
            square = np.float32(squared_distance(values[i], means[other]))
            distances[i, place], stamps[i, place] = np.sqrt(square), travel[other]
            cost = prices[other, 0] * square + prices[other, 1]
            if cost < best:
                best, wishes[i] = cost, place


@kernel
def _grant(p: Partition, wishes: NDArray[np.int8]) -> float:
    """Make the moves that still pay, in order. Return the inertia saved."""
    nearest, means, counts = p.nearest, p.means, p.counts
    real = means.dtype.type
    saved = 0.0
    for i in range(len(wishes)):
        place = wishes[i]
        if place == 0 or counts[nearest[i, 0]] == 1:
            continue
        row, old, new = p.values[i], nearest[i, 0], nearest[i, place]
        left, joined = means[old], means[new]
        from_old, from_new = squared_distance(row, left), squared_distance(row, joined)
        old_error, old_change = _change(p, old, np.float64(from_old), np.int64(-1))
        new_error, new_change = _change(p, new, np.float64(from_new), np.int64(1))
        if old_change + new_change >= 0:
            continue
        saved -= old_change + new_change
        p.errors[old], p.errors[new] = old_error, new_error
        counts[old] -= 1
        counts[new] += 1
        push, pull = real(1 / counts[old]), real(1 / counts[new])
        for j in range(len(row)):
            left[j] -= (real(row[j]) - left[j]) * push
        for j in range(len(row)):
            joined[j] += (real(row[j]) - joined[j]) * pull
        nearest[i, 0], nearest[i, place] = new, old
        p.distances[i, 0], p.stamps[i, 0] = np.sqrt(from_new) * (1 - pull), p.travel[new]
        p.distances[i, place], p.stamps[i, place] = np.sqrt(from_old) * (1 + push), p.travel[old]
    return saved


@kernel
def _add_travel(p: Partition, before: Reals) -> None:
    sway = min(1.0, _SWAY / np.sqrt(before.shape[1]))
    for j in range(len(before)):
        p.travel[j] += sway * np.sqrt(squared_distance(before[j], p.means[j]))


@kernel
def _deviations(values: NDArray[Any], nearest: NDArray[np.int32], means: Reals) -> tuple[Any, ...]:
    """By cluster: the rows, and the sums of their differences from the mean and of the squares."""
    real = means.dtype.type
    counts, shifts, errors = (
        np.zeros(len(means), np.int64),
        np.zeros_like(means),
        np.zeros(len(means)),
    )
    for i in range(len(values)):
        cluster, square = nearest[i, 0], real(0)
        for j in range(values.shape[1]):
            difference = real(values[i, j]) - means[cluster, j]
            shifts[cluster, j] += difference
            square += difference * difference
        counts[cluster] += 1
        errors[cluster] += square
    return counts, shifts, errors
