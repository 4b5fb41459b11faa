"""A file, or a range of one, as a `Partition`: read as rows, or whole as one item.

Parquet is split by row groups, .npy by rows, zip by members, and local, uncompressed CSV and JSON
Lines in UTF-8 between records. Any other file is streamed by one task.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import pyarrow as pa

from unsupervised_core.sizes import SIZES
from unsupervised_core.sources import addresses, streams
from unsupervised_core.sources.columns import cells
from unsupervised_core.sources.files import opening
from unsupervised_core.sources.files.names import hive_columns, is_documentation
from unsupervised_core.sources.files.opening import WHOLE, FileRange, InputFile
from unsupervised_core.sources.protocol import Partition, ReadOptions, RowBatch
from unsupervised_core.sources.readers import FORMATS, FileFormat, archives, format_of, parquet
from unsupervised_core.urls import without_secrets


@dataclass(frozen=True)
class FilePartition(Partition):
    file: InputFile
    range: FileRange = WHOLE

    @classmethod
    def of(cls, file: InputFile, item_id: str = "") -> Self:
        return cls(
            file.source,
            file.version.hex() if file.version else None,
            file.size,
            file,
            item_id=item_id,
            url=file.url,
            root=file.root,
            is_schemaless=FORMATS[file.format].is_schemaless,
            is_matrix=FORMATS[file.format].is_matrix,
        )

    @property
    def format(self) -> FileFormat:
        return FORMATS[self.file.format]

    @property
    def has_records(self) -> bool:
        """Whether the file can be read as rows with named columns."""
        return bool(self.format.read) and not self.is_matrix

    def read(self, options: ReadOptions) -> Iterator[RowBatch]:
        file, read = self.file, self.format.read
        # A file of no bytes has no rows, but a web server may not tell the size.
        if not read or not (file.size or streams.is_web(file.url)):
            return
        with opening.reading(file):
            opening.check_expansion_ahead(file)
            for rows in read(file, self.range, options):
                yield replace(rows, table=_with_hive_columns(rows.table, file))

    def split(self, options: ReadOptions) -> Sequence[Partition]:
        file, split, target = self.file, self.format.split, SIZES.read_task_bytes
        if not split or file.size <= target or file.zip_member or streams.is_web(file.url):
            return [self]
        with opening.reading(file):
            ranges = list(split(file, options, target))
        return [replace(self, range=it, size=it.size) for it in ranges] if ranges[1:] else [self]

    def estimate_rows(self, options: ReadOptions) -> int:
        if self.file.format == "parquet":
            with opening.reading(self.file), opening.open_seekable(self.file) as stream:
                return int(parquet.read_footer(stream).num_rows)
        # Other formats take about as many bytes as Arrow does, unless they are compressed.
        tables = (it.table for it in self.read(options) if it.table.nbytes)
        return next((max(len(it), self.size * len(it) // it.nbytes) for it in tables), 0)


def files_of(partitions: Iterable[Partition]) -> list[InputFile]:
    return [it.file for it in partitions if isinstance(it, FilePartition)]


def _with_hive_columns(table: pa.Table, file: InputFile) -> pa.Table:
    for key, value in hive_columns(file.name).items():
        if cells.name_key(key) not in map(cells.name_key, table.column_names):
            table = table.append_column(key, pa.repeat(pa.scalar(value, pa.string()), len(table)))
    return table


@dataclass(frozen=True)
class WholeFile:
    """A file or an archive's member that is one item. It has bytes or an error."""

    partition: FilePartition
    row: int
    id: str
    address: dict[str, Any]  # as `addresses.ADDRESS`. The store keeps it, so it has no secret.
    is_fetchable: bool  # whether that address is enough to get the bytes again, and quickly
    data: bytes = b""
    error: str | None = None  # Another attempt may mend it.

    @property
    def columns(self) -> dict[str, str | None]:
        return hive_columns(self.partition.file.name)


def read_files(partition: Partition, family: str, max_bytes: int) -> Iterator[WholeFile]:
    """Read a file whole, or else each member of this family, "image" or "document"."""
    assert isinstance(partition, FilePartition)
    file, url = partition.file, without_secrets(partition.url)

    def whole(
        row: int, id: str, read: Callable[[], bytes], is_quick: bool = True, **within: Any
    ) -> WholeFile:
        found = partition, row, id, addresses.address(url, **within), is_quick and url == file.url
        try:
            addresses.check_size(within.get("size", 0), max_bytes)
            return WholeFile(*found, data=read())
        except streams.READ_ERRORS as error:
            return WholeFile(*found, error=f"the file cannot be read: {streams.cause_of(error)}")

    if file.format != "archive":
        yield whole(0, partition.item_id, lambda: _read_whole(file, max_bytes))
        return
    with opening.reading(file):
        for it in archives.members(file, partition.range):
            if format_of(it.name) == family and not is_documentation(it.name):
                is_quick = it.offset is not None or archives.is_zip(file.name)
                within = {"position": it.position, "offset": it.offset, "size": it.size}
                id = f"{partition.item_id}/{it.name}"
                yield whole(it.position, id, it.read, is_quick, member=it.name, **within)


def _read_whole(file: InputFile, max_bytes: int) -> bytes:
    if not opening.compression_of(file.name):
        return addresses.read_file(file.url, max_bytes)
    with opening.open_bytes(file) as stream:
        data = stream.read(max_bytes + 1)
    addresses.check_size(len(data), max_bytes)
    return data
