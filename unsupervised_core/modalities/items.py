"""Turns a source's rows or files into batches of items and rejects, for any modality.

A table of items has these columns:

| Column | Holds |
|---|---|
| `source`, `row` | Where in the input the item is |
| `id` | Its id, or null where that will derive from the content |
| `content`, `hash` | What the modality has parsed, and its hash. Equal hashes get equal vectors. |
| `digest` | A hash of the content and all other cells, which tells whether the row was edited |
| `input.NAME` | The input's own columns |
| `unstored` | For records, a hash of the cells that are too bulky to store, if there are any |
| `payload` | The bytes of images that could not be fetched again cheaply, if there are any |
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from math import ceil
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.job import Job
from unsupervised_core.modalities.base import Modality, Unreadable
from unsupervised_core.modalities.content import Contents, FileContent, StoredHashes, hash_rows
from unsupervised_core.modalities.registry import modality_of
from unsupervised_core.sizes import SIZES
from unsupervised_core.sources import Dataset, Partition, ReadOptions, RowBatch, addresses
from unsupervised_core.sources.columns import cells, dates
from unsupervised_core.sources.columns.arrow import CHUNK_BYTES, read_rows
from unsupervised_core.sources.columns.presence import missing_columns
from unsupervised_core.sources.columns.profiles import evenly_spaced
from unsupervised_core.sources.dataset import sample_partitions
from unsupervised_core.sources.files.partitions import WholeFile, read_files
from unsupervised_core.sources.records import HASH, INPUT, UNSTORED, concat, hash_of
from unsupervised_core.types import Integers, Layout

BATCH_BYTES = 32 << 20
REJECTS = pa.schema(
    {
        "source": pa.string(),
        "row": pa.int64(),
        "id": pa.string(),
        "reason": pa.string(),
        "digest": HASH,
    }
)
_FILES_PER_CHUNK = 4096
# A list of numbers that is longer, on average, is a vector and no cell for people to read.
_BULKY_LIST = 32
_BULKY_BYTES = 1024
_SAMPLED_SIZE = (512, 512)  # to which an image in a sample is shrunk


@dataclass(frozen=True)
class ItemBatch:
    """Data rows of the input, each in exactly one of the two tables."""

    items: pa.Table
    rejects: pa.Table
    is_repeatable: bool = True  # whether unchanged partitions are sure to give the same batch


def read_items(
    partitions: Iterable[Partition],
    layout: Layout,
    job: Job,
    stored_hashes: StoredHashes | None = None,
    observe: Callable[[RowBatch, Partition], None] = lambda rows, partition: None,
) -> Iterator[ItemBatch]:
    """Read partitions in order. `observe` is shown each batch of a table's rows as it was read."""
    modality, options = modality_of(layout), ReadOptions.of(job, layout)

    def of_tables() -> Iterator[ItemBatch]:
        for partition in partitions:
            for rows in read_rows(partition, options):
                if len(rows.table) or rows.broken:
                    observe(rows, partition)
                    yield _of_rows(modality, rows, partition, stored_hashes)

    return _coalesced(_of_files(modality, partitions, job) if _are_files(modality) else of_tables())


@dataclass
class ItemSample(Sequence[Any]):
    """A few loaded items from all over the input. They are read only if they are used."""

    dataset: Dataset
    layout: Layout
    job: Job
    rows: int = 200

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, which: Any) -> Any:
        return self._values[which]

    @cached_property
    def _values(self) -> list[Any]:
        modality, values = modality_of(self.layout), []
        picked = sample_partitions(self.dataset, self.layout, self.rows)
        for partition in picked:
            for value in self._load(modality, partition, ceil(self.rows / len(picked))):
                if not isinstance(value, Unreadable):
                    if modality.is_visual:
                        value.thumbnail(_SAMPLED_SIZE)
                        value.info.pop("original", None)  # It may hold the whole file.
                    values.append(value)
        return values[: self.rows]

    def _load(self, modality: Modality, partition: Partition, count: int) -> Iterable[Any]:
        """Evenly spaced items of the partition's first batch."""

        def spaced(table: pa.Table) -> Integers:
            return np.array(evenly_spaced(range(len(table)), count), np.int64)

        if _are_files(modality):
            for batch in _of_files(modality, [partition], self.job):
                return modality.load(batch.items.take(spaced(batch.items)))
            return ()
        for rows in read_rows(partition, ReadOptions.of(self.job, self.layout)):
            if len(some := spaced(rows.table)):
                sampled = RowBatch(rows.table.take(some), rows.numbers[some])
                return modality.load(_of_rows(modality, sampled, partition).items)
        return ()


def _are_files(modality: Modality) -> bool:
    """Whether the items are whole files. A file that is one vector is read as a table."""
    return modality.layout.ids == "path" and modality.file_family is not None


def _of_rows(
    modality: Modality,
    rows: RowBatch,
    partition: Partition,
    stored_hashes: StoredHashes | None = None,
) -> ItemBatch:
    layout, count, name = modality.layout, len(rows.table), partition.name
    found = modality.parse(rows, partition, stored_hashes)
    ids = pa.repeat(pa.scalar(partition.item_id or None, pa.string()), count)
    (given,) = cells.find_column(rows.table, [layout.id_column]) if layout.id_column else [None]
    ids = ids if given is None else _ids(given)
    if layout.id_column and layout.ids == "column":  # The rows of a query need no ids.
        if given is None and not partition.is_schemaless:
            raise missing_columns(name, [layout.id_column], rows.table.column_names)
        empty = pc.equal(pc.utf8_trim_whitespace(ids), "").fill_null(True)
        found.faults.update(dict.fromkeys(pc.indices_nonzero(empty).to_pylist(), "the id is empty"))
    inputs = _inputs(rows.table, layout)
    unstored = _hash_unstored(rows.table, inputs, layout) if modality.is_record else None
    batch = _assemble(pa.repeat(name, count), rows.numbers, ids, found, inputs, unstored)
    broken = _rejects(
        (name, line.row, None, line.reason, hash_of(line.text.encode(errors="replace")))
        for line in rows.broken
    )
    return replace(batch, rejects=pa.concat_tables([batch.rejects, broken]).sort_by("row"))


def _of_files(modality: Modality, partitions: Iterable[Partition], job: Job) -> Iterator[ItemBatch]:
    assert modality.file_family
    family, max_bytes = modality.file_family
    size = count = 0

    def parsed(file: WholeFile) -> tuple[WholeFile, FileContent]:
        if file.error:
            return file, FileContent(None, hash_of(file.id.encode()), file.error)
        # A chunk would otherwise hold the bytes of thousands of images.
        return replace(file, data=b""), modality.parse_file(file, job.encoding)

    def chunk_of(item: tuple[WholeFile, FileContent]) -> tuple[int, int]:
        nonlocal size, count
        size, count = size + len(item[1].payload or item[1].value or ""), count + 1
        return size // CHUNK_BYTES, count // _FILES_PER_CHUNK

    stream = (parsed(file) for it in partitions for file in read_files(it, family, max_bytes))
    for _, chunk in groupby(stream, chunk_of):
        files, contents = zip(*chunk, strict=True)
        values, hashes, faults, payloads = zip(*contents, strict=True)
        found = Contents(
            pa.array(values, modality.content_type),
            list(hashes),
            {row: fault for row, fault in enumerate(faults) if fault},
            None if all(it is None for it in payloads) else pa.array(payloads, pa.large_binary()),
            is_repeatable=not any(file.error for file in files),
        )
        names = dict.fromkeys(name for file in files for name in file.columns)
        yield _assemble(
            pa.array([file.partition.name for file in files]),
            np.array([file.row for file in files]),
            pa.array([file.id for file in files]),
            found,
            {it: pa.array([file.columns.get(it) for file in files], pa.string()) for it in names},
        )


def _assemble(
    sources: pa.Array,
    numbers: Integers,
    ids: pa.Array,
    found: Contents,
    inputs: dict[str, pa.Array],
    unstored: pa.Array | None = None,
) -> ItemBatch:
    """Make items of the rows, and rejects of those with a fault."""
    more = {} if unstored is None else {UNSTORED: unstored}
    # The null character keeps these names apart from those of the input's columns.
    digested = inputs | {f"\0{name}": array for name, array in more.items()}
    if found.values.type == addresses.ADDRESS:  # An image that has moved must be stored again.
        digested |= {f"\0{at}": field for at, field in enumerate(found.values.flatten())}
    digests = hash_rows(digested, found.hashes) if digested else found.hashes
    columns = {
        "source": sources,
        "row": pa.array(numbers, pa.int64()),
        "id": ids,
        "hash": _hash_column(found.hashes),
        "digest": _hash_column(digests),
        "content": found.values,
    }
    if found.payloads is not None:
        columns["payload"] = found.payloads
    items = pa.table(columns | more | {INPUT + name: array for name, array in inputs.items()})
    rejects = []
    for at, why in sorted(found.faults.items()):
        place = sources[at].as_py(), numbers[at], ids[at].as_py() or None
        rejects.append((*place, why, hash_of(digests[at] + why.encode())))
    if found.faults:
        items = items.filter(np.isin(np.arange(len(items)), list(found.faults), invert=True))
    return ItemBatch(items, _rejects(rejects), found.is_repeatable)


def _hash_column(hashes: Sequence[bytes]) -> pa.Array:
    return pa.Array.from_buffers(HASH, len(hashes), [None, pa.py_buffer(b"".join(hashes))])


def _rejects(rows: Iterable[tuple[str, int, str | None, str, bytes]]) -> pa.Table:
    columns = list(zip(*rows, strict=True))
    return pa.table(columns, schema=REJECTS) if columns else REJECTS.empty_table()


def _coalesced(batches: Iterable[ItemBatch]) -> Iterator[ItemBatch]:
    """Join small batches into full ones."""
    held: list[ItemBatch] = []
    rows = size = 0

    def joined() -> ItemBatch:
        items = concat(batch.items for batch in held).combine_chunks()
        rejects = pa.concat_tables(batch.rejects for batch in held).combine_chunks()
        return ItemBatch(items, rejects, all(batch.is_repeatable for batch in held))

    for batch in batches:
        count, weight = len(batch.items) + len(batch.rejects), batch.items.nbytes
        if held and (rows + count > SIZES.batch_rows or size + weight > BATCH_BYTES):
            yield joined()
            held, rows, size = [], 0, 0
        held.append(batch)
        rows, size = rows + count, size + weight
    if held:
        yield joined()


def _ids(given: pa.Array) -> pa.Array:
    if not pa.types.is_floating(given.type):
        return cells.as_text(given)
    # Whole numbers become floats where a column has a gap, and Arrow would write them as 1e+10.
    values = (None if value != value else value for value in given.to_pylist())
    texts = (v if v is None else str(int(v)) if v.is_integer() else repr(v) for v in values)
    return pa.array(texts, pa.string())


def _has_unusual_years(array: pa.Array) -> bool:
    """Whether a date lies outside the years 1 to 9999, which are all that Python holds."""
    try:
        if dates.is_date(array.type):
            pc.min_max(array).as_py()
    except (OverflowError, ValueError):
        return True
    return False


def _hash_unstored(table: pa.Table, inputs: dict[str, pa.Array], layout: Layout) -> pa.Array | None:
    """Two rows are copies only if they also agree in the bulky cells that `_inputs` leaves out."""
    if not layout.columns:
        return None
    stored = cells.name_keys([*inputs, *(column.name for column in layout.columns)])
    bulky = {
        name: column.combine_chunks()
        for name, column in zip(table.column_names, table.columns, strict=True)
        if cells.name_key(name) not in stored or cells.is_image_struct(column.type)
    }
    return pa.array([it.hex() for it in hash_rows(bulky, [b""] * len(table))]) if bulky else None


def _inputs(table: pa.Table, layout: Layout) -> dict[str, pa.Array]:
    """The original columns in types that any export can hold, without the bulky ones."""
    roles = {cells.name_key(column.name): column.role for column in layout.columns}
    # These keep the store's spelling, by which the report and the previews show or hide them.
    known = (*layout.excluded, *(column.name for column in layout.columns))
    spellings = {cells.name_key(name): name for name in known}
    inputs = {}
    for name, chunked in zip(table.column_names, table.columns, strict=True):
        array, role = cells.as_array(chunked), roles.get(cells.name_key(name))
        name = spellings.get(cells.name_key(name), name)
        dtype, count = array.type, max(1, len(array) - array.null_count)
        if cells.is_image_struct(dtype):
            inputs[name] = cells.as_text(addresses.image_cells(array)[1])
        elif cells.is_number_list(dtype) or role == "vector":
            if layout.columns and role != "vector" and len(array.flatten()) <= _BULKY_LIST * count:
                inputs[name] = cells.as_text(array)
        elif cells.is_binary(dtype):
            if role == "text" or (role != "image" and array.nbytes <= _BULKY_BYTES * count):
                inputs[name] = cells.as_text(array)
        else:
            is_odd = pa.types.is_nested(dtype) or pa.types.is_decimal256(dtype)
            inputs[name] = cells.as_text(array) if is_odd or _has_unusual_years(array) else array
    return inputs
