"""What the store remembers about its items on people's behalf: their labels, or their sides."""

from dataclasses import dataclass

from unsupervised_core.types import StoredFile


@dataclass(frozen=True)
class Book:
    """Rows of key, id, hash and value. An item that has no value has no row."""

    segments: tuple[str, ...] = ()  # the paths of their content, which stand for their rows
    pages: tuple[StoredFile, ...] = ()  # one for each segment
    away: tuple[StoredFile, ...] = ()  # the items that have left, as they were last seen
    next_key: int = 0  # An item with this key or a greater one is new to the book.

    def __post_init__(self) -> None:
        assert len(self.segments) == len(self.pages)
