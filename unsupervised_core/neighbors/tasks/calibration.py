"""Survey a sample of an index's rows, in one task a shard at home and one abroad."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from dask.delayed import Delayed
from numpy.typing import NDArray

from unsupervised_core.engine.executor import Crew
from unsupervised_core.engine.tasks import call, merged
from unsupervised_core.neighbors.kernels import ground_truth as survey
from unsupervised_core.neighbors.kernels.coarse_quantizer import Districts
from unsupervised_core.neighbors.kernels.ground_truth import Survey, Truth
from unsupervised_core.neighbors.kernels.ivf import CellSearch
from unsupervised_core.neighbors.kernels.records import Shard
from unsupervised_core.numerics.hash_sampling import lots
from unsupervised_core.types import Integers

# Each costs an exact search, and more of them allow a narrower margin and so fewer probes.
_SAMPLE_ROWS = (800, 2000)


@dataclass(frozen=True)
class Draw:
    """A sample that each shard can draw for itself."""

    rows: int  # of the index
    seed: int

    def places(self, keys: Integers) -> Integers:
        wanted = np.clip(self.rows // 200, *_SAMPLE_ROWS)
        return np.flatnonzero(lots(keys, self.seed) < wanted / self.rows)


class Opened:
    """A shard within one task. It is loaded and prepared at most once, and only if needed."""

    def __init__(self, load: Callable[[], Shard], number: int, k: int, exact: bool) -> None:
        self._load, self.number, self._k, self._exact = load, number, k, exact

    @cached_property
    def shard(self) -> Shard:
        return self._load()

    @cached_property
    def search(self) -> CellSearch:
        return CellSearch(self.shard, self._k, self._exact)


@dataclass(frozen=True)
class Tour:
    """A survey that is done at home, and the shards that it has yet to visit."""

    survey: Survey
    visitors: NDArray[np.bool_]  # (shards, q)


def at_home(opened: Opened, places: Integers) -> Survey | None:
    if not len(places):
        return None
    return survey.at_home(opened.search, opened.shard, opened.number, places)


def plan_tour(districts: Districts, *surveys: Survey | None) -> Tour:
    whole = survey.join(*filter(None, surveys))
    return Tour(whole, survey.visitors(whole, districts))


def abroad(opened: Opened, tour: Tour) -> Truth | None:
    who = tour.visitors[opened.number]
    if not who.any():
        return None
    return survey.abroad(opened.search, opened.shard, opened.number, tour.survey, who)


def concluded(tour: Any, truths: Sequence[Any]) -> Delayed:
    """The task that gives the whole `Survey`."""
    return call(_conclude, tour, merged(survey.merge, truths))


def begin(home: Any, number: int, k: int, draw: Draw) -> Survey | None:
    opened = Opened(home.load, number, k, exact=True)
    return at_home(opened, draw.places(opened.shard.keys))


def finish(crew: Crew, shards: Sequence[Any], districts: Any, begun: Sequence[Any], k: int) -> Any:
    """Take what `begin` gave for each shard through the others. Return `concluded`."""
    tour = crew.leave(call(plan_tour, districts, *begun))
    tasks = [call(_visit, shard, at, k, tour) for at, shard in enumerate(shards)]
    # Run as one tree, the shards' results are merged as they come and not held all at once.
    return crew.run([concluded(tour, tasks)], "Measuring recall", "parts")[0]


def _visit(host: Any, number: int, k: int, tour: Tour) -> Truth | None:
    return abroad(Opened(host.load, number, k, exact=True), tour)


def _conclude(tour: Tour, elsewhere: Truth | None) -> Survey:
    truth = survey.merge(tour.survey.truth, elsewhere)
    assert truth
    return replace(tour.survey, truth=truth)
