"""What a run records about its input, so that the next need not read the same data again."""

from dataclasses import dataclass
from typing import ClassVar

from unsupervised_core.types import StoredFile


@dataclass(frozen=True)
class Listing:
    SECTION: ClassVar[str] = "listing"

    digest: str | None = None  # the input's snapshot, if it covers all that was read
    partitions: StoredFile | None = None  # each one's `stamp`, and the counts of its rows
