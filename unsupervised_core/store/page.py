"""What a manifest keeps of the map and the report."""

from dataclasses import dataclass

from unsupervised_core.types import StoredFile


@dataclass(frozen=True)
class Page:
    html: StoredFile
