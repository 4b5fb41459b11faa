"""Take items out of a run's stored index and neighbour lists, for `unsupervised forget`.

A list that named an erased item is filled up again by a search, so that all keep their length.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from typing import Any

import numpy as np
import pyarrow as pa

from unsupervised_core.neighbors.kernels.residuals import encode_cells
from unsupervised_core.neighbors.records import StoredGraph, StoredIndex, StoredShard
from unsupervised_core.neighbors.search import neighbors_of_items
from unsupervised_core.neighbors.tables import (
    CellTable,
    ItemVectors,
    ShardRows,
    lists_naming,
    lists_table,
    write_shard,
)
from unsupervised_core.store.eraser import Eraser, Mask, with_values
from unsupervised_core.store.manifest import Manifest, Segment, map_files
from unsupervised_core.types import StoredFile

_LIST_COLUMNS = ("distances", "neighbor_keys", "neighbor_ids")


@dataclass(frozen=True)
class IndexEraser:
    """Erases the same items from run after run. A file that runs share is rewritten once."""

    eraser: Eraser
    _graphs: dict[Hashable, StoredGraph] = field(default_factory=dict)

    def erase(self, manifest: Manifest, segments: Sequence[Segment]) -> StoredGraph:
        """The run's index and lists without the items, which `segments` already lack."""
        index, tables = old = manifest.section(StoredIndex), manifest.tables.get("neighbors", ())
        if old not in self._graphs:  # Runs in which nothing changed share one graph.
            for shard in (*index.shards, *(index.delta.shards if index.delta else ())):
                is_done = shard.rows.path in self.eraser.rewritten
                if not is_done and (erased := self.eraser.mask(shard.rows)).any():
                    self._rewrite_shard(shard, ~erased)
            items = ItemVectors(self.eraser.after, segments)
            index = map_files(index, self.eraser.without_items)
            index = replace(index, neighbors=min(index.neighbors, len(items) - 1))
            tables = tuple(self._refill(items, index, file) for file in tables)
            self._graphs[old] = StoredGraph(index, tables, manifest.counts.recall)
        return self._graphs[old]

    def _rewrite_shard(self, shard: StoredShard, stays: Mask) -> None:
        """A centroid reflects its rows, so a cell that lost one moves to the mean of the others."""
        cells = CellTable.read(self.eraser.before, shard)
        rows = ShardRows.read(self.eraser.before, shard, cells, np.arange(len(cells.centroids)))
        starts, centroids = np.append(0, np.cumsum(stays))[cells.starts], cells.centroids.copy()
        codes = rows.codes[stays]
        for cell in np.flatnonzero(np.diff(starts) < np.diff(cells.starts)):
            own = slice(starts[cell], starts[cell + 1])
            vectors = centroids[cell] + codes.values[own] * codes.scales[own, None]
            centroids[cell] = vectors.mean(axis=0, dtype=np.float64) if len(vectors) else 0
            order, ends = np.arange(len(vectors)), np.array([0, len(vectors)])
            again = encode_cells(vectors, order, centroids[[cell]], ends)
            codes.values[own], codes.scales[own] = again.values, again.scales
        rows = ShardRows(rows.keys[stays], rows.copies[stays], codes)
        paths = shard.rows.path, shard.cells.path
        written = write_shard(self.eraser.after, paths, rows, centroids, starts)
        self.eraser.rewritten.update(zip(paths, (written.rows, written.cells), strict=True))

    def _refill(self, items: ItemVectors, index: StoredIndex, file: StoredFile) -> StoredFile:
        """A file of lists without the items."""
        before, after, rewritten = self.eraser.before, self.eraser.after, self.eraser.rewritten
        erased, keys = self.eraser.mask(file), np.array(list(self.eraser.items.keys), np.int64)
        is_short = lists_naming(before.read_table(file, ["neighbor_keys"]), keys)
        if not (erased | is_short).any():
            return file
        rows = before.read_table(file)
        updates = self._search_again(items, index, rows.filter(is_short & ~erased).sort_by("key"))
        rows = with_values(rows.filter(~erased), "key", updates)
        if file.path not in rewritten:
            rewritten[file.path] = after.write_table(file.path, rows)
        elif not after.read_table(rewritten[file.path]).equals(rows):
            # Runs that shared these lists have other items to fill them with.
            variant = blake2b(repr((file.path, updates)).encode(), digest_size=8).hexdigest()
            path = f"segments/{self.eraser.name}/neighbors/{variant}.parquet"
            return rewritten.setdefault(path, after.write_table(path, rows))
        return rewritten[file.path]

    def _search_again(
        self, items: ItemVectors, index: StoredIndex, short: pa.Table
    ) -> dict[int, dict[str, Any]]:
        """Full lists, by key, for rows that lost a neighbour. Their other neighbours all stay."""
        queries = items.read(short["key"].to_numpy(), index.dims)
        found, updates = lists_table(neighbors_of_items(items, index, queries, index.neighbors)), {}
        for pair in zip(short.to_pylist(), found.to_pylist(), strict=True):
            # Each entry is (distance, key, id).
            old, new = (zip(*(it[name] for name in _LIST_COLUMNS), strict=True) for it in pair)
            best = [it for it in old if it[1] not in self.eraser.items.keys]
            best += [it for it in new if it[1] not in pair[0]["neighbor_keys"]]
            best, columns = sorted(best[: index.neighbors]), enumerate(_LIST_COLUMNS)
            updates[pair[0]["key"]] = {name: [it[at] for it in best] for at, name in columns}
        return updates
