"""People's labels, as a commit records them."""

from dataclasses import dataclass

from unsupervised_core.types import StoredFile


@dataclass(frozen=True)
class Labels:
    history: tuple[StoredFile, ...]  # under work/: every label ever given, oldest first
    live: tuple[StoredFile, ...]  # id, label, key; in each file, the items of one segment
    items: str  # the stamp of the table `items` that `live` was matched with
    gone: int = 0  # labels whose item has left

    @property
    def count(self) -> int:
        return sum(file.rows for file in self.live)

    @property
    def tables(self) -> dict[str, tuple[StoredFile, ...]]:
        return {"labels": self.live, "label_history": self.history}
