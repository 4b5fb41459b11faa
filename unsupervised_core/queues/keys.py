"""A queue's `key`: names an item in a way that a spreadsheet leaves alone.

It is `k`, the item's integer key, and two marks. One covers the item's content, and so outlasts
a file's new name. The other covers its id within this store, and so outlasts an edit. A key that
is mangled, or comes from other data, has neither.
"""

import re
from dataclasses import dataclass
from hashlib import blake2b
from typing import Self

from unsupervised_core.store.commits import read_commit
from unsupervised_core.store.files import Files

# No digit, which dragging a cell would count up, and no vowel, so that no word appears.
_LETTERS = "bcdfghjklmnpqrstvwxz"
_LENGTH = 6  # A wrong mark passes once in 64 million times.
_MARK = f"([{_LETTERS}]{{{_LENGTH}}})"
_WRITTEN = re.compile(rf"k([0-9]{{1,18}})-{_MARK}{_MARK}")


@dataclass(frozen=True)
class Key:
    number: int
    content: str
    name: str

    @classmethod
    def of(cls, origin: str, number: int, id: str, content: bytes) -> Self:
        return cls(number, _mark(content), _mark(f"{origin}\0{number}\0{id}".encode()))

    @classmethod
    def parse(cls, text: str | None) -> Self | None:
        found = _WRITTEN.fullmatch((text or "").strip().lower())
        return cls(int(found[1]), found[2], found[3]) if found else None

    def __str__(self) -> str:
        return f"k{self.number}-{self.content}{self.name}"

    def is_same_item(self, other: Self) -> bool:
        is_known = self.content == other.content or self.name == other.name
        return self.number == other.number and is_known


def origin_of(files: Files) -> str:
    """What a store has in common with its copies alone: the id of its first run."""
    return read_commit(files, 1).run


def _mark(data: bytes) -> str:
    value, base = int.from_bytes(blake2b(data, digest_size=8).digest()), len(_LETTERS)
    return "".join(_LETTERS[value // base**place % base] for place in range(_LENGTH))
