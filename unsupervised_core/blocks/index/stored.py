"""The index and the `neighbors` table of a store."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from unsupervised_core.blocks.index import build, homes
from unsupervised_core.blocks.index.answer import Found, answer
from unsupervised_core.blocks.index.crew import Crew
from unsupervised_core.blocks.index.post import ScratchPost
from unsupervised_core.numerics.knn.leeway import Plan
from unsupervised_core.store.arrays import write_arrays
from unsupervised_core.store.files import Files
from unsupervised_core.store.shards import StoredIndex
from unsupervised_core.store.vectors import to_matrix
from unsupervised_core.types import Metric, Progress, StoredFile, no_progress

_SEARCH_NEIGHBORS = 10  # an index without a graph is tuned for so many
_PART_BYTES = 32 << 20  # small files are read together, so that they don't make small tasks


@dataclass(frozen=True)
class Graph:
    index: StoredIndex
    tables: tuple[StoredFile, ...]  # `neighbors`, one file a shard
    recall: float  # measured on a sample


def build_graph(
    files: Files,
    features: Sequence[StoredFile],
    *,
    dims: int,
    metric: Metric,
    n_neighbors: int,
    recall: float,
    seed: int,
    index_folder: str,
    table_folder: str,
    scratch_folder: str,
    progress: Progress = no_progress,
) -> Graph:
    """Index the features (`key`, `id`, `vector`) and list every item's neighbours.

    It computes with Dask's current scheduler. With `n_neighbors=0` it builds only the index.
    """
    rows = sum(file.rows for file in features)
    k = min(n_neighbors or _SEARCH_NEIGHBORS, rows - 1)
    crew, post = Crew(progress=progress), ScratchPost(files, scratch_folder)
    request = build.Request(rows, dims, metric, k, seed, build.SHARD_BYTES)
    read, shelve = partial(_read, files), partial(homes.file, files, index_folder)
    index = build.build(crew, post, _parts(features, dims), read, shelve, request)
    reach = build.measure_reach(crew, index, k, recall)

    space, districts = index.layout.space, index.layout.districts
    tables = []
    if n_neighbors:
        plan = Plan(space, districts, k, reach.rows)
        write = partial(_write, files, table_folder)
        tables = crew.fetch(answer(crew, post, index.shards, index.shards, plan, write))
    arrays = {**vars(districts), "origin": space.origin}
    stored = StoredIndex(
        dims,
        metric,
        k,
        recall,
        None if reach.guests == np.inf else reach.guests,
        write_arrays(files, f"{index_folder}/districts.safetensors", arrays),
        tuple(shard.stored for shard in crew.fetch(index.shards)),
    )
    return Graph(stored, tuple(tables), reach.recall)


@dataclass(frozen=True)
class _Part:
    files: list[StoredFile]


def _parts(features: Sequence[StoredFile], dims: int) -> list[_Part]:
    parts, size = [], _PART_BYTES
    for file in features:
        if size + file.rows * (4 * dims + 64) > _PART_BYTES:
            parts.append(_Part([]))
            size = 0
        parts[-1].files.append(file)
        size += file.rows * (4 * dims + 64)
    return parts


def _read(files: Files, part: _Part) -> build.Rows:
    table = pa.concat_tables(files.read_table(file, ["key", "id", "vector"]) for file in part.files)
    return build.Rows(table.select(["key", "id"]), to_matrix(table["vector"]))


def _write(files: Files, folder: str, number: int, found: Found) -> StoredFile:
    rows, k = found.distances.shape
    offsets = pa.array(np.arange(rows + 1) * k, pa.int32())
    keys, ids = (found.neighbors[name].combine_chunks() for name in ("key", "id"))
    columns = {
        "id": found.home["id"],
        "neighbor_ids": pa.ListArray.from_arrays(offsets, ids),
        "distances": pa.ListArray.from_arrays(offsets, pa.array(found.distances.reshape(-1))),
        "key": found.home["key"],
        "neighbor_keys": pa.ListArray.from_arrays(offsets, keys),
    }
    return files.write_table(f"{folder}/part-{number:05}.parquet", pa.table(columns))
