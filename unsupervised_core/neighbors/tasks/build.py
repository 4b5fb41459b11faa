"""Build an index: draw a sample, lay out the shards, send each row to its own, cut the cells."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unsupervised_core.engine.executor import Crew
from unsupervised_core.engine.shuffle import Post
from unsupervised_core.engine.tasks import call, share
from unsupervised_core.neighbors.kernels import calibration as reach
from unsupervised_core.neighbors.kernels import cells
from unsupervised_core.neighbors.kernels import kd_tree as tree
from unsupervised_core.neighbors.kernels import routing as routes
from unsupervised_core.neighbors.kernels.coarse_quantizer import Districts
from unsupervised_core.neighbors.kernels.packing import pack
from unsupervised_core.neighbors.kernels.records import Queries
from unsupervised_core.neighbors.kernels.space import Space
from unsupervised_core.neighbors.tasks import calibration as surveys
from unsupervised_core.neighbors.tasks.layout import Layout
from unsupervised_core.numerics.hash_sampling import lots
from unsupervised_core.store.shards import from_points, to_points
from unsupervised_core.types import Integers, Metric

# A shard's rows and their neighbour lists. A task needs about four times as much at its peak.
SHARD_BYTES = 96 << 20
_SHARD_ROWS = (1024, 1 << 18)  # above, comparing a query with every centroid would cost too much
# Finer districts mean fewer needless visits, but every row meets every district. So a shard gets
# the most that one of these allows: so many for each shard, up to so many in all.
_DISTRICTS = ((48, 1024), (12, 4096), (2, 1 << 30))
_DISTRICT_ROWS = 128  # at least
# The rows that train a district. One task holds them all, so very many districts get fewer each.
_TRAINING_ROWS, _TRAINING_BYTES = (16, 48), 160 << 20
_EXACT_ROWS = 6000
_ORIGIN_ROWS = 256  # enough to tell an offset from a spread


@dataclass(frozen=True)
class Rows:
    """A part of the input."""

    names: pa.Table  # `key`, and `id` if the rows have one
    vectors: NDArray[Any]  # (n, d)


@dataclass(frozen=True)
class Request:
    """What to build."""

    rows: int
    dims: int
    metric: Metric
    neighbors: int
    seed: int
    shard_bytes: int

    @property
    def shard_rows(self) -> int:
        rows = self.shard_bytes // (4 * self.dims + 24 * self.neighbors + 64)
        return int(np.clip(rows, *_SHARD_ROWS))

    @property
    def shards(self) -> int:
        count = -(-self.rows // self.shard_rows)
        return count + count % 2 * (count > 1)  # so that two workers end each step together

    @property
    def districts(self) -> int:
        if self.shards == 1:
            return 0
        wanted = max(min(each * self.shards, most) for each, most in _DISTRICTS)
        return min(wanted, self.rows // _DISTRICT_ROWS)

    @property
    def training_rows(self) -> int:
        fewest, most = (each * self.districts for each in _TRAINING_ROWS)
        return int(np.clip(_TRAINING_BYTES // (4 * self.dims), fewest, most))


@dataclass(frozen=True)
class Index:
    request: Request
    layout: Layout
    shared_layout: Any  # the same, as tasks get it
    shards: Sequence[Any]  # what `Crew.run` gave for each


def build(
    crew: Crew,
    post: Post,
    parts: Sequence[Any],
    read: Callable[[Any], Rows],
    shelve: Callable[..., Any],
    request: Request,
) -> Index:
    """Index the rows that `read` gives for each part. How they are parted makes no difference."""
    samples = [call(_draw, read, part, request) for part in parts]
    samples = crew.run(samples, "Sampling for the index", "parts")
    shared = crew.leave(call(_lay_out, request, *samples))
    [layout] = crew.fetch([shared])
    count = layout.districts.shards
    tasks = [call(send, post, read, part, at, shared) for at, part in enumerate(parts)]
    mail = post.deliver(crew, crew.run(tasks, "Sorting into shards", "parts"), count)
    tasks = [call(_arrange, post, mail[at], at, shelve, request) for at in range(count)]
    return Index(request, layout, shared, crew.run(tasks, "Building the index"))


def is_small(rows: int, k: int) -> bool:
    """Whether a survey and probes would cost what an exact search does."""
    return rows <= max(_EXACT_ROWS, 8 * k)


def measure_reach(crew: Crew, index: Index, k: int, recall: float) -> reach.Reach:
    """How far a query must probe to find this share of its k nearest."""
    request = index.request
    if recall == 1 or is_small(request.rows, k) or tree.suits(request.dims):
        return reach.EXACT
    draw, districts = surveys.Draw(request.rows, request.seed), share(index.shared_layout).districts
    tasks = [call(surveys.begin, shard, at, k, draw) for at, shard in enumerate(index.shards)]
    survey = surveys.finish(
        crew, index.shards, districts, crew.run(tasks, "Sampling neighbours"), k
    )
    return crew.fetch([call(reach.choose, survey, districts, recall)])[0]


def _lots(keys: Integers, request: Request) -> NDArray[np.float64]:
    """(2, n) shares: a row with a low first lot sets the origin, with a low second the districts.

    The survey's lots are independent of the second. Districts suit the rows that they were trained
    on in their own way, so more or fewer of those than their share would misjudge the recall.
    """
    return np.stack([lots(keys, request.seed + turn) for turn in (0, 2)])


def _draw(read: Callable[[Any], Rows], part: Any, request: Request) -> Queries:
    """The rows with a low lot: somewhat more than are needed, and all of a few."""
    rows = read(part)
    keys = rows.names["key"].to_numpy()
    wanted = np.array([[_ORIGIN_ROWS], [request.training_rows]])
    drawn = (_lots(keys, request) <= (1.1 * wanted + 100) / request.rows).any(axis=0)
    return Queries(rows.vectors[drawn], keys[drawn])


def _lay_out(request: Request, *samples: Queries) -> Layout:
    keys = np.concatenate([sample.keys for sample in samples])
    vectors = np.concatenate([sample.vectors for sample in samples])
    central, training = np.argsort(_lots(keys, request), axis=1)
    space = Space.around(vectors[central[:_ORIGIN_ROWS]], request.metric)
    districts = Districts.single(request.dims)
    if request.districts:
        rows = space.embed(vectors[training[: request.training_rows]])
        del vectors
        centroids = cells.train(rows, np.arange(len(rows)), request.districts)
        districts = pack(centroids, rows, request.shards)
    return Layout(space, districts)


def send(post: Post, read: Callable[[Any], Rows], part: Any, number: int, layout: Layout) -> Any:
    """Post a part's rows to their shards."""
    rows = read(part)
    vectors = layout.space.embed(rows.vectors)
    homes = routes.homes(layout.districts, vectors, rows.names["key"].to_numpy())
    table = rows.names.append_column("to", pa.array(homes.astype(np.int32)))
    table = table.append_column("point", to_points(vectors))
    return post.send(f"rows-{number}", table, layout.districts.shards)


def _arrange(
    post: Post, mail: Any, number: int, shelve: Callable[..., Any], request: Request
) -> Any:
    table = post.open(mail)
    assert table is not None, "every shard was laid out around rows of the sample"
    names, vectors = table.drop_columns(["to", "point"]), from_points(table["point"])
    del table
    arranged = cells.arrange(vectors, names["key"].to_numpy(), request.neighbors, request.seed)
    del vectors
    return shelve(number, arranged.shard, names.take(arranged.order))
