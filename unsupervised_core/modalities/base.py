"""The `Modality` protocol. Its defaults suit an item that is written as a string in a table."""

from __future__ import annotations

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from unsupervised_core.errors import InputError
from unsupervised_core.limits import MAX_TEXT_CHARS
from unsupervised_core.modalities.content import Contents, FileContent, StoredHashes
from unsupervised_core.modalities.matching import Matcher
from unsupervised_core.modalities.traits import Trait, category_traits
from unsupervised_core.sources import Partition, RowBatch, WholeFile
from unsupervised_core.sources.columns.cells import (
    as_text,
    column_of,
    find_column,
    name_key,
    name_keys,
)
from unsupervised_core.sources.columns.conversations import transcript
from unsupervised_core.sources.columns.presence import missing_columns
from unsupervised_core.sources.records import INPUT, hash_of
from unsupervised_core.sources.streams import OutageError
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Segment
from unsupervised_core.types import Column, Encoder, Integers, Layout

PREVIEW_LENGTH = 200  # characters
LOADED_ROWS = 1024  # converted to Python values at once


@dataclass(frozen=True)
class Unreadable:
    """Takes the place of an item that cannot be loaded. The item's row is rejected."""

    reason: str
    is_transient: bool = False  # Another attempt may succeed, so the next run must try again.


def _texts(cells: pa.Array, column: Column) -> list[str]:
    texts = [it or "" for it in as_text(cells).to_pylist()]
    if not column.is_conversation:
        return texts
    return [it if (turns := transcript(it)) is None else turns for it in texts]


class Modality(ABC):
    """One kind of item: how it is read, embedded, shown, compared and described.

    To add a kind, subclass this and pass the class to `register_modality`. It needs a `name`,
    `recognizes` and `default_encoder`, and every other method has a default. Those take an item to
    be a string in one column of a table.

    Attributes:
        name: Identifies the modality in a store, so it must not change.
        noun: What one item is called in messages and in the report.
        layout: The columns that this store's items are read from.
    """

    name: ClassVar[str]
    noun: ClassVar[str] = "item"
    # A table row or a vector is a record of something, so two equal ones may be different items,
    # and all their input columns count. A text or an image is nothing but its content.
    is_record: ClassVar[bool] = False
    is_visual: ClassVar[bool] = False  # It loads as a Pillow image, and is shown as a thumbnail.
    has_boilerplate: ClassVar[bool] = False  # It is prose, and is cleaned before it is embedded.
    query_option: ClassVar[str | None] = "text"  # the argument of `search` that takes one
    # If whole files can be items: which files a source is to read, and their most bytes.
    file_family: ClassVar[tuple[str, int] | None] = None
    task_rows: ClassVar[int] = 512  # that a user's own encoder is expected to embed in a second
    auto_clusters: ClassVar[int | None] = None  # the most that `auto` cuts these items into
    matcher_class: ClassVar[type[Matcher]] = Matcher

    def __init__(self, layout: Layout) -> None:
        self.layout = layout

    @property
    def plural(self) -> str:
        """What messages call a store's items."""
        return f"{self.noun}s"

    # Reading

    @classmethod
    def recognizes(cls, column: str, cells: pa.Array) -> bool:
        """Whether an input column holds such items, judged by its name and its first cells."""
        return False

    def normalize(self, cell: str) -> str:
        """An item's content, which is stored and hashed. Equal contents are exact copies."""
        return cell.strip()

    def fault(self, content: str) -> str | None:
        """The reason to reject the row with this content, if there is one."""
        if len(content) > MAX_TEXT_CHARS:
            return f"the {self.noun} has more than {MAX_TEXT_CHARS:,} characters"
        return None if content else f"the {self.noun} is empty"

    @property
    def content_type(self) -> pa.DataType:
        """The Arrow type in which contents are stored."""
        return pa.large_string()

    def parse(
        self, rows: RowBatch, partition: Partition, stored_hashes: StoredHashes | None = None
    ) -> Contents:
        """Make and hash each row's content. By default it is the normalised cells, a line each."""
        arrays = self._feature_cells(rows, partition)
        columns = [list(map(self.normalize, it)) for it in map(_texts, arrays, self.layout.columns)]
        texts = ["\n".join(filter(None, parts)) for parts in zip(*columns, strict=True)]
        faults = {row: fault for row, text in enumerate(texts) if (fault := self.fault(text))}
        hashes = [hash_of(text.encode()) for text in texts]
        return Contents(pa.array(texts, self.content_type), hashes, faults)

    def cells_of(self, items: Sequence[Any]) -> pa.Array:
        """An input column of the items that a program has given in a list."""
        kinds = (str, list) if any(it.is_conversation for it in self.layout.columns) else str
        values = [None if isinstance(it, float) and np.isnan(it) else it for it in items]
        for wrong in (it for it in values if not (it is None or isinstance(it, kinds))):
            raise self._no_item(wrong, "a string")
        return column_of(values)

    def _no_item(self, value: Any, wanted: str) -> InputError:
        return InputError(
            f"This store holds {self.plural}, so an item cannot be of the type "
            f"{type(value).__name__}. Give {wanted} for each, or a frame."
        )

    def parse_file(self, file: WholeFile, encoding: str | None) -> FileContent:
        """Make and hash the content of an item that is a whole file of the `file_family`."""
        raise NotImplementedError

    def _feature_cells(
        self, rows: RowBatch, partition: Partition, *, needs_all: bool = False
    ) -> list[pa.Array]:
        """The feature columns of some rows. One that they lack is all null."""
        names = [column.name for column in self.layout.columns] or ["vector"]
        found = find_column(rows.table, names)
        absent = [name for name, array in zip(names, found, strict=True) if array is None]
        # A JSON record may leave out any key, and a query any cell. A run checks each whole file.
        if absent and not partition.is_schemaless and (needs_all or absent == names):
            raise missing_columns(partition.name, absent, rows.table.column_names)
        return [pa.nulls(len(rows.table), pa.string()) if it is None else it for it in found]

    @property
    def content_in_inputs(self) -> bool:
        """Whether the store keeps the feature columns as they were written, beside the content."""
        return True

    def job_options(self) -> dict[str, Any]:
        """The settings that make a job read these same columns, for a generated job file."""
        return {}

    # Embedding

    @abstractmethod
    def default_encoder(self) -> str | Encoder:
        """The encoder for `--features auto`: an object that is quick to make, or a name."""

    def load(self, items: pa.Table) -> Iterator[Any]:
        """Yield what an encoder takes for each row of `content` and `hash`, or an `Unreadable`."""
        for batch in items.select(["content"]).to_batches(LOADED_ROWS):
            yield from batch.column(0).to_pylist()

    def divide(self, items: pa.Table, parts: int) -> list[Integers]:
        """Divide the rows among so many tasks, each of which will load its own."""
        return np.array_split(np.arange(len(items)), parts)

    def load_query(self, query: Any) -> Any:
        """What an encoder takes for a search query."""
        content = self.normalize(query)
        if fault := self.fault(content):
            raise InputError(f"The query cannot be searched for: {fault}.")
        return next(self.load(pa.table({"content": [content]})))

    def probes(self) -> list[Any]:
        """Fixed loaded items. An encoder is recognised on a later night by its vectors for them."""
        return []

    def loading_settings(self, encoder: Encoder) -> dict[str, bool]:
        """The settings that record in which form an encoder object gets its items."""
        return {}

    def for_encoder(self, values: Iterable[Any], settings: Mapping[str, Any]) -> Iterable[Any]:
        """Bring loaded items into the form that an encoder with these settings was given."""
        return values

    # Showing

    def preview_columns(self, stored: Sequence[str]) -> list[str]:
        """The columns of a segment's content file that `previews` and `full_texts` read."""
        return ["content"]

    def previews(self, rows: pa.Table) -> list[str]:
        """One line for each row, which shows a person what the item is."""
        return [shorten(content) for content in rows["content"].to_pylist()]

    def full_texts(self, rows: pa.Table) -> pa.Array:
        """Each item as a text of any length, for the report and for whoever labels it."""
        return pa.array(self.previews(rows), pa.string())

    def thumbnails(self, items: pa.Table, encode: Callable[[Any], bytes]) -> list[bytes | None]:
        """Load each visual item and `encode` it as a small file; None if it cannot be loaded."""
        made: list[bytes | None] = [None] * len(items)
        with suppress(OutageError):  # The host of an old, appended image may be gone for good.
            for row, image in enumerate(self.load(items)):
                made[row] = None if isinstance(image, Unreadable) else encode(image)
        return made

    def file_urls(self, items: pa.Table) -> list[str | None]:
        """The path or URL of each item that is a file of its own, which a browser could link to."""
        return [None] * len(items)

    def report_columns(self) -> list[str]:
        """The input columns that the report shows as cells, in place of a text."""
        return []

    def labelling_columns(self, stored: Sequence[str]) -> list[str]:
        """The stored input columns that a person sees while labelling, in place of a text."""
        return [name for it in self.layout.columns if (name := INPUT + it.name) in stored]

    # Duplicates

    def are_copies(self, kept: str, other: str) -> bool:
        """Whether `other` can be dropped without loss, given two contents with near vectors."""
        return False

    def matcher(self, files: Files, **options: Any) -> Matcher:
        """The full set of duplicate tests. `options` are the other fields of a `Matcher`."""
        return self.matcher_class(self, files, **options)

    # Cluster names

    @property
    def naming_column(self) -> str | None:
        """The column of the content file that clusters are named from; None to number them."""
        return "content"

    @property
    def naming_rows(self) -> int:
        """How many items to sample for the names of all clusters together."""
        return 12_000

    def naming_excerpts(
        self, cells: pa.ChunkedArray, beginning: Callable[[str, int], str] | None
    ) -> pa.Array:
        """Cut sampled cells down to what `traits` reads. `beginning` starts a cleaned text."""
        return cells

    def traits(self, clusters: Sequence[pa.Array]) -> list[list[Trait]]:
        """For each cluster's sampled contents, what sets it apart, the best trait first."""
        return [[] for _ in clusters]

    # Export

    def export_inputs(self, content: pa.Table, *, parsed: bool) -> pa.Table:
        """Rows of a content file with their `input.` columns as written, or else `parsed`."""
        return content

    def export_column(
        self, files: Files, segments: Sequence[Segment], target: Path, *, may_unpack: bool
    ) -> ExportColumn | None:
        """The column that an export adds for the items; None if the input columns hold them."""
        return None

    def image_files(self, files: Files) -> ExportColumn | None:
        """A column `image` of each file's `bytes` and possible `endings`, if items are images."""
        return None


class NonTextModality(Modality):
    """Items that are no text. Their input cells preview them, and folders name their clusters."""

    def preview_columns(self, stored: Sequence[str]) -> list[str]:
        return ["id", *(name for name in stored if name.startswith(INPUT))]

    def previews(self, rows: pa.Table) -> list[str]:
        shown = super().labelling_columns(rows.column_names) or self._unhidden(rows.column_names)
        return [
            shorten(", ".join(f"{n[len(INPUT) :]}={row[n]}" for n in shown if row[n] is not None))
            or row["id"]
            for row in rows.select(["id", *shown]).to_pylist()
        ]

    def _unhidden(self, stored: Sequence[str]) -> list[str]:
        """The stored input columns, without the id and those that a job has excluded."""
        hidden = name_keys([self.layout.id_column, *self.layout.excluded])
        inputs = (name for name in stored if name.startswith(INPUT))
        return [name for name in inputs if name_key(name.removeprefix(INPUT)) not in hidden]

    @property
    def naming_column(self) -> str | None:
        return "id" if self.layout.ids == "path" else None

    def traits(self, clusters: Sequence[pa.Array]) -> list[list[Trait]]:
        folders = [list(map(posixpath.dirname, paths.to_pylist())) for paths in clusters]
        return category_traits(folders, "")


@dataclass
class ExportColumn(AbstractContextManager["ExportColumn"]):
    """A column of an export that holds the items themselves, such as `image` or `vector`."""

    field: pa.Field
    metadata: dict[str, str] | None = None  # for the schema of the exported table

    def batches(self, segment: Segment, kept: pa.BooleanArray) -> Iterator[pa.Array]:
        """The cells of a segment's kept rows, in consecutive runs. A lost item's cell is null."""
        raise NotImplementedError

    def added_to(
        self, rows: pa.Table, at: int, segment: Segment, kept: pa.BooleanArray
    ) -> Iterator[pa.Table]:
        """A table of a segment's kept rows, run by run, with this column inserted."""
        for cells in self.batches(segment, kept):
            yield rows.slice(0, len(cells)).add_column(at, self.field, cells)
            rows = rows.slice(len(cells))

    def notes(self) -> list[str]:
        """What the user should know once all rows are written."""
        return []

    def __exit__(self, *error: Any) -> None:
        """Close the files that the items were fetched from."""


def shorten(text: str) -> str:
    """The start of a text, on one line."""
    line = " ".join(text[: 4 * PREVIEW_LENGTH].split())
    return line if len(line) <= PREVIEW_LENGTH else line[: PREVIEW_LENGTH - 1] + "…"
