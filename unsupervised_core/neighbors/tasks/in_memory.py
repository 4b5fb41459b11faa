"""The index of an array, with its shards in memory: here for NumPy, on the workers for Dask."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from unsupervised_core.engine.arrays import thread_count
from unsupervised_core.engine.executor import Crew
from unsupervised_core.engine.shuffle import DirectPost
from unsupervised_core.engine.tasks import call
from unsupervised_core.neighbors.kernels.calibration import Reach
from unsupervised_core.neighbors.kernels.probe_radius import Plan
from unsupervised_core.neighbors.tasks import build
from unsupervised_core.neighbors.tasks import shards as homes
from unsupervised_core.neighbors.tasks.graph import Found, answer
from unsupervised_core.neighbors.tasks.queries import answer_guests
from unsupervised_core.numerics.threads import threads
from unsupervised_core.types import Floats, Integers, Metric

# A NumPy array is in memory already, and threads share one shard's work with no visits to pay for.
_LOCAL_SHARD_BYTES = 4 * build.SHARD_BYTES


@dataclass(frozen=True)
class HeldIndex:
    """A row's key is its position in the array."""

    index: build.Index
    recall: float  # the target
    is_local: bool
    _reaches: dict[int, Reach] = field(default_factory=dict)

    @classmethod
    def of(cls, X: Any, metric: Metric, k: int, recall: float, seed: int) -> HeldIndex:
        """Index a NumPy array, or a Dask array with known chunks that hold whole rows."""
        is_local = isinstance(X, np.ndarray)
        blocks = [X] if is_local else X.to_delayed().ravel()
        starts = [0] if is_local else np.cumsum([0, *X.chunks[0][:-1]]).tolist()
        parts = [call(_number, block, start) for block, start in zip(blocks, starts, strict=True)]
        size = _LOCAL_SHARD_BYTES if is_local else build.SHARD_BYTES
        request = build.Request(len(X), X.shape[1], metric, min(k, len(X) - 1), seed, size)
        with _crew(is_local) as crew:
            index = build.build(crew, DirectPost(), parts, _as_given, homes.hold, request)
        return cls(index, recall, is_local)

    @property
    def metric(self) -> Metric:
        return self.index.request.metric

    def reach(self, k: int) -> Reach:
        if k not in self._reaches:
            with _crew(self.is_local) as crew:
                self._reaches[k] = build.measure_reach(crew, self.index, k, self.recall)
        return self._reaches[k]

    def neighbors_of_rows(self, k: int) -> tuple[Floats, Integers]:
        """(n, min(k, n - 1)) distances and positions."""
        rows = self.index.request.rows
        k = min(k, rows - 1)
        plan = self._plan(k, self.reach(k).rows)
        distances = np.empty((rows, plan.k), np.float32)
        positions = np.empty((rows, plan.k), np.int64)
        with _crew(self.is_local) as crew:
            results = answer(
                crew, DirectPost(), self.index.shards, self.index.shards, plan, _as_found
            )
            for found in crew.fetch(results):
                own = found.home["key"].to_numpy()
                distances[own] = found.distances
                positions[own] = found.neighbors["key"].to_numpy().reshape(found.distances.shape)
        return distances, positions

    def neighbors_of(self, queries: Any, k: int) -> tuple[Floats, Integers]:
        """(q, min(k, n)) distances and positions, for a NumPy or Dask array of queries."""
        k = min(k, self.index.request.rows)
        plan = self._plan(k, self.reach(k).guests)
        with _crew(self.is_local) as crew:
            names, distances = answer_guests(crew, self.index.shards, plan, queries, self.recall)
        return distances, names["key"].to_numpy().reshape(distances.shape).copy()

    def _plan(self, k: int, reach: float) -> Plan:
        return Plan(self.index.layout.space, self.index.layout.districts, k, reach)


@contextmanager
def _crew(is_local: bool) -> Iterator[Crew]:
    with threads(thread_count()):
        yield Crew("sync" if is_local else None)


def _number(block: Any, start: int) -> build.Rows:
    return build.Rows(pa.table({"key": np.arange(start, start + len(block))}), block)


def _as_given(rows: build.Rows) -> build.Rows:
    return rows


def _as_found(number: int, found: Found) -> Found:
    return found
