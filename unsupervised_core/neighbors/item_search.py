"""Search a run's index, and look up the items found."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from threading import Lock
from typing import Any

import numpy as np
import pyarrow as pa

from unsupervised_core.features.queries import Queries
from unsupervised_core.modalities import modality_of
from unsupervised_core.neighbors import search as vector_search
from unsupervised_core.neighbors.records import StoredIndex
from unsupervised_core.neighbors.search import QUERY_EFFORT, Candidates, Hits
from unsupervised_core.neighbors.tables import IndexRows, ItemVectors
from unsupervised_core.sizes import SIZES
from unsupervised_core.store.arrays import to_column, to_matrix
from unsupervised_core.store.cache import CachedFiles
from unsupervised_core.store.manifest import Manifest
from unsupervised_core.types import Floats, Integers, StoredFile

# The effort for a query that lies far from all cells, so that its nearest cells mean little.
_EVERY_CELL = 1e9


@dataclass
class ItemIndex:
    """A run's items, by vector and by key. Keep it between queries; threads may share it."""

    files: CachedFiles
    manifest: Manifest
    _candidates: Callable[..., Candidates] | None = None  # once the index is in memory
    _loading: Lock = field(default_factory=Lock)

    def __reduce__(self) -> tuple[Any, ...]:
        return ItemIndex, (self.files, self.manifest)

    def load(self) -> None:
        """Hold the index in memory from now on, unless it is too large."""
        indexes = filter(None, (self.record, self.record.delta))
        rows = sum(shard.rows.rows for it in indexes for shard in it.shards)
        with self._loading:
            if not self._candidates and rows * self.record.dims <= SIZES.resident_index_bytes:
                from unsupervised_core.neighbors import resident  # It imports Numba.

                held = resident.ResidentIndex.read(self.files.source, self.record)
                self._candidates = partial(resident.ResidentCandidates, held)

    @cached_property
    def record(self) -> StoredIndex:
        return self.manifest.section(StoredIndex)

    @property
    def _vectors(self) -> ItemVectors:
        if self._candidates and self.files.is_local:
            return _WarmVectors(self.files, self.manifest.segments, self)
        return ItemVectors(self.files, self.manifest.segments)

    def nearest(self, vectors: Floats, top: int, effort: float = QUERY_EFFORT) -> Hits:
        return vector_search.search(
            self._vectors, self.record, vectors, top, effort, self._candidates
        )

    def nearest_to(self, queries: Queries, top: int) -> Hits:
        effort = _EVERY_CELL if queries.are_unlike_items else QUERY_EFFORT
        return self.nearest(queries.vectors, top, effort)

    def vectors_of(self, keys: Integers) -> Floats:
        distinct, at = np.unique(keys, return_inverse=True)
        return np.asarray(self._vectors.read(distinct, self.record.dims).vectors[at], np.float32)

    def gather(self, keys: Integers, read: Callable[[int, Integers], pa.Table]) -> pa.Table:
        """A row for each key that is an item's, from `read(segment number, positions there)`."""
        order, parts, places = np.argsort(keys), [], []
        ranges = [(it.keys[0], it.keys[1] + 1) for it in self.manifest.segments]
        bounds = np.searchsorted(keys[order], ranges)
        for number in np.flatnonzero(bounds[:, 0] < bounds[:, 1]).tolist():
            which, (held, positions) = order[slice(*bounds[number])], self._sorted_keys(number)
            at = np.searchsorted(held, keys[which]).clip(max=len(held) - 1)
            if (is_held := held[at] == keys[which]).any():  # The segments' ranges may overlap.
                parts.append(read(number, positions[at[is_held]]))
                places.append(which[is_held])
        if not parts:
            return read(0, np.zeros(1, np.int64)).slice(0, 0)
        return pa.concat_tables(parts).take(np.argsort(np.concatenate(places)))

    def take(self, table: Sequence[StoredFile], keys: Integers, columns: Sequence[str]) -> pa.Table:
        """These items' rows of a table that agrees row for row with `items`."""
        return self.gather(keys, lambda it, at: self.files.read_table(table[it], columns).take(at))

    def describe(self, keys: Integers) -> pa.Table:
        """These items' id, cluster and preview."""
        modality = modality_of(self.manifest.features.layout)

        def read(number: int, positions: Integers) -> pa.Table:
            content = self.manifest.segments[number].content
            columns = modality.preview_columns(self.files.schema(content).names)
            shown = modality.previews(self.files.read_table(content, columns).take(positions))
            rows = self.files.read_table(self.manifest.tables["items"][number], ["id", "cluster"])
            return rows.take(positions).append_column("preview", pa.array(shown, pa.string()))

        return self.gather(keys, read)

    def _sorted_keys(self, segment: int) -> tuple[Integers, Integers]:
        content = self.manifest.segments[segment].content

        def read() -> tuple[Integers, Integers]:
            keys = self.files.source.read_table(content, ["key"])["key"].to_numpy()
            order = np.argsort(keys, kind="stable")
            return keys[order], order

        return self.files.cached((content, "sorted keys"), read)


@dataclass(frozen=True)
class _WarmVectors(ItemVectors):
    """Takes the keys and ids from the cache, and reads nothing but the vectors' pages."""

    index: ItemIndex

    def read(self, keys: Integers, dims: int) -> IndexRows:
        def read(number: int, positions: Integers) -> pa.Table:
            with self.files.parquet(self.segments[number].features) as parquet:
                size = parquet.metadata.row_group(0).num_rows  # of all but the last
                groups, at = np.unique(positions // size, return_inverse=True)
                pages = parquet.read_row_groups(groups.tolist(), ["vector"], use_threads=False)
            vectors = to_matrix(pages["vector"])[at * size + positions % size]
            rows = self.files.read_table(self.index.manifest.tables["items"][number], ["key", "id"])
            return rows.take(positions).append_column("vector", to_column(vectors))

        rows = self.index.gather(keys, read)
        return IndexRows(rows.select(["key", "id"]), to_matrix(rows["vector"]))


def search(index: ItemIndex, queries: Queries, top: int) -> pa.Table:
    """The `top` items nearest to each query, which leave out an item that is itself the query."""
    hits = index.nearest_to(queries, top + (queries.item_ids is not None))
    is_listed = np.ones(hits.keys.shape, np.bool_)
    if queries.item_ids is not None:
        is_listed = hits.ids != np.array(queries.item_ids, object)[:, None]
    is_listed &= is_listed.cumsum(axis=1) <= top
    keys, at = np.unique(hits.keys.ravel(), return_inverse=True)
    found = index.describe(keys).take(at[is_listed.ravel()])
    found = found.add_column(1, "distance", [hits.distances[is_listed]])
    if queries.provenance is not None:
        asked = queries.provenance.take(np.nonzero(is_listed)[0])
        for name in asked.column_names:
            found = found.append_column(f"query_{name}", asked[name])
    return found
