"""Find the neighbours of many queries that are not rows of the index."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from unsupervised_core.engine.executor import Crew
from unsupervised_core.engine.shuffle import DirectPost
from unsupervised_core.engine.tasks import share
from unsupervised_core.neighbors.kernels import routing as routes
from unsupervised_core.neighbors.kernels.probe_radius import AMPLE, Plan
from unsupervised_core.neighbors.kernels.records import NO_KEY, Queries
from unsupervised_core.neighbors.tasks.graph import Found, answer
from unsupervised_core.neighbors.tasks.shards import Guests
from unsupervised_core.numerics.threads import spans
from unsupervised_core.types import Floats

_PILOT_QUERIES = 256
_GUEST_BYTES = 256 << 20  # of queries and their lists in one round


def answer_guests(
    crew: Crew, shards: Sequence[Any], plan: Plan, queries: Any, recall: float
) -> tuple[pa.Table, Floats]:
    """The (q * k) names and (q, k) distances of the neighbours of one or more new queries."""
    if plan.reach < np.inf:
        plan = _suited(crew, shards, plan, queries, recall)
    return _answer_guests(crew, shards, plan, queries)


def _suited(crew: Crew, shards: Sequence[Any], plan: Plan, queries: Any, recall: float) -> Plan:
    """Widen the reach until a few of the queries lose little against a far wider one."""
    if len(queries) <= 4 * _PILOT_QUERIES:
        return plan.widened(AMPLE)
    pilot = np.asarray(queries[np.linspace(0, len(queries) - 1, _PILOT_QUERIES).astype(int)])
    widest = plan.widened(2 * AMPLE)
    radii = _answer_guests(crew, shards, widest, pilot)[1][:, -1:]
    for trial in (plan, plan.widened(AMPLE**0.5), plan.widened(AMPLE)):
        missed = _answer_guests(crew, shards, trial, pilot)[1] > radii
        if missed.mean() <= (1 - recall) / 2:
            return trial
    return widest


def _answer_guests(
    crew: Crew, shards: Sequence[Any], plan: Plan, queries: Any
) -> tuple[pa.Table, Floats]:
    names, distances = [], []
    for part in spans(len(queries), 1 + _GUEST_BYTES // (4 * queries.shape[1] + 24 * plan.k)):
        vectors = plan.space.embed(np.asarray(queries[part]))
        homes = routes.homes(plan.districts, vectors, np.zeros(len(vectors), np.int64))
        order = np.argsort(homes, kind="stable")
        groups = [
            share(Guests(Queries(vectors[rows], np.full(len(rows), NO_KEY))))
            for rows in np.split(order, np.searchsorted(homes[order], range(1, len(shards))))
        ]
        results = answer(crew, DirectPost(), shards, groups, plan, _without_home)
        found = [result for result in crew.fetch(results) if result is not None]
        back = np.argsort(order)
        cells = (back[:, None] * plan.k + np.arange(plan.k)).reshape(-1)
        names.append(pa.concat_tables(one.neighbors for one in found).take(cells))
        distances.append(np.concatenate([one.distances for one in found])[back])
    return pa.concat_tables(names), np.concatenate(distances)


def _without_home(number: int, found: Found) -> Found:
    return Found(pa.table({}), found.neighbors, found.distances)
