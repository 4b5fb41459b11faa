"""Table rows: several columns of numbers, dates and categories.

A row's content is a struct with one field for each feature column. `matching` confirms duplicates
by all of a row's cells, and `naming` finds the numbers that set a cluster apart. The scaling and
one-hot encoding belong to the encoder `table`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from unsupervised_core.modalities.base import NonTextModality
from unsupervised_core.modalities.content import Contents, StoredHashes, hash_rows
from unsupervised_core.modalities.table.matching import RecordMatcher
from unsupervised_core.modalities.table.naming import number_traits
from unsupervised_core.modalities.traits import Trait, category_traits
from unsupervised_core.sources import Partition, RowBatch
from unsupervised_core.sources.columns import cells, dates, numbers
from unsupervised_core.sources.records import INPUT, hash_of
from unsupervised_core.types import Column

NAMING_CELLS, NAMING_ROWS = 1_000_000, 48_000  # the most that are sampled for the clusters' names


class RecordModality(NonTextModality):
    """What table rows and given vectors have in common."""

    is_record = True
    task_rows = 8192
    matcher_class = RecordMatcher

    def export_inputs(self, content: pa.Table, *, parsed: bool) -> pa.Table:
        """A CSV file's cells are all text, and "1,5 kg" or "NA" would stop a trainer."""
        for column in self.layout.columns if parsed else ():
            if (at := content.schema.get_field_index(INPUT + column.name)) < 0:
                continue
            written = content.column(at).combine_chunks()
            is_text = written.type in (pa.string(), pa.large_string())
            if is_text and column.role == "number":
                values = pa.array(numbers.parse(written, column).values, from_pandas=True)
            elif is_text and column.role == "category":
                values = content["content"].combine_chunks().field(column.name)
            else:
                continue
            content = content.set_column(at, INPUT + column.name, values)
        return content


class TableModality(RecordModality):
    name, noun, plural = "table", "row", "table rows"
    query_option = None
    auto_clusters = 12  # Each mix of categories would score well, and nobody could read them all.
    naming_column = "content"

    @property
    def content_type(self) -> pa.DataType:
        types = {"category": pa.string()}
        return pa.struct({it.name: types.get(it.role, pa.float64()) for it in self.layout.columns})

    def parse(
        self, rows: RowBatch, partition: Partition, stored_hashes: StoredHashes | None = None
    ) -> Contents:
        fields: dict[str, pa.Array] = {}
        faults: dict[int, str] = {}
        columns = self.layout.columns
        for array, column in zip(self._feature_cells(rows, partition), columns, strict=True):
            if column.role == "category":
                fields[column.name] = _categories(array, column)
                continue
            parsed = dates.parse_column(array, column)
            vast = np.flatnonzero(np.abs(parsed.values) > np.finfo(np.float32).max).tolist()
            reason = f"{cells.quoted(column.name)} holds infinity or a vast number"
            faults = parsed.faults | dict.fromkeys(vast, reason) | faults
            without_negative_zero = np.where(parsed.values == 0, 0, parsed.values)
            fields[column.name] = pa.array(without_negative_zero, from_pandas=True)
        values = pa.StructArray.from_arrays(list(fields.values()), fields=self.content_type)
        # Numbers are hashed as bytes, which is quicker than spelling them.
        names = sorted((it.name for it in columns if it.role != "category"), key=cells.name_key)
        matrix = np.empty((len(values), len(names)))
        for position, name in enumerate(names):
            matrix[:, position] = fields.pop(name).fill_null(np.nan).to_numpy()
        header = hash_of(repr(list(map(cells.name_key, names))).encode())
        seeds = [header + row.tobytes() for row in matrix]
        return Contents(values, hash_rows(fields, seeds), faults)

    def cells_of(self, items: Sequence[Any]) -> pa.Array:
        raise self._no_item(next(it for it in items if not isinstance(it, dict)), "a dict")

    def default_encoder(self) -> str:
        return "table"

    def probes(self) -> list[dict[str, Any]]:
        columns = enumerate(self.layout.columns, 1)
        return [{it.name: "a" if it.role == "category" else float(at) for at, it in columns}]

    def report_columns(self) -> list[str]:
        """Only columns that feed the features: those left out may not be meant for other eyes."""
        return [column.name for column in self.layout.columns]

    @property
    def naming_rows(self) -> int:
        return max(1, min(NAMING_ROWS, NAMING_CELLS // len(self.layout.columns)))

    def traits(self, clusters: Sequence[pa.Array]) -> list[list[Trait]]:
        by_column = [
            category_traits([rows.field(it.name).to_pylist() for rows in clusters], it.name)
            for it in self.layout.columns
            if it.role == "category"
        ]
        if numeric := [it for it in self.layout.columns if it.role != "category"]:
            rows, starts = pa.concat_arrays(clusters), np.cumsum([0, *map(len, clusters)])
            matrix = np.stack([rows.field(it.name).to_numpy(False) for it in numeric], axis=1)
            columns = [(it.name, it.unit, it.role == "date") for it in numeric]
            by_column.append(number_traits(matrix, starts, columns))
        return [
            sorted((trait for traits in cluster for trait in traits), key=lambda it: -it.score)
            for cluster in zip(*by_column, strict=True)
        ]


def _categories(array: pa.Array, column: Column) -> pa.Array:
    usual = {cells.category_key(spelling): spelling for spelling in column.spellings}
    encoded = cells.as_text(array).dictionary_encode()
    categories = map(cells.plain_category, encoded.dictionary.to_pylist())
    known = [c and usual.get(cells.category_key(c), c) for c in categories]
    return pa.array(known, pa.string()).take(encoded.indices)
