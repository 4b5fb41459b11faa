"""Train, validation and test, as a commit records them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from unsupervised_core.store.books import Book
from unsupervised_core.types import StoredFile

NAMES = ("train", "validation", "test", "excluded")
EXAMPLES = 20  # ids that a commit keeps of each kind of news


@dataclass(frozen=True)
class SetAside:
    """Items that one run or command found to be near duplicates of another side's."""

    count: int = 0
    ids: tuple[str, ...] = ()  # of the first few. The table `split_history` has them all.


@dataclass(frozen=True)
class Splits:
    history: tuple[StoredFile, ...]  # under work/: the split that each item was ever given
    live: tuple[StoredFile, ...]  # id, split, leaks, key; row for row with `items`
    items: str  # the stamp of that table
    ratios: tuple[float, float, float]  # They add up to 1.
    counts: Mapping[str, int] = field(default_factory=dict)  # by each of NAMES
    leaks: int = 0  # items that keep their split, but have become duplicates of another side's
    run: str = ""  # whose items these are, and so whose news the next two are
    newly_excluded: SetAside = SetAside()
    newly_leaking: SetAside = SetAside()
    book: Book = field(default_factory=Book)
    compared: tuple[str, ...] = ()  # the features' files that were searched for links
    threshold: float = 0.0  # of that search

    @property
    def tables(self) -> dict[str, tuple[StoredFile, ...]]:
        return {"splits": self.live, "split_history": self.history}
