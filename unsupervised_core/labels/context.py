"""What a step of the labelling loop works with, in a nightly run and in a command alike."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from unsupervised_core.store.manifest import Manifest
from unsupervised_core.store.work import Work, stamp
from unsupervised_core.store.workspace import Workspace
from unsupervised_core.types import Progress


@dataclass(frozen=True)
class Desk:
    space: Workspace
    manifest: Manifest  # of the current run, or of the one that is about to commit
    progress: Progress

    @property
    def items(self) -> str:
        """The stamp of the run's table `items`."""
        return stamp(self.manifest.tables["items"])


# A step may be repeated, when another writer gets in first. So it writes to fresh paths each time.
Step: TypeAlias = Callable[[Desk, Work], Work]
