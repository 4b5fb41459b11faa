"""The items that were drawn at random to measure the predictions, as a commit records them."""

from dataclasses import dataclass

from unsupervised_core.types import StoredFile


@dataclass(frozen=True)
class Audits:
    draws: tuple[StoredFile, ...]  # under work/

    @property
    def tables(self) -> dict[str, tuple[StoredFile, ...]]:
        return {"audits": self.draws}
