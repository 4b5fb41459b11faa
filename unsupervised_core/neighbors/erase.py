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
from numpy.typing import NDArray

from unsupervised_core.engine.executor import Crew
from unsupervised_core.neighbors.kernels import cells
from unsupervised_core.neighbors.kernels.records import Queries
from unsupervised_core.neighbors.search import search
from unsupervised_core.neighbors.tasks import shards as homes
from unsupervised_core.neighbors.tasks import stored
from unsupervised_core.neighbors.tasks.layout import Layout
from unsupervised_core.neighbors.tasks.stored import Graph
from unsupervised_core.store.files import SCRATCH, Files
from unsupervised_core.store.integrity import listed
from unsupervised_core.store.manifest import Manifest
from unsupervised_core.store.shards import StoredIndex, StoredShard
from unsupervised_core.types import StoredFile

_LIST_COLUMNS = ("distances", "neighbor_keys", "neighbor_ids")


@dataclass(frozen=True)
class IndexEraser:
    """Erases the same items from run after run. A file that runs share is rewritten once."""

    before: Files  # the store as it is
    after: Files  # the store as it will be; all writes go here
    keys: frozenset[int]  # of the items to erase
    name: str  # of the folders for new files
    rewritten: dict[str, StoredFile]  # what has become of each file, by path; filled in here too
    _graphs: dict[Hashable, Graph] = field(default_factory=dict)

    def erase(self, manifest: Manifest, features: Sequence[StoredFile]) -> Graph:
        """The run's index and lists without the items, which the files `features` already lack."""
        old = manifest.index, manifest.tables.get("neighbors", ())
        if old not in self._graphs:  # Runs in which nothing changed share one graph.
            masks = [self._erased_rows(shard.rows) for shard in manifest.index.shards]
            if any(len(mask) and mask.all() for mask in masks):  # No shard may be empty.
                self._graphs[old] = self._rebuild(manifest, features)
            else:
                self._graphs[old] = self._amend(manifest, masks)
        return self._graphs[old]

    def _amend(self, manifest: Manifest, masks: Sequence[NDArray[np.bool_]]) -> Graph:
        old = manifest.index
        shards = tuple(self._shard(manifest, number, mask) for number, mask in enumerate(masks))
        rows = sum(shard.rows.rows for shard in shards)
        neighbors, growth = min(old.neighbors, rows - 1), old.growth - old.rows + rows
        index = replace(old, shards=shards, neighbors=neighbors, growth=growth)
        tables = zip(shards, manifest.tables.get("neighbors", ()), strict=False)
        refilled = [self._refill(index, shard, file) for shard, file in tables]
        radii = tuple(max(was, new) for was, (_, new) in zip(old.radii, refilled, strict=True))
        files = tuple(file for file, _ in refilled)
        return Graph(replace(index, radii=radii), files, manifest.counts.recall)

    def _rebuild(self, manifest: Manifest, features: Sequence[StoredFile]) -> Graph:
        job, index, folder = manifest.job, manifest.index, f"{self.name}/{manifest.run}"
        folders = f"segments/{folder}/index", f"segments/{folder}/neighbors", f"{SCRATCH}/{folder}"
        settings = stored.Settings(
            index.dims, index.metric, job["neighbors"], job["recall"], job["seed"]
        )
        site = stored.Site(self.after, *folders)
        graph = stored.build_graph(Crew("sync"), site, settings, [it for it in features if it.rows])
        self.rewritten.update({it.path: it for it in (*graph.tables, *listed(graph.index))})
        return graph

    def _shard(self, manifest: Manifest, number: int, erased: NDArray[np.bool_]) -> StoredShard:
        """The cells' centroids and radii are computed again, since they reflect the erased rows."""
        index, old = manifest.index, manifest.index.shards[number]
        if old.rows.path not in self.rewritten and erased.any():
            filed = homes.FiledShard(self.before, old)
            none = Queries(np.empty((0, index.dims), np.float32), np.empty(0, np.int64))
            new = cells.amend(filed.load(), ~erased, none, index.neighbors, manifest.job["seed"])
            names = filed.names().filter(~erased).take(new.order)
            folder = posixpath.dirname(old.rows.path)
            written = homes.file(self.after, folder, number, new.shard, names).stored
            self.rewritten.update({old.rows.path: written.rows, old.cells.path: written.cells})
        rows = self.rewritten.setdefault(old.rows.path, old.rows)
        return StoredShard(rows, self.rewritten.get(old.cells.path, old.cells))

    def _refill(
        self, index: StoredIndex, shard: StoredShard, file: StoredFile
    ) -> tuple[StoredFile, float]:
        """A shard's file of lists without the items, and the greatest distance added to it."""
        erased = self._erased_rows(file)
        lists = self.before.read_table(file, ["neighbor_keys"])["neighbor_keys"].combine_chunks()
        is_short = np.zeros(len(erased), np.bool_)
        is_short[np.asarray(pc.list_parent_indices(lists))[self._is_erased(lists.flatten())]] = True
        if not (erased | is_short).any():
            return file, 0.0
        rows, is_short = self.before.read_table(file).filter(~erased), is_short[~erased]
        short = rows.filter(is_short)
        updates = self._search_again(index, shard, short) if len(short) else {}
        mended = pa.Table.from_pylist(
            [it | updates[it["key"]] for it in short.to_pylist()], rows.schema
        )
        positions = np.where(is_short, len(rows) + np.cumsum(is_short) - 1, np.arange(len(rows)))
        rows = pa.concat_tables([rows, mended]).take(positions)
        farthest = max((max(it["distances"], default=0.0) for it in updates.values()), default=0.0)

        if file.path not in self.rewritten:
            self.rewritten[file.path] = self.after.write_table(file.path, rows)
        elif not self.after.read_table(self.rewritten[file.path]).equals(rows):
            # Runs that shared these lists have other items to fill them with.
            variant = blake2b(repr((file.path, updates)).encode(), digest_size=8).hexdigest()
            path = f"segments/{self.name}/neighbors/{variant}.parquet"
            return self.rewritten.setdefault(path, self.after.write_table(path, rows)), farthest
        return self.rewritten[file.path], farthest

    def _search_again(
        self, index: StoredIndex, shard: StoredShard, short: pa.Table
    ) -> dict[int, dict[str, Any]]:
        """Full lists, by key, for rows that lost a neighbour. Their other neighbours all stay."""
        filed = homes.FiledShard(self.after, shard)
        points = filed.points(pc.index_in(short["key"], filed.names()["key"]).to_numpy())
        origin = Layout.read(self.after, index).space.origin
        hits = search(self.after, index, points + origin, index.neighbors + 1)
        found = zip(hits.distances.tolist(), hits.keys.tolist(), hits.ids, strict=True)
        updates = {}
        for row, near in zip(short.to_pylist(), found, strict=True):
            # Each entry is (distance, key, id).
            old = zip(*(row[name] for name in _LIST_COLUMNS), strict=True)
            new = (it for it in zip(*near, strict=True) if it[1] not in row["neighbor_keys"])
            best = [it for it in (*old, *new) if it[1] not in self.keys and it[1] != row["key"]]
            best = sorted(best[: index.neighbors])
            columns = enumerate(_LIST_COLUMNS)
            updates[row["key"]] = {name: [it[at] for it in best] for at, name in columns}
        return updates

    def _erased_rows(self, file: StoredFile) -> NDArray[np.bool_]:
        return self._is_erased(self.before.read_table(file, ["key"])["key"])

    def _is_erased(self, keys: pa.Array | pa.ChunkedArray) -> NDArray[np.bool_]:
        return np.asarray(pc.is_in(keys, pa.array(list(self.keys), pa.int64())), np.bool_)
