"""Merge clusters, split one, or undo the last such edit, in place of the stage `cluster`.

Only the members of the edited clusters move. The edit joins the record, so that later runs pin the
clusters that it leaves (`kernels.pinned`).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from unsupervised_core.clustering.kernels.centroids import Assignment, Centroids, assign
from unsupervised_core.clustering.kernels.id_matching import NEW, positions_of
from unsupervised_core.clustering.kernels.pinned import Members, Pinned
from unsupervised_core.clustering.records import Clustering, Edit, pinned_parts
from unsupervised_core.clustering.stage import Assigned, numbered_segments, write_clusters
from unsupervised_core.clustering.tasks.assignment import AssignmentPlan, assign_items, previous_ids
from unsupervised_core.clustering.tasks.centroids import read_previous
from unsupervised_core.clustering.tasks.fit import fit
from unsupervised_core.clustering.tasks.members import find_shapes, sample_members
from unsupervised_core.context import Context, RunState
from unsupervised_core.engine.sql import find_rows
from unsupervised_core.engine.tasks import Executor, call, share
from unsupervised_core.errors import InputError
from unsupervised_core.store.arrays import read_vectors
from unsupervised_core.store.files import Files
from unsupervised_core.types import Floats, Integers, Metric, StoredFile
from unsupervised_core.wording import counted


@dataclass(frozen=True)
class _Move:
    """Where the members of some clusters go."""

    sources: Sequence[int]
    targets: Sequence[int]
    centroids: Centroids | None = None  # of several targets, of which a member takes the nearest
    known: StoredFile | None = None  # members whose target is on record: key, cluster

    def apply(self, context: Context, state: RunState, name: str) -> list[StoredFile]:
        """For each segment, a file of `key` and the new `cluster`."""
        files, move, path = context.workspace.files, share(self), context.workspace.scratch_path
        tasks = [
            call(_Move._write, move, files, segment.features, items, path(f"{name}-{at}.parquet"))
            for at, segment, items in numbered_segments(state)
        ]
        return Executor(context.progress).compute(tasks, "Moving items", unit="parts")

    def _write(self, files: Files, vectors: StoredFile, items: StoredFile, path: str) -> StoredFile:
        rows = files.read_table(items, ["key", "cluster"])
        clusters = rows["cluster"].to_numpy().copy()
        if not len(moving := np.flatnonzero(np.isin(clusters, self.sources))):
            return items
        clusters[moving] = self.targets[0]
        if self.centroids:
            labels = assign(read_vectors(files, vectors, moving), self.centroids).labels
            clusters[moving] = np.array(self.targets)[labels]
        if self.known:
            known = files.read_table(self.known)
            at = find_rows(known, "key", rows["key"].take(moving))
            clusters[moving[at >= 0]] = known["cluster"].to_numpy()[at[at >= 0]]
        return files.write_table(path, pa.table({"key": rows["key"], "cluster": clusters}))


def merge(context: Context, state: RunState, ids: tuple[int, ...]) -> RunState:
    """The first id lasts."""
    files, path = context.workspace.files, context.workspace.shared_path("merged.parquet")
    parts = [call(_members_in, files, items, ids) for items in state.provenance]
    [members] = Executor().compute([call(_write_joined, files, path, *parts)])
    edit = Edit("merge", ids, ids[:1], _themes_of(context, state, ids), members)
    moved = _Move(ids, ids[:1]).apply(context, state, "merged")
    return _finish(context, state, moved, (*state.section(Clustering).edits, edit), edit)


def split(context: Context, state: RunState, cluster: int, into: int) -> RunState:
    """The members are divided by k-means, and the largest part keeps the id."""
    record = state.section(Clustering)
    members = sample_members(context, state, state.provenance, [cluster])
    parts = call(_fit_parts, members, cluster, into, state.features.metric, context.plan.job.seed)
    ids = (cluster, *range(record.next_id, record.next_id + into - 1))
    edit = Edit("split", ids[:1], ids, _themes_of(context, state, ids[:1]))
    moved = _Move(ids[:1], ids, parts.compute()).apply(context, state, "split")
    return _finish(context, state, moved, (*record.edits, edit), edit)


def undo(context: Context, state: RunState) -> RunState:
    """The members go back. Those that have come since a merge take the nearest of its parts."""
    *edits, edit = state.section(Clustering).edits
    move = _Move(edit.after, edit.before, known=edit.members)
    if edit.members:
        known = replace(move, targets=[NEW]).apply(context, state, "known")
        parts = find_shapes(context, state, known, dict.fromkeys(edit.before, 1))
        if len(parts.ids):
            move = replace(move, targets=parts.ids.tolist(), centroids=parts.centroids)
    themes = dict(zip(edit.before, edit.themes, strict=True))
    return _finish(context, state, move.apply(context, state, "undone"), tuple(edits), edit, themes)


def _finish(
    context: Context,
    state: RunState,
    moved: Sequence[StoredFile],
    edits: tuple[Edit, ...],
    edit: Edit,
    themes: dict[int, int | None] | None = None,
) -> RunState:
    """Find the centroids of the clusters that `edit` concerns, and write the run's tables."""
    previous, (parts, _) = read_previous(context, state), pinned_parts(edits)
    assert previous
    measured = dict.fromkeys((*edit.before, *edit.after), 1) | parts
    shapes, others = find_shapes(context, state, moved, measured), previous.without(measured)
    centroids, ids = shapes.after(others.centroids), np.append(others.ids, shapes.ids)
    pinned = None
    if (is_pinned := np.isin(shapes.owners, list(parts))).any():
        own = np.unique(owners := shapes.owners[is_pinned])
        pinned = Pinned(own, positions_of(own, ids), shapes.anchors[is_pinned], owners)
    features, segments = state.features, numbered_segments(state)
    plan = AssignmentPlan(
        context.workspace, features, centroids, previous, state.counts.items, pinned
    )
    totals = assign_items(
        Executor(context.progress), plan, segments, partial(_as_moved, moved, ids)
    )
    restored = {at: themes[it] for at, it in enumerate(ids.tolist()) if themes and it in themes}
    assigned = Assigned(plan, segments, totals, ids, restored_themes=restored)
    new = write_clusters(context, state, assigned)
    record = replace(new.section(Clustering), edits=edits)
    return new.with_sections(replace(record, has_structure=state.section(Clustering).has_structure))


def _as_moved(
    moved: Sequence[StoredFile],
    ids: Integers,
    plan: AssignmentPlan,
    number: int,
    rows: Floats,
    old_ids: Integers,
) -> tuple[Assignment, Integers]:
    """A `Labeller` that seeks no nearest centroid, so that each row is measured from its own."""
    unknown = Assignment(np.full(len(rows), -1, np.int32), np.zeros(len(rows), np.float32))
    return unknown, positions_of(previous_ids(plan.workspace.files, moved[number]), ids)


def _fit_parts(members: Members, cluster: int, count: int, metric: Metric, seed: int) -> Centroids:
    """The largest part's centroid comes first."""
    try:
        found = fit(members.rows, count, metric=metric, seed=seed)
    except InputError:
        raise InputError(
            f"Cluster {cluster} has {counted(int(members.sizes[0]), 'item')}, of which too few "
            f"differ to make {count:,} clusters."
        ) from None
    return found.take(np.argsort(-np.bincount(assign(members.rows, found).labels), kind="stable"))


def _themes_of(context: Context, state: RunState, ids: Sequence[int]) -> tuple[int | None, ...]:
    rows = context.workspace.files.read_table(state.tables["clusters"][0], ["cluster", "theme"])
    return tuple(rows["theme"].take(find_rows(rows, "cluster", pa.array(ids))).to_pylist())


def _members_in(files: Files, items: StoredFile, ids: Sequence[int]) -> pa.Table:
    rows = files.read_table(items, ["key", "cluster"])
    return rows.filter(np.isin(rows["cluster"], ids))


def _write_joined(files: Files, path: str, *parts: pa.Table) -> StoredFile:
    return files.write_table(path, pa.concat_tables(parts))
