"""What a manifest keeps of the map and the report."""

from dataclasses import dataclass
from typing import ClassVar

from unsupervised_core.types import StoredFile


@dataclass(frozen=True)
class Page:
    """The stored report: its HTML file, and the `ReportTables` that it is rendered from."""

    SECTION: ClassVar[str] = "page"

    points: StoredFile
    items: StoredFile
    thumbnails: StoredFile
    duplicates: StoredFile
    rejects: StoredFile
    ended: StoredFile
    first_new_key: int  # Keys only grow, so items from this one on came with the run.
    html: StoredFile | None = None
