"""What the readers take and give, and the sizes that bound them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Literal

import pyarrow as pa

from unsupervised_core.types import Integers

BATCH_ROWS = 65_536
BATCH_BYTES = 32 << 20
# An item holds a text twice, as content and as written, so a reader's chunk is below half a batch.
CHUNK_BYTES = 8 << 20

HASH_BYTES = 16
HASH = pa.binary(HASH_BYTES)
INPUT = "input."
UNSTORED = "unstored"  # a hash of the cells that are too bulky to store
REJECTS = pa.schema(
    {
        "source": pa.string(),
        "row": pa.int64(),
        "id": pa.string(),
        "reason": pa.string(),
        "digest": HASH,
    }
)

Format = Literal[
    "delimited",
    "json",
    "workbook",
    "parquet",
    "array",
    "arrays",
    "document",
    "image",
    "archive",
    "unknown",
]
# Is shown each chunk of a table as it is read.
Observer = Callable[["Rows", "InputFile"], None]
# Gives the hash of each image, among those at some addresses, that the store holds.
Recall = Callable[[Sequence[str]], Mapping[str, bytes]]


@dataclass(frozen=True)
class InputFile:
    """One file that a job names, or that lies below a folder that it names."""

    url: str  # an absolute path or a URL
    source: str  # as shown to people
    size: int
    version: str  # changes when the file does
    format: Format
    root: str  # the folder that the input stands for
    name: str  # the path below that folder
    named: bool = False  # the job names this very file
    modified: float = 0.0
    stamp: bytes | None = None  # If there is one, an equal stamp proves an equal place and content.
    hash: bytes | None = None  # of an image that an earlier run read under this stamp
    zipped: tuple[str, str] | None = None  # the zip file that holds this table, and its name there
    backup: bool = False  # of other files in the input, and so passed over
    unread: str | None = None  # the name of its format, if that is well known but not read


@dataclass(frozen=True)
class Part:
    """A file, or a stretch of it: row groups of Parquet, rows of an array or a zip, else bytes."""

    file: InputFile
    id: str = ""  # where the file is an item, or holds files that are
    start: int = 0
    stop: int | None = None
    first_row: int = 0
    checksum: int | None = None  # of a stretch of bytes
    rows: range | None = None  # the share of one row group, as places in the file

    @property
    def is_whole(self) -> bool:
        return self.start == 0 and self.stop is None


@dataclass(frozen=True)
class Piece:
    """What one task reads."""

    parts: tuple[Part, ...]
    size: int  # bytes, roughly


@dataclass(frozen=True)
class Broken:
    """A data row that could not be split into cells."""

    row: int
    reason: str
    text: str


@dataclass(frozen=True)
class Ending:
    """A file's last record, which has no line end or no closing quote, and so may be cut off."""

    cells: tuple[tuple[str, str], ...] = ()  # each with its column; none where they are unknown
    is_broken: bool = True  # It lacks a cell, a quote or a bracket.
    row: int = 0


@dataclass(frozen=True)
class Rows:
    """Consecutive rows of one table file, as written."""

    table: pa.Table
    numbers: Integers  # (rows,), each row's position among the file's data rows
    broken: Sequence[Broken] = ()
    notes: Sequence[str] = ()
    separator: str | None = None
    endings: Sequence[Ending] = ()  # A stray quote further up gives a second one.


@dataclass(frozen=True)
class Expected:
    """The columns that a job or a layout names. They tell a header from a title or from data."""

    names: frozenset[str] = field(default_factory=frozenset)  # as `name_key` gives them
    id: str | None = None
    label: str | None = None  # Its cells are kept as written.
    dims: int | None = None  # of a given vector
    file_is_item: bool = False


@dataclass(frozen=True)
class Contents:
    """What a chunk's rows feed to an encoder. A row with a fault has some placeholder."""

    values: pa.Array
    hashes: list[bytes]
    faults: dict[int, str]
    payloads: pa.Array | None = None
    lasting: bool = True  # as in a Batch


@dataclass(frozen=True)
class Batch:
    """Data rows, each in exactly one of the two tables."""

    items: pa.Table
    rejects: pa.Table
    lasting: bool = True  # whether files with the same stamps are sure to give the same batch


@dataclass(frozen=True)
class Unreadable:
    """Stands for an item whose content cannot be loaded."""

    reason: str


def recall_none(addresses: Sequence[str]) -> Mapping[str, bytes]:
    return {}


def hash_of(data: bytes | memoryview) -> bytes:
    return blake2b(data, digest_size=HASH_BYTES).digest()


def rejects_table(rejects: Iterable[tuple[str, int, str | None, str, bytes]]) -> pa.Table:
    columns = list(zip(*rejects, strict=True))
    return pa.table(columns, schema=REJECTS) if columns else REJECTS.empty_table()


def concat(tables: Iterable[pa.Table]) -> pa.Table:
    """Join tables of items. An input column is null where absent, and text where types differ."""
    tables = list(tables)
    if all(table.schema == tables[0].schema for table in tables):
        return pa.concat_tables(tables)
    spellings: dict[str, str] = {}
    tables = [
        table.rename_columns([spellings.setdefault(n.casefold(), n) for n in table.column_names])
        for table in tables
    ]
    types: dict[str, set[pa.DataType]] = {}
    for table in tables:
        for column in table.schema:
            if column.name.startswith(INPUT) and not pa.types.is_null(column.type):
                types.setdefault(column.name, set()).add(column.type)

    def agreed(column: pa.Field) -> pa.Field:
        return column.with_type(pa.string()) if len(types.get(column.name, ())) > 1 else column

    cast = [table.cast(pa.schema(map(agreed, table.schema))) for table in tables]
    return pa.concat_tables(cast, promote_options="default")
