"""Route many rows through the coarse quantizer: to their owning shards, and to others to probe.

An 8-bit product rules most coarse centroids out, and the rest are measured in float64. So the
answer for a row is exact, whichever rows it comes with.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.neighbors.kernels.coarse_quantizer import GAP_PER_DISTANCE, CoarseQuantizer
from unsupervised_core.neighbors.kernels.quantization import (
    CentroidDistances,
    QuantizedCentroids,
    grid_for,
)
from unsupervised_core.neighbors.kernels.shard import Positions
from unsupervised_core.numerics.compiled import kernel, row_kernel
from unsupervised_core.numerics.hash_sampling import hash_keys
from unsupervised_core.numerics.threads import parallel_map
from unsupervised_core.types import Doubles, Floats, Integers

_MAX_LOAD = 1.25  # a centroid's rows stay together, so a shard may exceed its share by this factor
_MIN_LOAD = 0.05  # the rows of a shard smaller than this share go to the others
_GRID_ROWS = 1024
_ROUNDING = 1e-6  # float32's last digits


def group_into_shards(centroids: Floats, sample: Floats, shards: float) -> CoarseQuantizer:
    """Group neighbouring centroids into about `shards` shards with equal shares of the sample."""
    centroids = np.unique(centroids, axis=0)
    while True:
        count = len(centroids)
        ungrouped = CoarseQuantizer(centroids, np.arange(count), np.ones(count, np.int64))
        sizes = np.bincount(owning_shards(ungrouped, sample), minlength=count)
        loads = sizes * shards / len(sample)  # in shards
        groups = _bisect(np.flatnonzero(loads), centroids.astype(np.float64), loads)
        filled = [group for group in groups if loads[group].sum() >= _MIN_LOAD]
        if len(filled) == len(groups):
            break
        centroids = centroids[np.concatenate(filled)]
    spreads = np.array([np.ceil(loads[group].sum() / _MAX_LOAD) for group in groups], np.int64)
    counts = [len(group) for group in groups]
    firsts = np.repeat(np.cumsum(spreads) - spreads, counts)
    return CoarseQuantizer(centroids[np.concatenate(groups)], firsts, np.repeat(spreads, counts))


def owning_shards(
    quantizer: CoarseQuantizer, rows: Floats, keys: Integers | None = None
) -> Integers:
    """The shard of each row's nearest centroid. Where that has several, the row's key picks one."""
    if quantizer.shard_count == 1 or not len(rows):
        return np.zeros(len(rows), np.int64)
    labels = np.concatenate(_by_tile(quantizer, rows, lambda tile, rough, closest: rough.labels))
    hashes = hash_keys(np.zeros(len(rows), np.int64) if keys is None else keys, 0)
    picks = (hashes >> np.uint64(1)).astype(np.int64) % quantizer.spreads[labels]
    return quantizer.first_shards[labels] + picks


def useful_gaps(bounds: Floats) -> Doubles:
    """The largest gap at which a shard can hold a row within each of these distances."""
    return bounds * np.float64(GAP_PER_DISTANCE)


def shards_to_probe(
    quantizer: CoarseQuantizer, rows: Floats, owners: Any, max_gaps: Any, shard_max_gaps: Any = 0.0
) -> Positions:
    """(2, pairs): each row with each shard, its owner apart, whose gap is below the row's max gap.

    A shard can also draw rows to itself, up to its own entry of `shard_max_gaps`.
    """
    shards = quantizer.shard_count
    if shards == 1 or not len(rows):
        return np.empty((2, 0), np.int32)
    owners, max_gaps = np.broadcast_to(owners, len(rows)), np.array(max_gaps, np.float64)
    by_shard = np.broadcast_to(shard_max_gaps, shards).astype(np.float64)
    # Shards that share a centroid form a group, which is probed as a whole.
    firsts, groups = np.unique(quantizer.first_shards, return_inverse=True)
    floors = np.maximum.reduceat(by_shard, firsts)[groups]

    def pairs(tile: slice, rough: CentroidDistances, closest: Doubles) -> Positions:
        wanted = np.zeros((len(closest), len(firsts)), np.bool_)
        measured = rows[tile], quantizer.centroids, rough.distances, rough.slacks
        _mark_groups(*measured, closest, max_gaps[tile], floors, groups, wanted)
        if len(firsts) < shards:
            wanted = np.repeat(wanted, np.diff(firsts, append=shards), axis=1)
        wanted[np.arange(len(wanted)), owners[tile]] = False
        row, shard = np.divmod(np.flatnonzero(wanted), shards)
        return np.stack([row + tile.start, shard]).astype(np.int32)

    return np.hstack(_by_tile(quantizer, rows, pairs))


def _by_tile(quantizer: CoarseQuantizer, rows: Floats, step: Callable[..., Any]) -> list[Any]:
    """Call `step(tile, rough distances with exact labels, exact least distances)` on each tile."""
    centroids = quantizer.centroids
    grid = grid_for(np.concatenate([rows[:: 1 + len(rows) // _GRID_ROWS], centroids]))
    quantized = QuantizedCentroids(centroids, grid)

    def measure(tile: slice) -> Any:
        rough = quantized.measure(rows[tile])
        closest = np.empty(len(rough.labels))
        _find_closest(rows[tile], centroids, rough.distances, rough.slacks, rough.labels, closest)
        return step(tile, rough, closest)

    return parallel_map(measure, quantizer.tiles(len(rows)))


def _bisect(members: Integers, centroids: NDArray[Any], loads: NDArray[Any]) -> list[Integers]:
    """Halve a group across its longest axis until each part fits a shard or is one centroid."""
    load = loads[members].sum()
    if load <= _MAX_LOAD or len(members) == 1:
        return [members]
    centred = centroids[members] - centroids[members].mean(axis=0)
    along = centred @ centred[np.abs(centred).sum(axis=1).argmax()]
    for _ in range(8):  # power iteration
        along = centred @ (centred.T @ (along / np.abs(along).max()))
    members = members[np.argsort(along, kind="stable")]
    parts = max(2, round(load))
    cut = 1 + np.abs(np.cumsum(loads[members])[:-1] - load * (parts // 2) / parts).argmin()
    return _bisect(members[:cut], centroids, loads) + _bisect(members[cut:], centroids, loads)


@row_kernel
def _exact_distance(rows: Floats, i: int, centroids: Floats, j: int) -> float:
    total = 0.0
    for column in range(rows.shape[1]):
        total += (np.float64(rows[i, column]) - np.float64(centroids[j, column])) ** 2
    return np.sqrt(total)


@kernel
def _find_closest(
    rows: Floats,
    centroids: Floats,
    rough: Floats,
    slacks: Floats,
    labels: Positions,
    closest: Doubles,
) -> None:
    """Correct `labels` and fill `closest`, by measuring each centroid that might be nearest."""
    for i in range(len(rows)):
        limit = np.float32((rough[i, labels[i]] + 2.0 * slacks[i]) * (1 + _ROUNDING))
        closest[i] = np.inf
        for j in range(len(centroids)):
            if not rough[i, j] > limit:
                found = _exact_distance(rows, i, centroids, j)
                if found < closest[i]:
                    closest[i], labels[i] = found, j


@kernel
def _mark_groups(
    rows: Floats,
    centroids: Floats,
    rough: Floats,
    slacks: Floats,
    closest: Doubles,
    max_gaps: Doubles,
    floors: Doubles,
    groups: Integers,
    wanted: NDArray[np.bool_],
) -> None:
    """A centroid is measured exactly only where its rough distance leaves the answer open."""
    widest = floors.max()
    for i in range(len(rows)):
        limit = np.float32((closest[i] + max(max_gaps[i], widest) + slacks[i]) * (1 + _ROUNDING))
        for j in range(len(centroids)):
            if rough[i, j] > limit or wanted[i, groups[j]]:
                continue
            max_gap, gap = max(max_gaps[i], floors[j]), rough[i, j] - closest[i]
            if not abs(gap - max_gap) > slacks[i] + _ROUNDING * rough[i, j]:
                gap = _exact_distance(rows, i, centroids, j) - closest[i]
            wanted[i, groups[j]] = gap < max_gap
