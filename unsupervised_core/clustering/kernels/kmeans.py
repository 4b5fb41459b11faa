"""k-means on a sample in memory: seeds, growing mini-batches, moves and restarts."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.clustering.kernels.centroids import Centroids, winners
from unsupervised_core.clustering.kernels.hartigan import Partition, divide, settle, total_error
from unsupervised_core.clustering.kernels.quantized_sample import Sample, samples
from unsupervised_core.clustering.kernels.relocation import Offers, appraise, relocate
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
# A move gains more than its price says, since the neighbours adapt to it afterwards.
_OPTIMISM = 1.5
# A batch is repeated while its moves save this share of the inertia.
_CLEAR_GAIN, _MAX_ROUNDS = 0.005, 20
# Rows this many times the mean squared distance from their centroid may be a missed group.
_STRAY = 8
_WITNESSES = 8  # rows of a cluster that are tried before it counts as possibly empty
# The multiplications, or their like in time, that restarts may spend: about half a second.
_BUDGET, _MAX_RESTARTS = 3.3e9, 8


@dataclass(frozen=True)
class Trained:
    """The outcome of a fit on a sample."""

    centroids: Centroids
    filled: bool  # each is proven to win a row


class _TooCoarseError(Exception):
    """The sample's bits blur the clusters."""


def affordable_starts(n_rows: int, dims: int, n_clusters: int) -> int:
    """How many starts cost little. Data with more than one is small, and gets more care."""
    work = n_rows * ((dims + 50) * (n_clusters + 100) + 30_000)
    return min(max(int(_BUDGET / work), 1), _MAX_RESTARTS)


def train(rows: Reals, n_clusters: int, metric: Metric, seed: int, restarts: int | None) -> Trained:
    """Fit centroids to at least as many rows, and keep the best of `restarts` starts."""
    order = np.random.default_rng([seed, 1]).permutation(len(rows))
    starts = affordable_starts(len(rows), rows.shape[1], n_clusters)
    for sample in samples(rows, order, metric):
        try:
            best = _best_start(sample, n_clusters, seed, restarts or starts, small=starts > 1)
            break
        except _TooCoarseError:
            del sample  # before the next is made
    centroids = Centroids(sample.restore(best.means), metric)
    return Trained(centroids, _is_filled(rows, order, best.nearest[:, 0], centroids))


class QuickKMeans:
    """Quick Euclidean fits of any size to the same shuffled rows, which are copied only once."""

    def __init__(self, rows: Reals, seed: int) -> None:
        self._samples = samples(rows, np.arange(len(rows)), "euclidean")
        self._sample, self._seed = next(self._samples), seed

    def labels(self, n_clusters: int) -> NDArray[np.int64]:
        """Each row's cluster after one start."""
        while True:
            try:
                best = _best_start(self._sample, n_clusters, self._seed, 1, small=False)
                return best.nearest[:, 0].astype(np.int64)
            except _TooCoarseError:
                self._sample = next(self._samples)


def _best_start(sample: Sample, n_clusters: int, seed: int, starts: int, small: bool) -> Partition:
    if not np.isfinite(sample.noise) and sample.values.dtype != np.float64:
        raise _TooCoarseError
    generators = (np.random.default_rng([seed, 2, start]) for start in range(starts))
    fits = (_grow(sample, _seed(sample, n_clusters, rng)) for rng in generators)
    if small and n_clusters > 1:
        fits = (_try_moves(sample, partition) for partition in fits)
    return min(fits, key=total_error)


def _seed(sample: Sample, n_clusters: int, rng: np.random.Generator) -> Reals:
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


def _grow(sample: Sample, means: Reals) -> Partition:
    """Fit ever longer beginnings of the shuffled sample, with moves in between."""
    total = len(sample.values)
    sizes = [total]
    while sizes[0] // _GROWTH >= max(_FIRST_ROWS * len(means), _MIN_ROWS):
        sizes.insert(0, sizes[0] // _GROWTH)
    gain = np.inf
    for size in sizes:
        calm = size == total and gain == 0
        for _ in range(_MAX_ROUNDS):
            partition = _step(sample, size, means, _EARLY_TOLERANCE if size < total else _TOLERANCE)
            means, gain = partition.means, 0
            if len(means) == 1 or (calm and not _has_strays(partition)):
                break
            offers = appraise(partition)
            gain = relocate(means, offers)[1]
            means = relocate(means, _hopeful(offers, _OPTIMISM))[0]
            if gain <= _CLEAR_GAIN * total_error(partition):
                gain = 0
                break
    return partition


def _try_moves(sample: Sample, partition: Partition) -> Partition:
    """Make the most promising moves whatever their price, and fewer once that stops paying."""
    size = len(sample.values)
    best = _step(sample, size, partition.means, _FINE_TOLERANCE)
    offers, limit = appraise(best), max(len(best.means) // 8, 3)
    while limit:
        means, _ = relocate(best.means, _hopeful(offers, 100), limit)
        trial = _step(sample, size, means, _FINE_TOLERANCE)
        if total_error(trial) < total_error(best) * (1 - _TOLERANCE):
            best, offers = trial, appraise(trial)
        else:
            limit //= 2
    return best


def _step(sample: Sample, size: int, means: Reals, tolerance: float) -> Partition:
    many = size > _MANY_ROWS * len(means)
    partition = divide(sample, size, means, _SHORTLIST // 2 if many else _SHORTLIST)
    settle(partition, tolerance)
    blurred = sample.noise * size > _MAX_NOISE * total_error(partition)
    if blurred and sample.values.dtype != np.float64:
        raise _TooCoarseError
    return partition


def _is_filled(
    rows: Reals, order: NDArray[np.int64], labels: NDArray[np.int32], centroids: Centroids
) -> bool:
    """Assign one row of each cluster exactly, then more rows of those that won none."""
    unproven = np.ones(len(centroids.vectors), bool)
    places = np.arange(len(labels))
    for _ in range(_WITNESSES):
        places = places[unproven[labels[places]]]
        picks = np.full(len(unproven), -1)
        picks[labels[places]] = np.arange(len(places))
        picks = picks[picks >= 0]
        unproven[winners(rows[order[places[picks]]], centroids)[0]] = False
        if not unproven.any():
            return True
        places = np.delete(places, picks)
    return False


def _hopeful(offers: Offers, factor: float) -> Offers:
    return replace(offers, gains=offers.gains * factor)


def _has_strays(partition: Partition) -> bool:
    squares = np.square(partition.distances[:, 0], dtype=np.float64)
    return bool(squares[squares > _STRAY * squares.mean()].sum() > _CLEAR_GAIN * squares.sum())


Drafts = QuickKMeans  # TEMPORARY
