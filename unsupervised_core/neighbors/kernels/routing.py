"""Send many rows to their shards, and to the others that they should visit.

An 8-bit product rules most districts out, and the rest are measured in float64. So the answer for a
row is exact, whichever rows it comes with.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.neighbors.kernels.coarse_quantizer import Districts
from unsupervised_core.neighbors.kernels.quantization import (
    Sightings,
    Signposts,
    grid_for,
    round_rows,
)
from unsupervised_core.neighbors.kernels.records import Places
from unsupervised_core.numerics.compiled import kernel, row_kernel
from unsupervised_core.numerics.hash_sampling import scramble
from unsupervised_core.numerics.threads import each
from unsupervised_core.types import Floats, Integers

# No row of a shard is nearer than half of its gap. The excess covers float32's rounding.
GAPS_PER_RADIUS = 2.0001
_GRID_ROWS = 1024
_LAST_DIGITS = 1e-6


def homes(districts: Districts, rows: Floats, keys: Integers) -> Integers:
    """The shard of each row."""
    if districts.shards == 1 or not len(rows):
        return np.zeros(len(rows), np.int64)
    labels = np.concatenate(_by_tile(districts, rows, lambda tile, seen, closest: seen.labels))
    turns = (scramble(keys, 0) >> np.uint64(1)).astype(np.int64)
    return districts.firsts[labels] + turns % districts.spreads[labels]


def visits(
    districts: Districts, rows: Floats, homes: Any, leeways: Any, shard_leeways: Any = 0.0
) -> Places:
    """(2, v) rows and the other shards whose gap is below the row's leeway or the shard's."""
    if districts.shards == 1 or not len(rows):
        return np.empty((2, 0), np.int32)
    homes, leeways = np.broadcast_to(homes, len(rows)), np.array(leeways, np.float64)
    by_shard = np.broadcast_to(shard_leeways, districts.shards).astype(np.float64)
    firsts, groups = np.unique(districts.firsts, return_inverse=True)
    floors = np.maximum.reduceat(by_shard, firsts)[groups]
    spreads = np.diff(firsts, append=districts.shards)

    def pairs(tile: slice, seen: Sightings, closest: NDArray[np.float64]) -> Places:
        wanted = np.zeros((len(closest), len(firsts)), np.bool_)
        rough = rows[tile], districts.centroids, seen.distances, seen.slacks
        _want(*rough, closest, leeways[tile], floors, groups, wanted)
        if len(firsts) < districts.shards:
            wanted = np.repeat(wanted, spreads, axis=1)
        wanted[np.arange(len(wanted)), homes[tile]] = False
        who, to = np.divmod(np.flatnonzero(wanted), districts.shards)
        return np.stack([who + tile.start, to]).astype(np.int32)

    return np.hstack(_by_tile(districts, rows, pairs))


def _by_tile(districts: Districts, rows: Floats, step: Callable[..., Any]) -> list[Any]:
    """Call a step with each tile, its sightings with true labels, and its true least distances."""
    centroids = districts.centroids
    grid = grid_for(np.concatenate([rows[:: 1 + len(rows) // _GRID_ROWS], centroids]))
    signposts = Signposts.of(centroids, grid)

    def look(tile: slice) -> Any:
        seen = signposts.distances(rows[tile], round_rows(rows[tile], grid))
        closest = np.empty(len(seen.labels))
        _settle(rows[tile], centroids, seen.distances, seen.slacks, seen.labels, closest)
        return step(tile, seen, closest)

    return each(look, districts.tiles(len(rows)))


@row_kernel
def _apart(rows: Floats, i: int, centroids: Floats, j: int) -> float:
    total = 0.0
    for column in range(rows.shape[1]):
        total += (np.float64(rows[i, column]) - np.float64(centroids[j, column])) ** 2
    return np.sqrt(total)


@kernel
def _settle(
    rows: Floats,
    centroids: Floats,
    rough: Floats,
    slacks: Floats,
    labels: Places,
    closest: NDArray[np.float64],
) -> None:
    for i in range(len(rows)):
        limit = np.float32((rough[i, labels[i]] + 2.0 * slacks[i]) * (1 + _LAST_DIGITS))
        closest[i] = np.inf
        for j in range(len(centroids)):
            if not rough[i, j] > limit:
                found = _apart(rows, i, centroids, j)
                if found < closest[i]:
                    closest[i], labels[i] = found, j


@kernel
def _want(
    rows: Floats,
    centroids: Floats,
    rough: Floats,
    slacks: Floats,
    closest: NDArray[np.float64],
    leeways: NDArray[np.float64],
    floors: NDArray[np.float64],
    groups: Integers,
    wanted: NDArray[np.bool_],
) -> None:
    widest = floors.max()
    for i in range(len(rows)):
        limit = np.float32((closest[i] + max(leeways[i], widest) + slacks[i]) * (1 + _LAST_DIGITS))
        for j in range(len(centroids)):
            if rough[i, j] > limit or wanted[i, groups[j]]:
                continue
            leeway, gap = max(leeways[i], floors[j]), rough[i, j] - closest[i]
            if not abs(gap - leeway) > slacks[i] + _LAST_DIGITS * rough[i, j]:
                gap = _apart(rows, i, centroids, j) - closest[i]
            wanted[i, groups[j]] = gap < leeway
