"""Draw a pool of candidates from all segments, and pick from it in one task.

Each duplicate group enters the pool as its kept item, weighted by the group's size. A small store
is in the pool whole, and a larger one as a weighted sample that changes with each round.

An item with a label that models learn from is `taken`: it counts as picked already. An item of the
audit, or one whose label leaks or lies outside train, is `withheld`: it cannot be picked, and it
covers nothing. An item that is left out of training tables is not picked either.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.linalg import clarkson_woodruff_transform

from unsupervised_core.engine.sql import find_rows
from unsupervised_core.engine.tasks import call, share, tree_reduce
from unsupervised_core.labels.context import LabelContext, LabelSegment
from unsupervised_core.labels.current import is_among
from unsupervised_core.labels.pick import kernels
from unsupervised_core.labels.records import Work
from unsupervised_core.neighbors.index import knn_graph
from unsupervised_core.numerics.distances import to_euclidean, to_euclidean_space
from unsupervised_core.numerics.hash_sampling import hash_uniform
from unsupervised_core.sizes import SIZES
from unsupervised_core.store.arrays import read_vectors, to_column, to_matrix
from unsupervised_core.types import Doubles, Integers, Layout, Metric, StoredFile

_CANDIDATES_PER_PICK = 4  # at least
_SEED_STEP = 1 << 32  # keeps the pool independent of audits and splits
_COUNTED_GROUPS = 2**16  # the largest duplicate groups; any other counts as one item
_GRAPH_RECALL = 0.95
_NO_PICKS = pa.schema({"key": pa.int64(), "id": pa.string(), "cluster": pa.int32()}).empty_table()


@dataclass(frozen=True)
class _PoolSpec:
    metric: Metric
    clusters: pa.Table  # cluster, size
    inertia: float
    sizes: dict[bool, int]  # by `taken`: sampled apart, so that neither kind crowds the other out
    max_values: int
    seed: int
    layout: Layout
    left_out: StoredFile | None


def pick_items(
    context: LabelContext, work: Work, budget: int, predictions: Sequence[StoredFile]
) -> pa.Table:
    """Up to `budget` items, best first: key, id, cluster, and perhaps suggestion and confidence."""
    manifest, segments = context.manifest, context.segments(work)
    candidates = max(SIZES.pick_pool_rows, _CANDIDATES_PER_PICK * min(budget, SIZES.max_picks))
    spec = _PoolSpec(
        manifest.features.metric,
        context.cluster_sizes(),
        manifest.counts.inertia,
        sizes={False: candidates, True: SIZES.pick_pool_rows},
        max_values=SIZES.pick_pool_values,
        seed=context.seed + _SEED_STEP * (1 + work.label_count),
        layout=manifest.features.layout,
        left_out=work.left_out,
    )
    shared = share(spec)
    groups = tree_reduce(_merge_groups, [call(_duplicate_groups, it) for it in segments])
    ranked = [call(_rank_segment, shared, it, groups) for it in segments]
    sample = call(_with_weights, shared, tree_reduce(partial(_lowest_ranks, spec), ranked))
    pool = [
        call(_read_pool, shared, it, predictions[it.number] if predictions else None, sample)
        for it in segments
    ]
    task = call(_pick_from_pool, budget, context.seed, *pool)
    return context.executor.compute([task], "Picking", [manifest.counts.items])[0]


def _read_items(segment: LabelSegment, *columns: str) -> pa.Table:
    """Columns of `items`, with `taken` and `withheld`."""
    rows = segment.read_labels()
    unused = pc.and_not(rows["label"].is_valid(), rows["is_training"])
    items = segment.files.read_table(segment.items, columns)
    items = items.append_column("taken", rows["is_training"])
    return items.append_column("withheld", pc.or_(rows["in_audit"], unused))


def _duplicate_groups(segment: LabelSegment) -> pa.Table:
    members = _read_items(segment, "duplicate_group").drop_null()
    return _merge_groups(members.append_column("members", pa.repeat(1, len(members))))


def _merge_groups(*parts: pa.Table) -> pa.Table:
    """Keep the groups that have a taken or withheld member, and the largest of the others."""
    totals = [("taken", "any"), ("withheld", "any"), ("members", "sum")]
    groups = pa.concat_tables(parts).group_by("duplicate_group").aggregate(totals)
    groups = groups.rename_columns({f"{name}_{how}": name for name, how in totals})
    groups = groups.sort_by([("members", "descending"), ("duplicate_group", "ascending")])
    large = np.arange(len(groups)) < _COUNTED_GROUPS
    return groups.filter(large | groups["taken"].to_numpy() | groups["withheld"].to_numpy())


def _rank_segment(spec: _PoolSpec, segment: LabelSegment, groups: pa.Table) -> pa.Table:
    items = _read_items(segment, "key", "cluster", "distance", "keep")
    # A group's id is the key of its kept item.
    group = groups.take(pc.index_in(items["key"], groups["duplicate_group"].combine_chunks()))
    taken, withheld = (pc.coalesce(group[it], items[it]).to_numpy() for it in ("taken", "withheld"))
    members, sizes = group["members"].fill_null(1).to_numpy(), spec.clusters["size"].to_numpy()
    errors = to_euclidean(items["distance"].to_numpy().astype(np.float64), spec.metric) ** 2
    own_sizes = sizes[find_rows(spec.clusters, "cluster", items["cluster"])]
    inertia_shares = errors / (spec.inertia or 1)
    importance = members * kernels.importance(sizes.sum(), len(sizes), own_sizes, inertia_shares)
    rows = {
        "segment": np.full(len(items), segment.number),
        "position": np.arange(len(items)),
        "taken": taken,
        "members": members,
        "importance": importance,
        "rank": hash_uniform(items["key"].to_numpy(), spec.seed) / importance,
    }
    # The label of an item that is excluded or leaks would serve neither training nor testing.
    is_candidate = ~withheld & segment.is_in_split("train", "validation", "test")
    if spec.left_out:
        ids = segment.files.read_table(segment.items, ["key", "id"])
        is_candidate &= ~is_among(ids, segment.files.read_table(spec.left_out), spec.layout)
    is_eligible = items["keep"].to_numpy() & (taken | is_candidate)
    return _lowest_ranks(spec, pa.table(rows).filter(is_eligible))


def _lowest_ranks(spec: _PoolSpec, *parts: pa.Table) -> pa.Table:
    merged, kept = pa.concat_tables(parts), []
    for taken, size in spec.sizes.items():
        rows = merged.filter(pc.equal(merged["taken"], taken))
        kept.append(rows.take(kernels.lowest_ranks(rows["rank"].to_numpy(), size)))
    return pa.concat_tables(kept)


def _with_weights(spec: _PoolSpec, ranked: pa.Table) -> pa.Table:
    parts = []
    for taken, size in spec.sizes.items():
        rows = ranked.filter(pc.equal(ranked["taken"], taken))
        ranks, importances = rows["rank"].to_numpy(), rows["importance"].to_numpy()
        weights = kernels.sample_weights(ranks, importances, size)
        rows = rows.slice(0, len(weights))
        parts.append(rows.append_column("weight", pa.array(weights * rows["members"].to_numpy())))
    return pa.concat_tables(parts)


def _read_pool(
    spec: _PoolSpec, segment: LabelSegment, predictions: StoredFile | None, sample: pa.Table
) -> pa.Table | None:
    """A segment's sampled items, with vectors whose Euclidean distances follow the metric."""
    own = sample.filter(pc.equal(sample["segment"], segment.number))
    if not len(own):
        return None
    files, positions = segment.files, own["position"].to_numpy()
    rows = files.read_table(segment.items, ["key", "id", "cluster"]).take(positions)
    points = to_euclidean_space(read_vectors(files, segment.features, positions), spec.metric)
    if (dims := spec.max_values // len(sample)) < points.shape[1]:
        # A random projection keeps the distances roughly as they are.
        points = clarkson_woodruff_transform(points.T, dims, np.random.default_rng(spec.seed)).T
    added = {name: own[name] for name in ("taken", "weight")}
    added["vector"] = to_column(points.astype(np.float32))
    if predictions:
        predicted = files.read_table(predictions, ["label", "confidence"]).take(positions)
        added |= {"suggestion": predicted["label"], "confidence": predicted["confidence"]}
    return pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | added)


def _pick_from_pool(budget: int, seed: int, *parts: pa.Table | None) -> pa.Table:
    if not (filled := [part for part in parts if part is not None]):
        return _NO_PICKS
    pool = pa.concat_tables(filled).sort_by("key")
    taken = pool["taken"].to_numpy()
    if len(picks := np.flatnonzero(~taken)) > 1:
        # The store's own graph may be absent, and hardly links the items of a sample to each other.
        points, k = to_matrix(pool["vector"]), kernels.graph_neighbors(len(pool))
        distances, neighbors = knn_graph(points, "euclidean", k, _GRAPH_RECALL, seed)
        influence = kernels.influence_of(points, distances, neighbors, seed)
        weights = pool["weight"].to_numpy() * _uncertainty(pool, neighbors)
        picks = kernels.herd(influence, weights, taken, budget)
    return pool.drop_columns(["taken", "weight", "vector"]).take(picks)


def _uncertainty(pool: pa.Table, neighbors: Integers) -> Doubles:
    if "suggestion" not in pool.column_names:
        return np.ones(len(pool))
    if pool["confidence"].null_count < len(pool):
        return kernels.class_uncertainty(pool["confidence"].cast(pa.float64()).to_numpy())
    return kernels.quantity_uncertainty(pool["suggestion"].cast(pa.float64()).to_numpy(), neighbors)
