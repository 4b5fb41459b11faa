"""Build an index of any rows, and search it in bulk."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from typing import Any

import numpy as np
import pyarrow as pa

from unsupervised_core.engine.executor import Crew
from unsupervised_core.engine.shuffle import ScratchPost
from unsupervised_core.engine.tasks import call, share
from unsupervised_core.neighbors.kernels.calibration import Reach
from unsupervised_core.neighbors.kernels.probe_radius import AMPLE, Plan
from unsupervised_core.neighbors.tasks import build
from unsupervised_core.neighbors.tasks import shards as homes
from unsupervised_core.neighbors.tasks.graph import Found, answer
from unsupervised_core.neighbors.tasks.in_memory import HeldIndex
from unsupervised_core.neighbors.tasks.queries import answer_guests
from unsupervised_core.neighbors.tasks.stored import Settings
from unsupervised_core.store.files import Files
from unsupervised_core.store.shards import write_shard
from unsupervised_core.types import Floats, Integers, Metric, StoredFile

IndexRows = build.Rows


@dataclass(frozen=True)
class IndexSpec:
    rows: int
    dims: int
    metric: Metric
    neighbors: int
    recall: float
    seed: int

    @property
    def request(self) -> build.Request:
        settings = Settings(self.dims, self.metric, self.neighbors, self.recall, self.seed)
        return settings.request(self.rows)

    @property
    def shards(self) -> int:
        return self.request.shards


@dataclass(frozen=True)
class IndexFolders:
    files: Files
    shards: str
    scratch: str
    payload: pa.Schema


@dataclass(frozen=True)
class NeighborLists:
    queries: pa.Table
    neighbors: pa.Table
    distances: Floats


Finish = Callable[[int, NeighborLists], Any]


@dataclass(frozen=True)
class IVFIndex:
    spec: IndexSpec
    folders: IndexFolders
    index: build.Index
    reach: Reach

    @classmethod
    def build(
        cls,
        executor: Crew,
        spec: IndexSpec,
        parts: Sequence[Any],
        read: Callable[[Any], IndexRows],
        folders: IndexFolders,
    ) -> IVFIndex:
        shelve = partial(homes.file, folders.files, folders.shards, schema=folders.payload)
        post = ScratchPost(folders.files, folders.scratch)
        index = build.build(executor, post, parts, read, shelve, spec.request)
        reach = build.measure_reach(executor, index, spec.request.neighbors, spec.recall)
        return cls(spec, folders, index, reach)

    @property
    def shard_count(self) -> int:
        return len(self.index.shards)

    def search_own_rows(self, executor: Crew, finish: Finish) -> list[Any]:
        plan, shards = self._plan(self.spec.request.neighbors, self.reach.rows), self.index.shards
        return answer(executor, self._post("own"), shards, shards, plan, partial(_own, finish))

    def gathered(self, executor: Crew) -> IVFIndex:
        shards = executor.fetch(self.index.shards)
        return replace(self, index=replace(self.index, shards=shards, shared_layout=None))

    def search(self, executor: Crew, queries: Floats, k: int) -> tuple[pa.Table, Floats]:
        plan = self._plan(k, self.reach.guests)
        return answer_guests(executor, self.index.shards, plan, queries, self.spec.recall)

    def search_parts(
        self,
        executor: Crew,
        parts: Sequence[Any],
        read: Callable[[Any], IndexRows],
        k: int,
        finish: Finish,
    ) -> list[Any]:
        shards, layout, post = self.index.shards, self.index.shared_layout, self._post("queries")
        shared = share(read)
        tasks = [call(build.send, post, shared, it, at, layout) for at, it in enumerate(parts)]
        sent = executor.run(tasks, "Sorting into shards", "parts")
        mail = post.deliver(executor, sent, len(shards))
        rounds = ceil(max(it.rows for it in mail) / self.index.request.shard_rows)
        plan = self._plan(k, self.reach.guests * AMPLE**0.5)
        results: list[Any] = []
        for turn in range(rounds):
            here = self._post(f"round-{turn}")
            portions = [post.portion(it, turn, rounds) for it in mail]
            groups = executor.fetch([call(_receive, here, *it) for it in enumerate(portions)])
            step = partial(_of_group, finish, groups, turn * len(shards))
            results += executor.fetch(answer(executor, here, shards, groups, plan, step))
        return [it for it in results if it is not None]

    def _plan(self, k: int, reach: float) -> Plan:
        return Plan(self.index.layout.space, self.index.layout.districts, k, reach)

    def _post(self, name: str) -> ScratchPost:
        return ScratchPost(self.folders.files, f"{self.folders.scratch}/{name}")


def knn_graph(
    vectors: Floats, metric: Metric, k: int, recall: float, seed: int
) -> tuple[Floats, Integers]:
    return HeldIndex.of(np.asarray(vectors), metric, k, recall, seed).neighbors_of_rows(k)


def _own(finish: Finish, number: int, found: Found) -> Any:
    return finish(number, NeighborLists(found.home, found.neighbors, found.distances))


def _of_group(finish: Finish, groups: Any, first: int, number: int, found: Found) -> Any:
    queries = groups[number].files.read_table(groups[number].file).drop_columns(["to", "point"])
    return finish(first + number, NeighborLists(queries, found.neighbors, found.distances))


def _receive(post: ScratchPost, number: int, mail: Any) -> homes.FiledGuests:
    path = f"{post.folder}/guests-{number}.parquet"
    table = post.open(mail)
    file = StoredFile(path, 0, 0) if table is None else write_shard(post.files, path, table)
    return homes.FiledGuests(post.files, file)
