"""Draw a pool of candidates from all segments, read their vectors, and pick among them.

A row of the pool has its `segment` and `position`, hashes of its `stratum` and of its key (`rank`),
and later its `block`: a stratum, or a random part of a large one. The rows that would make up an
even sample at random are `drawn`, and each block gives as many diverse items as it has of those.
"""

from dataclasses import dataclass
from functools import partial
from math import ceil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.engine.arrays import chunk_rows
from unsupervised_core.engine.shuffle import shuffle
from unsupervised_core.engine.sql import query
from unsupervised_core.engine.tasks import Executor, call, share, tree_reduce
from unsupervised_core.export.expression import Expression
from unsupervised_core.export.items import ItemColumns
from unsupervised_core.numerics.distances import to_euclidean_space
from unsupervised_core.numerics.hash_sampling import hash_keys
from unsupervised_core.sampling.kernels import farthest_points, round_robin
from unsupervised_core.sizes import SIZES
from unsupervised_core.store.arrays import read_vectors, to_column, to_matrix
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest
from unsupervised_core.types import Metric, StoredFile

# Farthest points are the oddest ones, so with more candidates a sample would be mostly outliers.
_CANDIDATES_PER_PICK = 8
_SEED_STEP = 1 << 48  # keeps the sample independent of the map's, of audits and of splits
_PICKS = ["segment", "position", "stratum"]


@dataclass(frozen=True)
class SampleSpec:
    items: ItemColumns
    by: Expression
    where: Expression | None
    needs_value: bool  # Otherwise the items for which `by` is null are a stratum too.
    size: int
    seed: int


def draw(files: Files, manifest: Manifest, spec: SampleSpec, executor: Executor) -> pa.Table:
    """The sample's `segment`, `position` and `stratum`, in the order of the items."""
    segments, features, shared = manifest.segments, manifest.features, share(spec)
    size = min(_CANDIDATES_PER_PICK * spec.size, max(spec.size, SIZES.sample_pool_rows))
    buckets = ceil(min(size, manifest.counts.items) / chunk_rows(features.dims))
    parts = [
        call(_candidates, shared, files, file, number, size)
        for number, file in enumerate(manifest.tables["items"])
    ]
    pool = tree_reduce(partial(_round_robin_rows, size), parts)
    pool = call(_assign_blocks, pool, spec.size, SIZES.sample_block_rows, buckets)
    parts = [
        call(_with_vectors, files, segment.features, features.dims, rows)
        for segment, rows in zip(segments, shuffle([pool], len(segments), "segment"), strict=True)
    ]
    tasks = [call(_pick, features.metric, it) for it in shuffle(parts, buckets, "bucket")]
    picks = pa.concat_tables(executor.compute(tasks, "Sampling", unit="parts"))
    return picks.sort_by([("segment", "ascending"), ("position", "ascending")])


def _candidates(
    spec: SampleSpec, files: Files, file: StoredFile, number: int, size: int
) -> pa.Table:
    items, values = files.read_table(file, ["key", "keep"]), spec.items.evaluate(spec.by, number)
    is_eligible = pc.and_(items["keep"], values.is_valid() if spec.needs_value else True)
    if spec.where:
        is_eligible = pc.and_(is_eligible, spec.items.evaluate(spec.where, number))
    strata = query("select hash(value) from it", it=pa.table({"value": values}))[0].to_numpy()
    rows = {
        "segment": np.full(len(items), number, np.int32),
        "position": np.arange(len(items), dtype=np.int32),
        "stratum": hash_keys(strata, spec.seed),
        "rank": hash_keys(items["key"].to_numpy(), spec.seed + _SEED_STEP),
    }
    return _round_robin_rows(size, pa.table(rows).filter(is_eligible))


def _round_robin_rows(size: int, *parts: pa.Table) -> pa.Table:
    rows = pa.concat_tables(it.select([*_PICKS, "rank"]) for it in parts)
    drawn, rounds = round_robin(rows["stratum"].to_numpy(), rows["rank"].to_numpy(), size)
    return rows.take(drawn).append_column("round", [rounds])


def _assign_blocks(pool: pa.Table, size: int, block_rows: int, buckets: int) -> pa.Table:
    """Each row gains `drawn`, `block`, `bucket`, and whether there is a choice in its block."""
    _, strata, counts = np.unique(pool["stratum"], return_inverse=True, return_counts=True)
    parts = -(-counts // block_rows)
    blocks = (np.cumsum(parts) - parts)[strata] + pool["round"].to_numpy() % parts[strata]
    drawn = np.arange(len(pool)) < size
    quotas, sizes = np.bincount(blocks, drawn)[blocks], np.bincount(blocks)[blocks]
    columns = {"drawn": drawn, "block": blocks, "bucket": blocks % buckets}
    # A block's first pick is a random one, so it takes two to need any vector.
    columns["has_choice"] = (quotas > 1) & (quotas < sizes)
    rows = pa.table({name: pool[name] for name in (*_PICKS, "rank")} | columns)
    return rows.filter(drawn | columns["has_choice"])


def _with_vectors(files: Files, features: StoredFile, dims: int, rows: pa.Table) -> pa.Table:
    vectors, needed = np.zeros((len(rows), dims), np.float32), rows["has_choice"].to_numpy()
    if needed.any():
        vectors[needed] = read_vectors(files, features, rows["position"].to_numpy()[needed])
    return rows.append_column("vector", to_column(vectors))


def _pick(metric: Metric, rows: pa.Table) -> pa.Table:
    choices = rows.filter(rows["has_choice"]).sort_by(
        [(it, "ascending") for it in ("block", "rank")]
    )
    picks = [rows.select(_PICKS).filter(pc.invert(rows["has_choice"]))]
    _, starts, sizes = np.unique(choices["block"], return_index=True, return_counts=True)
    for block in map(choices.slice, starts, sizes):
        points = to_euclidean_space(to_matrix(block["vector"]), metric)
        picked = farthest_points(points, pc.sum(block["drawn"]).as_py())
        picks.append(block.select(_PICKS).take(picked))
    return pa.concat_tables(picks).combine_chunks()
