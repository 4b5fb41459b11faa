"""Read items that are not in a store as its own were read: with its columns and its notation."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core import sources
from unsupervised_core.errors import InputError
from unsupervised_core.job import InMemory, Job, is_data
from unsupervised_core.modalities import modality_of, plugins
from unsupervised_core.modalities.items import read_items
from unsupervised_core.numerics.threads import spans
from unsupervised_core.sources import Dataset, Partition
from unsupervised_core.sources.columns import cells
from unsupervised_core.sources.files import selection
from unsupervised_core.sources.files.partitions import files_of
from unsupervised_core.types import Column, Layout


@dataclass(frozen=True)
class ItemReader:
    """It holds no data and no password, so it may travel to workers."""

    job: Job
    layout: Layout

    def read(self, partitions: Sequence[Partition]) -> Iterator[pa.Table]:
        """Tables of items in the input's order, in which a rejected row has a `reason`."""
        names = pa.array([it.name for it in partitions], pa.string())
        for batch in read_items(partitions, self.layout, self.job):
            rows = batch.items.append_column("reason", pa.nulls(len(batch.items), pa.string()))
            if len(batch.rejects):
                rows = pa.concat_tables([rows, batch.rejects], promote_options="default")
                places = pa.table([pc.index_in(rows["source"], names), rows["row"]], ["at", "row"])
                rows = rows.take(
                    pc.sort_indices(places, [(it, "ascending") for it in ("at", "row")])
                )
            yield rows

    def chunks(self, partitions: Sequence[Partition], size: int) -> Iterator[pa.Table]:
        """The same in copies of at most `size` rows. A slice would be pickled with all the rest."""
        for rows in self.read(partitions):
            for span in spans(len(rows), size):
                yield rows if len(rows) <= size else rows.take(pa.arange(span.start, span.stop))


@dataclass(frozen=True)
class NewItems:
    reader: ItemReader
    groups: Sequence[tuple[Partition, ...]]  # what one task reads

    @classmethod
    def open(cls, stored: Layout, items: Any, input: Any, settings: Mapping[str, Any]) -> Self:
        """`items` is a list or a frame. `input` is what a job takes, and `settings` are a job's."""
        if (items is None) == (input is None):
            raise InputError("Give either a list or a frame of items, or an `input` to read.")
        layout = None
        if items is not None:
            input = items
            if not (is_data(items) or isinstance(items, os.PathLike)):
                input = InMemory("<list>")
                input.data, layout = _of_list(stored, items)
        job = Job(**settings, inputs=input, out="unused")
        dataset = sources.open_inputs(job)
        layout = layout or _layout_of(dataset, job, stored)
        if layout.ids != "path":  # Then a row may have an id, and need not.
            id_column = layout.id_column if job.id_column is None else job.id_column or None
            layout = replace(layout, ids="content", id_column=id_column)
        return cls(ItemReader(job.for_workers(), layout), sources.split(dataset, layout, job))

    def __iter__(self) -> Iterator[pa.Table]:
        return (rows for group in self.groups for rows in self.reader.read(group))


def _of_list(stored: Layout, items: Any) -> tuple[pa.Table, Layout | None]:
    """A table of the items and, unless they are rows with named cells, its layout."""
    modality = modality_of(stored)
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise InputError(
            f"The items cannot be of the type {type(items).__name__}. Give a list of "
            f"{modality.plural}, even for one, or a frame. Give a file's name as `input`."
        )
    values = items.to_pylist() if hasattr(items, "to_pylist") else list(items)
    if not values:
        return pa.table({}), replace(stored, ids="content")
    if all(isinstance(it, Mapping) for it in values):
        names = dict.fromkeys(name for it in values for name in it)
        return pa.table({str(n): _column([it.get(n) for it in values]) for n in names}), None
    is_conversation = any(it.is_conversation for it in stored.columns)
    column = Column(modality.name, modality.name, named=True, is_conversation=is_conversation)
    layout = replace(stored, ids="content", columns=(column,))
    return pa.table({column.name: modality.cells_of(values)}), layout


def _column(values: Sequence[Any]) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):  # cells of several types
        return cells.column_of(values)


def _layout_of(dataset: Dataset, job: Job, stored: Layout) -> Layout:
    """The store's own, unless texts or images come in another form or in other columns."""
    modality = modality_of(stored)
    if modality.is_record:
        if job.vector_column and stored.dims:
            stored = replace(stored, columns=(Column(job.vector_column, "vector"),))
        return replace(stored, ids="content")
    files, family = files_of(dataset.partitions), selection.family_of(stored)
    if family == "table":
        is_alike = not files or selection.choose_family(files, job) == family
    else:
        is_alike = bool(selection.data_files(files, family))
    if is_alike and not selection.names_features(job):
        return stored
    if (found := sources.detect(dataset, job, None, plugins())).kind != stored.kind:
        raise InputError(
            f"The store holds {modality.plural}, and the input {modality_of(found).plural}. "
            "Give items of the store's kind, or name their column with --text-column or "
            "--image-column."
        )
    return found
