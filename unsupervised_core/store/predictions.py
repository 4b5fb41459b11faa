"""Predicted labels, as a commit records them."""

from dataclasses import dataclass
from typing import Literal

from unsupervised_core.types import StoredFile


@dataclass(frozen=True)
class Predictions:
    files: tuple[StoredFile, ...]  # id, label, confidence, key; row for row with `items`
    items: str  # the stamp of that table
    learned_from: str  # the stamp of the labels' history
    task: Literal["classes", "quantities"]
    model: str

    @property
    def tables(self) -> dict[str, tuple[StoredFile, ...]]:
        return {"predictions": self.files}
