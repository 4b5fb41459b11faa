"""Read the items' own input columns from the store, a segment at a time and under one schema."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

from unsupervised_core.modalities import modality_of
from unsupervised_core.sources.columns.cells import name_key, name_keys
from unsupervised_core.sources.records import INPUT, concat
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest, Segment
from unsupervised_core.types import Integers

if TYPE_CHECKING:
    from unsupervised_core.context import RunState


class InputColumns:
    """The columns as they were read or, if `parsed`, with a table's numbers as numbers.

    A table has `id`, and then each input column under its name with the prefix `input.`. The id
    column is not repeated. Excluded columns are included, until `leave_out` is given them.
    """

    def __init__(self, files: Files, run: Manifest | RunState, *, parsed: bool = False) -> None:
        layout = run.features.layout
        self._files, self._modality, self._parsed = files, modality_of(layout), parsed
        # Parsing takes a row's categories from there, and a text file has no other column.
        self._needs_content = not layout.columns or (parsed and self._modality.is_record)
        empties = [self._exported(files.schema(it.content).empty_table()) for it in run.segments]
        self.schema = concat(empties).schema
        self.leave_out([layout.id_column])

    @property
    def names(self) -> list[str]:
        return [name.removeprefix(INPUT) for name in self.schema.names[1:]]

    def leave_out(self, names: Iterable[str | None]) -> None:
        left_out = name_keys(INPUT + name for name in names if name)
        self.schema = pa.schema(it for it in self.schema if name_key(it.name) not in left_out)

    def read(
        self,
        segment: Segment,
        names: Sequence[str] | None = None,
        positions: Integers | None = None,
    ) -> pa.Table:
        """All the columns or those with these `names`, of all rows or those at these positions."""
        wanted = ["id", *(INPUT + it for it in (self.names if names is None else names))]
        needed = name_keys([*wanted, "content" if self._needs_content else None])
        stored = [it for it in self._files.schema(segment.content).names if name_key(it) in needed]
        if positions is None:
            rows = self._files.read_table(segment.content, stored)
        else:
            rows = self._files.read_rows(segment.content, positions, stored)
        empty = self.schema.empty_table().select(wanted)
        return concat([empty, self._exported(rows)]).select(wanted).cast(empty.schema)

    def exported_fields(self, taken: Iterable[str]) -> list[pa.Field]:
        """The columns without their prefix. A name that is taken, in any case, gets `input_`."""
        used, fields = {name.lower() for name in taken}, []
        for name, kind in zip(self.names, self.schema.types[1:], strict=True):
            while name.lower() in used:
                name = f"input_{name}"
            used.add(name.lower())
            fields.append(pa.field(name, kind))
        return fields

    def _exported(self, content: pa.Table) -> pa.Table:
        rows = self._modality.export_inputs(content, parsed=self._parsed)
        return rows.select(["id", *(it for it in rows.column_names if it.startswith(INPUT))])
