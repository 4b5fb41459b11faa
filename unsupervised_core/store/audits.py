"""The items that were drawn at random to measure the predictions, as a commit records them."""

from dataclasses import dataclass

from unsupervised_core.types import StoredFile


@dataclass(frozen=True)
class Audits:
    """Only the newest draw measures. The counts describe the store at that moment."""

    draws: tuple[StoredFile, ...]  # under work/, oldest first: id, draw, key, in the drawn order
    next_key: int  # Items with this key or a higher one came later.
    items: int
    labelled: int  # These could not be drawn.

    @property
    def tables(self) -> dict[str, tuple[StoredFile, ...]]:
        return {"audits": self.draws}
