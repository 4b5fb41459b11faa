"""Find this run's centroids: from scratch, or by continuing from the last run's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask
import numpy as np
from numpy.typing import NDArray

from unsupervised_core.clustering.kernels.centroids import Centroids
from unsupervised_core.clustering.kernels.choose_k import Choice
from unsupervised_core.clustering.kernels.repeated_rows import thinned
from unsupervised_core.clustering.tasks import fit as clustering
from unsupervised_core.clustering.tasks.assignment import Past, content_hashes, last_clusters
from unsupervised_core.clustering.tasks.warm_start import Night, continue_fit
from unsupervised_core.context import Context, Draft
from unsupervised_core.engine.arrays import Array
from unsupervised_core.engine.tasks import call
from unsupervised_core.features.arrays import lazy_array
from unsupervised_core.store.arrays import read_arrays
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Segment
from unsupervised_core.store.vectors import read_vectors
from unsupervised_core.types import Floats, Integers, StoredFile

# `auto` chooses again once the items are this many times more, or fewer, than at its last choice.
_RECHOOSE = 2
# Scores are flat around the best, so a choice within this factor is no reason to start over.
_SAME_COUNT = 1.5


@dataclass(frozen=True)
class Fitted:
    centroids: Centroids
    choice: Choice | None  # if this run made one


@dataclass(frozen=True)
class _StoredChunk:
    """The rows of one segment that the fit sees."""

    files: Files
    segment: Segment
    places: StoredFile
    thinned_for: int | None  # the number of clusters, if copies are left out

    def rows(self) -> Floats:
        return self._kept(read_vectors(self.files, self.segment.features))

    def clusters(self) -> Integers:
        return self._kept(last_clusters(self.files, self.places))

    def count(self) -> int:
        return len(self._kept(np.empty(self.places.rows, bool)))

    def _kept(self, values: NDArray[Any]) -> NDArray[Any]:
        if self.thinned_for is None:
            return values
        kept = thinned(content_hashes(self.files, self.segment), self.thinned_for)
        return values if kept.all() else values[kept]


def read_past(context: Context, draft: Draft) -> Past | None:
    """The last run's clusters, unless its features were of another kind."""
    features = draft.features
    if (last := context.comparable(features)) is None:
        return None
    arrays = read_arrays(context.space.files, last.clustering.centroids)
    centroids = Centroids(arrays["vectors"], features.metric, arrays.get("bias"))
    return Past(centroids, arrays["ids"], last.clustering.limit)


def fit(context: Context, draft: Draft, past: Past | None) -> Fitted:
    job, metric = context.plan.job, draft.features.metric
    vectors = [segment.features for segment in draft.segments]
    last = context.continued(draft.features, "method", "seed")
    # Writing down the number that `auto` found changes nothing.
    if not (last and past and job.clusters in (last.job["clusters"], len(past.ids))):
        past = None
    elif job.clusters == last.job["clusters"] and vectors == list(last.tables["features"]):
        return Fitted(past.centroids, None)

    chunks, dims = _chunks(context, draft), draft.features.dims
    choice, start = None, None
    if job.clusters != "auto":
        count = job.clusters
    elif past and not _outgrown(context, draft):
        count = len(past.ids)
    else:
        choice = clustering.choose_count(
            _as_array(chunks, dims), metric, job.seed, context.progress
        )
        count = choice.count
        if choice.means is not None and job.method == "kmeans":
            start = Centroids(choice.means, metric)
        if past and not _agrees(choice, len(past.ids)):
            past = None
    if past:
        night = Night(past.centroids, past.ids, past.limit, job.clusters == "auto", job.seed)
        return Fitted(continue_fit(chunks, night, context.progress), choice)
    centroids = clustering.fit(
        _as_array(chunks, dims),
        count,
        method=job.method,
        metric=metric,
        seed=job.seed,
        start=start,
        progress=context.progress,
    )
    return Fitted(centroids, choice)


def _outgrown(context: Context, draft: Draft) -> bool:
    last, items = context.plan.previous, draft.counts.items
    then = last.clustering.chosen_from if last else None
    replaced = _RECHOOSE * draft.counts.items_new >= items
    return not then or replaced or not then / _RECHOOSE < items < then * _RECHOOSE


def _agrees(choice: Choice, count: int) -> bool:
    if choice.means is not None:
        return choice.count == count
    return count / _SAME_COUNT < choice.count < count * _SAME_COUNT


def _chunks(context: Context, draft: Draft) -> list[_StoredChunk]:
    """`auto` adds clusters for copies. With a given number, they must not take them all.

    Equal table rows or vectors may be different items, so each of them counts.
    """
    clusters = context.plan.job.clusters
    has_copies = draft.features.layout.kind in ("text", "image")
    thinned_for = clusters if has_copies and clusters != "auto" else None
    return [
        _StoredChunk(context.space.files, segment, places, thinned_for)
        for segment, places in zip(draft.segments, draft.places, strict=True)
    ]


def _as_array(chunks: Sequence[_StoredChunk], dims: int) -> Array:
    rows = [chunk.places.rows for chunk in chunks]
    if chunks[0].thinned_for:
        rows = dask.compute(*(call(_StoredChunk.count, chunk) for chunk in chunks))
    return lazy_array([chunk.rows for chunk in chunks], rows, dims)
