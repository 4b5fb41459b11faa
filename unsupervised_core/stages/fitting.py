"""Find this run's centroids: from scratch, or by continuing from the last run's."""

from dataclasses import dataclass

from unsupervised_core.blocks import clustering
from unsupervised_core.blocks.night import Night, continue_fit
from unsupervised_core.blocks.stored import stored_array
from unsupervised_core.numerics.clustering.centroids import Centroids
from unsupervised_core.numerics.clustering.choice import Choice
from unsupervised_core.stages.context import Context, Draft
from unsupervised_core.stages.members import Past, last_clusters
from unsupervised_core.store.arrays import read_arrays
from unsupervised_core.store.files import Files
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
    files: Files
    vectors: StoredFile
    places: StoredFile

    def rows(self) -> Floats:
        return read_vectors(self.files, self.vectors)

    def clusters(self) -> Integers:
        return last_clusters(self.files, self.places)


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

    X = stored_array(context.space.files, vectors, draft.features.dims)

    choice, start = None, None
    if job.clusters != "auto":
        count = job.clusters
    elif past and not _outgrown(context, draft):
        count = len(past.ids)
    else:
        choice = clustering.choose_count(X, metric, job.seed, context.progress)
        count = choice.count
        if choice.means is not None and job.method == "kmeans":
            start = Centroids(choice.means, metric)
        if past and not _agrees(choice, len(past.ids)):
            past = None
    if past:
        return Fitted(_continue(context, draft, past), choice)
    centroids = clustering.fit(
        X,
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


def _continue(context: Context, draft: Draft, past: Past) -> Centroids:
    job, files = context.plan.job, context.space.files
    chunks = [
        _StoredChunk(files, segment.features, places)
        for segment, places in zip(draft.segments, draft.places, strict=True)
    ]
    night = Night(past.centroids, past.ids, past.limit, job.clusters == "auto", job.seed)
    return continue_fit(chunks, night, context.progress)
