"""Items that change from night to night, stored in segments as a run would store them."""

from hashlib import blake2b

import numpy as np
import pyarrow as pa

from tests.brute_force import check_graph
from unsupervised_core.engine.tasks import Executor
from unsupervised_core.neighbors.graph import GraphFolders, build_graph, update_graph
from unsupervised_core.neighbors.index import IndexSpec
from unsupervised_core.store.arrays import to_column
from unsupervised_core.store.manifest import Segment


class ChangingItems:
    """Change the items, then `run`. A segment is rewritten whole if one of its rows changed."""

    def __init__(self, files, X, name="", segment_rows=1000, **settings):
        defaults = {"metric": "euclidean", "neighbors": 10, "recall": 0.95, "seed": 0}
        self.files, self.settings = files, defaults | settings
        self.name, self.segment_rows = name, segment_rows
        self.executor = Executor(scheduler="sync")
        self.X, self.keys, self.ids = X[:0], np.empty(0, np.int64), np.empty(0, object)
        self.next_key, self.count, self.segments = 5, 0, ()
        self.add(X)
        self.segments = self._store()
        self.graph = self.fresh()

    def add(self, X):
        keys = self.next_key + 3 * np.arange(len(X))
        self.next_key += 3 * len(X)
        self.X, self.keys = np.concatenate([self.X, X]), np.append(self.keys, keys)
        self.ids = np.append(self.ids, np.array([f"item-{key}" for key in keys], object))

    def delete(self, rows):
        self.X, self.keys, self.ids = (np.delete(a, rows, 0) for a in (self.X, self.keys, self.ids))

    def edit(self, rows, X):
        self.X[rows] = X

    def rename(self, rows):
        self.ids[rows] += "+"

    def run(self):
        before, self.segments = self.segments, self._store()
        graphs = self.graph, before, self.segments
        self.graph = update_graph(self.executor, self._spec(), self._folders(), *graphs)
        return self.graph

    def fresh(self):
        return build_graph(self.executor, self._spec(), self._folders(), self.segments)

    def table(self, graph=None):
        files = (graph or self.graph).tables
        return pa.concat_tables(map(self.files.read_table, files)).sort_by("key")

    def check(self, rows=300):
        """Check the table and the shards against the items. Return the true recall of some rows."""
        table = self.table()
        assert table["key"].to_pylist() == self.keys.tolist()
        assert table["id"].to_pylist() == self.ids.tolist()
        index = self.graph.index
        shards = [*index.shards, *(index.delta.shards if index.delta else ())]
        indexed = np.concatenate([self.files.read_table(it.rows, ["key"])["key"] for it in shards])
        assert np.isin(self.keys, indexed).all()
        keys, ids, distances = (
            table[name].combine_chunks().flatten().to_numpy(False).reshape(len(table), -1)
            for name in ("neighbor_keys", "neighbor_ids", "distances")
        )
        positions = np.searchsorted(self.keys, keys)
        assert (self.keys[positions] == keys).all()
        assert (self.ids[positions] == ids).all()
        metric, k = self.settings["metric"], self.settings["neighbors"]
        return check_graph(self.X, distances, positions, metric=metric, k=k, rows=rows)

    def _spec(self):
        return IndexSpec(*self.X.shape, **self.settings)

    def _folders(self):
        self.count += 1
        folder = f"{self.name}night-{self.count}"
        return GraphFolders(self.files, f"{folder}/index", f"{folder}/table", f"scratch/{folder}")

    def _store(self):
        groups = self.keys // (3 * self.segment_rows)
        return tuple(self._segment(groups == group) for group in np.unique(groups))

    def _segment(self, rows):
        keys, ids, X = self.keys[rows], self.ids[rows], self.X[rows]
        name = blake2b(keys.tobytes() + X.tobytes() + " ".join(ids).encode(), digest_size=12)
        path = f"scratch/segments/{name.hexdigest()}.parquet"
        if not self.files.exists(path):
            hashes = [blake2b(row.tobytes(), digest_size=16).digest() for row in X]
            columns = {"key": keys, "id": ids, "hash": hashes, "vector": to_column(X)}
            self.files.write_table(path, pa.table(columns))
        file = self.files.describe(path)
        return Segment(file, file, file, (int(keys[0]), int(keys[-1])))
