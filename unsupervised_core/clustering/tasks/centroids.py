"""Find this run's centroids: from scratch, or by a refresh of the last run's.

A run starts from scratch if it is a refit, or the features, metric, method, seed or k have changed.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.clustering.kernels.centroids import Centroids
from unsupervised_core.clustering.kernels.choose_k import ChoiceOfK
from unsupervised_core.clustering.kernels.repeated_rows import rows_to_fit_on
from unsupervised_core.clustering.records import Clustering
from unsupervised_core.clustering.tasks.assignment import content_hashes, previous_ids
from unsupervised_core.clustering.tasks.fit import choose_count, fit
from unsupervised_core.clustering.tasks.rows import StoredRows
from unsupervised_core.clustering.tasks.warm_start import PreviousClusters, refresh
from unsupervised_core.context import Context, RunState
from unsupervised_core.engine.tasks import Executor, call
from unsupervised_core.modalities import modality_of
from unsupervised_core.store.arrays import read_arrays, read_vectors
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Segment
from unsupervised_core.types import Floats, Integers, StoredFile

# A refresh only adds and removes single clusters. `auto` may start over once the items are this
# many times more, or fewer, than at its last choice, or once one in so many of them is new.
_RECHOOSE = 2
# Scores are flat around the best, so a choice within this factor is no reason to start over.
_SAME_COUNT = 1.5


@dataclass(frozen=True)
class _SegmentChunk:
    """The rows of one segment that the fit sees."""

    files: Files
    segment: Segment
    provenance: StoredFile
    thinned_for: int | None  # the number of clusters, if most copies are left out

    def rows(self) -> Floats:
        return self._kept(read_vectors(self.files, self.segment.features))

    def old_ids(self) -> Integers:
        return self._kept(previous_ids(self.files, self.provenance))

    def count(self) -> int:
        return len(self._kept(np.empty(self.provenance.rows, bool)))

    def _kept(self, values: NDArray[Any]) -> NDArray[Any]:
        if self.thinned_for is None:
            return values
        kept = rows_to_fit_on(content_hashes(self.files, self.segment), self.thinned_for)
        return values if kept.all() else values[kept]


def read_previous(context: Context, state: RunState) -> PreviousClusters | None:
    """The last run's clusters, if this run's features can be measured against them."""
    if (last := context.comparable(state.features)) is None:
        return None
    record = last.section(Clustering)
    arrays = read_arrays(context.workspace.files, record.centroids)
    centroids = Centroids(arrays["vectors"], state.features.metric, arrays.get("bias"))
    return PreviousClusters(centroids, arrays["ids"], record.limit)


def can_continue(context: Context, state: RunState, previous: PreviousClusters) -> bool:
    last = context.continued(state.features, "method", "seed")
    # Writing down the number that `auto` found changes nothing.
    return bool(last and context.plan.job.clusters in (last.job["clusters"], len(previous.ids)))


def find_centroids(
    context: Context, state: RunState, previous: PreviousClusters | None
) -> tuple[Centroids, ChoiceOfK | None]:
    """The centroids, and the choice of k if this run made one on all its items."""
    job, metric, progress = context.plan.job, state.features.metric, context.progress
    if previous and not can_continue(context, state, previous):
        previous = None
    rows, choice, start = _stored_rows(context, state), None, None
    if job.clusters != "auto":
        k = job.clusters
    elif previous and not _has_outgrown_choice(context, state):
        k = len(previous.ids)
    else:
        choice = choose_count(rows, metric, job.seed, progress)
        k = choice.count
        if choice.means is not None and job.method == "kmeans":
            start = Centroids(choice.means, metric)
        if previous and not _agrees(choice, len(previous.ids)):
            previous = None
    settings: dict[str, Any] = {"seed": job.seed, "progress": progress}
    if previous:
        return refresh(rows, previous, is_k_free=job.clusters == "auto", **settings), choice
    return fit(rows, k, method=job.method, metric=metric, start=start, **settings), choice


def _has_outgrown_choice(context: Context, state: RunState) -> bool:
    last, items = context.plan.previous, state.counts.items
    then = last.section(Clustering).chosen_from if last else None
    replaced = _RECHOOSE * state.counts.items_new >= items
    return not then or replaced or not then / _RECHOOSE < items < then * _RECHOOSE


def _agrees(choice: ChoiceOfK, k: int) -> bool:
    if choice.means is not None:  # Groups that lie apart have one right number.
        return choice.count == k
    return k / _SAME_COUNT < choice.count < k * _SAME_COUNT


def _stored_rows(context: Context, state: RunState) -> StoredRows:
    """`auto` adds clusters for copies. With a given k, copies must not take all the centroids.

    Equal table rows or vectors may be different items, so each of them counts.
    """
    k, features = context.plan.job.clusters, state.features
    thinned_for = None if modality_of(features.layout).is_record or k == "auto" else k
    chunks = [
        _SegmentChunk(context.workspace.files, *it, thinned_for)
        for it in zip(state.segments, state.provenance, strict=True)
    ]
    lengths = [file.rows for file in state.provenance]
    if thinned_for:
        lengths = Executor().compute([call(_SegmentChunk.count, chunk) for chunk in chunks])
    return StoredRows(chunks, lengths, features.dims, features.metric, context.progress)
