"""A run's index and neighbour lists without the erased items. The lists keep their length."""

import posixpath
from collections.abc import Sequence
from dataclasses import replace
from hashlib import blake2b

import numpy as np
import pyarrow.compute as pc

from unsupervised_core.engine.executor import Crew
from unsupervised_core.forgetting.tables import Eraser, with_values
from unsupervised_core.forgetting.targets import is_in
from unsupervised_core.neighbors.kernels import cells
from unsupervised_core.neighbors.kernels.records import Queries
from unsupervised_core.neighbors.records import StoredIndex, StoredShard
from unsupervised_core.neighbors.search import search
from unsupervised_core.neighbors.tasks import shards as homes
from unsupervised_core.neighbors.tasks import stored
from unsupervised_core.neighbors.tasks.layout import Layout
from unsupervised_core.neighbors.tasks.stored import Graph
from unsupervised_core.store.files import SCRATCH
from unsupervised_core.store.manifest import Manifest, listed_files
from unsupervised_core.types import StoredFile


def rewrite_graph(eraser: Eraser, manifest: Manifest) -> Graph:
    """Nights without changes share one graph."""
    old = manifest.index, manifest.tables.get("neighbors", ())
    if old not in eraser.graphs:
        eraser.graphs[old] = _rewritten(eraser, manifest, *old)
    return eraser.graphs[old]


def _rewritten(
    eraser: Eraser, manifest: Manifest, index: StoredIndex, lists: Sequence[StoredFile]
) -> Graph:
    if any(it.rows.rows and eraser.hits(it.rows).all() for it in index.shards):
        return _rebuilt(eraser, manifest)
    shards = tuple(_shard(eraser, manifest, number) for number in range(len(index.shards)))
    rows = sum(shard.rows.rows for shard in shards)
    index = replace(
        index,
        shards=shards,
        neighbors=min(index.neighbors, rows - 1),
        growth=index.growth - index.rows + rows,
    )
    refilled = [_refilled(eraser, index, *it) for it in zip(shards, lists, strict=False)]
    radii = tuple(max(old, new) for old, (_, new) in zip(index.radii, refilled, strict=True))
    tables = tuple(file for file, _ in refilled)
    return Graph(replace(index, radii=radii), tables, manifest.counts.recall)


def _shard(eraser: Eraser, manifest: Manifest, number: int) -> StoredShard:
    """Its cells' centroids and radii are computed again."""
    old = manifest.index.shards[number]
    if old.rows.path not in eraser.done and (found := eraser.hits(old.rows)).any():
        filed = homes.FiledShard(eraser.files, old)
        none = Queries(np.empty((0, manifest.index.dims), np.float32), np.empty(0, np.int64))
        new = cells.amend(
            filed.load(), ~found, none, manifest.index.neighbors, manifest.job["seed"]
        )
        names, folder = (
            filed.names().filter(~found).take(new.order),
            posixpath.dirname(old.rows.path),
        )
        written = homes.file(eraser.journal, folder, number, new.shard, names).stored
        eraser.done.update({old.rows.path: written.rows, old.cells.path: written.cells})
    return StoredShard(eraser.table(old.rows), eraser.table(old.cells))


def _refilled(
    eraser: Eraser, index: StoredIndex, shard: StoredShard, file: StoredFile
) -> tuple[StoredFile, float]:
    """A shard's lists, and the greatest distance that was added to them."""
    keys, keyed = eraser.targets.keys, eraser.files.read_table(file, ["key", "neighbor_keys"])
    erased, lists = eraser.targets.among(keyed), keyed["neighbor_keys"].combine_chunks()
    short = np.zeros(len(keyed), np.bool_)
    short[np.asarray(pc.list_parent_indices(lists))[is_in(pc.list_flatten(lists), keys)]] = True
    if not (erased | short).any():
        return file, 0.0
    rows = eraser.files.read_table(file)
    lacking, updates, farthest = rows.filter(short & ~erased), {}, 0.0
    if len(lacking):
        filed = homes.FiledShard(eraser.journal, shard)
        points = filed.points(pc.index_in(lacking["key"], filed.names()["key"]).to_numpy())
        origin = Layout.read(eraser.journal, index).space.origin
        hits = search(eraser.journal, index, points + origin, index.neighbors + 1)
        found = zip(hits.distances.tolist(), hits.keys.tolist(), hits.ids, strict=True)
        for row, near in zip(lacking.to_pylist(), found, strict=True):
            old = zip(row["distances"], row["neighbor_keys"], row["neighbor_ids"], strict=True)
            new = (it for it in zip(*near, strict=True) if it[1] not in row["neighbor_keys"])
            best = [it for it in (*old, *new) if it[1] not in keys and it[1] != row["key"]]
            best = sorted(best[: index.neighbors])
            names = enumerate(("distances", "neighbor_keys", "neighbor_ids"))
            updates[row["key"]] = {name: [it[at] for it in best] for at, name in names}
            farthest = max([farthest, *(it[0] for it in best)])
    rows = with_values(rows.filter(~erased), "key", updates)
    if file.path not in eraser.done:
        eraser.done[file.path] = eraser.journal.write_table(file.path, rows)
    elif not eraser.journal.read_table(eraser.done[file.path]).equals(rows):
        # Runs that shared these lists have other items to fill them with.
        variant = blake2b(repr((file.path, updates)).encode(), digest_size=8).hexdigest()
        path = f"segments/{eraser.name}/neighbors/{variant}.parquet"
        return eraser.done.setdefault(path, eraser.journal.write_table(path, rows)), farthest
    return eraser.done[file.path], farthest


def _rebuilt(eraser: Eraser, manifest: Manifest) -> Graph:
    """An index cannot have an empty shard."""
    job, index, folder = manifest.job, manifest.index, f"{eraser.name}/{manifest.run}"
    folders = f"segments/{folder}/index", f"segments/{folder}/neighbors", f"{SCRATCH}/{folder}"
    settings = stored.Settings(
        index.dims, index.metric, job["neighbors"], job["recall"], job["seed"]
    )
    features = [new for it in manifest.segments if (new := eraser.table(it.features)).rows]
    site = stored.Site(eraser.journal, *folders)
    graph = stored.build_graph(Crew("sync"), site, settings, features)
    eraser.done.update({it.path: it for it in (*graph.tables, *listed_files(graph.index))})
    return graph
