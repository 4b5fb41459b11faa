"""Cluster the features, and write the tables `clusters`, `changes` and `sizes`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from unsupervised_core import encoders
from unsupervised_core.clustering.kernels.exemplars import Picks
from unsupervised_core.clustering.kernels.id_matching import STRANGE, carry_ids
from unsupervised_core.clustering.kernels.second_nearest import nearest_others
from unsupervised_core.clustering.kernels.separation import members_of
from unsupervised_core.clustering.tables import Moves, record_changes
from unsupervised_core.clustering.tasks import assignment as members
from unsupervised_core.clustering.tasks import centroids as fitting
from unsupervised_core.clustering.tasks.assignment import Members, Model, Written
from unsupervised_core.clustering.tasks.centroids import Fitted
from unsupervised_core.context import Context, Draft
from unsupervised_core.engine.executor import compute
from unsupervised_core.engine.tasks import call, merged, share
from unsupervised_core.numerics.histogram import quantile
from unsupervised_core.store.arrays import read_arrays, write_arrays
from unsupervised_core.store.clustering import Clustering, Novelty, Trial
from unsupervised_core.store.vectors import to_column
from unsupervised_core.types import Integers

NEAREST = 5
USUAL = 0.95  # the share of the items whose distances count as usual


def cluster(context: Context, draft: Draft) -> Draft:
    space, last = context.space, context.plan.previous
    past = fitting.read_past(context, draft)
    fitted = fitting.fit(context, draft, past)
    model = Model(space, draft.features, fitted.centroids, past, draft.counts.items)
    total = _assign(context, draft, model)
    # An id follows its members, wherever the fit has put their centroid.
    ids = carry_ids(total.shared, len(total.sizes), last.clustering.next_id if last else 0)
    written = _write_items(context, draft, model, total, ids)

    table = _table(model, total, ids, written)
    shared = np.column_stack([ids[total.shared[:, 0]], total.shared[:, 1:]])
    new_sums = dict(zip(ids.tolist(), total.new_sums.tolist(), strict=True)) if past else None
    return replace(
        draft,
        clustering=_record(context, draft, fitted, total, ids),
        assigned=tuple(it.items for it in written),
        tables={
            **draft.tables,
            "clusters": (space.files.write_table(space.own("clusters/00000.parquet"), table),),
            **record_changes(space, last, Moves(shared, new_sums)),
        },
        counts=replace(draft.counts, clusters=len(ids), inertia=float(total.inertia.sum())),
    )


def _assign(context: Context, draft: Draft, model: Model) -> Members:
    shared = share(model)
    counts = [
        call(members.count_members, shared, segment, places, number)
        for number, (segment, places) in enumerate(zip(draft.segments, draft.places, strict=True))
    ]
    return compute(
        [merged(members.merge_members, counts), *(call(bool, it) for it in counts)],
        [0, *(places.rows for places in draft.places)],
        context.progress,
        "Assigning",
    )[0]


def _write_items(
    context: Context, draft: Draft, model: Model, total: Members, ids: Integers
) -> list[Written]:
    picks = np.concatenate([total.typical, total.borderline])
    picked = [picks["place"][it] for it in members_of(picks["chunk"], len(draft.segments))]
    shared = share(model), share(ids)
    writes = [
        call(members.write_items, *shared, segment, places, number, picked[number])
        for number, (segment, places) in enumerate(zip(draft.segments, draft.places, strict=True))
    ]
    return compute(writes, [it.rows for it in draft.places], context.progress, "Writing items")


def _record(
    context: Context, draft: Draft, fitted: Fitted, total: Members, ids: Integers
) -> Clustering:
    space, last = context.space, context.plan.previous and context.plan.previous.clustering
    arrays = {"vectors": fitted.centroids.vectors, "ids": ids}
    if fitted.centroids.bias is not None:
        arrays["bias"] = fitted.centroids.bias
    record = Clustering(
        write_arrays(space.files, space.own("centroids.safetensors"), arrays),
        next_id=max(int(ids.max()) + 1, last.next_id if last else 0),
        median=quantile(total.distances, 0.5),
        limit=quantile(total.distances, USUAL),
    )
    if last and (new := int(total.new_distances.sum())):
        far = int(total.shared[total.shared[:, 1] == STRANGE, 2].sum())
        median = quantile(total.new_distances, 0.5)
        record = replace(record, novelty=Novelty(new, median, last.median, last.limit, far / new))
    if choice := fitted.choice:
        trials = tuple(Trial(count, *it) for count, it in sorted(choice.trials.items()))
        record = replace(record, trials=trials, has_structure=choice.has_structure)
        return replace(record, chosen=choice.count, chosen_from=draft.counts.items)
    if last and context.plan.job.clusters == "auto":
        # Clusters that were added since are evidence of structure.
        has_structure = last.has_structure or len(ids) > (last.chosen or 0)
        record = replace(record, trials=last.trials, has_structure=has_structure)
        return replace(record, chosen=last.chosen, chosen_from=last.chosen_from)
    return record


def _table(model: Model, total: Members, ids: Integers, written: Sequence[Written]) -> pa.Table:
    def by_cluster(picks: Picks, values: pa.Array) -> pa.ListArray:
        offsets = np.searchsorted(picks["label"], np.arange(len(ids) + 1))
        return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values)

    def shown(picks: Picks, part: int) -> pa.ListArray:
        places = picks[["chunk", "place"]].tolist()
        texts = [written[chunk].shown[place][part] for chunk, place in places]
        return by_cluster(picks, pa.array(texts, pa.string()))

    centroids, borderline = model.centroids, total.borderline
    others, squares = call(nearest_others, centroids.vectors, NEAREST).compute()
    gaps = squares / 2 if centroids.metric == "cosine" else np.sqrt(squares)
    columns = {
        "cluster": ids,
        "size": total.sizes,
        "centroid": to_column(centroids.vectors),
        "inertia": total.inertia,
        "exemplars": shown(total.typical, 0),
        "examples": shown(total.typical, 1),
        "borderline": shown(borderline, 0),
        "borderline_examples": shown(borderline, 1),
        "borderline_clusters": by_cluster(borderline, pa.array(ids[borderline["rival"]])),
        "nearest": pa.array(ids[others].tolist(), pa.list_(pa.int64())),
        "nearest_distances": pa.array(gaps.tolist(), pa.list_(pa.float32())),
    }
    features = model.features
    if total.sums.size and features.encoder_arrays:
        arrays = read_arrays(model.space.files, features.encoder_arrays)
        means = (total.sums / np.maximum(total.sizes, 1)[:, None]).astype(np.float32)
        if (centres := encoders.in_own_units(features.encoder, arrays, means)) is not None:
            columns["center"] = centres.to_struct_array()
    return pa.table(columns).sort_by("cluster")
