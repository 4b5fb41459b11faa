"""The items' own columns, a segment at a time and under one schema."""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from unsupervised_core.sources.columns import cells, numbers
from unsupervised_core.sources.records import INPUT, concat
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest, Segment


class Inputs:
    """As they were read or, `for_training`, as the features took them and without the labels."""

    def __init__(self, files: Files, manifest: Manifest, *, for_training: bool = False) -> None:
        self._files, self._layout = files, manifest.features.layout
        self._for_training = for_training
        left_out = [self._layout.id_column, self._layout.label_column if for_training else None]
        self._left_out = {cells.name_key(INPUT + name) for name in left_out if name}
        empties = []
        for segment in manifest.segments:
            with files.parquet(segment.content) as parquet:
                empties.append(self._shown(parquet.schema_arrow.empty_table()))
        self._empty = concat(empties)

    @property
    def schema(self) -> pa.Schema:
        """`id`, and then the columns, each with `input.` before its name."""
        return self._empty.schema

    def leave_out(self, names: Sequence[str]) -> None:
        self._left_out |= cells.name_keys(INPUT + name for name in names)
        self._empty = self._empty.drop_columns([INPUT + name for name in names])

    def of(self, segment: Segment) -> pa.Table:
        own = self._shown(self._files.read_table(segment.content))
        return concat([self._empty, own]).cast(self.schema)

    def _shown(self, content: pa.Table) -> pa.Table:
        if self._layout.kind == "text" and not self._layout.columns:
            content = content.rename_columns({"content": f"{INPUT}text"})
        if self._for_training:
            content = self._parsed(content)
        names = [name for name in content.column_names if name.startswith(INPUT)]
        return content.select(
            ["id", *(n for n in names if cells.name_key(n) not in self._left_out)]
        )

    def _parsed(self, content: pa.Table) -> pa.Table:
        """A CSV's cells are all text, and "1,5 kg" or "NA" would stop a trainer."""
        for column in self._layout.columns:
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


def free_names(inputs: pa.Schema, taken: Iterable[str]) -> Sequence[str]:
    """Name the input's columns. One whose name is taken, in any case, gets `input_` in front."""
    used, names = {name.lower() for name in taken}, []
    for name in (name.removeprefix(INPUT) for name in inputs.names[1:]):
        while name.lower() in used:
            name = f"input_{name}"
        used.add(name.lower())
        names.append(name)
    return names
