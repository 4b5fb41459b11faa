"""Vector search at a fixed cost: an IVF search that probes the nearest cells of all shards.

`unsupervised search` widens its probes until it meets the index's recall, which for a million texts
can mean every cell. That takes seconds from disk, or 400 MiB in memory.
"""

import numpy as np

from unsupervised_core.neighbors.records import StoredIndex
from unsupervised_core.neighbors.search import QUERY_EFFORT, Candidates
from unsupervised_core.sizes import SIZES
from unsupervised_core.types import Floats


class NearestCells(Candidates):
    def probe_index(self, index: StoredIndex, queries: Floats, effort: float) -> None:
        shards = [it for it in index.shards if it.rows.rows]
        budget = max(SIZES.app_search_rows, 4 * self._width)  # The width grows with deleted rows.
        # More effort is for words among images, whose nearest cells mean little.
        if effort > QUERY_EFFORT or sum(it.rows.rows for it in shards) <= budget:
            return super().probe_index(index, queries, effort)
        points, who = self._read_quantizer(index)[0].transform(queries), np.arange(len(queries))
        cells, to_cells = zip(*map(self._read_cells, shards), strict=True)
        sizes = np.concatenate([np.diff(it.starts) for it in cells])
        order = np.hstack([it.squares(points) for it in to_cells]).argsort(axis=1)  # (q, cells)
        wanted = np.empty(order.shape, np.bool_)
        np.put_along_axis(wanted, order, sizes[order].cumsum(axis=1) - sizes[order] < budget, 1)
        ends = np.cumsum([len(it.centroids) for it in cells])[:-1]
        parts = np.hsplit(wanted & (sizes > 0), ends)
        for shard, own_cells, own in zip(shards, cells, parts, strict=True):
            self._probe_cells(shard, own_cells, points, who, own, exact=False)
        # The search would otherwise be repeated whenever the last results are a close call.
        self.bounds[:, -1] = np.inf
        return None
