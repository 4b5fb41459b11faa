"""Train, validation and test, as a commit records them."""

from dataclasses import dataclass

from unsupervised_core.types import StoredFile


@dataclass(frozen=True)
class Splits:
    history: tuple[StoredFile, ...]  # under work/: the split that each item was ever given
    live: tuple[StoredFile, ...]  # id, split, key; row for row with `items`
    items: str  # the stamp of that table
    ratios: tuple[float, float, float]

    @property
    def tables(self) -> dict[str, tuple[StoredFile, ...]]:
        return {"splits": self.live}
