"""Search a shard cell by cell: each cell meets all the queries that probe it at once."""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.neighbors.kernels.probe_masks import (
    Marks,
    list_marked,
    mark,
    narrow,
    rule_out,
)
from unsupervised_core.neighbors.kernels.probes import Batch, Prober
from unsupervised_core.neighbors.kernels.quantization import (
    Sightings,
    Signposts,
    grid_for,
    round_rows,
)
from unsupervised_core.neighbors.kernels.records import VACANT, Bearings, Nearest, Queries, Shard
from unsupervised_core.numerics.threads import each, spans
from unsupervised_core.types import Floats, Integers

# Distances from a batch of queries to the centroids. A larger batch makes taller products.
_BATCH_DISTANCES, _BATCH_ROWS = 8 << 20, 1 << 14
_OWN_BATCH = 1024  # a shard's own rows come in the order of their cells; a multiple of 8
_TEAMS = 8  # of cells. Half as many threads can work at once, and more would thin the products.


class CellSearch:
    """Finds the k nearest rows among the cells that a query probes."""

    def __init__(self, shard: Shard, k: int, exact: bool) -> None:
        self._shard, self._k, self._count = shard, k, len(shard.centroids)
        self._grid = grid_for(shard.vectors)
        self._rounded = round_rows(shard.vectors, self._grid)
        self._signposts = Signposts.of(shard.centroids, self._grid)
        self._prober, self._exact = Prober(shard, self._rounded, self._grid.step, k), exact

    def exactly(self) -> CellSearch:
        """The same search, but one that loses no row of a probed cell to rounding."""
        twin = copy(self)
        twin._exact = True
        return twin

    def of_rows(self, reach: float) -> tuple[Nearest, Bearings]:
        """Search for the shard's own rows. A row that probes a cell is offered to its rows too."""
        shard, rows = self._shard, len(self._shard.keys)
        nearest, bearings = Nearest.none(rows, self._k), Bearings.blank(rows)
        queries, cells = Queries(shard.vectors, shard.keys), shard.cells_of(np.arange(rows))
        marks = np.zeros((self._count, -(-rows // 8)), np.uint8)

        def start(part: slice) -> None:
            own, rounded = cells[part], self._rounded[part]
            batch, seen = self._batch(queries[part], nearest[part], rounded)
            to_cells = seen.distances
            self._probe_first(batch, to_cells, own)
            limits = _take_bearings(batch, to_cells, reach, bearings[part])
            if reach == np.inf:  # one of a pair of cells is enough
                to_cells[np.arange(self._count) < own[:, None]] = np.nan
            to_cells[np.arange(len(own)), own] = np.nan
            limits[(shard.copies[part] > self._k) & (batch.nearest.radii == 0)] = -1
            mark(to_cells, limits, marks, part.start)

        each(start, spans(rows, _OWN_BATCH))
        whole = Batch(queries, self._rounded, bearings.closest, nearest, self._exact, nearest)
        teams = spans(self._count, max(16, -(-self._count // _TEAMS)))

        def play(match: tuple[int, int]) -> None:
            for hosts, guests in dict.fromkeys([match, match[::-1]]):
                who = slice(shard.starts[teams[guests].start], shard.starts[teams[guests].stop])
                self._probe_marked(whole, marks, teams[hosts], who)

        for matches in _rounds(len(teams)):
            each(play, matches)
        return nearest, bearings

    def of_guests(self, queries: Queries, reach: float) -> tuple[Nearest, Bearings]:
        """Probe each query's nearest cell, and then the cells within its reach."""
        nearest, bearings = Nearest.none(len(queries), self._k), Bearings.blank(len(queries))

        def search(part: slice) -> None:
            batch, seen = self._batch(queries[part], nearest[part])
            self._probe_first(batch, seen.distances, seen.labels)
            limits = _take_bearings(batch, seen.distances, reach, bearings[part])
            seen.distances[np.arange(len(limits)), seen.labels] = np.nan
            self._probe_within(batch, seen, limits)

        each(search, self._parts(len(queries)))
        return nearest, bearings

    def of_visitors(self, queries: Queries, limits: Floats, bounds: Floats) -> Nearest:
        """Probe the cells whose centroids lie within `limits`, for rows within `bounds`."""
        nearest = Nearest.within(bounds, self._k)

        def search(part: slice) -> None:
            self._probe_within(*self._batch(queries[part], nearest[part]), limits[part].copy())

        each(search, self._parts(len(queries)))
        return nearest

    def of_newcomers(
        self, queries: Queries, limits: Floats, bounds: Floats, radii: Floats
    ) -> tuple[Nearest, Nearest]:
        """As `of_visitors`, and for each of the shard's rows the queries within its radius."""
        nearest, back = Nearest.within(bounds, self._k), Nearest.within(radii, self._k)
        batch, seen = self._batch(queries, nearest)
        self._probe_within(replace(batch, back=back), seen, limits.copy())
        return nearest, back

    def bearings(self, queries: Queries, scales: Floats, reach: float) -> Bearings:
        """The bearings that queries would take if their first cells gave them these scales."""
        bearings = Bearings.blank(len(queries))
        for part in self._parts(len(queries)):
            batch, seen = self._batch(queries[part], Nearest.within(scales[part], 1))
            _take_bearings(batch, seen.distances, reach, bearings[part])
        return bearings

    def to_cells(self, vectors: Floats) -> Floats:
        """The (q, cells) distances that decide which cells a query probes."""
        return self._signposts.distances(vectors, round_rows(vectors, self._grid)).distances

    def first_look(self, places: Integers) -> tuple[Floats, Floats]:
        """`to_cells` and the scales of some of the shard's rows, as `of_rows` finds them."""
        queries = Queries(self._shard.vectors[places], self._shard.keys[places])
        nearest = Nearest.none(len(places), self._k)
        batch, seen = self._batch(queries, nearest, self._rounded[places])
        self._probe_first(batch, seen.distances, self._shard.cells_of(places))
        return seen.distances, nearest.radii

    def _parts(self, count: int) -> list[slice]:
        parts = -(-count // min(_BATCH_ROWS, 1 + _BATCH_DISTANCES // self._count))
        parts += parts % 2  # an even number of equal parts keeps two threads busy to the end
        return spans(count, max(256, -(-count // max(1, parts))))

    def _batch(
        self, queries: Queries, nearest: Nearest, rounded: Any = None
    ) -> tuple[Batch, Sightings]:
        rounded = rounded or round_rows(queries.vectors, self._grid)
        seen = self._signposts.distances(queries.vectors, rounded)
        return Batch(queries, rounded, seen.closest, nearest, self._exact), seen

    def _probe_first(self, batch: Batch, to_cells: Floats, cells: NDArray[Any]) -> None:
        """Probe these cells, then the nearest ones until each query has k rows or has seen all."""
        who = np.arange(len(cells), dtype=np.int32)
        self._probe_each(batch, who, cells)
        who = who[batch.nearest.places[:, 0] == VACANT]
        for next_cells in np.argsort(to_cells[who], axis=1, kind="stable").T if len(who) else ():
            short = batch.nearest.places[who, 0] == VACANT
            if not short.any():
                return
            self._probe_each(batch, who[short], next_cells[short])

    def _probe_each(self, batch: Batch, who: NDArray[np.int32], cells: NDArray[Any]) -> None:
        order = np.argsort(cells, kind="stable")
        distinct, starts = np.unique(cells[order], return_index=True)
        for cell, ends in zip(distinct.tolist(), pairwise([*starts, len(who)]), strict=True):
            self._prober.probe(batch, cell, who[order[slice(*ends)]])

    def _probe_within(self, batch: Batch, seen: Sightings, limits: Floats) -> None:
        shard, cell_bounds = self._shard, np.zeros(self._count, np.float32)
        if batch.back:
            cell_bounds = np.maximum.reduceat(batch.back.radii, shard.starts[:-1])
        rule_out(seen.distances, seen.slacks, shard.radii, batch.nearest.radii.copy(), cell_bounds)
        marks = np.zeros((self._count, -(-len(limits) // 8)), np.uint8)
        mark(seen.distances, limits, marks, 0)
        self._probe_marked(batch, marks, slice(0, self._count), slice(0, len(limits)))

    def _probe_marked(self, batch: Batch, marks: Marks, cells: slice, queries: slice) -> None:
        who = np.empty(queries.stop - queries.start + 1, np.int32)
        for cell in range(cells.start, cells.stop):
            if count := list_marked(marks[cell], queries.start, queries.stop, who):
                self._prober.probe(batch, cell, who[:count])


def _rounds(teams: int) -> Iterator[list[tuple[int, int]]]:
    """Every pair of teams, a team with itself included, and no team twice in a round.

    A match changes only its two teams' lists, so threads need no lock and the order is fixed.
    """
    yield [(team, team) for team in range(teams)]
    seats = teams + teams % 2 - 1
    for turn in range(seats):
        matches = [((turn + at) % seats, (turn - at) % seats) for at in range(1, seats // 2 + 1)]
        yield matches + [(turn, seats)] * (seats < teams)


def _take_bearings(batch: Batch, to_cells: Floats, reach: float, bearings: Bearings) -> Floats:
    """Fill in the bearings, and return the distance up to which centroids are probed."""
    bearings.closest[:] = batch.closest
    if reach < np.inf:
        narrow(to_cells, batch.closest, batch.nearest.radii * np.float32(reach), bearings.leeways)
    return bearings.limits
