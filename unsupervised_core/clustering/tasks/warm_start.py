"""Continue from last night's centroids: decide moves on a bounded poll, then pass over all rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from unsupervised_core.clustering.kernels.centroids import Centroids, in_metric
from unsupervised_core.clustering.kernels.competitive import even_out
from unsupervised_core.clustering.kernels.incremental import steps as night
from unsupervised_core.clustering.kernels.incremental.split_merge import Rules, has_islands, reform
from unsupervised_core.clustering.kernels.incremental.steps import Census, Review, Reviewed
from unsupervised_core.clustering.kernels.incremental.weighted_sample import Poll, Sharing, without
from unsupervised_core.clustering.kernels.lloyd import Stop, refine
from unsupervised_core.clustering.kernels.statistics import Tally, distinct
from unsupervised_core.clustering.tasks.fit import ChunkedRows, Method, default_stop, fit
from unsupervised_core.engine.arrays import thread_count
from unsupervised_core.engine.tasks import call, merged, share
from unsupervised_core.numerics.threads import threads
from unsupervised_core.types import Integers, Progress, Reals, no_progress

# A poll has up to twice this many rows, since small clusters and new rows get more than their part.
_ROWS_PER_CLUSTER, _MIN_POLL_ROWS, _MAX_POLL_BYTES = 64, 2**14, 2**26
_MOVES_SHARE = 0.85  # of the budget of ids; the rest lets the centroids follow their means


class Chunk(Protocol):
    """Some of tonight's rows, which a worker can load."""

    def rows(self) -> Reals:
        """(n, d)"""

    def clusters(self) -> Integers:
        """(n,) the id that each row had last night, or NEW."""


@dataclass(frozen=True)
class Night:
    last: Centroids  # with a bias for competitive learning
    ids: Integers  # (k,)
    limit: float  # a new row beyond this distance from them is a stranger
    free: bool  # whether the number of clusters may change
    seed: int

    @property
    def method(self) -> Method:
        return "kmeans" if self.last.bias is None else "competitive"

    def homes(self, chunk: Chunk) -> Integers:
        """The centroid that each row had last night, or NEW."""
        clusters, order = chunk.clusters(), np.argsort(self.ids)
        return np.where(clusters >= 0, order[np.searchsorted(self.ids[order], clusters)], clusters)


def continue_fit(
    chunks: Sequence[Chunk], plan: Night, progress: Progress = no_progress
) -> Centroids:
    """Fit centroids that keep as many rows as they can with last night's companions."""
    count, dims = plan.last.vectors.shape
    rows = _ChunkRows(chunks, plan, progress)
    census = rows.reduce(_count, _add_counts, plan)
    n_rows = int(census.old.sum()) + census.new
    size = max(min(max(_ROWS_PER_CLUSTER * count, _MIN_POLL_ROWS), _MAX_POLL_BYTES // 4 // dims), 1)
    stop = default_stop(n_rows, dims, count, plan.method)

    progress("Looking for changes", 0, n_rows)
    shared = share(plan), share(census)
    polls = [call(_poll, chunk, *shared, size, number) for number, chunk in enumerate(chunks)]
    whole = n_rows <= size
    decide = call(_fit_whole, *shared, stop, *polls) if whole else call(_decide, *shared, *polls)
    centroids = decide.compute()
    progress("Looking for changes", n_rows, n_rows)
    return centroids if whole else _finish(rows, centroids, plan, census.budget(even=False), stop)


def _decide(plan: Night, census: Census, *polls: Poll) -> Centroids:
    poll, last = night.merge_polls(*polls), plan.last
    # A cluster that the poll missed is not empty, so its centroid speaks for it.
    polled = np.bincount(poll.homes[poll.homes >= 0], minlength=len(census.old))
    if len(missed := np.flatnonzero((polled == 0) & (census.old > 0))):
        poll = night.merge_polls(poll, Poll(last.vectors[missed], 1.0 * census.old[missed], missed))
    budget = _MOVES_SHARE * census.budget(even=last.bias is not None)
    with threads(thread_count()):
        return reform(poll, last, Rules(plan.free, budget, plan.seed))


def _fit_whole(plan: Night, census: Census, stop: Stop, *polls: Poll) -> Centroids:
    """With every row at hand, also check against a fresh fit, and catch up if that is far ahead."""
    poll, metric = night.merge_polls(*polls), plan.last.metric
    rows, centroids = _PollRows(poll.rows, metric, homes=poll.homes), _decide(plan, census, poll)
    with threads(thread_count()):
        centroids = _finish(rows, centroids, plan, census.budget(even=False), stop)
        if plan.free and has_islands(Sharing.of(poll, centroids)):
            return centroids  # A fresh fit of this size might gain by giving up a small one.
        count = len(centroids.vectors)
        fresh = fit(poll.rows, count, method=plan.method, metric=metric, seed=plan.seed, restarts=1)
        ceiling = (1 + census.lag) * rows.tally(fresh).errors.sum()
        if rows.tally(centroids).errors.sum() <= ceiling:
            return centroids
        centroids = reform(poll, centroids, Rules(False, 1, plan.seed))
        centroids = _finish(rows, centroids, plan, 1, stop)
        return centroids if rows.tally(centroids).errors.sum() <= ceiling else fresh


def _finish(
    rows: Reviewed, centroids: Centroids, plan: Night, budget: float, stop: Stop
) -> Centroids:
    centroids, total = night.follow(rows, centroids, budget, stop)
    if centroids.bias is not None:
        return even_out(rows, centroids, total, stop)
    if total.counts.all():
        return centroids
    if plan.free:
        return without(centroids, np.flatnonzero(total.counts == 0).tolist())
    return refine(rows, centroids, stop, keep_places=True)


@dataclass
class _PollRows(ChunkedRows):
    homes: Integers = field(kw_only=True)

    def review(self, centroids: Centroids) -> Review:
        return night.review(self.X, self.homes, centroids)


@dataclass
class _ChunkRows:
    chunks: Sequence[Chunk]
    plan: Night
    progress: Progress
    passes: int = 0

    def reduce(self, step: Callable[..., Any], merge: Callable[..., Any], *arguments: Any) -> Any:
        shared = [share(it) for it in arguments]
        return merged(merge, [call(step, chunk, *shared) for chunk in self.chunks]).compute()

    def review(self, centroids: Centroids) -> Review:
        seen = self.reduce(_review, night.merge_reviews, self.plan, centroids)
        self.passes += 1
        self.progress("Clustering", self.passes, None, "passes")
        return seen

    def tally(self, centroids: Centroids) -> Tally:
        return self.review(centroids).total

    def count_distinct(self, limit: int) -> int:
        metric = self.plan.last.metric
        return len(
            self.reduce(
                lambda chunk: distinct(in_metric(chunk.rows(), metric), limit),
                lambda *parts: distinct(np.concatenate(parts), limit),
            )
        )


def _count(chunk: Chunk, plan: Night) -> Census:
    homes = plan.homes(chunk)
    return Census(np.bincount(homes[homes >= 0], minlength=len(plan.ids)), int((homes < 0).sum()))


def _add_counts(*parts: Census) -> Census:
    return Census(np.sum([it.old for it in parts], axis=0), sum(it.new for it in parts))


def _poll(chunk: Chunk, plan: Night, census: Census, size: int, number: int) -> Poll:
    rows, homes = chunk.rows(), plan.homes(chunk)
    distances = night.mark_strangers(rows, homes, plan.last, plan.limit)
    random = np.random.default_rng([plan.seed, 6, number])
    return night.poll_chunk(rows, homes, distances, plan.last, census, size, random)


def _review(chunk: Chunk, plan: Night, centroids: Centroids) -> Review:
    rows, homes = chunk.rows(), plan.homes(chunk)
    night.mark_strangers(rows, homes, plan.last, plan.limit)
    return night.review(rows, homes, centroids)
