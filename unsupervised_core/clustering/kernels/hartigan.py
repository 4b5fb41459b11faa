"""Hartigan's method for k-means (Hartigan and Wong, 1979), on a sample in memory.

A row moves to another cluster when that lowers the inertia once both means have followed it. This
escapes many of the local minima where Lloyd's algorithm stops. Each row considers only a shortlist
of clusters, and measures one again only if its mean has drifted far enough to matter. A sweep has
two parts: threads propose a move for each row, and one thread applies those that still pay.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.clustering.kernels.quantized_sample import QuantizedSample
from unsupervised_core.clustering.kernels.shortlist import squared_distance
from unsupervised_core.numerics.compiled import kernel, row_kernel
from unsupervised_core.numerics.threads import parallel_map, spans
from unsupervised_core.types import Reals

_PIECE_VALUES = 2**21  # enough work to be worth handing to a thread
_MAX_SWEEPS = 30
# A mean's move changes a distance by up to its length, but in d dimensions most of it is sideways
# to any one row. This many times 1/√d of it is allowed for; at half that, the inertia suffers.
_DRIFT_FACTOR = 8


class HartiganState(NamedTuple):
    """The state of a fit, changed in place. It is a tuple because the kernels take it whole."""

    values: NDArray[Any]  # (n, d)
    nearest: NDArray[np.int32]  # (n, t) shortlists; the first is the row's own cluster
    distances: Reals  # (n, t) when last measured
    drift_then: Reals  # (n, t) the means' `drift` at that time
    means: Reals  # (k, d)
    counts: NDArray[np.int64]  # (k,)
    errors: Reals  # (k,) sums of squared distances from the means
    drift: Reals  # (k,) how much the distances to each mean may have changed since the start
    curvature: float  # a squared step under cosine, else 0


def initial_state(
    sample: QuantizedSample, n_rows: int, means: Reals, shortlist: int
) -> HartiganState:
    """Give each of the first rows to the nearest mean, and move the means to their rows."""
    nearest, distances = sample.shortlist(n_rows, means, shortlist)
    values, count = sample.values[:n_rows], len(means)
    # Each piece returns a (k, d) array, so it takes many rows for each cluster.
    pieces = spans(n_rows, max(_PIECE_VALUES // values.shape[1] + 1, 16 * count))
    parts = parallel_map(lambda run: _deviations(values[run], nearest[run], means), pieces)
    counts, shifts, errors = (sum(column[1:], column[0]) for column in zip(*parts, strict=True))
    shifts /= np.maximum(counts, 1).astype(means.dtype)[:, None]
    state = HartiganState(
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
    _add_drift(state, means)
    return state


def run_sweeps(state: HartiganState, tolerance: float) -> None:
    """Sweep the rows until a sweep gains less than this share of the inertia."""
    n_rows, dims = state.values.shape
    proposals = np.empty(n_rows, np.int8)
    pieces = spans(n_rows, _PIECE_VALUES // (dims + 64) + 1)

    def propose(run: slice) -> None:
        _propose_moves(state, lines, run.start, run.stop, proposals)

    for _ in range(_MAX_SWEEPS):
        before, lines = state.means.copy(), _cost_lines(state)
        parallel_map(propose, pieces)
        gain = _apply_moves(state, proposals)
        _add_drift(state, before)
        if gain <= tolerance * state.errors.sum():
            return


def total_inertia(state: HartiganState) -> float:
    """The inertia, in squared steps."""
    return float(_total_inertia(state))


@row_kernel
def _cost(count: int, error: float, curvature: float) -> float:
    """A cluster's inertia. On the sphere it is measured from the mean stretched to unit length."""
    return 2 * error / (1 + np.sqrt(max(1 - curvature * error / max(count, 1), 0.0)))


@row_kernel
def _change(p: HartiganState, cluster: int, square: float, rows: Any) -> tuple[float, float]:
    """A cluster's error and its change of inertia, if a row at this distance joins or leaves."""
    count, error = p.counts[cluster], p.errors[cluster]
    changed = max(error + rows * square * count / max(count + rows, 1), 0.0)
    if p.curvature == 0:
        return changed, rows * square * count / max(count + rows, 1)
    return changed, _cost(count + rows, changed, p.curvature) - _cost(count, error, p.curvature)


@kernel
def _total_inertia(p: HartiganState) -> float:
    total = 0.0
    for j in range(len(p.counts)):
        total += _cost(p.counts[j], p.errors[j], p.curvature)
    return total


@kernel
def _cost_lines(p: HartiganState) -> Reals:
    """(k, 4): the cost of joining, then the gain of leaving, as lines in the squared distance."""
    lines = np.empty((len(p.counts), 4), np.float32)
    for j in range(len(p.counts)):
        typical = p.errors[j] / max(p.counts[j], 1)
        slope = 1 / np.sqrt(max(1 - p.curvature * typical, 1e-6))
        for side in range(2):
            rows = 1 - 2 * side
            lines[j, 2 * side] = rate = slope * p.counts[j] / max(p.counts[j] + rows, 1)
            exact = rows * _change(p, j, typical, rows)[1]
            lines[j, 2 * side + 1] = exact - rate * typical if p.curvature else 0.0
    return lines


@kernel
def _propose_moves(
    p: HartiganState, lines: Reals, start: int, stop: int, proposals: NDArray[np.int8]
) -> None:
    """Find where on its shortlist each row would go, were it the only one to move."""
    values, nearest, distances, drift_then = p.values, p.nearest, p.distances, p.drift_then
    means, drift = p.means, p.drift
    for i in range(start, stop):
        own = nearest[i, 0]
        proposals[i] = 0
        bound = distances[i, 0] + drift[own] - drift_then[i, 0]
        best = lines[own, 2] * bound * bound + lines[own, 3]
        fresh = False
        for slot in range(1, nearest.shape[1]):
            other = nearest[i, slot]
            bound = max(distances[i, slot] - drift[other] + drift_then[i, slot], np.float32(0))
            least = lines[other, 0] * bound * bound + lines[other, 1]
            if least >= best:
                continue
            if not fresh:
                square = np.float32(squared_distance(values[i], means[own]))
                distances[i, 0], drift_then[i, 0] = np.sqrt(square), drift[own]
                best, fresh = lines[own, 2] * square + lines[own, 3], True
                if least >= best:
                    continue
            square = np.float32(squared_distance(values[i], means[other]))
            distances[i, slot], drift_then[i, slot] = np.sqrt(square), drift[other]
            cost = lines[other, 0] * square + lines[other, 1]
            if cost < best:
                best, proposals[i] = cost, slot


@kernel
def _apply_moves(p: HartiganState, proposals: NDArray[np.int8]) -> float:
    """Make the moves that still pay, in order. Return the inertia saved."""
    nearest, means, counts = p.nearest, p.means, p.counts
    real = means.dtype.type
    saved = 0.0
    for i in range(len(proposals)):
        slot = proposals[i]
        if slot == 0 or counts[nearest[i, 0]] == 1:
            continue
        row, old, new = p.values[i], nearest[i, 0], nearest[i, slot]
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
        nearest[i, 0], nearest[i, slot] = new, old
        p.distances[i, 0], p.drift_then[i, 0] = np.sqrt(from_new) * (1 - pull), p.drift[new]
        p.distances[i, slot], p.drift_then[i, slot] = np.sqrt(from_old) * (1 + push), p.drift[old]
    return saved


@kernel
def _add_drift(p: HartiganState, before: Reals) -> None:
    factor = min(1.0, _DRIFT_FACTOR / np.sqrt(before.shape[1]))
    for j in range(len(before)):
        p.drift[j] += factor * np.sqrt(squared_distance(before[j], p.means[j]))


@kernel
def _deviations(values: NDArray[Any], nearest: NDArray[np.int32], means: Reals) -> tuple[Any, ...]:
    """By cluster: the rows, and the sums of their differences from the mean and of the squares."""
    real = means.dtype.type
    counts, errors = np.zeros(len(means), np.int64), np.zeros(len(means))
    shifts = np.zeros_like(means)
    for i in range(len(values)):
        cluster, square = nearest[i, 0], real(0)
        for j in range(values.shape[1]):
            difference = real(values[i, j]) - means[cluster, j]
            shifts[cluster, j] += difference
            square += difference * difference
        counts[cluster] += 1
        errors[cluster] += square
    return counts, shifts, errors
