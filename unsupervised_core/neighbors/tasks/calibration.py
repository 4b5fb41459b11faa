"""Measure recall on sampled rows: search each row's own shard, then the other shards.

`calibrate` does it all for a new index. An update runs the same steps inside its own tasks, which
have the shards loaded already. `kernels.calibration` explains how the probe radius follows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dask.delayed import Delayed
from numpy.typing import NDArray

from unsupervised_core.engine.tasks import Executor, call, share, tree_reduce
from unsupervised_core.neighbors.kernels import calibration, kd_tree
from unsupervised_core.neighbors.kernels.calibration import (
    RecallCalibration,
    RecallSample,
    TrueNeighbors,
)
from unsupervised_core.neighbors.kernels.coarse_quantizer import CoarseQuantizer
from unsupervised_core.neighbors.kernels.ivf import IVFSearch
from unsupervised_core.neighbors.tasks.build import IndexSpec
from unsupervised_core.numerics.hash_sampling import hash_uniform
from unsupervised_core.sizes import SIZES
from unsupervised_core.types import Integers

# The fewest and the most sampled rows. Each costs an exact search, but more of them allow a
# narrower margin for sampling error, and so fewer probes.
_SAMPLE_ROWS = (800, 2000)

OpenSearch = Callable[[], IVFSearch]  # loads a shard, so it is called only if there is work for it


@dataclass(frozen=True)
class RoutedSample:
    """Sampled rows that have searched their own shards, and the others that they must search."""

    sample: RecallSample
    pending: NDArray[np.bool_]  # (shards, q)


def is_small(rows: int, k: int) -> bool:
    """Whether calibrating and probing would cost as much as an exact search."""
    return rows <= max(SIZES.exact_search_rows, 8 * k)


def calibrate(
    executor: Executor, spec: IndexSpec, quantizer: CoarseQuantizer, shards: Sequence[Any], k: int
) -> RecallCalibration:
    """How far queries must probe to find the share `spec.recall` of their k nearest rows."""
    if spec.recall == 1 or is_small(spec.rows, k) or spec.dims <= kd_tree.MAX_DIMS:
        return calibration.EXACT
    shared = share(quantizer)
    tasks = [call(_sample_shard, *it, k, spec) for it in enumerate(shards)]
    samples = executor.persist(tasks, "Sampling neighbours", unit="shards")
    [routed] = executor.persist([call(route_sample, shared, *samples)])
    tasks = [call(_search_shard, *it, k, routed) for it in enumerate(shards)]
    chosen = call(calibration.choose_radii, complete_sample(routed, tasks), shared, spec.recall)
    return executor.compute([chosen], "Measuring recall", unit="parts")[0]


def sample_own_shard(
    open_search: OpenSearch, number: int, keys: Integers, index_rows: int, seed: int
) -> RecallSample | None:
    """A shard's part of the sample. The keys decide, so each shard can draw its part alone."""
    wanted = np.clip(index_rows // 200, *_SAMPLE_ROWS)
    positions = np.flatnonzero(hash_uniform(keys, seed) < wanted / index_rows)
    return (
        calibration.search_own_shard(open_search(), number, positions) if len(positions) else None
    )


def route_sample(quantizer: CoarseQuantizer, *parts: RecallSample | None) -> RoutedSample:
    sample = calibration.join_samples(*filter(None, parts))
    return RoutedSample(sample, calibration.other_shards_to_search(sample, quantizer))


def search_for_sample(
    open_search: OpenSearch, number: int, routed: RoutedSample
) -> TrueNeighbors | None:
    """What one shard holds for the sampled rows of the others."""
    if not (which := routed.pending[number]).any():
        return None
    return calibration.search_other_shard(open_search(), number, routed.sample, which)


def complete_sample(routed: Any, found: Sequence[Delayed]) -> Delayed:
    """A task for the whole `RecallSample`. The shards' results are merged as they come."""
    return call(_with_neighbors, routed, tree_reduce(calibration.merge_true_neighbors, found))


def _sample_shard(number: int, handle: Any, k: int, spec: IndexSpec) -> RecallSample | None:
    shard = handle.load()
    return sample_own_shard(
        lambda: IVFSearch(shard, k, exact=True), number, shard.keys, spec.rows, spec.seed
    )


def _search_shard(number: int, handle: Any, k: int, routed: RoutedSample) -> TrueNeighbors | None:
    return search_for_sample(lambda: IVFSearch(handle.load(), k, exact=True), number, routed)


def _with_neighbors(routed: RoutedSample, elsewhere: TrueNeighbors | None) -> RecallSample:
    truth = calibration.merge_true_neighbors(routed.sample.truth, elsewhere)
    assert truth
    return replace(routed.sample, truth=truth)
