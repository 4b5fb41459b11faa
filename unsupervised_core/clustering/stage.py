"""The stage `cluster`: cluster the features, and write `clusters`, `themes`, `changes`, `sizes`.

A run keeps the last one's centroids exactly as they are, and assigns only the segments that are new
or rewritten, until one of these calls for a refresh:

- More than 2% of the items have come, gone or been edited since the last refresh.
- Clearly more of the run's new items are novel than chance would make them.
- The members that join or leave a cluster are a tenth of it. So no centroid stays that resembles
  a departed item, and runs that share files agree on the small clusters that `erase` recentres.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa

from unsupervised_core import encoders
from unsupervised_core.clustering.kernels.centroids import nearest_others
from unsupervised_core.clustering.kernels.choose_k import ChoiceOfK
from unsupervised_core.clustering.kernels.exemplars import Exemplars
from unsupervised_core.clustering.kernels.id_matching import NOVEL, carry_ids
from unsupervised_core.clustering.records import REVEALING_SHARE, Clustering, Novelty, Trial
from unsupervised_core.clustering.tables import record_changes, themes_table
from unsupervised_core.clustering.tasks import assignment
from unsupervised_core.clustering.tasks.assignment import AssignmentPlan, ClusterTotals, Previews
from unsupervised_core.clustering.tasks.centroids import can_continue, find_centroids, read_previous
from unsupervised_core.clustering.tasks.themes import group_into_themes
from unsupervised_core.clustering.tasks.vote import VotePlan, Votes
from unsupervised_core.clustering.tasks.warm_start import PreviousClusters
from unsupervised_core.context import Context, RunState
from unsupervised_core.engine.shuffle import FileShuffle
from unsupervised_core.engine.tasks import Executor, call
from unsupervised_core.numerics.distances import from_squared_euclidean
from unsupervised_core.numerics.histogram import quantile
from unsupervised_core.store.arrays import read_arrays, to_column, write_arrays
from unsupervised_core.types import Integers, StoredFile

_NEAREST_CLUSTERS = 5  # that the table lists for each
_USUAL_SHARE = 0.95  # of the items' distances. In the next run, a new item beyond those is novel.
_MAX_CHANGE = 0.02
# Novel items beyond twice their usual share, and this many more, may be a new topic.
_CHANCE_NOVEL = 5
# Columns of `clusters` whose lists run in parallel. The first of each holds the items' ids.
_TYPICAL = ("exemplars", "examples")
_BORDERLINE = ("borderline", "borderline_examples", "borderline_clusters")
_PICK_TYPES = (pa.string(), pa.string(), pa.int64())


@dataclass(frozen=True)
class Assigned:
    """The outcome of the first pass."""

    plan: AssignmentPlan
    segments: assignment.Segments  # those that were assigned
    totals: ClusterTotals  # of all segments, but exemplars and histograms only of those
    ids: Integers  # (k,)
    is_refreshed: bool = False
    choice: ChoiceOfK | None = None
    # If other segments keep their files of `items`: the last run's table `clusters` in the order of
    # the centroids, and those of its exemplars that the kept files lack.
    last_clusters: pa.Table | None = None
    departed: Collection[str] = field(default_factory=set)
    restored_themes: Mapping[int, int | None] = field(default_factory=dict)  # by centroid

    @property
    def novel(self) -> int:
        return int(self.totals.overlaps[self.totals.overlaps[:, 1] == NOVEL, 2].sum())


def cluster(context: Context, state: RunState) -> RunState:
    previous = read_previous(context, state)
    assigned = _assign_changes(context, state, previous) if previous else None
    return write_clusters(context, state, assigned or _refresh(context, state, previous))


def write_clusters(context: Context, state: RunState, assigned: Assigned) -> RunState:
    """Find the themes, and write the tables and the record."""
    workspace, last, executor = context.workspace, context.plan.previous, Executor(context.progress)
    plan, totals, ids = assigned.plan, assigned.totals, assigned.ids
    if assigned.last_clusters is None:
        restored = assigned.restored_themes
        themes = group_into_themes(context, plan.centroids, totals.overlaps, restored)
    else:
        themes = assigned.last_clusters["theme"]
    by_label = pa.table({"cluster": ids, "theme": themes})
    items, previews = assignment.write_items(executor, plan, assigned.segments, totals, by_label)

    # The stage `names` completes these tables, and writes them into the run.
    clusters = _clusters_table(assigned, themes, previews)
    unnamed = {
        name: (workspace.files.write_table(workspace.scratch_path(f"{name}.parquet"), table),)
        for name, table in {"clusters": clusters, "themes": themes_table(clusters)}.items()
    }
    overlaps = np.column_stack([ids[totals.overlaps[:, 0]], totals.overlaps[:, 1:]])
    sums = dict(zip(ids.tolist(), totals.new_distance_sums.tolist(), strict=True))
    changes = record_changes(workspace, last, overlaps, sums if plan.previous else None)
    return replace(
        state.with_sections(_record(context, state, assigned, themes)),
        assignments=tuple(items.get(*it) for it in enumerate(state.provenance)),
        tables={**state.tables, **unnamed, **changes},
        counts=replace(state.counts, clusters=len(ids), inertia=float(totals.inertia.sum())),
    )


def numbered_segments(state: RunState, kept: Collection[StoredFile] = ()) -> assignment.Segments:
    pairs = enumerate(zip(state.segments, state.provenance, strict=True))
    return [(number, segment, file) for number, (segment, file) in pairs if file not in kept]


def _refresh(context: Context, state: RunState, previous: PreviousClusters | None) -> Assigned:
    """Find new centroids, and assign every item."""
    last, executor = context.plan.previous, Executor(context.progress)
    centroids, pinned, choice = find_centroids(context, state, previous)
    features, items, segments = state.features, state.counts.items, numbered_segments(state)
    plan = AssignmentPlan(context.workspace, features, centroids, previous, items, pinned)
    is_continued = bool(previous and can_continue(context, state, previous))
    votes = _votes(context, state, plan, segments, None, is_continued)
    totals = assignment.assign_items(executor, plan, segments, votes or assignment.by_nearest)
    while votes and len(emptied := np.setdiff1d(np.flatnonzero(totals.sizes == 0), votes.spared)):
        votes = replace(votes, spared=np.append(votes.spared, emptied))
        totals = assignment.assign_items(executor, plan, segments, votes)
    # An id follows its members, wherever the fit has put their centroid.
    next_id = last.section(Clustering).next_id if last else 0
    ids = carry_ids(totals.overlaps, len(totals.sizes), next_id)
    if pinned:
        ids[pinned.labels] = pinned.ids
    return Assigned(plan, segments, totals, ids, is_refreshed=True, choice=choice)


def _votes(
    context: Context,
    state: RunState,
    plan: AssignmentPlan,
    segments: assignment.Segments,
    lasting_ids: Integers | None,
    is_continued: bool,
) -> Votes | None:
    workspace, last = context.workspace, context.plan.previous
    if not context.plan.job.votes:
        return None
    old = set(last.tables.get("neighbors", ())) if last and lasting_ids is not None else set()
    shuffle = FileShuffle(workspace.files, workspace.scratch_path("vote"))
    assigned = frozenset(number for number, *_ in segments)
    vote_plan = VotePlan(
        plan, shuffle, numbered_segments(state), assigned, lasting_ids, is_continued
    )
    lists = [it for it in state.tables["neighbors"] if it not in old]
    return vote_plan.run(Executor(context.progress), lists)


def _assign_changes(
    context: Context, state: RunState, previous: PreviousClusters
) -> Assigned | None:
    """Assign what has changed to the last run's centroids, unless those need a refresh."""
    workspace, last, executor = context.workspace, context.plan.previous, Executor(context.progress)
    assert last
    record, counts, job = last.section(Clustering), state.counts, context.plan.job
    ids, pinned = previous.ids, previous.pinned
    # An erasure takes exemplars and anchors away, and may move centroids.
    is_intact = record.items == last.counts.items
    is_small = record.changes + counts.items_changed <= _MAX_CHANGE * counts.items
    is_small &= record.voted == job.votes and (is_intact or not pinned)
    if not (is_small and can_continue(context, state, previous)):
        return None
    plan = AssignmentPlan(
        workspace, state.features, previous.centroids, previous, counts.items, pinned
    )
    before = workspace.files.read_table(last.tables["clusters"][0])
    before = before.take(np.searchsorted(before["cluster"].to_numpy(), ids))
    # The exemplars' previews may show a column that has now been excluded.
    is_intact &= last.features.layout.excluded == state.features.layout.excluded
    is_intact &= last.job.get("themes") == job.themes
    kept = set(compress(state.provenance, state.unchanged)) if is_intact else set()
    segments = numbered_segments(state, kept)
    labeller = _votes(context, state, plan, segments, ids, True) or assignment.by_nearest
    if kept:
        dropped = [file for file in last.tables["items"] if file not in kept]
        remaining, departed = assignment.remaining_totals(executor, plan, before, dropped)
        totals = assignment.assign_items(executor, plan, segments, labeller, remaining)
        assigned = Assigned(plan, segments, totals, ids, last_clusters=before, departed=departed)
    else:
        totals = assignment.assign_items(executor, plan, segments, labeller)
        assigned = Assigned(plan, segments, totals, ids)
    has_new_topic = assigned.novel > 2 * (1 - _USUAL_SHARE) * counts.items_new + _CHANCE_NOVEL
    labels, old_ids, members = totals.overlaps.T
    stayed = np.bincount(labels, members * (ids[labels] == old_ids), len(ids))
    sizes = before["size"].to_numpy()
    has_turned_over = sizes + totals.sizes - 2 * stayed >= REVEALING_SHARE * sizes
    if pinned:  # One of several anchors may stand for just the item that has left.
        anchors = np.bincount(pinned.labels_of(pinned.owners), minlength=len(ids))
        has_turned_over |= (anchors > 1) & (stayed < sizes)
    return None if has_new_topic or has_turned_over.any() else assigned


def _record(context: Context, state: RunState, assigned: Assigned, themes: pa.Array) -> Clustering:
    """Write the centroids, and make the manifest's section."""
    workspace, manifest = context.workspace, context.plan.previous
    last = manifest.section(Clustering) if manifest else None
    centroids, totals, ids = assigned.plan.centroids, assigned.totals, assigned.ids
    arrays = {"vectors": centroids.vectors, "ids": ids}
    if centroids.bias is not None:
        arrays["bias"] = centroids.bias
    if pinned := assigned.plan.pinned:
        arrays |= {"anchors": pinned.anchors, "owners": pinned.owners}
    record = Clustering(
        # Each run has its own copy, since an erasure mends each run's centroids by its own items.
        write_arrays(workspace.files, workspace.run_path("centroids.safetensors"), arrays),
        next_id=max(int(ids.max()) + 1, last.next_id if last else 0),
        median=quantile(totals.distances, 0.5),
        limit=quantile(totals.distances, _USUAL_SHARE),
        items=state.counts.items,
        voted=context.plan.job.votes,
        edits=last.edits if last else (),
        next_theme=max(
            last.next_theme if last else 0, *(themes.fill_null(-1).to_numpy() + 1).tolist()
        ),
    )
    if last and not assigned.is_refreshed:
        changes = last.changes + state.counts.items_changed
        record = replace(record, median=last.median, limit=last.limit, changes=changes)
    if last and (new := int(totals.new_distances.sum())):
        median, share = quantile(totals.new_distances, 0.5), assigned.novel / new
        record = replace(record, novelty=Novelty(new, median, last.median, last.limit, share))
    if choice := assigned.choice:
        trials = tuple(Trial(count, *it) for count, it in sorted(choice.trials.items()))
        record = replace(record, trials=trials, has_structure=choice.has_structure)
        return replace(record, chosen=choice.count, chosen_from=state.counts.items)
    if last and context.plan.job.clusters == "auto":
        # Clusters that were added since the last choice are evidence of structure.
        has_structure = last.has_structure or len(ids) > (last.chosen or 0)
        record = replace(record, trials=last.trials, has_structure=has_structure)
        return replace(record, chosen=last.chosen, chosen_from=last.chosen_from)
    return record


def _clusters_table(assigned: Assigned, themes: pa.Array, previews: Previews) -> pa.Table:
    totals, ids, features = assigned.totals, assigned.ids, assigned.plan.features

    def lists(names: tuple[str, ...], picks: Exemplars) -> dict[str, pa.Array]:
        """Each cluster's picks, as lists of ids, of previews and perhaps of second clusters."""
        found: list[list[tuple[Any, ...]]] = [[] for _ in ids]
        for label, chunk, position, second in picks[
            ["label", "chunk", "position", "second"]
        ].tolist():
            found[label].append((*previews[chunk, position], int(ids[second])))
        if (last := assigned.last_clusters) is not None:
            # The last run's picks stay. The assigned segments only fill the places that are vacant.
            for label, row in enumerate(last.select(names).to_pylist()):
                old = list(zip(*row.values(), strict=True))
                kept = [it for it in old if it[0] not in assigned.departed]
                found[label] = (kept + found[label])[: len(old)]
        return {
            name: pa.array([[it[at] for it in some] for some in found], pa.list_(kind))
            for at, (name, kind) in enumerate(zip(names, _PICK_TYPES, strict=False))
        }

    centroids = assigned.plan.centroids
    columns = {
        "cluster": ids,
        "theme": themes,
        "size": totals.sizes,
        "centroid": to_column(centroids.vectors),
        "inertia": totals.inertia,
        **lists(_TYPICAL, totals.typical),
        **lists(_BORDERLINE, totals.borderline),
    }
    if (last := assigned.last_clusters) is not None:
        carried = ("nearest", "nearest_distances", "center")
        columns |= {name: last[name] for name in carried if name in last.column_names}
        return pa.table(columns).sort_by("cluster")
    others, squares = call(nearest_others, centroids.vectors, _NEAREST_CLUSTERS).compute()
    distances = from_squared_euclidean(squares, centroids.metric)
    columns["nearest"] = pa.array(ids[others].tolist(), pa.list_(pa.int64()))
    columns["nearest_distances"] = pa.array(distances.tolist(), pa.list_(pa.float32()))
    if totals.encoded_sums.size and features.encoder_arrays:
        arrays = read_arrays(assigned.plan.workspace.files, features.encoder_arrays)
        means = (totals.encoded_sums / np.maximum(totals.sizes, 1)[:, None]).astype(np.float32)
        if (centres := encoders.in_own_units(features.encoder, arrays, means)) is not None:
            columns["center"] = centres.to_struct_array()
    return pa.table(columns).sort_by("cluster")
