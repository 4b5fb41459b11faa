"""Choose how far queries probe, from the true neighbours of a sample of the rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.numerics.knn.districts import Districts
from unsupervised_core.numerics.knn.leeway import leeway, reach_for
from unsupervised_core.numerics.knn.records import VACANT, Queries, Shard
from unsupervised_core.numerics.knn.scan import CellSearch
from unsupervised_core.numerics.threads import each, spans
from unsupervised_core.types import Floats, Integers

_STANDARD_ERRORS = 3.5  # the recall of all rows falls below such a bound once in thousands of runs
# Probing this share of the cells costs what an exact search does, which meets each pair only once.
_MOST = 0.4
_GUEST_MARGIN = 1.25  # the sample's rows shaped the cells; other queries may fit them less well
_ROWS_AT_ONCE = 2048


@dataclass(frozen=True)
class Reach:
    rows: float  # for the rows of the index, which find each other from both ends
    guests: float  # for other queries
    recall: float  # the share of the sample's true neighbours that lie within the first


EXACT = Reach(np.inf, np.inf, 1.0)


@dataclass(frozen=True)
class _Home:
    """How one shard looks to the sample's rows that belong to it."""

    who: Integers  # (m,)
    to_cells: Floats  # (m, cells) in rising order
    scales: Floats  # (m,)


@dataclass(frozen=True)
class Survey:
    """The sample's true neighbours in some shards."""

    distances: Floats  # (q, k) infinite where the shards hold fewer
    keys: Integers  # (q, k)
    shards: Integers  # (q, k)
    to_cell: Floats  # (q, k) from the query to the centroid of the neighbour's cell
    back: NDArray[np.float64]  # (q, k) the reach at which the neighbour probes the query's cell
    homes: tuple[_Home, ...]


def survey(shard: Shard, number: int, sample: Queries, k: int) -> Survey:
    """Search one shard exhaustively."""
    search = CellSearch(shard, k, exact=True)
    nearest, _ = search.of_guests(sample, np.inf)
    places, vacant = np.maximum(nearest.places, 0), nearest.places == VACANT
    to_cell = np.take_along_axis(search.to_cells(sample.vectors), shard.cells_of(places), axis=1)
    _, who, own = np.intersect1d(sample.keys, shard.keys, assume_unique=True, return_indices=True)
    to_cells, scales = search.first_look(own)
    back = np.full(places.shape, np.inf)
    wanted = np.repeat(shard.cells_of(own), k)
    back[who] = _reach_back(search, places[who].reshape(-1), wanted).reshape(-1, k)
    return Survey(
        nearest.distances,
        np.where(vacant, np.iinfo(np.int64).max, shard.keys[places]),
        np.full(places.shape, number),
        to_cell,
        back,
        (_Home(who, np.sort(to_cells, axis=1), scales),),
    )


def merge(*surveys: Survey) -> Survey:
    columns = [
        np.hstack([getattr(one, name) for one in surveys])
        for name in ("distances", "keys", "shards", "to_cell", "back")
    ]
    best = np.lexsort((columns[1], columns[0]), axis=1)[:, : surveys[0].keys.shape[1]]
    distances, keys, shards, to_cell, back = (np.take_along_axis(c, best, axis=1) for c in columns)
    homes = tuple(home for one in surveys for home in one.homes)
    return Survey(distances, keys, shards, to_cell, back, homes)


def choose(truth: Survey, sample: Queries, districts: Districts, recall: float) -> Reach:
    """The least reach whose recall over all rows is surely `recall` or more."""
    to_shard = np.take_along_axis(districts.gaps(sample.vectors), truth.shards, axis=1)
    out = np.zeros(to_shard.shape)  # (q, k) the reach at which a query probes its neighbour's cell
    for home in truth.homes:
        for query, to_cells, scale in zip(home.who, home.to_cells, home.scales, strict=True):
            if scale > 0:  # else it has k copies of itself, and no row is nearer
                gaps = np.maximum(to_shard[query], truth.to_cell[query] - to_cells[0])
                out[query] = reach_for(gaps, np.searchsorted(to_cells - to_cells[0], gaps), scale)
    either = np.minimum(out, truth.back)
    rows = _least(either, recall)
    if rows == np.inf or (districts.shards == 1 and _share_probed(truth.homes[0], rows) > _MOST):
        return EXACT
    return Reach(rows, _GUEST_MARGIN * _least(out, recall), float((either <= rows).mean()))


def _reach_back(search: CellSearch, places: NDArray[Any], cells: Integers) -> NDArray[np.float64]:
    """The reach at which the row at each place probes the cell beside it."""
    order = np.argsort(places, kind="stable")
    needs = np.empty(len(places))

    def look(part: slice) -> None:
        pairs = order[part]
        distinct, which = np.unique(places[pairs], return_inverse=True)
        to_cells, scales = (array[which] for array in search.first_look(distinct))
        to_cell = to_cells[np.arange(len(pairs)), cells[pairs]]
        ranks = (to_cells < to_cell[:, None]).sum(axis=1)
        needs[pairs] = reach_for(to_cell - to_cells.min(axis=1), ranks, scales)

    each(look, spans(len(places), _ROWS_AT_ONCE))
    return needs


def _least(needs: NDArray[np.float64], recall: float) -> float:
    """Infinite where the sample is too small to vouch for so high a recall."""
    reaches = np.append(np.unique(needs), np.inf)
    low, high = 0, len(reaches) - 1
    while low < high:
        middle = (low + high) // 2
        if _lower_bound((needs <= reaches[middle]).mean(axis=1)) >= recall:
            high = middle
        else:
            low = middle + 1
    return max(float(reaches[low]) * (1 + 1e-4), 1e-3)


def _lower_bound(recalls: Floats) -> float:
    # One query with no neighbour right stands for the rare kind of row that the sample missed.
    misses = np.append(1 - recalls, 1)
    # Most queries miss nothing and a few miss much. For such a mean, the margin is a factor.
    error = misses.std() / np.sqrt(len(misses)) / misses.mean()
    return float(1 - misses.mean() * np.exp(min(_STANDARD_ERRORS * error, 2)))


def _share_probed(home: _Home, reach: float) -> float:
    gaps = home.to_cells - home.to_cells[:, :1]
    leeways = [leeway(row, scale, reach) for row, scale in zip(gaps, home.scales, strict=True)]
    return float((gaps <= np.array(leeways)[:, None]).mean())
