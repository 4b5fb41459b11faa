"""Pick from a pool that one task holds: find its neighbours, weigh its doubts, and choose."""

import numpy as np
import pyarrow as pa

from unsupervised_core.labels.pick.kernels import uncertainty as doubt
from unsupervised_core.labels.pick.kernels.herding import herd
from unsupervised_core.labels.pick.kernels.influence import NEIGHBORS, influence_of
from unsupervised_core.neighbors.tasks.in_memory import HeldIndex
from unsupervised_core.store.vectors import to_matrix
from unsupervised_core.types import Integers

_RECALL = 0.95
_NO_PICKS = pa.schema({"key": pa.int64(), "id": pa.string(), "cluster": pa.int32()}).empty_table()


def pick_from(budget: int, seed: int, *parts: pa.Table | None) -> pa.Table:
    """The best of a pool, best first: key, id, cluster, and perhaps suggestion and confidence."""
    if not (filled := [part for part in parts if part is not None]):
        return _NO_PICKS
    pool = pa.concat_tables(filled).sort_by("key")
    return pool.drop_columns(["taken", "weight", "vector"]).take(_choose(pool, budget, seed))


def _choose(pool: pa.Table, budget: int, seed: int) -> Integers:
    taken = pool["taken"].to_numpy()
    if len(free := np.flatnonzero(~taken)) < 2:
        return free
    points = to_matrix(pool["vector"])
    # The store's graph may be absent, and hardly links the items of a sample to each other.
    index = HeldIndex.of(points, "euclidean", NEIGHBORS, _RECALL, seed)
    lengths, neighbors = index.neighbors_of_rows(NEIGHBORS)
    weights = pool["weight"].to_numpy() * _doubts(pool, neighbors)
    return herd(influence_of(points, lengths, neighbors, seed), weights, taken, budget)


def _doubts(pool: pa.Table, neighbors: Integers) -> doubt.Numbers:
    if "suggestion" not in pool.column_names:
        return np.ones(len(pool))
    if pool["confidence"].null_count < len(pool):
        return doubt.of_classes(pool["confidence"].cast(pa.float64()).to_numpy())
    return doubt.of_quantities(pool["suggestion"].cast(pa.float64()).to_numpy(), neighbors)
