"""Given vectors: a column of lists, the rows of an array, or numeric columns taken as they are.

With the default encoder, `none`, a vector is its own features, and the store keeps it only once.
"""

from collections.abc import Iterator, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from unsupervised_core.errors import InputError
from unsupervised_core.modalities.base import LOADED_ROWS, ExportColumn
from unsupervised_core.modalities.content import Contents, StoredHashes
from unsupervised_core.modalities.table import RecordModality
from unsupervised_core.sources import Partition, RowBatch
from unsupervised_core.sources.columns import dates, vectors
from unsupervised_core.sources.columns.cells import as_array
from unsupervised_core.sources.records import hash_of
from unsupervised_core.store.arrays import read_vectors, to_column, to_matrix
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Segment
from unsupervised_core.types import Doubles, Floats, Integers


class VectorModality(RecordModality):
    name = noun = query_option = "vector"

    @property
    def _is_by_column(self) -> bool:
        """Whether each dimension is an input column of its own."""
        return any(column.role != "vector" for column in self.layout.columns)

    def parse(
        self, rows: RowBatch, partition: Partition, stored_hashes: StoredHashes | None = None
    ) -> Contents:
        layout = self.layout
        if self._is_by_column and not partition.is_matrix:
            arrays = self._feature_cells(rows, partition, needs_all=True)
            parsed = list(map(dates.parse_column, arrays, layout.columns))
            given = np.stack([it.values for it in parsed]).T
            matrix, faults = vectors.narrow(given, layout.origin, [c.name for c in layout.columns])
            for column in reversed(parsed):
                faults |= column.faults
        else:
            if partition.is_matrix:
                cells = as_array(rows.table["vector"])
            else:
                [cells] = self._feature_cells(rows, partition)
            matrix, faults = vectors.parse(cells, layout.dims or 0, layout.origin)
        data, width = matrix.reshape(-1).view(np.uint8).data, 4 * matrix.shape[1]
        hashes = [hash_of(data[start : start + width]) for start in range(0, len(data), width)]
        return Contents(to_column(matrix), hashes, faults)

    def cells_of(self, items: Sequence[Any]) -> pa.Array:
        vectors = []
        for item in [items] if isinstance(items[0], Real) else items:
            try:
                vectors.append(None if item is None else np.asarray(item, np.float64).ravel())
            except (TypeError, ValueError):
                raise self._no_item(item, "a list of numbers") from None
        return pa.array(vectors, pa.list_(pa.float64()))

    @property
    def content_in_inputs(self) -> bool:
        return self._is_by_column or not self.layout.columns

    def job_options(self) -> dict[str, Any]:
        return {} if self.content_in_inputs else {"vector_column": self.layout.columns[0].name}

    def default_encoder(self) -> str:
        return "none"

    def load(self, items: pa.Table) -> Iterator[Floats]:
        for batch in items.select(["content"]).to_batches(LOADED_ROWS):
            yield from to_matrix(batch.column(0))

    def load_query(self, query: Any) -> Doubles:
        try:
            vector = np.asarray(query, np.float64)
        except (TypeError, ValueError):
            vector = np.empty(0)
        if vector.shape != (self.layout.dims,) or not np.isfinite(vector).all():
            raise InputError(f"A query must be a list of {self.layout.dims} finite numbers.")
        return vector - (self.layout.origin or 0)

    def probes(self) -> list[Floats]:
        return [np.cos(np.arange(self.layout.dims or 1, dtype=np.float32))]

    def labelling_columns(self, stored: Sequence[str]) -> list[str]:
        """A vector tells a person nothing, so the other input columns come first."""
        used = super().labelling_columns(stored)
        return [name for name in self._unhidden(stored) if name not in used] + used

    def export_column(
        self, files: Files, segments: Sequence[Segment], target: Path, *, may_unpack: bool
    ) -> ExportColumn | None:
        return None if self._is_by_column else VectorColumn(files, segments[0], self.layout.origin)


class VectorColumn(ExportColumn):
    """The vectors as they were given, which takes float64 if the store has subtracted an origin."""

    def __init__(self, files: Files, first: Segment, origin: Sequence[float]) -> None:
        self._files, self._origin = files, origin
        super().__init__(pa.field("vector", self._read(first, np.zeros(1, np.int64)).type))

    def batches(self, segment: Segment, kept: pa.BooleanArray) -> Iterator[pa.Array]:
        yield self._read(segment, np.flatnonzero(kept))

    def _read(self, segment: Segment, positions: Integers) -> pa.Array:
        if "content" in self._files.schema(segment.content).names:  # The encoder is not `none`.
            given = to_matrix(self._files.read_rows(segment.content, positions, ["content"])[0])
        else:
            given = read_vectors(self._files, segment.encoded, positions)
        return to_column(np.add(given, self._origin) if self._origin else given)
