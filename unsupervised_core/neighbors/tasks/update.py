"""Bring a stored index and its lists up to date, or build them anew where that is better."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from unsupervised_core.engine.executor import Crew
from unsupervised_core.engine.tasks import call, share
from unsupervised_core.neighbors.kernels import calibration as reach
from unsupervised_core.neighbors.kernels.probe_radius import Plan
from unsupervised_core.neighbors.tasks import build, lists, stored
from unsupervised_core.neighbors.tasks import calibration as surveys
from unsupervised_core.neighbors.tasks import update_shard as amend
from unsupervised_core.neighbors.tasks.difference import Arrivals, Difference, compare
from unsupervised_core.neighbors.tasks.layout import Layout
from unsupervised_core.neighbors.tasks.stored import Graph, Settings, Site
from unsupervised_core.neighbors.tasks.update_shard import Departure, Home, Night
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Segment
from unsupervised_core.store.shards import StoredIndex

# In units of what a build spends on a row: a new row, and all rows whatever changed. A row that has
# lost a neighbour costs about one.
_NEW_ROW_COST, _FIXED_COST = 5, 0.25
_NOTICE_BYTES = 128 << 20  # every task holds the notice
_RESIZED = 2  # the districts and the number of shards suit an index within this factor of its size
# For the sake of memory, a shard may have this many times the usual rows, or those of the largest
# that the build made: very many shards come out uneven.
_OVER_USUAL, _OVER_LARGEST = 1.5, 1.1
# Smaller than a build's margin, which one survey pays for: this one must hold night after night.
_STANDARD_ERRORS = 1.5
_FIRST_NIGHTLY_LOT = 3  # the seeds before it are a build's


def update_graph(
    crew: Crew,
    site: Site,
    settings: Settings,
    last: Graph,
    before: Sequence[Segment],
    after: Sequence[Segment],
) -> Graph:
    """Turn the graph of the segments `before`, which has these settings, into that of `after`."""
    difference = compare(crew, site.files, before, after)
    if difference is None:
        return last
    request = settings.request(last.index.rows + difference.came - difference.left)
    if _is_worth_updating(last.index, difference, request, settings.neighbors):
        if graph := _updated(crew, site, last, difference, request):
            return graph
        for folder in (site.index, site.table, site.scratch):
            site.files.remove(folder)
    return stored.build_graph(crew, site, settings, [segment.features for segment in after])


def _is_worth_updating(
    index: StoredIndex, difference: Difference, request: build.Request, listed: int
) -> bool:
    cost = _NEW_ROW_COST * difference.came + listed * difference.left
    return (
        not build.is_small(request.rows, request.neighbors)
        and request.neighbors == index.neighbors
        and cost <= (1 - _FIXED_COST) * request.rows
        and 1 / _RESIZED <= request.rows / (index.rows - index.growth) <= _RESIZED
        and difference.notice_bytes <= _NOTICE_BYTES
    )


def _updated(
    crew: Crew, site: Site, last: Graph, change: Difference, request: build.Request
) -> Graph | None:
    """None if a shard overflows or empties, or if the recall falls short."""
    post, index, count = site.post, last.index, len(last.index.shards)
    layout = Layout.read(site.files, index)
    shared, read = share(layout), partial(_read, site.files)
    tasks = [call(build.send, post, read, it, at, shared) for at, it in enumerate(change.arrivals)]
    mail = post.deliver(
        crew, crew.run(tasks, "Sorting into shards", "parts") if tasks else [], count
    )
    most = max(_OVER_USUAL * request.shard_rows, _OVER_LARGEST * index.largest)
    if any(it.rows.rows + new.rows > most for it, new in zip(index.shards, mail, strict=True)):
        return None

    plan = Plan(layout.space, layout.districts, index.neighbors, index.reach or np.inf)
    # Each night has a sample of its own, and none has the one that the reach was fitted to.
    draw = surveys.Draw(request.rows, request.seed + _FIRST_NIGHTLY_LOT + index.updates)
    radii = layout.space.restore(np.array(index.radii, np.float32))
    night = share(Night(site, plan, request.seed, draw if index.reach else None, radii))
    notice = share(crew.leave(change.notice))
    listed: Sequence[Any] = [*map(lists.Listed, last.tables, index.radii)] or [None] * count
    homes = [Home(at, index.shards[at], listed[at]) for at in range(count)]
    tasks = [call(amend.at_home, night, notice, *it) for it in zip(homes, mail, strict=True)]
    outcomes = [share(it) for it in crew.run(tasks, "Updating the index")]
    departures: list[Departure] = crew.fetch([it.mail for it in outcomes])
    if not all(departures):
        return None

    homes = [it.home for it in departures]
    begun = [it.survey for it in outcomes]
    tour = crew.leave(call(surveys.plan_tour, shared.districts, *begun)) if index.reach else None
    offers, survey = _visit(crew, site, night, notice, departures, tour)
    index = replace(
        index,
        shards=tuple(home.stored for home in homes),
        updates=index.updates + 1,
        growth=index.growth + change.came - change.left,
    )
    if last.tables:
        mail = post.deliver(crew, offers, count)
        tasks = [call(amend.relist, night, notice, *it) for it in zip(homes, mail, strict=True)]
        listed = crew.fetch(crew.run(tasks, "Listing neighbours"))
        index = replace(index, radii=tuple(it.radius for it in listed))
    graph = Graph(index, tuple(it.file for it in listed if it), last.recall)
    return _vouched(crew, site.files, graph, share(plan), survey) if index.reach else graph


def _visit(
    crew: Crew, site: Site, night: Any, notice: Any, departures: Sequence[Departure], tour: Any
) -> tuple[list[Any], Any]:
    """Let seekers and the survey visit other shards. Return all offers, and the whole survey."""
    count = len(departures)
    mail = site.post.deliver(crew, [it.requests for it in departures if it.requests], count)
    lenders, shared = share([it.seekers for it in departures]), share(tour)
    visits = [
        call(amend.as_host, night, notice, it.home, mail[at], lenders, shared)
        for at, it in enumerate(departures)
    ]
    tasks = [it.mail for it in visits]
    if tour is not None:
        tasks.append(surveys.concluded(shared, [it.survey for it in visits]))
    results = crew.run(tasks, "Looking across shards", "parts")
    offers = [*(it.offers for it in departures), *crew.fetch(results[:count])]
    return [it for it in offers if it], None if tour is None else share(results[count])


def _vouched(crew: Crew, files: Files, graph: Graph, plan: Any, survey: Any) -> Graph | None:
    """The graph with its measured recall and reach, if the survey vouches for the target."""
    target = graph.index.recall
    tasks = [call(reach.for_guests, survey, plan.districts, target)]
    tasks += [call(lists.recalls, files, file, plan, survey) for file in graph.tables]
    needed, *recalls = crew.fetch(crew.run(tasks, "Measuring recall", "parts"))
    if needed == np.inf:
        return None
    graph = replace(graph, index=replace(graph.index, reach=needed))
    if not recalls:
        return graph
    sample = np.concatenate(recalls)
    enough = reach.lower_bound(sample, _STANDARD_ERRORS) >= target
    return replace(graph, recall=float(sample.mean())) if enough else None


def _read(files: Files, arrivals: Arrivals) -> build.Rows:
    rows = stored.read(files, [arrivals.features])
    return build.Rows(rows.names.take(arrivals.positions), rows.vectors[arrivals.positions])
