"""Lay out the neighbour graph for spreading: one part for each file of `neighbors`.

A part holds its own items, and a stand-in for each item of another part that is linked to one of
them, in either direction. Links name items by key, so they are looked up in buckets by key.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.duplicates.tasks.inputs import places_in
from unsupervised_core.engine.executor import Crew
from unsupervised_core.engine.shuffle import ScratchPost
from unsupervised_core.engine.tasks import call, share
from unsupervised_core.labels.predict.encoding import Codebook
from unsupervised_core.labels.predict.kernels import spreading
from unsupervised_core.labels.predict.tasks.label_counts import Course, Sheet
from unsupervised_core.labels.predict.tasks.training_set import read_targets
from unsupervised_core.neighbors.kernels.space import Space
from unsupervised_core.types import Integers, StoredFile

ROW_BITS = 32  # An item's address is its part's number, followed by its row in so many bits.


@dataclass(frozen=True)
class Site:
    course: Course
    parts: int

    @property
    def post(self) -> ScratchPost:
        return ScratchPost(self.course.files, f"{self.course.scratch}/graph")

    def send(self, name: str, to: Integers, **columns: Any) -> Any:
        return self.post.send(name, pa.table({"to": to.astype(np.int32), **columns}), self.parts)


def lay_out(
    crew: Crew, site: Site, book: Codebook, sheets: Sequence[Sheet], lists: Sequence[StoredFile]
) -> list[Any]:
    """Return each part as a file of arrays. `_assemble` describes them."""
    shared, names = share(site), share(book)

    def deliver(results: Sequence[Any], which: int) -> list[Any]:
        return site.post.deliver(crew, [it[which] for it in results], site.parts)

    tasks = [call(_enrol, shared, names, sheet) for sheet in sheets]
    tasks += [call(_link, shared, file, at) for at, file in enumerate(lists)]
    results = crew.fetch(crew.run(tasks, "Reading the graph", "parts"))
    linked = results[len(sheets) :]
    mail = deliver(results[: len(sheets)], 0), deliver(linked, 0), deliver(linked, 1)
    found = crew.fetch(
        [call(_look_up, shared, at, *its) for at, its in enumerate(zip(*mail, strict=True))]
    )
    mails = zip([it[2] for it in linked], deliver(found, 0), deliver(found, 1), strict=True)
    tasks = [call(_assemble, shared, at, *its) for at, its in enumerate(mails)]
    return crew.fetch(crew.run(tasks, "Linking the graph", "parts"))


def row_of(addresses: Integers) -> Integers:
    return addresses & ((1 << ROW_BITS) - 1)


def _enrol(site: Site, book: Codebook, sheet: Sheet) -> tuple[Any]:
    keys = site.course.files.read_table(sheet.features, ["key"])["key"].to_numpy()
    seats = {
        "segment": np.full(len(keys), sheet.number, np.int32),
        "position": np.arange(len(keys), dtype=np.int32),
        "target": read_targets(site.course, sheet, book),
    }
    return (site.send(f"seats-{sheet.number}", keys % site.parts, key=keys, **seats),)


def _link(site: Site, file: StoredFile, number: int) -> tuple[Any, Any, StoredFile]:
    """Post the part's addresses and its links to other parts, and keep the links within it."""
    table = site.course.files.read_table(file, ["key", "neighbor_keys", "distances"])
    keys, others = table["key"].to_numpy(), pc.list_flatten(table["neighbor_keys"]).to_numpy()
    reported = pc.list_flatten(table["distances"]).to_numpy().reshape(len(keys), -1)
    distances = Space(site.course.metric, np.zeros(0, np.float32)).restore(reported)
    weights = spreading.closeness(distances).ravel()
    rows, places = (
        np.repeat(np.arange(len(keys)), reported.shape[1]),
        places_in(table, "key", others),
    )
    first, out = number << ROW_BITS, places < 0
    away = {"key": others[out], "address": first + rows[out], "weight": weights[out]}
    within = {"rows": rows[~out].astype(np.int32), "columns": places[~out].astype(np.int32)}
    return (
        site.send(
            f"homes-{number}", keys % site.parts, key=keys, address=first + np.arange(len(keys))
        ),
        site.send(f"away-{number}", others[out] % site.parts, **away),
        site.post.keep(f"within-{number}", {**within, "weights": weights[~out]}),
    )


def _look_up(site: Site, number: int, *mail: Any) -> tuple[Any, Any]:
    """Tell each part where its items sit in the segments, and both ends about each link."""
    seats, homes, away = map(site.post.open, mail)
    nowhere = np.empty(0, np.int64)
    if seats is None or homes is None:
        return (site.send(f"nothing-{number}", nowhere),) * 2
    addresses = homes["address"].to_numpy()
    seated = addresses[places_in(homes, "key", seats["key"])]
    columns = {name: seats[name] for name in ("segment", "position", "target")}
    told = site.send(f"told-{number}", seated >> ROW_BITS, address=seated, **columns)
    if away is None:
        return told, site.send(f"nothing-{number}", nowhere)
    starts, ends = away["address"].to_numpy(), addresses[places_in(homes, "key", away["key"])]
    own, other = np.concatenate([starts, ends]), np.concatenate([ends, starts])
    weights = np.tile(away["weight"].to_numpy(), 2)
    return told, site.send(
        f"across-{number}", own >> ROW_BITS, own=own, other=other, weight=weights
    )


def _assemble(site: Site, number: int, kept: StoredFile, told: Any, mail: Any) -> StoredFile:
    seats, within = site.post.open(told), site.post.recall(kept)
    assert seats is not None, "every item of the graph is in a segment"
    seats = seats.sort_by("address")
    own = other = np.empty(0, np.int64)
    weights = np.empty(0, np.float32)
    if (across := site.post.open(mail)) is not None:
        own, other, weights = (across[name].to_numpy() for name in ("own", "other", "weight"))
    stand_ins, places = np.unique(other, return_inverse=True)
    links = spreading.steps(
        np.concatenate([within["rows"], within["columns"], row_of(own)]),
        np.concatenate([within["columns"], within["rows"], len(seats) + places]),
        np.concatenate([within["weights"], within["weights"], weights]),
        (len(seats), len(seats) + len(stand_ins)),
    )
    arrays = {
        **{name: seats[name].to_numpy() for name in ("segment", "position", "target")},
        "starts": links.indptr,
        "others": links.indices,
        "weights": links.data,
        "stand_ins": stand_ins,  # their addresses, rising
        # Each other part that stands in for an item of this one, followed by that item's row.
        "wanted": np.unique(other - row_of(other) + row_of(own)),
    }
    return site.post.keep(f"part-{number}", arrays)
