"""Choose how far queries probe, from the true neighbours of a sample.

A query probes a cell, and visits a shard, whose centroid is at most `reach` scales farther than its
nearest. So a query deep inside a cell probes few, and one near many borders probes many.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from unsupervised_core.numerics.knn.districts import Districts
from unsupervised_core.numerics.knn.records import VACANT, Queries, Shard
from unsupervised_core.numerics.knn.scan import CellSearch
from unsupervised_core.types import Floats, Integers

_STANDARD_ERRORS = 3.5  # the recall of all rows falls below such a bound once in thousands of runs
_MOST = 0.7  # a search that scans this share of the rows may as well scan all


@dataclass(frozen=True)
class Reach:
    scales: float
    recall: float  # the share of the sample's true neighbours that lie within it


EXACT = Reach(np.inf, 1.0)


@dataclass(frozen=True)
class Survey:
    """The sample's true neighbours in some shards."""

    distances: Floats  # (q, k) infinite where the shards hold fewer
    keys: Integers  # (q, k)
    shards: Integers  # (q, k)
    to_cells: Floats  # (q, k) from the query to the centroid of the neighbour's cell
    # These are 0 unless the query's home is among the shards.
    closest: Floats  # (q,)
    scales: Floats  # (q,)
    to_most: Floats  # (q,) the distance within which most of the home's rows have their centroid


def survey(shard: Shard, number: int, sample: Queries, homes: Integers, k: int) -> Survey:
    """Search one shard exhaustively."""
    search = CellSearch(shard, k, True)
    nearest, bearings = search.at_home(sample, np.inf)
    to_cells = search.distances_to_cells(sample.vectors)
    cells = np.searchsorted(shard.starts, np.maximum(nearest.places, 0), side="right") - 1
    by_distance = np.argsort(to_cells, axis=1)
    passed = np.cumsum((shard.stops(k) - shard.starts[:-1])[by_distance], axis=1)
    most = (passed < _MOST * passed[:, -1:]).sum(axis=1)
    queries = np.arange(len(sample))
    own = [bearings.closest, bearings.scales, to_cells[queries, by_distance[queries, most]]]
    return Survey(
        nearest.distances,
        np.where(nearest.places == VACANT, np.iinfo(np.int64).max, shard.keys[nearest.places]),
        np.full(cells.shape, number),
        np.take_along_axis(to_cells, cells, axis=1),
        *np.where(homes == number, own, np.float32(0)),
    )


def merge(*surveys: Survey) -> Survey:
    distances, keys, shards, to_cells = (
        np.hstack([getattr(one, name) for one in surveys])
        for name in ("distances", "keys", "shards", "to_cells")
    )
    best = np.lexsort((keys, distances), axis=1)[:, : surveys[0].keys.shape[1]]
    return Survey(
        *(np.take_along_axis(a, best, axis=1) for a in (distances, keys, shards, to_cells)),
        *np.sum([(one.closest, one.scales, one.to_most) for one in surveys], axis=0),
    )


def choose(truth: Survey, sample: Queries, districts: Districts, recall: float) -> Reach:
    """The least reach whose recall over all rows is surely `recall` or more."""
    gaps = np.take_along_axis(districts.gaps(sample.vectors), truth.shards, axis=1)
    gaps = np.maximum(gaps, truth.to_cells - truth.closest[:, None])
    needs = _in_scales(gaps, truth.scales[:, None])  # (q, k) the reach that finds each neighbour
    reaches = np.unique(needs)
    low, high = 0, len(reaches)
    while low < high:
        middle = (low + high) // 2
        if _lower_bound((needs <= reaches[middle]).mean(axis=1)) >= recall:
            high = middle
        else:
            low = middle + 1
    if low == len(reaches):
        return EXACT  # the sample is too small to vouch for so high a recall
    reach = max(float(reaches[low]) * (1 + 1e-4), 1e-3)
    scans_most = _in_scales(truth.to_most - truth.closest, truth.scales) <= reach
    if districts.shards == 1 and scans_most.mean() > 0.5:
        return EXACT
    return Reach(reach, float((needs <= reach).mean()))


def _in_scales(gaps: Floats, scales: Floats) -> Floats:
    """A scale of 0 means k copies of the query, and an infinite one that it probes everything."""
    settled = (scales == 0) | np.isinf(scales)
    return np.where(settled, 0, gaps / np.where(settled, 1, scales))


def _lower_bound(recalls: Floats) -> float:
    # One query with no neighbour right stands for the rare kind of row that the sample missed.
    cautious = np.append(recalls, 0)
    return float(cautious.mean() - _STANDARD_ERRORS * cautious.std() / np.sqrt(len(cautious)))
