"""Find the neighbours of many queries, in three steps of one task a shard.

At home, a query probes the shard that it belongs to, and asks to visit those that lie within its
reach. Each shard then serves its visitors, and answers with the rows that beat what they have.
Back home, the answers are merged in.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from unsupervised_core.engine.executor import Crew
from unsupervised_core.engine.shuffle import Post
from unsupervised_core.engine.tasks import call, share
from unsupervised_core.neighbors.kernels import heaps
from unsupervised_core.neighbors.kernels import kd_tree as tree
from unsupervised_core.neighbors.kernels import routing as routes
from unsupervised_core.neighbors.kernels.ivf import CellSearch
from unsupervised_core.neighbors.kernels.probe_radius import Plan
from unsupervised_core.neighbors.kernels.records import NO_KEY, VACANT, Nearest, Queries, Shard
from unsupervised_core.neighbors.tasks.shards import FiledGuests, Guests
from unsupervised_core.types import Floats, Integers

_NO_PLACES = np.empty(0, np.int32)
_VISITOR_BYTES = 24 << 20  # served at once


@dataclass(frozen=True)
class Found:
    """The neighbours of the queries that start in one shard, nearest first."""

    home: pa.Table  # the names of the shard's own rows
    neighbors: pa.Table  # (q * k) names
    distances: Floats  # (q, k) in the metric


@dataclass(frozen=True)
class _Outcome:
    kept: Any  # the heaps
    sent: Any  # the requests to visit


def answer(
    crew: Crew,
    post: Post,
    shards: Sequence[Any],
    groups: Sequence[Any],
    plan: Plan,
    finish: Callable[[int, Found], Any],
) -> list[Any]:
    """Return what `finish` makes of the neighbours of each shard's group of queries.

    A group is `Guests` or `FiledGuests`, or the shard itself for its own rows.
    """
    count, shared = len(shards), share(plan)
    tasks = [call(_at_home, post, shards[at], groups[at], at, shared) for at in range(count)]
    outcomes = crew.run(tasks, "Finding neighbours")
    answers: list[Any] = [None] * count
    if count > 1:
        requests = post.deliver(crew, [outcome.sent for outcome in outcomes], count)
        lenders = post.lenders(groups, requests)
        tasks = [
            call(_serve, post, shards[at], requests[at], lenders[at], at, shared)
            for at in range(count)
        ]
        sent = crew.run(tasks, "Looking across shards")
        answers = post.deliver(crew, sent, count)
    tasks = [
        call(_merge, post, shards[at], outcomes[at].kept, answers[at], at, shared, finish)
        for at in range(count)
    ]
    return crew.run(tasks, "Listing neighbours")


def _searcher(shard: Shard, plan: Plan) -> CellSearch | tree.TreeSearch:
    k = max(1, plan.k)
    if tree.suits(shard.vectors.shape[1]):
        return tree.TreeSearch(shard, k)
    return CellSearch(shard, k, exact=plan.reach == np.inf)


def _at_home(post: Post, home: Any, group: Any, number: int, plan: Plan) -> _Outcome:
    if isinstance(group, Guests | FiledGuests) and not len(group):
        nothing = np.empty(0, np.float32)
        requests = _requests(number, np.empty((2, 0), np.int32), nothing, nothing)
        return _Outcome(None, post.send(f"requests-{number}", requests, plan.districts.shards))
    shard = home.load()
    if isinstance(group, Guests | FiledGuests):
        vectors = (queries := group.queries).vectors
        nearest, bearings = _searcher(shard, plan).of_guests(queries, plan.reach)
    else:
        vectors = shard.vectors
        nearest, bearings = _searcher(shard, plan).of_rows(plan.reach)
    kept = post.keep(f"nearest-{number}", vars(nearest))
    if plan.districts.shards == 1:
        return _Outcome(kept, None)
    widest = np.minimum(bearings.leeways, nearest.radii * np.float64(routes.GAPS_PER_RADIUS))
    pairs = routes.visits(plan.districts, vectors, number, widest)
    requests = _requests(number, pairs, bearings.limits, nearest.radii)
    return _Outcome(kept, post.send(f"requests-{number}", requests, plan.districts.shards))


def _requests(home: int, pairs: Any, limits: Floats, bounds: Floats) -> pa.Table:
    query, to = np.ascontiguousarray(pairs)
    columns = {"to": to, "home": np.full(len(to), home, np.int32), "query": query}
    return pa.table({**columns, "limit": limits[query], "bound": bounds[query]})


def _serve(post: Post, host: Any, mail: Any, lenders: Any, number: int, plan: Plan) -> Any:
    answers = [pa.table({"to": _NO_PLACES, "query": _NO_PLACES, "distance": np.empty(0, "f4")})]
    places = [_NO_PLACES]
    if (requests := post.open(mail)) is not None:
        searcher = _searcher(host.load(), plan)
        homes, queries, limits, bounds = (
            requests[name].to_numpy() for name in ("home", "query", "limit", "bound")
        )
        for part, vectors in borrow(homes, queries, lenders, plan):
            visitors = Queries(vectors, np.full(len(vectors), NO_KEY))
            nearest = searcher.of_visitors(visitors, limits[part], bounds[part])
            found = nearest.places != VACANT
            who = part.start + np.nonzero(found)[0]
            places.append(nearest.places[found])
            columns = {"to": homes[who], "query": queries[who]}
            answers.append(pa.table({**columns, "distance": nearest.distances[found]}))
    table, names = pa.concat_tables(answers), host.names(np.concatenate(places))
    for name in names.column_names:
        table = table.append_column(name, names[name])
    return post.send(f"answers-{number}", table, plan.districts.shards)


def borrow(
    homes: Integers, queries: Integers, lenders: Any, plan: Plan
) -> Iterator[tuple[slice, Floats]]:
    """Fetch the visitors' vectors home by home, and yield them once enough have gathered."""
    enough = _VISITOR_BYTES // (4 * len(plan.space.origin) + 8 * plan.k)
    first, start, loans = 0, 0, []
    for stop in [*(np.flatnonzero(np.diff(homes)) + 1), len(homes)]:
        loans.append(lenders[homes[start]].points(queries[start:stop]))
        start = stop
        if stop - first >= enough or stop == len(homes):
            vectors, loans = np.concatenate(loans), []
            yield slice(first, stop), vectors
            first = stop


def _merge(
    post: Post,
    home: Any,
    kept: Any,
    mail: Any,
    number: int,
    plan: Plan,
    finish: Callable[[int, Found], Any],
) -> Any:
    if kept is None:
        return None
    # Heaps change in place, and a task may be run again. Read-only arrays would compile anew.
    nearest = Nearest(**{name: array.copy() for name, array in post.recall(kept).items()})
    own = names = home.names()
    answers = None if mail is None else post.open(mail)
    if answers is not None:
        names = pa.concat_tables([own, answers.select(own.column_names)])
    keys = names["key"].to_numpy().copy()
    if answers is not None:
        who, distances = (answers[name].to_numpy().copy() for name in ("query", "distance"))
        heaps.offer(nearest, who, distances, len(own), keys, repeats=False)
    heaps.put_in_order(nearest, keys)
    neighbors = names.take(nearest.places[:, : plan.k].reshape(-1))
    return finish(number, Found(own, neighbors, plan.space.report(nearest.distances[:, : plan.k])))
