"""k-means on a sample in memory: seeds, growing mini-batches, moves and restarts."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from unsupervised_core.numerics.centroids import Centroids
from unsupervised_core.numerics.moves import appraise, relocate
from unsupervised_core.numerics.partition import Partition, divide, settle, total_error
from unsupervised_core.numerics.sample import Sample, samples
from unsupervised_core.numerics.screen import Reals
from unsupervised_core.types import Metric

NOISE = 0.005
SEED_ROWS = 3
FIRST = 8
GROWTH = 3
MIN_ROWS = 1024
TOL = 3e-4
TOL_EARLY = 2e-3
OPT = 2.0
CLEAR = 0.01
SWEEPS = 30
SMALL = 2e9
TRIES = 6


@dataclass(frozen=True)
class Trained:
    """Centroids, and for each a row that it most likely wins."""

    centroids: Centroids
    witnesses: Reals  # (k, d)


class _TooCoarseError(Exception):
    """The sample's bits blur the clusters."""


def effort(n_rows: int, dims: int, n_clusters: int) -> int:
    """How many times over a fit of this size can be afforded; 0 for a large one."""
    return min(int(SMALL / (n_rows * (dims + 32) * (n_clusters + 32))), 8)


def train(rows: Reals, n_clusters: int, metric: Metric, seed: int, restarts: int | None) -> Trained:
    """Fit centroids to rows, and keep the best of several starts. Small data gets more of them."""
    order = np.random.default_rng([seed, 1]).permutation(len(rows))
    spare = effort(len(rows), rows.shape[1], n_clusters)
    for sample in samples(rows, order, metric):
        fits = (
            _fit(sample, n_clusters, np.random.default_rng([seed, 2, start]), spare > 0)
            for start in range(restarts or max(spare, 1))
        )
        try:
            best = min(fits, key=total_error)
            break
        except _TooCoarseError:
            del sample, fits
    witnesses = np.zeros(n_clusters, np.int64)
    inward = np.argsort(-best.distances[:, 0])
    witnesses[best.nearest[inward, 0]] = inward
    return Trained(Centroids(sample.restore(best.means), metric), rows[order[witnesses]])


def _fit(sample: Sample, n_clusters: int, rng: np.random.Generator, thorough: bool) -> Partition:
    if sample.values.dtype != np.float64 and not np.isfinite(sample.noise):
        raise _TooCoarseError
    means = _seed(sample, n_clusters, rng)
    total = len(sample.values)
    sizes = [total]
    while sizes[0] // GROWTH >= max(FIRST * n_clusters, MIN_ROWS):
        sizes.insert(0, sizes[0] // GROWTH)
    for size in sizes:
        for _ in range(20):
            partition = _step(sample, size, means, TOL if size == total else TOL_EARLY)
            if n_clusters == 1:
                break
            offers = appraise(partition)
            _, gain = relocate(partition.means, offers, n_clusters)
            means, _ = relocate(
                partition.means, replace(offers, gains=offers.gains * OPT), n_clusters
            )
            if gain <= CLEAR * total_error(partition):
                break
    if thorough and n_clusters > 1:
        partition = _step(sample, total, partition.means, TOL / 10)
        limit = max(n_clusters // 8, 3)
        while limit:
            offers = appraise(partition)
            means, _ = relocate(partition.means, replace(offers, gains=offers.gains * 100), limit)
            trial = _step(sample, total, means, TOL / 10)
            if total_error(trial) > total_error(partition) * (1 - 1e-4):
                limit //= 2
            partition = min(partition, trial, key=total_error)
    return partition


def _step(sample: Sample, size: int, means: Reals, tolerance: float) -> Partition:
    partition = divide(sample, size, means)
    settle(partition, tolerance, SWEEPS)
    if sample.values.dtype != np.float64 and sample.noise * size > NOISE * total_error(partition):
        raise _TooCoarseError
    return partition


def _seed(sample: Sample, n_clusters: int, rng: np.random.Generator) -> Reals:
    """k-means++ in rounds: each draws half as many seeds again, by squared distance."""
    size = min(len(sample.values), max(SEED_ROWS * n_clusters, MIN_ROWS))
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
