"""The `Source` protocol, and the batches of rows that a source gives."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Protocol, Self

import pyarrow as pa

from unsupervised_core.job import Job
from unsupervised_core.sources.columns import cells
from unsupervised_core.types import Integers, Layout


@dataclass(frozen=True)
class ReadOptions:
    """What a job says about parsing. A source whose columns have names and types can ignore it.

    The names of columns are as `name_key` gives them.
    """

    encoding: str | None = None
    separator: str | None = None
    header: bool | None = None
    sheet: str | None = None
    # Whether a .txt file is a table, and not lines of text. None leaves that to its content.
    text_is_table: bool | None = None
    # The columns that the job or the store names. They tell a header from a title or from data.
    columns: frozenset[str] = frozenset()
    id_column: str | None = None
    label_column: str | None = None  # Its cells are kept as written.
    dims: int | None = None  # of a vector that the input gives
    file_is_item: bool = False

    @classmethod
    def of(cls, job: Job, layout: Layout | None = None) -> Self:
        id_column = job.id_column or (layout.id_column if layout else None)
        label = job.label_column or (layout.label_column if layout else None)
        known = [cells.name_key(column.name) for column in layout.columns] if layout else []
        names = [id_column, job.image_column, job.vector_column, *known]
        names += cells.split_names([*job.text_column, *job.columns], known)
        return cls(
            job.encoding,
            job.separator,
            job.header,
            job.sheet,
            text_is_table=None if job.features == "auto" else job.features in ("none", "table"),
            columns=frozenset(cells.name_keys(names)),
            id_column=cells.name_key(id_column) if id_column else None,
            label_column=cells.name_key(label) if label else None,
            dims=layout.dims if layout else None,
            file_is_item=bool(layout and layout.ids == "path"),
        )


@dataclass(frozen=True)
class BrokenRow:
    """A data row that could not be split into cells. It becomes a reject."""

    row: int
    reason: str
    text: str


@dataclass(frozen=True)
class UnterminatedRow:
    """A file's last record, which has no line end or no closing quote, and so may be cut off."""

    cells: tuple[tuple[str, str], ...] = ()  # pairs of a column and a cell; none if unknown
    is_broken: bool = True  # It lacks a cell, a quote or a bracket.
    row: int = 0


@dataclass(frozen=True)
class RowBatch:
    """Consecutive rows of one partition, with what a parser has to say about them."""

    table: pa.Table
    numbers: Integers  # (rows,), each row's position among the partition's data rows
    broken: Sequence[BrokenRow] = ()
    notes: Sequence[str] = ()  # for people, such as that a title was skipped
    separator: str | None = None
    endings: Sequence[UnterminatedRow] = ()  # A stray quote further up gives a second one.


@dataclass(frozen=True)
class Partition:
    """Some rows of a source, which one task reads: a data file, a range of keys, a frame's chunk.

    Subclass it as a frozen dataclass with whatever fields `read` needs. A partition is pickled
    and sent to a worker, as a Dask task is. So define the class in your main script, or in a
    module that the workers can import. The workers need no registration.

    Attributes:
        name: What the column `source` and messages call it. Keep it the same from night to
            night, and free of passwords.
        version: Any text that changes whenever the rows do, or None if there is none.
        size: Its bytes, roughly. Small partitions share a task, up to about 32 MB.
        url: Where it lies, if anywhere. A relative path in a cell starts at that folder.
        root: The folder that such a path may not leave, unless the job names its column.
        is_schemaless: Whether any row may leave out any column, as in JSON.
        is_matrix: Whether its rows are bare vectors, in one column `vector`, as in an array.
        item_id: The id of its one item, if the whole partition is an item.
        shares_schema: Whether all the source's partitions have the same columns and types, and
            change their versions when those do. A later night then samples only new partitions.
        is_on_client: Whether it holds its rows, and so is read in the client's process.
        lazy: A `dask.delayed` that it reads from. On a worker this has become the computed value.
    """

    name: str
    version: str | None
    size: int
    _: KW_ONLY
    url: str = ""
    root: str = ""
    is_schemaless: bool = False
    is_matrix: bool = False
    item_id: str = ""
    shares_schema: bool = False
    is_on_client: bool = False
    lazy: Any = field(default=None, repr=False, compare=False)

    def read(self, options: ReadOptions) -> Iterable[pa.RecordBatch | pa.Table | RowBatch]:
        """Give the rows as Arrow batches, always in the same order.

        It runs on the workers, and also on the client, which samples the first batches. Raise
        `InputError` to fail the run with a message. Only a parser that numbers or rejects rows
        itself needs to give a `RowBatch`.
        """
        raise NotImplementedError

    def split(self, options: ReadOptions) -> Sequence["Partition"]:
        """Cut a large partition into parts of the same name, which number their own rows."""
        return [self]

    def estimate_rows(self, options: ReadOptions) -> int:
        """Guess the number of rows cheaply, for a plan's advice. Zero stands for unknown."""
        return 0


class Source(Protocol):
    """Where rows come from: files, a lakehouse table, a database, a data frame.

    A source stays on the client, so it may hold a connection or a whole frame. Only its
    partitions go to the workers, where each reads itself.
    """

    def snapshot(self) -> str | None:
        """Name the state that the partitions belong to, such as a table's version.

        A night whose snapshot and settings equal the last run's reads no rows on the workers.
        With None, the versions of the partitions stand for it, if each has one.
        """

    def partitions(self) -> Sequence[Partition]:
        """List the partitions of that snapshot, in the order of their rows."""


@dataclass(frozen=True)
class Listed:
    """A source that has listed its partitions already. Their versions stand for its snapshot."""

    listed: Sequence[Partition]
    note: str = ""  # tells people, and the manifest, which state of a table this is

    def snapshot(self) -> None:
        return None

    def partitions(self) -> Sequence[Partition]:
        return self.listed
