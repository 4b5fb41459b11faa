"""Everything that a store knows of each item, as the columns that --where and --by refer to."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from unsupervised_core.export.expression import Expression
from unsupervised_core.ingest.input_columns import InputColumns
from unsupervised_core.labels.current import CurrentLabels
from unsupervised_core.labels.records import Work
from unsupervised_core.modalities import modality_of
from unsupervised_core.modalities.base import ExportColumn
from unsupervised_core.sources.columns.cells import name_key
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest
from unsupervised_core.store.output_files import is_input


def label_columns(work: Work) -> list[str]:
    """The columns of `CurrentLabels.for_training` that mean something in this store."""
    labels = ["label", "label_source", "confidence"] if work.has_labels else []
    return ["split", "leaks", *labels] if work.splits else labels


def content_column(files: Files, manifest: Manifest, target: Path) -> ExportColumn | None:
    """The column for the items themselves. It unpacks no file where the next run would read it."""
    return modality_of(manifest.features.layout).export_column(
        files, manifest.segments, target, may_unpack=not is_input(files, manifest, target)
    )


class ItemColumns:
    """The columns of `items`, the labels and splits as in a training table, and the input's.

    A name means what it does in the file that is written, whose own columns are `taken`. So an
    input column `source` hides that of `items`, unless the file has that one too.
    """

    def __init__(self, files: Files, manifest: Manifest, work: Work, taken: Iterable[str]) -> None:
        self._files, self._manifest = files, manifest
        self._labels, self._label_names = CurrentLabels.of(files, work), label_columns(work)
        self._inputs = InputColumns(files, manifest, parsed=True)
        inputs = self._inputs.exported_fields(taken)
        self._input_names = dict(zip((it.name for it in inputs), self._inputs.names, strict=True))
        layout = manifest.features.layout
        known = filter(None, [*layout.columns, *layout.profiled, layout.time_column])
        formats = {name_key(it.name): it for it in known}
        self.formats = [  # how the cells are written, under the names that they have here
            replace(formats[name_key(stored)], name=name)
            for name, stored in self._input_names.items()
            if name_key(stored) in formats
        ]
        with files.parquet(manifest.tables["items"][0]) as parquet:
            self._stored = parquet.schema_arrow
        fields = list(self._stored)
        if "theme" not in self._stored.names:  # in format 1
            fields.append(pa.field("theme", pa.int64()))
        if self._label_names:
            fields += self._read_labels(0).select(self._label_names).schema
        hidden = {name.lower() for name in self._input_names}
        self.schema = pa.schema([*(it for it in fields if it.name not in hidden), *inputs])

    def read(self, number: int, names: Collection[str]) -> dict[str, pa.ChunkedArray]:
        """These columns of one segment, which agree with it row for row."""
        file, columns = self._manifest.tables["items"][number], dict[str, pa.ChunkedArray]()
        if inputs := {it: self._input_names[it] for it in names if it in self._input_names}:
            rows = self._inputs.read(self._manifest.segments[number], list(inputs.values()))
            columns |= zip(inputs, rows.columns[1:], strict=True)
        if wanted := [it for it in names if it in self._label_names and it not in inputs]:
            columns |= zip(wanted, self._read_labels(number).select(wanted).columns, strict=True)
        if wanted := [it for it in names if it in self._stored.names and it not in inputs]:
            columns |= zip(wanted, self._files.read_table(file, wanted).columns, strict=True)
        absent = pa.chunked_array([pa.nulls(file.rows, pa.int64())])
        return {name: columns.get(name, absent) for name in names}

    def condition(self, where: str, own: Iterable[pa.Field] = ()) -> Expression:
        """Bind --where to a table's `own` columns, and to those of its items."""
        fields = {it.name: it for it in own}
        schema = pa.schema([*fields.values(), *(it for it in self.schema if it.name not in fields)])
        return Expression.bind("--where", where, "boolean", schema, self.formats)

    def evaluate(self, expression: Expression, number: int, own: pa.Table | None = None) -> Any:
        """An expression's values in one segment. The table `own` agrees with it row for row."""
        given = {} if own is None else dict(zip(own.column_names, own.columns, strict=True))
        columns = self.read(number, [it for it in expression.columns if it not in given])
        return expression.evaluate(columns | given, self._manifest.segments[number].content.rows)

    def _read_labels(self, number: int) -> pa.Table:
        keys = self._files.read_table(self._manifest.tables["items"][number], ["key"])["key"]
        return self._labels.for_training(number, keys.combine_chunks(), with_predictions=True)
