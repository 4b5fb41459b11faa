"""Refresh the last run's centroids, so that most items keep their cluster.

1. A uniform sample of the rows goes to one worker, which fits it afresh. `kernels.swaps` takes from
   that fit what the old centroids lack. If k is automatic, it is first chosen again.
2. One pass over all rows finds the clusters' means, and the centroids move towards them.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import NamedTuple

import numpy as np

from unsupervised_core.clustering.kernels import swaps
from unsupervised_core.clustering.kernels.centroids import Centroids, in_metric
from unsupervised_core.clustering.kernels.choose_k import ChoiceOfK
from unsupervised_core.clustering.kernels.competitive import even_out
from unsupervised_core.clustering.kernels.id_matching import NEW, NOVEL
from unsupervised_core.clustering.kernels.lloyd import (
    ClusterStats,
    StopRule,
    cluster_stats,
    merge_stats,
    refine,
)
from unsupervised_core.clustering.kernels.pinned import nearest
from unsupervised_core.clustering.kernels.swaps import Sample, Solution
from unsupervised_core.clustering.model import ClusterModel
from unsupervised_core.clustering.tasks.fit import (
    Method,
    choose_count,
    default_stop,
    fit,
    sample_rows,
)
from unsupervised_core.clustering.tasks.rows import RowChunk, StoredRows
from unsupervised_core.engine.arrays import thread_count
from unsupervised_core.engine.devices.routing import device_call
from unsupervised_core.engine.tasks import Executor, call, share
from unsupervised_core.errors import InputError
from unsupervised_core.numerics.threads import threads
from unsupervised_core.sizes import SIZES
from unsupervised_core.types import Integers, Progress, Reals, no_progress

_ROWS_PER_CLUSTER = 128  # of the sample
_MIN_NEW_ROWS = 4096  # of a chunk, among which novel ones are sought
# The share of the old rows that may get another id. Even sizes need more room.
_BUDGET = {"kmeans": 0.018, "competitive": 0.045}
# With few clusters no swap would fit that, so swaps may always change so many mean clusters' ids.
_SWAP_CLUSTERS = 1.3
# A number of clusters that reaches this share of the chosen one's score is as good.
_NEAR_BEST = 0.95
_MAX_GROWTH = 1.5  # of that number in one run
# The share by which the inertia may exceed a fresh fit's. It grows up to fourfold in a run of which
# more than the second share is new, so that the ids that must change are spread over several runs.
_LAG, _LARGE_NIGHT = 0.01, 0.05
# A centroid fits its sampled rows better than the others, by the inertia of about so many rows.
_OVERFIT = 2


@dataclass(frozen=True)
class PreviousClusters(ClusterModel):
    """The last run's clusters."""

    def without(self, ids: Collection[int]) -> PreviousClusters:
        """The other clusters, of which none may be pinned."""
        kept = ~np.isin(self.ids, list(ids))
        return PreviousClusters(self.centroids.take(kept), self.ids[kept], self.novelty_limit)

    def mark_novel(self, rows: Reals, old_ids: Integers) -> Reals:
        """Change NEW to NOVEL where a row is, and return the distances of all new rows."""
        new = np.flatnonzero(old_ids == NEW)
        distances = nearest(rows[new], old_ids[new], self.centroids, self.pinned).distances
        old_ids[new[distances > self.novelty_limit]] = NOVEL
        return distances

    @property
    def method(self) -> Method:
        return "kmeans" if self.centroids.bias is None else "competitive"


class _SampledChunk(NamedTuple):
    sample: Sample
    live: Integers  # the ids of all the chunk's clusters
    novel: Reals  # Its novel rows count apart, since a rare topic may miss the sample.


@dataclass(frozen=True)
class _Refresh:
    """The steps that run on the workers."""

    last: PreviousClusters
    n_rows: int
    is_k_free: bool
    budget: float
    seed: int
    stop: StopRule
    limit: int | None  # of an automatic k

    def swap(self, *parts: list[_SampledChunk]) -> Solution:
        # A sample may have fewer distinct rows than clusters. The pass over all rows then decides.
        with threads(thread_count()), suppress(InputError):
            now, fresh = Solution.of(self._joined(parts), self.last.centroids), None
            budget = max(self.budget, _SWAP_CLUSTERS / now.count)
            if self.is_k_free:
                now, fresh = self._resized(now, budget)
            else:
                now = swaps.serve_novel_rows(now, budget, self.stop, self.seed)
            fresh = fresh or self._fresh(now, now.count)
            now = swaps.catch_up(now, fresh, budget, self._lag(now), self.stop)
            if self.is_k_free:
                novel = np.concatenate([it.novel for part in parts for it in part])
                now = swaps.add_new_topics(now, novel, self.n_rows / len(now.labels), self.seed)
        return now

    def follow_means(self, now: Solution, stats: ClusterStats) -> tuple[Centroids, Integers]:
        """Also return the clusters' sizes before the step, which empties none."""
        return swaps.follow_means(now, stats, self.budget, self.stop), stats.counts

    def _resized(self, now: Solution, budget: float) -> tuple[Solution, Solution | None]:
        """Move towards the automatic k. Also return its fit, if that is a fit to catch up with."""
        metric = now.centroids.metric
        now = Solution.of(now.sample, now.centroids.take(now.sizes > 0))
        choice = choose_count(
            now.sample.rows, metric, self.seed, limit=self.limit, population=self.n_rows
        )
        count, is_near_best = choice.count, _is_near_best(choice, now.count)
        if choice.means is None:
            # A much finer fit offers only fragments, and a k that is as good needs no more.
            count = min(count, now.count if is_near_best else ceil(_MAX_GROWTH * now.count))
        chosen = self._fresh(now, count, choice.means)
        now = swaps.resize(now, chosen, budget, only_clear=True)
        if not _is_near_best(choice, now.count):
            now = swaps.resize(now, chosen, self.budget - now.churn, only_clear=False)
        # Another fit might rather halve a large group than keep a small one apart.
        return now, chosen if choice.means is not None or chosen.count == now.count else None

    def _lag(self, now: Solution) -> float:
        size, new = len(now.labels), np.mean(now.sample.old_ids < 0)
        overfit = _OVERFIT * now.count / size if size < self.n_rows else 0
        return _LAG * float(np.clip(new / _LARGE_NIGHT, 1, 2) ** 2) + overfit

    def _joined(self, parts: tuple[list[_SampledChunk], ...]) -> Sample:
        samples, live, _ = zip(*(it for part in parts for it in part), strict=True)
        old_ids = np.concatenate([it.old_ids for it in samples])
        # A cluster that the sample missed is not empty, so its centroid stands in for its rows.
        missed = np.isin(self.last.ids, np.setdiff1d(np.concatenate(live), old_ids))
        rows = np.concatenate([*(it.rows for it in samples), self.last.centroids.vectors[missed]])
        return Sample(rows, np.append(old_ids, self.last.ids[missed]))

    def _fresh(self, now: Solution, count: int, means: Reals | None = None) -> Solution:
        rows, metric, method = now.sample.rows, now.centroids.metric, self.last.method
        start = None if means is None or method != "kmeans" else Centroids(means, metric)
        found = fit(rows, count, method=method, metric=metric, seed=self.seed, start=start)
        return Solution.of(now.sample, found)


def refresh(
    rows: StoredRows,
    last: PreviousClusters,
    *,
    is_k_free: bool,
    seed: int,
    limit: int | None = None,
    progress: Progress = no_progress,
) -> Centroids:
    """Fit centroids that keep as many rows as they can in the cluster that they had."""
    (n_rows, dims), k = rows.shape, len(last.ids)
    wanted = max(_ROWS_PER_CLUSTER * k, SIZES.min_warm_start_rows)
    size = min(wanted, sample_rows(n_rows, 4 * dims, k))
    stop = default_stop(n_rows, dims, k, last.method)
    steps = share(_Refresh(last, n_rows, is_k_free, _BUDGET[last.method], seed, stop, limit))

    parts = rows.sampled(size, seed, share(partial(_sample_chunk, last, is_k_free)))
    swapped = device_call(_Refresh.swap, steps, *parts)
    stats = rows.reduction(call(_stats_step, swapped), merge_stats)
    followed = call(_Refresh.follow_means, steps, swapped, stats)
    [(centroids, sizes)] = Executor(progress).compute([followed], "Looking for changes", [n_rows])

    if is_k_free:
        centroids = centroids.take(sizes > 0)
    if last.method == "competitive":
        return even_out(rows, centroids, stop)
    if is_k_free or sizes.all():
        return centroids
    return refine(rows, centroids, stop, is_warm_start=True)


def _is_near_best(choice: ChoiceOfK, count: int) -> bool:
    """Whether this count is as good as the choice, which varies by chance."""
    if choice.means is not None or not choice.has_structure or choice.count not in choice.trials:
        return True
    counts = sorted(choice.trials)
    score = np.interp(count, counts, [choice.trials[it][0] for it in counts])
    best = choice.trials[choice.count][0]
    return bool(score >= best - (1 - _NEAR_BEST) * abs(best))


def _sample_chunk(
    last: PreviousClusters, with_novel: bool, chunk: RowChunk, positions: Integers
) -> _SampledChunk:
    rows, old_ids, metric = chunk.rows(), chunk.old_ids(), last.centroids.metric
    live = np.unique(old_ids)
    sample = Sample(in_metric(rows[positions], metric), old_ids[positions])
    last.mark_novel(rows[positions], sample.old_ids)
    # At most as many new rows are looked at as the chunk gives to the sample, or a few.
    new = np.flatnonzero((old_ids == NEW) & with_novel)
    new = new[:: len(new) // max(len(positions), _MIN_NEW_ROWS) + 1]
    distances = last.mark_novel(rows[new], old_ids[new])
    return _SampledChunk(sample, live, in_metric(rows[new[distances > last.novelty_limit]], metric))


def _stats_step(swapped: Solution) -> Callable[[Reals], ClusterStats]:
    return partial(cluster_stats, centroids=swapped.centroids)
