"""Cluster the features, and write the tables `items` and `clusters`."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from unsupervised_core import encoders
from unsupervised_core.blocks import clustering
from unsupervised_core.blocks.stored import stored_array
from unsupervised_core.blocks.tasks import call, merged, share
from unsupervised_core.numerics.centroids import Centroids
from unsupervised_core.numerics.lineage import carry_ids
from unsupervised_core.stages import members
from unsupervised_core.stages.context import Context, Draft
from unsupervised_core.stages.members import Members, Model
from unsupervised_core.stages.tasks import compute
from unsupervised_core.store.arrays import read_arrays, write_arrays
from unsupervised_core.store.clustering import Clustering
from unsupervised_core.store.vectors import to_column
from unsupervised_core.types import Integers


def cluster(context: Context, draft: Draft) -> Draft:
    space, previous = context.space, context.plan.previous
    model = _fit(context, draft)
    shared = share(model)
    writes = [
        call(members.write_items, shared, segment, places, number)
        for number, (segment, places) in enumerate(zip(draft.segments, draft.places, strict=True))
    ]
    total: Members = compute(
        [merged(members.merge_members, writes), *(call(bool, write) for write in writes)],
        [0, *(places.rows for places in draft.places)],
        context.progress,
        "Assigning",
    )[0]

    arrays = {"vectors": model.centroids.vectors, "ids": model.ids}
    if model.centroids.bias is not None:
        arrays["bias"] = model.centroids.bias
    clusters = space.files.write_table(space.own("clusters/00000.parquet"), _table(model, total))
    return replace(
        draft,
        clustering=Clustering(
            write_arrays(space.files, space.own("centroids.safetensors"), arrays),
            max(int(model.ids.max()) + 1, previous.clustering.next_id if previous else 0),
        ),
        assigned=total.items,
        tables={**draft.tables, "clusters": (clusters,)},
        counts=replace(draft.counts, clusters=len(model.ids), inertia=float(total.inertia.sum())),
    )


def _fit(context: Context, draft: Draft) -> Model:
    job, last, features = context.plan.job, context.plan.previous, draft.features
    start = _last_model(context, draft)
    if start and last and draft.repeats_run(last, job):
        return start
    centroids = clustering.fit(
        stored_array(context.space.files, [it.features for it in draft.segments], features.dims),
        job.clusters,
        method=job.method,
        metric=features.metric,
        seed=job.seed,
        start=start.centroids if start else None,
        progress=context.progress,
    )
    return Model(context.space, features, centroids, _ids(context, draft, centroids))


def _last_model(context: Context, draft: Draft) -> Model | None:
    """The last run's centroids, if this run can continue from them."""
    job, last, features = context.plan.job, context.plan.previous, draft.features
    if (
        last is None
        or job.refit
        or (features.fingerprint, features.metric)
        != (last.features.fingerprint, last.features.metric)
        or any(getattr(job, name) != last.job[name] for name in ("clusters", "method", "seed"))
    ):
        return None
    arrays = read_arrays(context.space.files, last.clustering.centroids)
    centroids = Centroids(arrays["vectors"], features.metric, arrays.get("bias"))
    return Model(context.space, features, centroids, arrays["ids"])


def _ids(context: Context, draft: Draft, centroids: Centroids) -> Integers:
    """An id follows its members, wherever the fit has put their centroid."""
    count, last = len(centroids.vectors), context.plan.previous
    if last is None:
        return np.arange(count)
    shared = share(centroids)
    counts = [
        call(members.count_shared, context.space, shared, segment, places)
        for segment, places in zip(draft.segments, draft.places, strict=True)
    ]
    pairs = merged(members.merge_shared, counts).compute()
    columns = [pairs[name].to_numpy() for name in ("label", "cluster", "items")]
    return carry_ids(np.stack(columns, axis=1), count, last.clustering.next_id)


def _table(model: Model, total: Members) -> pa.Table:
    labels = total.nearest["label"].to_numpy()
    offsets = pa.array(np.searchsorted(labels, np.arange(len(model.ids) + 1)), pa.int32())

    def by_cluster(name: str) -> pa.ListArray:
        return pa.ListArray.from_arrays(offsets, total.nearest[name].combine_chunks())

    columns = {
        "cluster": model.ids,
        "size": total.sizes,
        "centroid": to_column(model.centroids.vectors),
        "inertia": total.inertia,
        "exemplars": by_cluster("id"),
        "examples": by_cluster("example"),
    }
    features = model.features
    if total.sums.size and features.encoder_arrays:
        arrays = read_arrays(model.space.files, features.encoder_arrays)
        means = (total.sums / np.maximum(total.sizes, 1)[:, None]).astype(np.float32)
        if (centres := encoders.in_own_units(features.encoder, arrays, means)) is not None:
            columns["center"] = centres.to_struct_array()
    return pa.table(columns).sort_by("cluster")
