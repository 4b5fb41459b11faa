"""A stored index in memory, for a process that answers one query after another.

The search is that of `search`. Its probes read no file, and run in a compiled kernel.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.neighbors.kernels.coarse_quantizer import CoarseQuantizer, IndexSpace
from unsupervised_core.neighbors.kernels.scan import scan_cells
from unsupervised_core.neighbors.records import StoredIndex, StoredShard
from unsupervised_core.neighbors.search import Candidates
from unsupervised_core.neighbors.tables import CellTable, ShardRows, read_quantizer
from unsupervised_core.numerics.pairwise import PairwiseDistances
from unsupervised_core.store.files import Files
from unsupervised_core.types import Floats, Integers, StoredFile


@dataclass(frozen=True)
class ResidentIndex:
    quantizers: dict[StoredFile, tuple[IndexSpace, CoarseQuantizer]]
    shards: dict[StoredShard, tuple[CellTable, PairwiseDistances, ShardRows]]

    @classmethod
    def read(cls, files: Files, index: StoredIndex) -> Self:
        resident = cls({}, {})
        for it in filter(None, (index, index.delta)):
            resident.quantizers[it.quantizer] = read_quantizer(files, it)
            for shard in (shard for shard in it.shards if shard.rows.rows):
                cells = CellTable.read(files, shard)
                rows = ShardRows.read(files, shard, cells, np.arange(len(cells.centroids)))
                resident.shards[shard] = cells, PairwiseDistances(cells.centroids), rows
        return resident


class ResidentCandidates(Candidates):
    def __init__(self, resident: ResidentIndex, files: Files, count: int, width: int) -> None:
        super().__init__(files, count, width)
        self._resident = resident

    def _read_quantizer(self, index: StoredIndex) -> tuple[IndexSpace, CoarseQuantizer]:
        return self._resident.quantizers[index.quantizer]

    def _read_cells(self, shard: StoredShard) -> tuple[CellTable, PairwiseDistances]:
        return self._resident.shards[shard][:2]

    def _probe_cells(
        self,
        shard: StoredShard,
        cells: CellTable,
        points: Floats,
        who: Integers,
        wanted: NDArray[np.bool_],
        exact: bool,
    ) -> None:
        rows, (which, asking) = self._resident.shards[shard][2], np.nonzero(wanted.T)
        scan_cells(
            np.array(points),  # A read-only array would be compiled for too.
            np.column_stack([which, who[asking]]),
            cells.centroids,
            cells.starts,
            rows.keys,
            rows.codes.values,
            rows.codes.scales,
            self._is_eligible(rows),
            rows.codes.error(exact),
            self.keys,
            self.bounds,
        )
