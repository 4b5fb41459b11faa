"""Table rows: several columns of numbers, dates and categories.

A row's content is a struct with one field for each feature column. `matching` confirms duplicates
by all of a row's cells, and `naming` finds the numbers that set a cluster apart. The scaling and
one-hot encoding belong to the encoder `table`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from unsupervised_core.modalities.base import Modality, cell_previews
from unsupervised_core.modalities.table.matching import TableMatcher
from unsupervised_core.modalities.table.naming import number_traits
from unsupervised_core.modalities.traits import Trait, category_traits
from unsupervised_core.sources.columns import numbers
from unsupervised_core.sources.records import INPUT
from unsupervised_core.store.files import Files

NAMING_CELLS, NAMING_ROWS = 1_000_000, 48_000  # the most that are sampled for the clusters' names


class RecordModality(Modality):
    """What table rows and given vectors have in common: both are shown by their input cells."""

    is_record = True
    task_rows = 8192

    def preview_columns(self, stored: Sequence[str]) -> list[str]:
        return ["id", *(name for name in stored if name.startswith(INPUT))]

    def previews(self, rows: pa.Table) -> list[str]:
        return cell_previews(rows, self.layout)

    def export_inputs(self, content: pa.Table, *, parsed: bool) -> pa.Table:
        """A CSV file's cells are all text, and "1,5 kg" or "NA" would stop a trainer."""
        for column in self.layout.columns if parsed else ():
            if (at := content.schema.get_field_index(INPUT + column.name)) < 0:
                continue
            written = content.column(at).combine_chunks()
            if not (pa.types.is_string(written.type) or pa.types.is_large_string(written.type)):
                continue
            if column.role == "number":
                values = pa.array(numbers.parse(written, column).values, from_pandas=True)
            elif column.role == "category":
                values = content["content"].combine_chunks().field(column.name)
            else:
                continue
            content = content.set_column(at, INPUT + column.name, values)
        return content


class TableModality(RecordModality):
    name, noun = "table", "row"
    query_option = None

    def default_encoder(self) -> str:
        return "table"

    def probes(self) -> list[dict[str, Any]]:
        columns = enumerate(self.layout.columns, 1)
        return [{it.name: "a" if it.role == "category" else float(at) for at, it in columns}]

    def report_columns(self) -> list[str]:
        """Only columns that feed the features: those left out may not be meant for other eyes."""
        return [column.name for column in self.layout.columns]

    def matcher(self, files: Files, **options: Any) -> TableMatcher:
        return TableMatcher(self, files, **options)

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
