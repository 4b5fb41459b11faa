"""Find this run's centroids: from scratch, or by a refresh of the last run's.

A run starts from scratch if it is a refit, or the features, metric, method, seed or k have changed.
Pinned clusters stay in either case, and the others are fitted to the remaining rows.
"""

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.clustering.kernels.centroids import Centroids
from unsupervised_core.clustering.kernels.choose_k import ChoiceOfK
from unsupervised_core.clustering.kernels.pinned import Pinned, Shapes
from unsupervised_core.clustering.kernels.repeated_rows import rows_to_fit_on
from unsupervised_core.clustering.records import Clustering, pinned_parts
from unsupervised_core.clustering.tasks.assignment import content_hashes, previous_ids
from unsupervised_core.clustering.tasks.fit import choose_count, fit
from unsupervised_core.clustering.tasks.members import find_shapes
from unsupervised_core.clustering.tasks.rows import StoredRows
from unsupervised_core.clustering.tasks.warm_start import PreviousClusters, refresh
from unsupervised_core.context import Context, RunState
from unsupervised_core.engine.tasks import Executor, call, share
from unsupervised_core.modalities import modality_of
from unsupervised_core.store.arrays import read_vectors
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Segment
from unsupervised_core.types import Floats, Integers, StoredFile

# A refresh only adds and removes single clusters. `auto` may start over once the items are this
# many times more, or fewer, than at its last choice, or once one in so many of them is new.
_RECHOOSE = 2
# Scores are flat around the best, so a choice within this factor is no reason to start over.
_SAME_COUNT = 1.5


class Fitted(NamedTuple):
    centroids: Centroids
    pinned: Pinned | None  # They are the last centroids.
    choice: ChoiceOfK | None  # if this run made one on all its items


@dataclass(frozen=True)
class _SegmentChunk:
    """The rows of one segment that the fit sees."""

    files: Files
    segment: Segment
    provenance: StoredFile
    kept: NDArray[np.uint8] | None = None  # a bit for each row, unless all are kept

    def rows(self) -> Floats:
        return self._kept(read_vectors(self.files, self.segment.features))

    def old_ids(self) -> Integers:
        return self._kept(previous_ids(self.files, self.provenance))

    def count(self) -> int:
        return self.provenance.rows if self.kept is None else int(np.unpackbits(self.kept).sum())

    def narrowed(self, thinned_for: int | None, pinned: Shapes | None) -> Self:
        """Leave out most copies, given the number of clusters, and the pinned clusters' rows."""
        kept = np.ones(self.provenance.rows, np.bool_)
        if thinned_for:
            kept = rows_to_fit_on(content_hashes(self.files, self.segment), thinned_for)
        if pinned:
            kept &= ~pinned.covers(self.rows(), self.old_ids())
        return self if kept.all() else replace(self, kept=np.packbits(kept))

    def _kept(self, values: NDArray[Any]) -> NDArray[Any]:
        return values if self.kept is None else values[np.flatnonzero(np.unpackbits(self.kept))]


def read_previous(context: Context, state: RunState) -> PreviousClusters | None:
    """The last run's clusters, if this run's features can be measured against them."""
    if (last := context.comparable(state.features)) is None:
        return None
    return PreviousClusters.read(context.workspace.files, last)


def can_continue(context: Context, state: RunState, previous: PreviousClusters) -> bool:
    if not (last := context.continued(state.features, "method", "seed")):
        return False
    # Writing down the number that `auto` found changes nothing.
    found = None if last.section(Clustering).edits else len(previous.ids)
    return context.plan.job.clusters in (last.job["clusters"], found)


def find_centroids(context: Context, state: RunState, previous: PreviousClusters | None) -> Fitted:
    """Fit the clusters that are not pinned. A given k counts those that people's edits took."""
    last, k = context.plan.previous, context.plan.job.clusters
    parts, taken = pinned_parts(last.section(Clustering).edits if last else ())
    if previous and can_continue(context, state, previous) and set(previous.ids) - set(parts):
        previous = previous.without(parts)
    else:
        previous = None
    shapes = find_shapes(context, state, state.provenance, parts) if parts else None
    if not (shapes and len(shapes.ids)):
        centroids, choice = _fit(context, state, _stored_rows(context, state, None), k, previous)
        return Fitted(centroids, None, choice)
    rows, choice = _stored_rows(context, state, shapes), None
    centroids = shapes.centroids.take(np.empty(0, np.int64))
    if rows.shape[0]:
        k = k if k == "auto" else min(max(k - taken, 1), rows.shape[0])
        centroids, choice = _fit(context, state, rows, k, previous)
    labels = len(centroids.vectors) + np.arange(len(shapes.ids))
    pinned = Pinned(shapes.ids, labels, shapes.anchors, shapes.owners)
    return Fitted(shapes.after(centroids), pinned, choice)


def _fit(
    context: Context,
    state: RunState,
    rows: StoredRows,
    wanted: int | Literal["auto"],
    previous: PreviousClusters | None,
) -> tuple[Centroids, ChoiceOfK | None]:
    job, metric, progress = context.plan.job, state.features.metric, context.progress
    choice, start, limit = None, None, modality_of(state.features.layout).auto_clusters
    if wanted != "auto":
        k = wanted
    elif previous and not _has_outgrown_choice(context, state):
        k = len(previous.ids)
    else:
        choice = choose_count(rows, metric, job.seed, progress, limit=limit)
        k = choice.count
        if choice.means is not None and job.method == "kmeans":
            start = Centroids(choice.means, metric)
        if previous and not _agrees(choice, len(previous.ids)):
            previous = None
    settings: dict[str, Any] = {"seed": job.seed, "progress": progress}
    if previous:
        return refresh(rows, previous, is_k_free=wanted == "auto", limit=limit, **settings), choice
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


def _stored_rows(context: Context, state: RunState, pinned: Shapes | None) -> StoredRows:
    """`auto` adds clusters for copies. With a given k, copies must not take all the centroids.

    Equal table rows or vectors may be different items, so each of them counts.
    """
    k, features = context.plan.job.clusters, state.features
    thinned_for = None if modality_of(features.layout).is_record or k == "auto" else k
    chunks = [
        _SegmentChunk(context.workspace.files, *it)
        for it in zip(state.segments, state.provenance, strict=True)
    ]
    if thinned_for or pinned:
        shared = thinned_for, share(pinned)
        narrowed = Executor().compute([call(_SegmentChunk.narrowed, it, *shared) for it in chunks])
        chunks = [it for it in narrowed if it.count()]
    lengths = [it.count() for it in chunks]
    return StoredRows(chunks, lengths, features.dims, features.metric, context.progress)
