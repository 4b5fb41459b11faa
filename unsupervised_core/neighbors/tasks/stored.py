"""Build the index and the `neighbors` table of a store."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from unsupervised_core.engine.executor import Crew
from unsupervised_core.engine.shuffle import ScratchPost
from unsupervised_core.neighbors.kernels.probe_radius import Plan
from unsupervised_core.neighbors.tasks import build, lists
from unsupervised_core.neighbors.tasks import shards as homes
from unsupervised_core.neighbors.tasks.graph import answer
from unsupervised_core.store.files import Files
from unsupervised_core.store.shards import StoredIndex
from unsupervised_core.store.vectors import to_matrix
from unsupervised_core.types import Metric, StoredFile

_SEARCH_NEIGHBORS = 10  # an index without a graph is tuned for so many
_PART_BYTES = 32 << 20  # small files are read together, so that they don't make small tasks


@dataclass(frozen=True)
class Graph:
    index: StoredIndex
    tables: tuple[StoredFile, ...]  # `neighbors`, one file a shard
    recall: float | None  # measured on a sample; None without lists


@dataclass(frozen=True)
class Settings:
    dims: int
    metric: Metric
    neighbors: int  # 0 for only the index
    recall: float
    seed: int

    def request(self, rows: int) -> build.Request:
        k = min(self.neighbors or _SEARCH_NEIGHBORS, rows - 1)
        return build.Request(rows, self.dims, self.metric, k, self.seed, build.SHARD_BYTES)


@dataclass(frozen=True)
class Site:
    """The folders that one run writes in. They hold nothing else."""

    files: Files
    index: str
    table: str
    scratch: str

    @property
    def post(self) -> ScratchPost:
        return ScratchPost(self.files, self.scratch)


def build_graph(
    crew: Crew, site: Site, settings: Settings, features: Sequence[StoredFile]
) -> Graph:
    """Index the features (`key`, `id`, `vector`) and list every item's neighbours."""
    files, post, request = site.files, site.post, settings.request(sum(it.rows for it in features))
    shelve, parts = partial(homes.file, files, site.index), _parts(features, settings.dims)
    index = build.build(crew, post, parts, partial(read, files), shelve, request)
    reach = build.measure_reach(crew, index, request.neighbors, settings.recall)

    listed: list[lists.Listed] = []
    if settings.neighbors:
        plan = Plan(index.layout.space, index.layout.districts, request.neighbors, reach.rows)
        write = partial(lists.write, files, site.table)
        listed = crew.fetch(answer(crew, post, index.shards, index.shards, plan, write))
    shards = tuple(shard.stored for shard in crew.fetch(index.shards))
    stored = StoredIndex(
        settings.dims,
        settings.metric,
        request.neighbors,
        settings.recall,
        None if reach.guests == np.inf else reach.guests,
        index.layout.write(files, site.index),
        shards,
        radii=tuple(it.radius for it in listed),
        largest=max(shard.rows.rows for shard in shards),
    )
    return Graph(stored, tuple(it.file for it in listed), reach.recall if listed else None)


def read(files: Files, features: Sequence[StoredFile]) -> build.Rows:
    table = pa.concat_tables(files.read_table(file, ["key", "id", "vector"]) for file in features)
    return build.Rows(table.select(["key", "id"]), to_matrix(table["vector"]))


def _parts(features: Sequence[StoredFile], dims: int) -> list[list[StoredFile]]:
    parts: list[list[StoredFile]] = []
    size = _PART_BYTES
    for file in features:
        if size + file.rows * (4 * dims + 64) > _PART_BYTES:
            parts.append([])
            size = 0
        parts[-1].append(file)
        size += file.rows * (4 * dims + 64)
    return parts
