"""Take items out of a run's stored index and neighbour lists, for `unsupervised forget`.

A list that named an erased item is filled up again by a search, so that all keep their length.
"""

import posixpath
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.engine.tasks import Executor
from unsupervised_core.neighbors.graph import build_graph
from unsupervised_core.neighbors.index import IndexFolders, IndexSpec
from unsupervised_core.neighbors.kernels.cells import edit_shard
from unsupervised_core.neighbors.records import StoredGraph, StoredIndex, StoredShard
from unsupervised_core.neighbors.search import search
from unsupervised_core.neighbors.tables import FileShard, read_quantizer
from unsupervised_core.store.eraser import Eraser, Mask, is_in, with_values
from unsupervised_core.store.files import SCRATCH
from unsupervised_core.store.manifest import Manifest, listed_files
from unsupervised_core.types import StoredFile

_LIST_COLUMNS = ("distances", "neighbor_keys", "neighbor_ids")


@dataclass(frozen=True)
class IndexEraser:
    """Erases the same items from run after run. A file that runs share is rewritten once."""

    eraser: Eraser
    _graphs: dict[Hashable, StoredGraph] = field(default_factory=dict)

    def erase(self, manifest: Manifest, features: Sequence[StoredFile]) -> StoredGraph:
        """The run's index and lists without the items, which the files `features` already lack."""
        index = manifest.section(StoredIndex)
        old = index, manifest.tables.get("neighbors", ())
        if old not in self._graphs:  # Runs in which nothing changed share one graph.
            masks = [self.eraser.mask(shard.rows) for shard in index.shards]
            if any(len(mask) and mask.all() for mask in masks):  # No shard may be empty.
                self._graphs[old] = self._rebuild(manifest, features)
            else:
                self._graphs[old] = self._edit(manifest, masks)
        return self._graphs[old]

    def _edit(self, manifest: Manifest, masks: Sequence[Mask]) -> StoredGraph:
        old, seed = manifest.section(StoredIndex), manifest.job["seed"]
        shards = tuple(self._edit_shard(old, *it, seed) for it in enumerate(masks))
        rows = sum(shard.rows.rows for shard in shards)
        neighbors, growth = min(old.neighbors, rows - 1), old.growth - old.rows + rows
        index = replace(old, shards=shards, neighbors=neighbors, growth=growth)
        tables = zip(shards, manifest.tables.get("neighbors", ()), strict=False)
        refilled = [self._refill(index, shard, file) for shard, file in tables]
        radii = tuple(max(was, new) for was, (_, new) in zip(old.radii, refilled, strict=True))
        files = tuple(file for file, _ in refilled)
        return StoredGraph(replace(index, radii=radii), files, manifest.counts.recall)

    def _rebuild(self, manifest: Manifest, features: Sequence[StoredFile]) -> StoredGraph:
        job, index = manifest.job, manifest.section(StoredIndex)
        folder, rows = f"{self.eraser.name}/{manifest.run}", sum(file.rows for file in features)
        settings = job["neighbors"], job["recall"], job["seed"]
        spec = IndexSpec(rows, index.dims, index.metric, *settings)
        shards, lists = f"segments/{folder}/index", f"segments/{folder}/neighbors"
        folders = IndexFolders(self.eraser.after, shards, f"{SCRATCH}/{folder}", lists=lists)
        filled = [file for file in features if file.rows]
        graph = build_graph(Executor(scheduler="sync"), spec, folders, filled)
        written = *graph.tables, *listed_files(graph.index)
        self.eraser.rewritten.update({it.path: it for it in written})
        return graph

    def _edit_shard(self, index: StoredIndex, number: int, erased: Mask, seed: int) -> StoredShard:
        """The cells' centroids and radii are computed again, since they reflect the erased rows."""
        old = index.shards[number]
        if old.rows.path not in self.eraser.rewritten and erased.any():
            file = FileShard(self.eraser.before, old)
            shard = file.load()
            shard, order = edit_shard(shard, ~erased, shard.as_queries([]), index.neighbors, seed)
            folders = IndexFolders(self.eraser.after, posixpath.dirname(old.rows.path), scratch="")
            payload = file.payload().filter(~erased).take(order)
            written = FileShard.write(folders, number, shard, payload).stored
            self.eraser.rewritten[old.rows.path] = written.rows
            self.eraser.rewritten[old.cells.path] = written.cells
        return StoredShard(*map(self.eraser.without_items, (old.rows, old.cells)))

    def _refill(
        self, index: StoredIndex, shard: StoredShard, file: StoredFile
    ) -> tuple[StoredFile, float]:
        """A shard's file of lists without the items, and the greatest distance added to it."""
        before, after, rewritten = self.eraser.before, self.eraser.after, self.eraser.rewritten
        erased, keys = self.eraser.mask(file), self.eraser.items.keys
        lists = before.read_table(file, ["neighbor_keys"])["neighbor_keys"].combine_chunks()
        is_short = np.zeros(len(erased), np.bool_)
        is_short[np.asarray(pc.list_parent_indices(lists))[is_in(lists.flatten(), keys)]] = True
        if not (erased | is_short).any():
            return file, 0.0
        rows = before.read_table(file)
        short = rows.filter(is_short & ~erased)
        updates = self._search_again(index, shard, short) if len(short) else {}
        rows = with_values(rows.filter(~erased), "key", updates)
        farthest = max((max(it["distances"], default=0.0) for it in updates.values()), default=0.0)

        if file.path not in rewritten:
            rewritten[file.path] = after.write_table(file.path, rows)
        elif not after.read_table(rewritten[file.path]).equals(rows):
            # Runs that shared these lists have other items to fill them with.
            variant = blake2b(repr((file.path, updates)).encode(), digest_size=8).hexdigest()
            path = f"segments/{self.eraser.name}/neighbors/{variant}.parquet"
            return rewritten.setdefault(path, after.write_table(path, rows)), farthest
        return rewritten[file.path], farthest

    def _search_again(
        self, index: StoredIndex, shard: StoredShard, short: pa.Table
    ) -> dict[int, dict[str, Any]]:
        """Full lists, by key, for rows that lost a neighbour. Their other neighbours all stay."""
        file = FileShard(self.eraser.after, shard)
        vectors = file.vectors(pc.index_in(short["key"], file.payload()["key"]).to_numpy())
        space, _ = read_quantizer(self.eraser.after, index)
        hits = search(self.eraser.after, index, vectors + space.origin, index.neighbors + 1)
        found = zip(hits.distances.tolist(), hits.keys.tolist(), hits.ids, strict=True)
        updates, erased = {}, self.eraser.items.keys
        for row, near in zip(short.to_pylist(), found, strict=True):
            # Each entry is (distance, key, id).
            old = zip(*(row[name] for name in _LIST_COLUMNS), strict=True)
            new = (it for it in zip(*near, strict=True) if it[1] not in row["neighbor_keys"])
            best = [it for it in (*old, *new) if it[1] not in erased and it[1] != row["key"]]
            best = sorted(best[: index.neighbors])
            columns = enumerate(_LIST_COLUMNS)
            updates[row["key"]] = {name: [it[at] for it in best] for at, name in columns}
        return updates
