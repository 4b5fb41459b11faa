"""A shard's file of the table `neighbors`: write it, and carry it over to the amended shard."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from unsupervised_core.neighbors.kernels import heaps
from unsupervised_core.neighbors.kernels.ground_truth import Survey
from unsupervised_core.neighbors.kernels.probe_radius import Plan
from unsupervised_core.neighbors.kernels.records import VACANT, Nearest
from unsupervised_core.neighbors.tasks.difference import Notice
from unsupervised_core.neighbors.tasks.graph import Found
from unsupervised_core.store.files import Files
from unsupervised_core.types import Floats, Integers, StoredFile

_TIE = 1e-6  # two kernels may differ in the last digit of one distance


@dataclass(frozen=True)
class Listed:
    file: StoredFile
    radius: float  # the greatest distance in it, in the metric


def write(files: Files, folder: str, number: int, found: Found) -> Listed:
    rows, k = found.distances.shape
    offsets = pa.array(np.arange(rows + 1) * k, pa.int32())
    keys, ids = (found.neighbors[name].combine_chunks() for name in ("key", "id"))
    columns = {
        "id": found.home["id"],
        "neighbor_ids": pa.ListArray.from_arrays(offsets, ids),
        "distances": pa.ListArray.from_arrays(offsets, pa.array(found.distances.reshape(-1))),
        "key": found.home["key"],
        "neighbor_keys": pa.ListArray.from_arrays(offsets, keys),
    }
    file = files.write_table(f"{folder}/part-{number:05}.parquet", pa.table(columns))
    return Listed(file, float(np.nan_to_num(found.distances.max(initial=0))))  # JSON is finite


def recalls(files: Files, file: StoredFile, plan: Plan, survey: Survey) -> NDArray[np.float64]:
    """The recall of each of the sample's rows that this file lists. A tie counts as right."""
    table = files.read_table(file, ["key", "distances"])
    keys = table["key"].to_numpy()
    _, who, rows = np.intersect1d(survey.sample.keys, keys, True, return_indices=True)
    listed = pc.list_flatten(table["distances"].take(rows)).to_numpy().reshape(-1, plan.k)
    return (plan.space.restore(listed) <= survey.truth.radii[who, None] * (1 + _TIE)).mean(axis=1)


class Carried:
    """The last run's lists, in the order of a shard's present rows. It reads what is asked for."""

    def __init__(
        self, files: Files, file: StoredFile, keys: Integers, notice: Notice, plan: Plan
    ) -> None:
        self._files, self._file = files, file
        self._keys, self._notice, self._plan = keys, notice, plan

    def radii(self) -> Floats:
        """How near a row must be to enter each list. New rows search for themselves."""
        return np.where(self._rows >= 0, self._distances[self._rows, -1], np.float32(0))

    def lacking(self) -> NDArray[np.bool_]:
        """Which rows have no list, or have lost a neighbour."""
        return np.asarray(self._vacant.any(axis=1)) if len(self._notice.left) else self._rows < 0

    def names_a_renamed_item(self) -> bool:
        return bool(len(self._notice.renamed)) and self._notice.renames_any(self._neighbor_keys)

    def amended(self, home: pa.Table, offers: pa.Table | None) -> Found:
        """The lists less the items that left, with the best of the offers, under today's ids."""
        k = self._plan.k
        # A list in reverse is a heap, once its vacancies stand first.
        places = (self._rows[:, None] * k + np.arange(k - 1, -1, -1)).astype(np.int32)
        places[self._vacant[:, ::-1]] = VACANT
        short = np.flatnonzero(self.lacking())
        order = np.argsort(places[short] != VACANT, axis=1, kind="stable")
        places[short] = np.take_along_axis(places[short], order, axis=1)
        distances = self._distances.reshape(-1)[places]
        distances[places == VACANT] = np.inf
        nearest = Nearest(distances, places)

        names = pa.table({"key": self._neighbor_keys, "id": self._flat("neighbor_ids")})
        names = self._notice.rename(names)
        first = len(names)
        if offers is not None:
            names = pa.concat_tables([names, offers.select(names.column_names)])
        keys = names["key"].to_numpy().copy()
        if offers is not None:
            who, found = (offers[name].to_numpy().copy() for name in ("place", "distance"))
            heaps.offer(nearest, who, found, first, keys, repeats=True)
        heaps.put_in_order(nearest, keys)
        return Found(home, names.take(places.reshape(-1)), self._plan.space.report(distances))

    @cached_property
    def _rows(self) -> Integers:
        """Each row's place in the file, or -1."""
        listed = self._files.read_table(self._file, ["key"])["key"]
        rows = pc.index_in(self._keys, listed).fill_null(-1).to_numpy()
        return np.where(self._notice.has_left(self._keys), -1, rows.astype(np.int64))

    @cached_property
    def _vacant(self) -> NDArray[np.bool_]:
        keys = self._neighbor_keys.to_numpy().reshape(-1, self._plan.k)
        return self._notice.has_left(keys)[self._rows] | (self._rows < 0)[:, None]

    @cached_property
    def _distances(self) -> Floats:
        reported = self._flat("distances").to_numpy().reshape(-1, self._plan.k)
        return self._plan.space.restore(reported)

    @cached_property
    def _neighbor_keys(self) -> Any:
        return self._flat("neighbor_keys")

    def _flat(self, column: str) -> Any:
        return pc.list_flatten(self._files.read_table(self._file, [column])[column])
