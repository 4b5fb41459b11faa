"""Search a shard for rows that are new or have lost a neighbour, and offer the new ones back.

A request has the columns `to`, `home`, `place` (in the home), `seeker` (among the home's), `key`,
`id`, `new`, `limit` and `bound`. An offer has `to`, `place`, `distance`, `key` and `id`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unsupervised_core.neighbors.kernels import routing as routes
from unsupervised_core.neighbors.kernels.probe_radius import AMPLE, Plan
from unsupervised_core.neighbors.kernels.records import VACANT, Nearest, Queries
from unsupervised_core.neighbors.tasks.calibration import Opened
from unsupervised_core.numerics.threads import spans
from unsupervised_core.store import shards
from unsupervised_core.store.files import Files
from unsupervised_core.types import Floats, Integers, StoredFile

_NEWCOMERS_AT_ONCE = 4096  # each has a distance to every centroid


@dataclass(frozen=True)
class Seekers:
    """The points of a shard's seekers. In the shard, a few lie in each of many row groups."""

    files: Files
    file: StoredFile

    @classmethod
    def write(cls, files: Files, path: str, vectors: Floats) -> Seekers:
        return cls(
            files, shards.write_shard(files, path, pa.table({"point": shards.to_points(vectors)}))
        )

    def points(self, which: Integers) -> Floats:
        return shards.from_points(self.files.read_rows(self.file, which, ["point"])["point"])


def seek(
    opened: Opened,
    names: pa.Table,
    places: Integers,
    is_new: NDArray[np.bool_],
    radii: Floats,
    plan: Plan,
    shard_radii: Floats,
) -> tuple[pa.Table, pa.Table]:
    """Search their home for the rows at these places. Return their requests, and the offers."""
    shard, number, new = opened.shard, opened.number, is_new[places]
    queries = Queries(shard.vectors[places], shard.keys[places])
    nearest, bearings = opened.search.of_guests(queries, plan.reach)
    limits = bearings.limits
    leeways = np.minimum(bearings.leeways, nearest.radii * np.float64(routes.GAPS_PER_RADIUS))
    shard_leeways: Any = 0.0
    if plan.reach == np.inf:
        shard_leeways = shard_radii * np.float64(routes.GAPS_PER_RADIUS)
    elif new.any():
        # It looks farther than it needs to, for the rows that need it. Those may lie far off beside
        # its own neighbours, as when it came with near copies.
        usual = np.median(radii[~is_new]) if not is_new.all() else 0
        scales = np.maximum(nearest.radii[new], usual)
        wide = opened.search.bearings(queries[new], scales, AMPLE * plan.reach)
        limits[new] = np.maximum(limits[new], wide.limits)
        leeways[new] = np.maximum(leeways[new], wide.leeways)

    own = names.take(places)
    seekers = pa.table(
        {
            "home": np.full(len(places), number, np.int32),
            "place": places.astype(np.int32),
            "seeker": np.arange(len(places), dtype=np.int32),
            "key": own["key"],
            "id": own["id"],
            "new": new,
            "bound": nearest.radii,
        }
    )
    requests = []
    for group, floors in ((np.flatnonzero(new), shard_leeways), (np.flatnonzero(~new), 0.0)):
        who, to = routes.visits(
            plan.districts, queries.vectors[group], number, leeways[group], floors
        )
        asking = seekers.take(group[who]).append_column("limit", [limits[group[who]]])
        requests.append(asking.append_column("to", [to]))

    newcomers = seekers.filter(new).append_column("limit", [np.full(new.sum(), np.inf, "f4")])
    met = offers_for(opened, names, newcomers, queries.vectors[new], radii)
    found = _offers(nearest, seekers["home"].to_numpy(), places, names)
    return pa.concat_tables(requests), pa.concat_tables([found, met])


def offers_for(
    opened: Opened, names: pa.Table, requests: pa.Table, vectors: Floats, radii: Floats
) -> pa.Table:
    """Offer a shard's rows to the seekers, and the new seekers to the rows that they come near."""
    homes, places, keys, limits, bounds, new = (
        requests[name].to_numpy() for name in ("home", "place", "key", "limit", "bound", "new")
    )
    queries, old = Queries(vectors, keys), np.flatnonzero(~new)
    nearest = opened.search.of_visitors(queries[old], limits[old], bounds[old])
    offers = [_offers(nearest, homes[old], places[old], names)]
    hosts = np.full(len(radii), opened.number), np.arange(len(radii))
    for part in spans(int(new.sum()), _NEWCOMERS_AT_ONCE):
        who = np.flatnonzero(new)[part]
        nearest, back = opened.search.of_newcomers(queries[who], limits[who], bounds[who], radii)
        offers.append(_offers(nearest, homes[who], places[who], names))
        offers.append(_offers(back, *hosts, requests.take(who)))
        radii = back.radii
    return pa.concat_tables(offers)


def _offers(nearest: Nearest, homes: Any, places: Any, names: pa.Table) -> pa.Table:
    """Address each heap's rows, which are places in `names`, to the heap's owner."""
    found = nearest.places != VACANT
    who, named = np.nonzero(found)[0], names.select(["key", "id"]).take(nearest.places[found])
    return pa.table(
        {
            "to": homes[who].astype(np.int32),
            "place": places[who].astype(np.int32),
            "distance": nearest.distances[found],
            "key": named["key"],
            "id": named["id"],
        }
    )
