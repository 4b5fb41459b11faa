"""k-means on a sample in memory, which takes the early steps of every fit.

1. The sample is shuffled, centred and rounded to 8 bits. If the rounding blurs the clusters, the
   fit starts again in float32, and then in float64.
2. The seeds come from k-means++ (Arthur and Vassilvitskii, 2007), drawn several at a time.
3. The fit runs on a mini-batch that grows fourfold at each step, by `hartigan`'s rule.
4. Between steps, `relocation` moves the centroids that are least missed to the clusters that gain
   most from a split. Small data also gets several starts, and moves that are tried on trust.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.clustering.kernels.centroids import Centroids, winners
from unsupervised_core.clustering.kernels.hartigan import (
    HartiganState,
    initial_state,
    run_sweeps,
    total_inertia,
)
from unsupervised_core.clustering.kernels.quantized_sample import QuantizedSample, quantized_samples
from unsupervised_core.clustering.kernels.relocation import MoveCosts, evaluate_moves, relocate
from unsupervised_core.types import Metric, Reals

# Rounding that adds more than this share to the inertia calls for more bits.
_MAX_NOISE = 0.005
# Rows for each cluster that seeds are drawn from, and that the first batch has at least.
_SEED_ROWS, _FIRST_ROWS, _MIN_ROWS = 3, 6, 1024
# Each batch holds the last, so all the earlier ones together cost a third of the final one.
_GROWTH = 4
# Means of many rows hardly move, so half the shortlist will do for them.
_SHORTLIST, _MANY_ROWS = 8, 256
# Sweeps end when one saves less than this share of the inertia.
_EARLY_TOLERANCE, _TOLERANCE, _FINE_TOLERANCE = 2e-3, 3e-4, 3e-5
# A move gains more than its estimate says, since the neighbours adapt to it afterwards.
_OPTIMISM = 1.5
# A batch is repeated while its moves save this share of the inertia.
_CLEAR_GAIN, _MAX_ROUNDS = 0.005, 20
# Rows this many times the mean squared distance from their centroid may be a missed group.
_FAR = 8
_FILL_CHECKS = 8  # rows of a cluster that are tried before it counts as possibly empty
# The multiplications, or their like in time, that restarts may spend: about half a second.
_BUDGET, _MAX_RESTARTS = 3.3e9, 8


class _TooCoarseError(Exception):
    """The sample has too few bits to tell the clusters apart."""


def affordable_starts(n_rows: int, dims: int, n_clusters: int) -> int:
    """How many starts cost little. Data with more than one is small, and gets more care."""
    work = n_rows * ((dims + 50) * (n_clusters + 100) + 30_000)
    return min(max(int(_BUDGET / work), 1), _MAX_RESTARTS)


def train(
    rows: Reals, n_clusters: int, metric: Metric, seed: int, restarts: int | None
) -> tuple[Centroids, bool]:
    """Fit centroids to at least as many rows, and keep the best of `restarts` starts.

    Also return whether each centroid is proven to win a row.
    """
    order = np.random.default_rng([seed, 1]).permutation(len(rows))
    starts = affordable_starts(len(rows), rows.shape[1], n_clusters)
    for sample in quantized_samples(rows, order, metric):
        try:
            best = _best_start(sample, n_clusters, seed, restarts or starts, small=starts > 1)
            break
        except _TooCoarseError:
            del sample  # before the next is made
    centroids = Centroids(sample.restore(best.means), metric)
    return centroids, _is_filled(rows, order, best.nearest[:, 0], centroids)


class QuickKMeans:
    """Quick Euclidean fits of any size to the same shuffled rows, which are copied only once."""

    def __init__(self, rows: Reals, seed: int) -> None:
        self._samples = quantized_samples(rows, np.arange(len(rows)), "euclidean")
        self._sample, self._seed = next(self._samples), seed

    def labels(self, n_clusters: int, starts: int = 1) -> NDArray[np.int64]:
        """Each row's cluster after the best of so many starts."""
        while True:
            try:
                best = _best_start(self._sample, n_clusters, self._seed, starts, small=False)
                return best.nearest[:, 0].astype(np.int64)
            except _TooCoarseError:
                self._sample = next(self._samples)


def _best_start(
    sample: QuantizedSample, n_clusters: int, seed: int, starts: int, small: bool
) -> HartiganState:
    if not np.isfinite(sample.noise) and sample.values.dtype != np.float64:
        raise _TooCoarseError
    generators = (np.random.default_rng([seed, 2, start]) for start in range(starts))
    fits = (_grow(sample, _seed(sample, n_clusters, rng)) for rng in generators)
    if small and n_clusters > 1:
        fits = (_try_moves(sample, state) for state in fits)
    return min(fits, key=total_inertia)


def _seed(sample: QuantizedSample, n_clusters: int, rng: np.random.Generator) -> Reals:
    """k-means++ in rounds: each draws half as many seeds again, by squared distance."""
    size = min(len(sample.values), max(_SEED_ROWS * n_clusters, _MIN_ROWS))
    chosen = latest = rng.integers(size, size=1)
    squares = np.full(size, np.inf)
    while len(chosen) < n_clusters:
        _, distances = sample.shortlist(size, sample.values[latest].astype(sample.real), 1)
        squares = np.minimum(squares, np.square(distances[:, 0], dtype=np.float64))
        squares[chosen] = -1
        wanted = min(len(chosen) // 2 + 1, n_clusters - len(chosen))
        latest = np.argsort(-squares / rng.exponential(size=size), kind="stable")[:wanted]
        chosen = np.concatenate([chosen, latest])
    return sample.values[chosen].astype(sample.real)


def _grow(sample: QuantizedSample, means: Reals) -> HartiganState:
    """Fit ever longer prefixes of the shuffled sample, with moves in between."""
    total = len(sample.values)
    sizes = [total]
    while sizes[0] // _GROWTH >= max(_FIRST_ROWS * len(means), _MIN_ROWS):
        sizes.insert(0, sizes[0] // _GROWTH)
    gain = np.inf
    for size in sizes:
        is_stable = size == total and gain == 0
        for _ in range(_MAX_ROUNDS):
            state = _step(sample, size, means, _EARLY_TOLERANCE if size < total else _TOLERANCE)
            means, gain = state.means, 0
            if len(means) == 1 or (is_stable and not _has_far_rows(state)):
                break
            moves = evaluate_moves(state)
            gain = relocate(means, moves)[1]
            means = relocate(means, _with_gains_times(moves, _OPTIMISM))[0]
            if gain <= _CLEAR_GAIN * total_inertia(state):
                gain = 0
                break
    return state


def _try_moves(sample: QuantizedSample, state: HartiganState) -> HartiganState:
    """Try the most promising moves whatever their cost, and fewer once that stops paying."""
    size = len(sample.values)
    best = _step(sample, size, state.means, _FINE_TOLERANCE)
    moves, limit = evaluate_moves(best), max(len(best.means) // 8, 3)
    while limit:
        means, _ = relocate(best.means, _with_gains_times(moves, 100), limit)
        trial = _step(sample, size, means, _FINE_TOLERANCE)
        if total_inertia(trial) < total_inertia(best) * (1 - _TOLERANCE):
            best, moves = trial, evaluate_moves(trial)
        else:
            limit //= 2
    return best


def _step(sample: QuantizedSample, size: int, means: Reals, tolerance: float) -> HartiganState:
    many = size > _MANY_ROWS * len(means)
    state = initial_state(sample, size, means, _SHORTLIST // 2 if many else _SHORTLIST)
    run_sweeps(state, tolerance)
    blurred = sample.noise * size > _MAX_NOISE * total_inertia(state)
    if blurred and sample.values.dtype != np.float64:
        raise _TooCoarseError
    return state


def _is_filled(
    rows: Reals, order: NDArray[np.int64], labels: NDArray[np.int32], centroids: Centroids
) -> bool:
    """Assign one row of each cluster exactly, then more rows of those that won none."""
    unproven = np.ones(len(centroids.vectors), bool)
    positions = np.arange(len(labels))
    for _ in range(_FILL_CHECKS):
        positions = positions[unproven[labels[positions]]]
        picks = np.full(len(unproven), -1)
        picks[labels[positions]] = np.arange(len(positions))
        picks = picks[picks >= 0]
        unproven[winners(rows[order[positions[picks]]], centroids)[0]] = False
        if not unproven.any():
            return True
        positions = np.delete(positions, picks)
    return False


def _with_gains_times(moves: MoveCosts, factor: float) -> MoveCosts:
    return replace(moves, gains=moves.gains * factor)


def _has_far_rows(state: HartiganState) -> bool:
    squares = np.square(state.distances[:, 0], dtype=np.float64)
    return bool(squares[squares > _FAR * squares.mean()].sum() > _CLEAR_GAIN * squares.sum())
