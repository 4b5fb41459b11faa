"""Continue from the last run's centroids, so that most items keep their cluster.

1. A weighted sample of the rows goes to one worker, which decides the splits and merges.
2. Passes over all rows let the centroids follow their means, within the budget of changed ids.
3. If the sample holds every row, the result is checked against a fresh fit. Where that has clearly
   less inertia, the moves go on without a budget, and if that is not enough the fresh fit is taken.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from unsupervised_core.clustering.kernels.centroids import Centroids, in_metric
from unsupervised_core.clustering.kernels.competitive import even_out
from unsupervised_core.clustering.kernels.incremental import steps
from unsupervised_core.clustering.kernels.incremental.split_merge import (
    MoveRules,
    has_separated_clusters,
    split_and_merge,
)
from unsupervised_core.clustering.kernels.incremental.steps import PassResult, RowCounts
from unsupervised_core.clustering.kernels.incremental.weighted_sample import (
    SampleClusters,
    WeightedSample,
    without,
)
from unsupervised_core.clustering.kernels.lloyd import ClusterStats, StopRule, refine
from unsupervised_core.clustering.kernels.repeated_rows import distinct_rows
from unsupervised_core.clustering.tasks.fit import ArrayRows, Method, default_stop, fit
from unsupervised_core.engine.arrays import thread_count
from unsupervised_core.engine.tasks import call, share, tree_reduce
from unsupervised_core.numerics.threads import threads
from unsupervised_core.sizes import SIZES
from unsupervised_core.types import Integers, Progress, Reals, no_progress

# The sample may be twice as large, since small clusters and new rows get more than their share.
_ROWS_PER_CLUSTER, _MAX_SAMPLE_BYTES = 64, 2**26
_MOVES_SHARE = 0.85  # of the budget of ids; the rest lets the centroids follow their means


class RowChunk(Protocol):
    """Some of this run's rows, which a worker can load."""

    def rows(self) -> Reals:
        """(n, d)"""

    def clusters(self) -> Integers:
        """(n,) the cluster id that each row had in the last run, or NEW."""


@dataclass(frozen=True)
class PreviousClusters:
    """The last run's clusters."""

    centroids: Centroids
    ids: Integers  # (k,) the cluster id of each centroid
    novelty_limit: float  # A new row beyond this distance from its centroid is novel.

    def labels(self, chunk: RowChunk) -> Integers:
        """The centroid that each row had, or NEW."""
        clusters, order = chunk.clusters(), np.argsort(self.ids)
        return np.where(clusters >= 0, order[np.searchsorted(self.ids[order], clusters)], clusters)

    def mark_novel(self, rows: Reals, labels: Integers) -> Reals:
        return steps.mark_novel(rows, labels, self.centroids, self.novelty_limit)

    @property
    def method(self) -> Method:
        return "kmeans" if self.centroids.bias is None else "competitive"


def continue_fit(
    chunks: Sequence[RowChunk],
    last: PreviousClusters,
    *,
    is_k_free: bool,
    seed: int,
    progress: Progress = no_progress,
) -> Centroids:
    """Fit centroids that keep as many rows as they can in the cluster that they had."""
    k, dims = last.centroids.vectors.shape
    rows = _ChunkRows(chunks, last, progress)
    counts = rows.reduce(_count_rows, _add_counts, last)
    n_rows = int(counts.old.sum()) + counts.new
    wanted = max(_ROWS_PER_CLUSTER * k, SIZES.min_warm_start_rows)
    size = max(min(wanted, _MAX_SAMPLE_BYTES // 4 // dims), 1)
    stop = default_stop(n_rows, dims, k, last.method)
    rules = MoveRules(is_k_free, counts.budget(even=False), seed)

    progress("Looking for changes", 0, n_rows)
    shared = share(last), share(counts), share(rules)
    samples = [call(_sample_chunk, *shared, size, *it) for it in enumerate(chunks)]
    is_whole = n_rows <= size
    step = call(_fit_whole, *shared, stop, *samples) if is_whole else call(_move, *shared, *samples)
    centroids = step.compute()
    progress("Looking for changes", n_rows, n_rows)
    return centroids if is_whole else _finish(rows, centroids, rules, stop)


def _move(
    last: PreviousClusters, counts: RowCounts, rules: MoveRules, *parts: WeightedSample
) -> Centroids:
    sample, centroids = steps.join_samples(*parts), last.centroids
    # A cluster that the sample missed is not empty, so its centroid stands for its rows.
    sampled = np.bincount(sample.previous[sample.previous >= 0], minlength=len(counts.old))
    if len(missed := np.flatnonzero((sampled == 0) & (counts.old > 0))):
        stand_ins = WeightedSample(centroids.vectors[missed], 1.0 * counts.old[missed], missed)
        sample = steps.join_samples(sample, stand_ins)
    budget = _MOVES_SHARE * counts.budget(even=last.method == "competitive")
    with threads(thread_count()):
        return split_and_merge(sample, centroids, replace(rules, budget=budget))


def _fit_whole(
    last: PreviousClusters,
    counts: RowCounts,
    rules: MoveRules,
    stop: StopRule,
    *parts: WeightedSample,
) -> Centroids:
    """All three steps in one task, for a sample that holds every row."""
    sample, metric = steps.join_samples(*parts), last.centroids.metric
    rows = _SampleRows(sample.rows, metric, previous=sample.previous)
    centroids = _move(last, counts, rules, sample)
    with threads(thread_count()):
        centroids = _finish(rows, centroids, rules, stop)
        if rules.is_k_free and has_separated_clusters(SampleClusters.of(sample, centroids)):
            return centroids  # A fresh fit of this size might gain by giving up a small one.
        k = len(centroids.vectors)
        fresh = fit(sample.rows, k, method=last.method, metric=metric, seed=rules.seed, restarts=1)
        ceiling = (1 + counts.lag) * rows.cluster_stats(fresh).errors.sum()
        if rows.cluster_stats(centroids).errors.sum() <= ceiling:
            return centroids
        centroids = split_and_merge(sample, centroids, MoveRules(False, 1, rules.seed))
        centroids = _finish(rows, centroids, replace(rules, budget=1), stop)
        return centroids if rows.cluster_stats(centroids).errors.sum() <= ceiling else fresh


def _finish(
    rows: steps.TrackedRowSet, centroids: Centroids, rules: MoveRules, stop: StopRule
) -> Centroids:
    centroids, stats = steps.follow_means(rows, centroids, rules.budget, stop)
    if centroids.bias is not None:
        return even_out(rows, centroids, stats, stop)
    if stats.counts.all():
        return centroids
    if rules.is_k_free:
        return without(centroids, np.flatnonzero(stats.counts == 0).tolist())
    return refine(rows, centroids, stop, is_warm_start=True)


@dataclass
class _SampleRows(ArrayRows):
    """All the rows, in this task's memory."""

    previous: Integers = field(kw_only=True)

    def run_pass(self, centroids: Centroids) -> PassResult:
        return steps.run_pass(self.X, self.previous, centroids)


@dataclass
class _ChunkRows:
    """All the rows, in chunks that the workers load for each pass."""

    chunks: Sequence[RowChunk]
    last: PreviousClusters
    progress: Progress
    passes: int = 0

    def reduce(self, step: Callable[..., Any], merge: Callable[..., Any], *arguments: Any) -> Any:
        shared = [share(it) for it in arguments]
        return tree_reduce(merge, [call(step, chunk, *shared) for chunk in self.chunks]).compute()

    def run_pass(self, centroids: Centroids) -> PassResult:
        result = self.reduce(_pass_chunk, steps.merge_passes, self.last, centroids)
        self.passes += 1
        self.progress("Clustering", self.passes, None, "passes")
        return result

    def cluster_stats(self, centroids: Centroids) -> ClusterStats:
        return self.run_pass(centroids).stats

    def count_distinct(self, limit: int) -> int:
        metric = self.last.centroids.metric
        found = self.reduce(
            lambda chunk: distinct_rows(in_metric(chunk.rows(), metric), limit),
            lambda *parts: distinct_rows(np.concatenate(parts), limit),
        )
        return len(found)


def _count_rows(chunk: RowChunk, last: PreviousClusters) -> RowCounts:
    labels = last.labels(chunk)
    old = np.bincount(labels[labels >= 0], minlength=len(last.ids))
    return RowCounts(old, int((labels < 0).sum()))


def _add_counts(*parts: RowCounts) -> RowCounts:
    return RowCounts(np.sum([it.old for it in parts], axis=0), sum(it.new for it in parts))


def _sample_chunk(
    last: PreviousClusters,
    counts: RowCounts,
    rules: MoveRules,
    size: int,
    number: int,
    chunk: RowChunk,
) -> WeightedSample:
    rows, labels = chunk.rows(), last.labels(chunk)
    distances = last.mark_novel(rows, labels)
    random = np.random.default_rng([rules.seed, 6, number])
    return steps.sample_chunk(rows, labels, distances, last.centroids, counts, size, random)


def _pass_chunk(chunk: RowChunk, last: PreviousClusters, centroids: Centroids) -> PassResult:
    rows, labels = chunk.rows(), last.labels(chunk)
    last.mark_novel(rows, labels)
    return steps.run_pass(rows, labels, centroids)
