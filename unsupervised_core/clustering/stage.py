"""The stage `cluster`: cluster the features, and write `clusters`, `changes` and `sizes`."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from unsupervised_core import encoders
from unsupervised_core.clustering.kernels.centroids import Centroids, nearest_others
from unsupervised_core.clustering.kernels.choose_k import ChoiceOfK
from unsupervised_core.clustering.kernels.exemplars import Exemplars
from unsupervised_core.clustering.kernels.id_matching import NOVEL, carry_ids
from unsupervised_core.clustering.records import Clustering, Novelty, Trial
from unsupervised_core.clustering.tables import record_changes
from unsupervised_core.clustering.tasks import assignment
from unsupervised_core.clustering.tasks.assignment import AssignmentPlan, ClusterTotals, Previews
from unsupervised_core.clustering.tasks.centroids import find_centroids, read_previous
from unsupervised_core.context import Context, RunState
from unsupervised_core.engine.tasks import Executor, call
from unsupervised_core.numerics.distances import from_squared_euclidean
from unsupervised_core.numerics.histogram import quantile
from unsupervised_core.store.arrays import read_arrays, to_column, write_arrays
from unsupervised_core.types import Integers

_NEAREST_CLUSTERS = 5  # that the table lists for each
_USUAL_SHARE = 0.95  # of the items' distances. In the next run, a new item beyond those is novel.


def cluster(context: Context, state: RunState) -> RunState:
    workspace, last, executor = context.workspace, context.plan.previous, Executor(context.progress)
    previous = read_previous(context, state)
    centroids, choice = find_centroids(context, state, previous)
    plan = AssignmentPlan(workspace, state.features, centroids, previous, state.counts.items)
    segments = list(zip(state.segments, state.provenance, strict=True))
    totals = assignment.assign_items(executor, plan, segments)
    # An id follows its members, wherever the fit has put their centroid.
    next_id = last.section(Clustering).next_id if last else 0
    ids = carry_ids(totals.overlaps, len(totals.sizes), next_id)
    items, previews = assignment.write_items(executor, plan, segments, totals, ids)

    clusters = _clusters_table(plan, totals, ids, previews)
    overlaps = np.column_stack([ids[totals.overlaps[:, 0]], totals.overlaps[:, 1:]])
    sums = dict(zip(ids.tolist(), totals.new_distance_sums.tolist(), strict=True))
    # The stage `names` completes this table, and writes it into the run.
    file = workspace.files.write_table(workspace.scratch_path("clusters.parquet"), clusters)
    changes = record_changes(workspace, last, overlaps, sums if previous else None)
    return replace(
        state.with_sections(_record(context, state, centroids, choice, totals, ids)),
        assignments=items,
        tables={**state.tables, "clusters": (file,), **changes},
        counts=replace(state.counts, clusters=len(ids), inertia=float(totals.inertia.sum())),
    )


def _record(
    context: Context,
    state: RunState,
    centroids: Centroids,
    choice: ChoiceOfK | None,
    totals: ClusterTotals,
    ids: Integers,
) -> Clustering:
    """Write the centroids, and make the manifest's section."""
    workspace, manifest = context.workspace, context.plan.previous
    last = manifest.section(Clustering) if manifest else None
    arrays = {"vectors": centroids.vectors, "ids": ids}
    if centroids.bias is not None:
        arrays["bias"] = centroids.bias
    record = Clustering(
        write_arrays(workspace.files, workspace.run_path("centroids.safetensors"), arrays),
        next_id=max(int(ids.max()) + 1, last.next_id if last else 0),
        median=quantile(totals.distances, 0.5),
        limit=quantile(totals.distances, _USUAL_SHARE),
    )
    if last and (new := int(totals.new_distances.sum())):
        novel = int(totals.overlaps[totals.overlaps[:, 1] == NOVEL, 2].sum())
        median = quantile(totals.new_distances, 0.5)
        record = replace(record, novelty=Novelty(new, median, last.median, last.limit, novel / new))
    if choice:
        trials = tuple(Trial(count, *it) for count, it in sorted(choice.trials.items()))
        record = replace(record, trials=trials, has_structure=choice.has_structure)
        return replace(record, chosen=choice.count, chosen_from=state.counts.items)
    if last and context.plan.job.clusters == "auto":
        # Clusters that were added since the last choice are evidence of structure.
        has_structure = last.has_structure or len(ids) > (last.chosen or 0)
        record = replace(record, trials=last.trials, has_structure=has_structure)
        return replace(record, chosen=last.chosen, chosen_from=last.chosen_from)
    return record


def _clusters_table(
    plan: AssignmentPlan, totals: ClusterTotals, ids: Integers, previews: Previews
) -> pa.Table:
    def by_cluster(picks: Exemplars, values: pa.Array) -> pa.ListArray:
        offsets = np.searchsorted(picks["label"], np.arange(len(ids) + 1))
        return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values)

    def ids_and_previews(picks: Exemplars) -> list[pa.ListArray]:
        shown = [previews[it] for it in picks[["chunk", "position"]].tolist()]
        return [by_cluster(picks, pa.array([it[at] for it in shown], pa.string())) for at in (0, 1)]

    centroids, features = plan.centroids, plan.features
    others, squares = call(nearest_others, centroids.vectors, _NEAREST_CLUSTERS).compute()
    distances = from_squared_euclidean(squares, centroids.metric)
    typical, borderline = ids_and_previews(totals.typical), ids_and_previews(totals.borderline)
    second_choices = pa.array(ids[totals.borderline["second"]])
    columns = {
        "cluster": ids,
        "size": totals.sizes,
        "centroid": to_column(centroids.vectors),
        "inertia": totals.inertia,
        "exemplars": typical[0],
        "examples": typical[1],
        "borderline": borderline[0],
        "borderline_examples": borderline[1],
        "borderline_clusters": by_cluster(totals.borderline, second_choices),
        "nearest": pa.array(ids[others].tolist(), pa.list_(pa.int64())),
        "nearest_distances": pa.array(distances.tolist(), pa.list_(pa.float32())),
    }
    if totals.encoded_sums.size and features.encoder_arrays:
        arrays = read_arrays(plan.workspace.files, features.encoder_arrays)
        means = (totals.encoded_sums / np.maximum(totals.sizes, 1)[:, None]).astype(np.float32)
        if (centres := encoders.in_own_units(features.encoder, arrays, means)) is not None:
            columns["center"] = centres.to_struct_array()
    return pa.table(columns).sort_by("cluster")
