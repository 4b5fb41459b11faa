"""Sum up and sample the members of a few clusters, such as the pinned ones."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from dask.delayed import Delayed

from unsupervised_core.clustering.kernels.centroids import in_metric
from unsupervised_core.clustering.kernels.id_matching import NEW
from unsupervised_core.clustering.kernels.pinned import Members, Shapes
from unsupervised_core.clustering.kernels.silhouette import group_sums
from unsupervised_core.context import Context, RunState
from unsupervised_core.engine.tasks import call, tree_reduce
from unsupervised_core.numerics.hash_sampling import hash_uniform
from unsupervised_core.store.arrays import read_vectors
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Features
from unsupervised_core.types import Integers, StoredFile

_SAMPLE_VALUES = 2**23  # of all the clusters' sampled vectors
_MIN_SAMPLE_ROWS = 128  # of one cluster


def sample_members(
    context: Context, state: RunState, clusters: Sequence[StoredFile], ids: Sequence[int]
) -> Delayed:
    """The task for the `Members` of these sorted ids. `clusters` has each segment's `cluster`."""
    quota = max(_SAMPLE_VALUES // state.features.dims // len(ids), _MIN_SAMPLE_ROWS)
    read = partial(_read_members, context.workspace.files, state.features, np.array(ids), quota)
    tasks = [call(read, it.features, own) for it, own in zip(state.segments, clusters, strict=True)]
    return tree_reduce(partial(Members.merged, quota), tasks, fan_in=4)


def find_shapes(
    context: Context, state: RunState, clusters: Sequence[StoredFile], parts: Mapping[int, int]
) -> Shapes:
    """`parts` has the number of anchors of each cluster that is wanted."""
    parts = dict(sorted(parts.items()))
    members = sample_members(context, state, clusters, list(parts))
    shapes: Shapes = call(
        Shapes.of, members, parts, state.features.metric, context.plan.job.seed
    ).compute()
    return shapes


def _read_members(
    files: Files,
    features: Features,
    ids: Integers,
    quota: int,
    vectors: StoredFile,
    clusters: StoredFile,
) -> Members:
    items = files.read_table(clusters, ["key", "cluster"])
    own = items["cluster"].fill_null(NEW).to_numpy()
    positions = np.flatnonzero(np.isin(own, ids))
    rows = np.empty((0, features.dims), np.float32)
    if len(positions):
        rows = in_metric(read_vectors(files, vectors, positions), features.metric)
    labels = np.searchsorted(ids, own[positions])
    sizes, sums = np.bincount(labels, minlength=len(ids)), group_sums(rows, labels, len(ids))
    draws = hash_uniform(items["key"].to_numpy()[positions], 0)
    return Members.merged(quota, Members(sizes, sums, labels, draws, rows))
