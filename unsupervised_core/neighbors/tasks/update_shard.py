"""The three tasks of a shard in an update: at home, as a host, and to list the neighbours.

A seeker is a row that is new or has lost a neighbour. It searches like any query. A new row is also
offered to the rows that it meets, and it meets every row of its home that might take it. Whatever
is found travels as an offer to a place in a shard, where the best are merged into the old lists.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unsupervised_core.engine.shuffle import ScratchPost
from unsupervised_core.neighbors.kernels import cells
from unsupervised_core.neighbors.kernels.ground_truth import Survey, Truth
from unsupervised_core.neighbors.kernels.probe_radius import Plan
from unsupervised_core.neighbors.kernels.records import Queries, Shard
from unsupervised_core.neighbors.tasks import calibration as surveys
from unsupervised_core.neighbors.tasks import lists
from unsupervised_core.neighbors.tasks import shards as homes
from unsupervised_core.neighbors.tasks.calibration import Draw, Opened, Tour
from unsupervised_core.neighbors.tasks.difference import Notice
from unsupervised_core.neighbors.tasks.graph import borrow
from unsupervised_core.neighbors.tasks.insertion import Seekers, offers_for, seek
from unsupervised_core.neighbors.tasks.shards import FiledShard
from unsupervised_core.neighbors.tasks.stored import Site
from unsupervised_core.store.shards import StoredShard, from_points
from unsupervised_core.types import Floats


@dataclass(frozen=True)
class Night:
    """What all tasks of an update share."""

    site: Site
    plan: Plan
    seed: int
    draw: Draw | None  # None where the search is exact
    radii: Floats  # (shards,) the farthest neighbour that a row of each lists

    @property
    def post(self) -> ScratchPost:
        return self.site.post


@dataclass(frozen=True)
class Home:
    number: int
    stored: StoredShard
    listed: lists.Listed | None  # the last run's lists; None in an index without a graph
    rewritten: bool = False


@dataclass(frozen=True)
class Departure:
    """What a shard leaves behind after the first task."""

    home: Home
    seekers: Seekers | None = None
    requests: Any = None
    offers: Any = None


@dataclass(frozen=True)
class Outcome:
    mail: Any
    survey: Survey | Truth | None


def at_home(night: Night, notice: Notice, home: Home, mail: Any) -> Outcome:
    """Amend a shard, and let its seekers search it. The mail is None if the shard is left empty."""
    filed = FiledShard(night.site.files, home.stored)
    names, load = filed.names(), filed.load
    stays, new = ~notice.has_left(names["key"].to_numpy()), np.zeros(len(names), np.bool_)
    if not (stays.any() or mail.rows):
        return Outcome(None, None)
    if mail.rows or not stays.all() or notice.renames_any(names["key"]):
        shard, names, new = _amended(night, filed, notice.rename(names), stays, mail)
        filed = homes.file(night.site.files, night.site.index, home.number, shard, names)
        home, load = Home(home.number, filed.stored, home.listed, True), lambda: shard
    opened, keys = _open(night, home, load), names["key"].to_numpy()
    survey = surveys.at_home(opened, night.draw.places(keys)) if night.draw else None
    if not home.listed:
        return Outcome(Departure(home), survey)

    carried = lists.Carried(night.site.files, home.listed.file, keys, notice, night.plan)
    places = np.flatnonzero(carried.lacking())
    if not len(places):
        return Outcome(Departure(home), survey)
    requests, offers = seek(opened, names, places, new, carried.radii(), night.plan, night.radii)
    offers = _send(night, f"found-{home.number}", offers)
    if not len(requests):
        return Outcome(Departure(home, offers=offers), survey)
    path = f"{night.site.scratch}/seekers-{home.number}"
    seekers = Seekers.write(night.site.files, path, opened.shard.vectors[places])
    requests = _send(night, f"requests-{home.number}", requests)
    return Outcome(Departure(home, seekers, requests, offers), survey)


def as_host(
    night: Night,
    notice: Notice,
    home: Home,
    mail: Any,
    lenders: Sequence[Seekers | None],
    tour: Tour | None,
) -> Outcome:
    """Serve the seekers of other shards, and the survey."""
    filed = FiledShard(night.site.files, home.stored)
    opened, sent = _open(night, home, filed.load), None
    if (requests := night.post.open(mail)) is not None:
        assert home.listed
        names, keys = filed.names(), opened.shard.keys
        radii = lists.Carried(night.site.files, home.listed.file, keys, notice, night.plan).radii()
        whose, which = (requests[name].to_numpy() for name in ("home", "seeker"))
        offers = [
            offers_for(opened, names, requests[part], vectors, radii)
            for part, vectors in borrow(whose, which, lenders, night.plan)
        ]
        sent = _send(night, f"offers-{home.number}", pa.concat_tables(offers))
    return Outcome(sent, surveys.abroad(opened, tour) if tour else None)


def relist(night: Night, notice: Notice, home: Home, mail: Any) -> lists.Listed:
    """Write a shard's lists anew, if any of them changes."""
    assert home.listed
    files = night.site.files
    names = FiledShard(files, home.stored).names()
    carried = lists.Carried(files, home.listed.file, names["key"].to_numpy(), notice, night.plan)
    if not (home.rewritten or mail.rows or carried.names_a_renamed_item()):
        return home.listed
    found = carried.amended(names, night.post.open(mail))
    return lists.write(files, night.site.table, home.number, found)


def _amended(
    night: Night, filed: FiledShard, names: pa.Table, stays: NDArray[np.bool_], mail: Any
) -> tuple[Shard, pa.Table, NDArray[np.bool_]]:
    """The shard, its names, and which of its rows are new."""
    names = names.filter(stays)
    kept = len(names)
    vectors = np.empty((0, len(night.plan.space.origin)), np.float32)
    if (arrived := night.post.open(mail)) is not None:
        names = pa.concat_tables([names, arrived.select(names.column_names).cast(names.schema)])
        vectors = from_points(arrived["point"])
    new = Queries(vectors, names["key"].to_numpy()[kept:])
    arranged = cells.amend(filed.load(), stays, new, night.plan.k, night.seed)
    return arranged.shard, names.take(arranged.order), arranged.order >= kept


def _open(night: Night, home: Home, load: Callable[[], Shard]) -> Opened:
    return Opened(load, home.number, night.plan.k, exact=night.plan.reach == np.inf)


def _send(night: Night, name: str, table: pa.Table) -> Any:
    return night.post.send(name, table, night.plan.districts.shards)
