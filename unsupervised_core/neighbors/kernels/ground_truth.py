"""Find the true neighbours of a sample of the rows.

Each is searched for in its own shard first. What it finds there rules out, by the triangle
inequality, those other shards and cells that can hold nothing nearer.
"""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.neighbors.kernels import routing as routes
from unsupervised_core.neighbors.kernels.coarse_quantizer import Districts
from unsupervised_core.neighbors.kernels.ivf import CellSearch
from unsupervised_core.neighbors.kernels.probe_radius import reach_for
from unsupervised_core.neighbors.kernels.records import VACANT, Nearest, Queries, Shard
from unsupervised_core.numerics.threads import each, spans
from unsupervised_core.types import Floats, Integers

_ROWS_AT_ONCE = 2048
_LAST_KEY = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Home:
    """How one shard looks to the sample's rows that belong to it."""

    number: int
    to_cells: Floats  # (m, cells) in rising order
    scales: Floats  # (m,)


@dataclass(frozen=True)
class Truth:
    """The sample's true neighbours in some shards."""

    distances: Floats  # (q, k) infinite where the shards hold fewer
    keys: Integers  # (q, k)
    shards: Integers  # (q, k)
    to_cell: Floats  # (q, k) from the query to the centroid of the neighbour's cell
    back: NDArray[np.float64]  # (q, k) the reach at which the neighbour probes the query's cell

    @property
    def radii(self) -> Floats:
        return self.distances.max(axis=1)


@dataclass(frozen=True)
class Survey:
    sample: Queries  # home by home
    homes: tuple[Home, ...]
    truth: Truth


def at_home(search: CellSearch, shard: Shard, number: int, places: Integers) -> Survey:
    """Survey the rows at these places, within their shard."""
    search, sample = search.exactly(), Queries(shard.vectors[places], shard.keys[places])
    nearest, _ = search.of_guests(sample, np.inf)
    to_cells, scales = search.first_look(places)
    found = np.maximum(nearest.places, 0)
    wanted = np.repeat(shard.cells_of(places), found.shape[1])
    back = _reach_back(search, found.reshape(-1), wanted).reshape(found.shape)
    truth = replace(_truth(nearest, to_cells, shard, number), back=back)
    return Survey(sample, (Home(number, np.sort(to_cells, axis=1), scales),), truth)


def join(*surveys: Survey) -> Survey:
    """One survey of the rows of several."""
    vectors = np.concatenate([one.sample.vectors for one in surveys])
    sample = Queries(vectors, np.concatenate([one.sample.keys for one in surveys]))
    truth = Truth(*map(np.vstack, _columns([one.truth for one in surveys])))
    return Survey(sample, tuple(home for one in surveys for home in one.homes), truth)


def visitors(survey: Survey, districts: Districts) -> NDArray[np.bool_]:
    """(shards, q): which of the sample's rows might have a neighbour in which other shard."""
    homes = np.concatenate([np.full(len(home.scales), home.number) for home in survey.homes])
    leeways = survey.truth.radii.astype(np.float64) * routes.GAPS_PER_RADIUS
    who, to = routes.visits(districts, survey.sample.vectors, homes, leeways)
    wanted = np.zeros((districts.shards, len(homes)), np.bool_)
    wanted[to, who] = True
    return wanted


def abroad(
    search: CellSearch, shard: Shard, number: int, survey: Survey, who: NDArray[np.bool_]
) -> Truth:
    """Search a shard for some of the sample's rows, which belong to others."""
    queries, bounds = survey.sample[who], survey.truth.radii[who]
    found = search.exactly().of_visitors(queries, np.full_like(bounds, np.inf), bounds)
    nearest = Nearest.none(*survey.truth.keys.shape)
    nearest.distances[who], nearest.places[who] = found.distances, found.places
    to_cells = np.zeros((len(who), len(shard.centroids)), np.float32)
    to_cells[who] = search.to_cells(queries.vectors)
    return _truth(nearest, to_cells, shard, number)


def merge(*truths: Truth | None) -> Truth | None:
    """The nearest of the neighbours in several shards."""
    given = [truth for truth in truths if truth]
    if not given:
        return None
    columns = [np.hstack(column) for column in _columns(given)]
    best = np.lexsort((columns[1], columns[0]), axis=1)[:, : given[0].keys.shape[1]]
    return Truth(*(np.take_along_axis(column, best, axis=1) for column in columns))


def _columns(truths: list[Truth]) -> list[list[Any]]:
    return [[getattr(truth, column.name) for truth in truths] for column in fields(Truth)]


def _truth(nearest: Nearest, to_cells: Floats, shard: Shard, number: int) -> Truth:
    places, vacant = np.maximum(nearest.places, 0), nearest.places == VACANT
    return Truth(
        np.where(vacant, np.float32(np.inf), nearest.distances),
        np.where(vacant, _LAST_KEY, shard.keys[places]),
        np.full(places.shape, number),
        np.take_along_axis(to_cells, shard.cells_of(places), axis=1),
        np.full(places.shape, np.inf),
    )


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
