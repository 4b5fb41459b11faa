"""Choose the probe radius for a target recall, from the true neighbours of a sample of the rows.

The true neighbours come from an exact search, first of each sampled row's own shard. By the
triangle inequality, what it finds there rules out most other shards and cells of clustered data.
For each true neighbour, the rule of `probe_radius` then gives the radius at which its cell would be
probed. The least radius that finds enough of them, with a margin for sampling error, is chosen.
"""

from bisect import bisect_left
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.neighbors.kernels.coarse_quantizer import CoarseQuantizer
from unsupervised_core.neighbors.kernels.heaps import EMPTY, NeighborHeaps
from unsupervised_core.neighbors.kernels.ivf import IVFSearch
from unsupervised_core.neighbors.kernels.probe_radius import max_gap, radius_needed
from unsupervised_core.neighbors.kernels.routing import shards_to_probe, useful_gaps
from unsupervised_core.neighbors.kernels.shard import QueryBatch, Shard
from unsupervised_core.numerics.threads import parallel_map, spans
from unsupervised_core.types import Doubles, Floats, Integers

_STANDARD_ERRORS = 3.5  # the recall of all rows falls below such a bound once in thousands of runs
# Probing this share of the cells costs what an exact search does, which meets each pair only once.
_MAX_SHARE_PROBED = 0.4
_QUERY_MARGIN = 1.25  # the sampled rows shaped the cells, and other queries may fit them less well
_THREAD_ROWS = 2048
_LAST_KEY = np.iinfo(np.int64).max


@dataclass(frozen=True)
class RecallCalibration:
    """Two probe radii that reach a target recall. They are infinite for an exact search."""

    row_radius: float  # for the index's own rows, of which either end of a pair can find the other
    query_radius: float  # for other queries
    recall: float  # the share of the sample's true neighbours that `row_radius` finds


EXACT = RecallCalibration(np.inf, np.inf, 1.0)


@dataclass(frozen=True)
class TrueNeighbors:
    """The k nearest rows to each sampled row, among the shards that have been searched."""

    distances: Floats  # (q, k) infinite where those shards hold fewer
    keys: Integers  # (q, k)
    shards: Integers  # (q, k)
    to_cell: Floats  # (q, k) from the sampled row to the centroid of the neighbour's cell
    reverse_radii: Doubles  # (q, k) the probe radius at which the neighbour finds the sampled row

    @property
    def bounds(self) -> Floats:
        return self.distances.max(axis=1)


@dataclass(frozen=True)
class RecallSample:
    """Sampled rows, shard by shard, with all that decides how far each would probe."""

    queries: QueryBatch
    owners: Integers  # (q,) the shard of each
    scales: Floats  # (q,)
    to_cells: tuple[Floats, ...]  # for each shard (its sampled rows, its cells), in rising order
    truth: TrueNeighbors


def search_own_shard(search: IVFSearch, number: int, positions: Integers) -> RecallSample:
    """Find the true neighbours of the rows at these positions, within their shard."""
    search, shard = search.exactly(), search.shard
    queries = shard.as_queries(positions)
    heaps, _ = search.search(queries, np.inf)
    to_cells, scales = search.to_cells_and_scales(positions)
    found = np.maximum(heaps.positions, 0)
    own_cells = np.repeat(shard.cells_of(positions), found.shape[1])
    reverse = _radii_to_probe(search, found.reshape(-1), own_cells).reshape(found.shape)
    truth = replace(_true_neighbors(heaps, to_cells, shard, number), reverse_radii=reverse)
    owners = np.full(len(positions), number)
    return RecallSample(queries, owners, scales, (np.sort(to_cells, axis=1),), truth)


def join_samples(*parts: RecallSample) -> RecallSample:
    columns = ((it.queries.vectors, it.queries.keys, it.owners, it.scales) for it in parts)
    vectors, keys, owners, scales = map(np.concatenate, zip(*columns, strict=True))
    to_cells = tuple(array for it in parts for array in it.to_cells)
    truth = TrueNeighbors(*map(np.vstack, _columns([it.truth for it in parts])))
    return RecallSample(QueryBatch(vectors, keys), owners, scales, to_cells, truth)


def other_shards_to_search(sample: RecallSample, quantizer: CoarseQuantizer) -> NDArray[np.bool_]:
    """(shards, q): which sampled rows might have a nearer neighbour in which other shard."""
    gaps = useful_gaps(sample.truth.bounds)
    rows, shards = shards_to_probe(quantizer, sample.queries.vectors, sample.owners, gaps)
    wanted = np.zeros((quantizer.shard_count, len(sample.owners)), np.bool_)
    wanted[shards, rows] = True
    return wanted


def search_other_shard(
    search: IVFSearch, number: int, sample: RecallSample, which: NDArray[np.bool_]
) -> TrueNeighbors:
    """Search a shard exactly for some of the sampled rows, which other shards own."""
    queries, bounds = sample.queries[which], sample.truth.bounds[which]
    found = search.exactly().search_within(queries, np.full_like(bounds, np.inf), bounds)
    heaps = NeighborHeaps.unbounded(*sample.truth.keys.shape)
    heaps.distances[which], heaps.positions[which] = found.distances, found.positions
    to_cells = np.zeros((len(which), len(search.shard.centroids)), np.float32)
    to_cells[which] = search.to_cells(queries.vectors)
    return _true_neighbors(heaps, to_cells, search.shard, number)


def merge_true_neighbors(*parts: TrueNeighbors | None) -> TrueNeighbors | None:
    """The nearest of the neighbours in several shards."""
    if not (given := [it for it in parts if it]):
        return None
    distances, keys, *_ = columns = [np.hstack(column) for column in _columns(given)]
    best = np.lexsort((keys, distances), axis=1)[:, : given[0].keys.shape[1]]
    return TrueNeighbors(*(np.take_along_axis(column, best, axis=1) for column in columns))


def choose_radii(
    sample: RecallSample, quantizer: CoarseQuantizer, recall: float
) -> RecallCalibration:
    """The least probe radii at which the recall over all rows is surely `recall` or more."""
    forward = _forward_radii(sample, quantizer)
    either_way = np.minimum(forward, sample.truth.reverse_radii)
    radius = _least_radius(either_way, recall)
    if radius == np.inf:
        return EXACT
    if quantizer.shard_count == 1 and _share_probed(sample, radius) > _MAX_SHARE_PROBED:
        return EXACT
    found = float((either_way <= radius).mean())
    return RecallCalibration(radius, _QUERY_MARGIN * _least_radius(forward, recall), found)


def choose_query_radius(sample: RecallSample, quantizer: CoarseQuantizer, recall: float) -> float:
    """The `query_radius` of `choose_radii` alone."""
    return _QUERY_MARGIN * _least_radius(_forward_radii(sample, quantizer), recall)


def recall_lower_bound(recalls: NDArray[Any], standard_errors: float) -> float:
    """A lower confidence bound on the recall of all rows, from the recall of each sampled row."""
    # One more row that misses every neighbour stands for the rare kind that the sample lacks.
    misses = np.append(1 - recalls, 1)
    # Most rows miss nothing and a few miss much. For such a mean, the margin is a factor.
    error = misses.std() / np.sqrt(len(misses)) / misses.mean()
    return float(1 - misses.mean() * np.exp(min(standard_errors * error, 2)))


def _columns(parts: list[TrueNeighbors]) -> list[list[Any]]:
    return [[getattr(it, column.name) for it in parts] for column in fields(TrueNeighbors)]


def _true_neighbors(
    heaps: NeighborHeaps, to_cells: Floats, shard: Shard, number: int
) -> TrueNeighbors:
    positions, empty = np.maximum(heaps.positions, 0), heaps.positions == EMPTY
    return TrueNeighbors(
        np.where(empty, np.float32(np.inf), heaps.distances),
        np.where(empty, _LAST_KEY, shard.keys[positions]),
        np.full(positions.shape, number),
        np.take_along_axis(to_cells, shard.cells_of(positions), axis=1),
        np.full(positions.shape, np.inf),
    )


def _radii_to_probe(search: IVFSearch, positions: NDArray[Any], cells: Integers) -> Doubles:
    """The probe radius at which the row at `positions[i]` probes the cell `cells[i]`."""
    order = np.argsort(positions, kind="stable")
    radii = np.empty(len(positions))

    def fill(part: slice) -> None:
        pairs = order[part]
        distinct, which = np.unique(positions[pairs], return_inverse=True)
        to_cells, scales = (array[which] for array in search.to_cells_and_scales(distinct))
        to_cell = to_cells[np.arange(len(pairs)), cells[pairs]]
        ranks = (to_cells < to_cell[:, None]).sum(axis=1)
        radii[pairs] = radius_needed(to_cell - to_cells.min(axis=1), ranks, scales)

    parallel_map(fill, spans(len(positions), _THREAD_ROWS))
    return radii


def _forward_radii(sample: RecallSample, quantizer: CoarseQuantizer) -> Doubles:
    """(q, k) the probe radius at which each sampled row probes each neighbour's shard and cell."""
    truth, vectors = sample.truth, sample.queries.vectors
    radii = np.zeros(truth.keys.shape)
    shard_gaps = np.concatenate(
        [
            np.take_along_axis(quantizer.shard_gaps(vectors[tile]), truth.shards[tile], axis=1)
            for tile in quantizer.tiles(len(vectors))
        ]
    )
    for row, to_cells in enumerate(it for shard in sample.to_cells for it in shard):
        if (scale := sample.scales[row]) > 0:  # else it has k copies, and no row is nearer
            gaps = np.maximum(shard_gaps[row], truth.to_cell[row] - to_cells[0])
            radii[row] = radius_needed(gaps, np.searchsorted(to_cells - to_cells[0], gaps), scale)
    return radii


def _least_radius(needed: Doubles, recall: float) -> float:
    """Found by bisection. It is infinite where the sample is too small to show so high a recall."""
    radii = np.append(np.unique(needed), np.inf)

    def suffices(radius: float) -> bool:
        return recall_lower_bound((needed <= radius).mean(axis=1), _STANDARD_ERRORS) >= recall

    least = radii[bisect_left(radii, True, hi=len(radii) - 1, key=suffices)]
    return max(float(least) * (1 + 1e-4), 1e-3)


def _share_probed(sample: RecallSample, radius: float) -> float:
    """The share of the cells that the sampled rows of a single shard would probe."""
    [to_cells] = sample.to_cells
    gaps = to_cells - to_cells[:, :1]
    max_gaps = [max_gap(row, scale, radius) for row, scale in zip(gaps, sample.scales, strict=True)]
    return float((gaps <= np.array(max_gaps)[:, None]).mean())
