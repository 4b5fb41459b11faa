"""People's work and what follows from it. It passes from commit to commit, whatever the run."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b

from unsupervised_core.store.audits import Audits
from unsupervised_core.store.forgotten import Forgotten
from unsupervised_core.store.labels import Labels
from unsupervised_core.store.predictions import Predictions
from unsupervised_core.store.splits import Splits
from unsupervised_core.types import StoredFile

WORK = "work"  # the folder that no prune touches


@dataclass(frozen=True)
class Work:
    """Each part is None until somebody asks for it."""

    labels: Labels | None = None
    audits: Audits | None = None
    predictions: Predictions | None = None
    splits: Splits | None = None
    forgotten: Forgotten | None = None

    @property
    def tables(self) -> dict[str, tuple[StoredFile, ...]]:
        parts = (self.labels, self.audits, self.predictions, self.splits)
        return {name: table for part in parts if part for name, table in part.tables.items()}

    @property
    def is_settled(self) -> bool:
        """Whether the predictions know every label, and the splits."""
        if not (self.labels and self.predictions):
            return True
        return (self.predictions.learned_from, self.predictions.splits) == self.stamps

    @property
    def stamps(self) -> tuple[str, str]:
        """Of the labels' history, and of the splits if there are any."""
        history = stamp(self.labels.history if self.labels else ())
        return history, stamp(self.splits.live) if self.splits else ""


def stamp(table: Sequence[StoredFile]) -> str:
    """Stands for a table's content, since a listed file never changes."""
    return blake2b("\n".join(file.path for file in table).encode(), digest_size=8).hexdigest()
