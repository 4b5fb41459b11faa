"""People's labels, as a commit records them."""

from dataclasses import dataclass, field

import pyarrow as pa

from unsupervised_core.store.books import Book
from unsupervised_core.store.sql import query
from unsupervised_core.types import StoredFile

# A label's value in the book: the last word of each origin on the item. The last of all counts.
WORDS = pa.list_(pa.struct({"origin": pa.string(), "label": pa.string()}))
CHECK = "lower(left(hex(hash), 6))"


@dataclass(frozen=True)
class Labels:
    history: tuple[StoredFile, ...]  # under work/: every label ever given, oldest first
    live: tuple[StoredFile, ...]  # id, label, key; in each file, the items of one segment
    items: str  # the stamp of the table `items` that `live` was matched with
    gone: int = 0  # labels whose item has left
    book: Book = field(default_factory=Book)
    column: str | None = None  # the input's label column, whose cells the book has seen
    # What the last run found in that column, until the next import:
    overridden: int = 0  # imported labels that its cells replaced
    has_look_alikes: bool = False  # labels that differ only in case or spacing

    @property
    def count(self) -> int:
        return sum(file.rows for file in self.live)

    @property
    def tables(self) -> dict[str, tuple[StoredFile, ...]]:
        return {"labels": self.live, "label_history": self.history}


def checks(hashes: pa.Array | pa.ChunkedArray) -> pa.ChunkedArray:
    """A few digits of each item's content hash, which tell its key from another store's."""
    return query(f"select {CHECK} from items", items=pa.table({"hash": hashes})).column(0)
