"""The rows that a page shows. However large the data, there are some tens of thousands."""

from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from unsupervised_core.store.files import Files
from unsupervised_core.store.page import Page
from unsupervised_core.types import Layout

CLUSTERS = 20_000  # the largest are listed
MEMBERS = 5  # typical ones of each cluster, and as many borderline ones
NEIGHBORS = 10
OUTLIERS = 60
ARRIVALS = 24  # new items, the farthest from their clusters' centres
GROUPS, GROUP_MEMBERS = 200, 6  # of duplicates
REASONS, REASON_ROWS = 50, 20  # of rejects
CLASSES = 5000  # the commonest are listed, beside those of the shown items
SECOND_LOOKS = 48
COLUMNS = 16  # of a table
TEXT_LENGTH, CELL_LENGTH, LABEL_LENGTH = 400, 60, 120
_TABLES = ("points", "items", "thumbnails", "duplicates", "rejects", "ended")


@dataclass(frozen=True)
class Material:
    # key, id, hash, x, y, perhaps z, drawn (false if placed later), neighbor_keys, distances
    points: pa.Table
    # key, id, hash, source, row, cluster, distance, outlier_score, duplicate_group, text or cells
    items: pa.Table
    thumbnails: pa.Table  # hash, thumbnail
    duplicates: pa.Table  # duplicate_group, size, key, kind, distance
    rejects: pa.Table  # reason, rows (all with that reason), source, row, id
    ended: pa.Table  # cluster, name: the last run's clusters that this one lacks
    first_new_key: int

    @classmethod
    def read(cls, files: Files, page: Page) -> Self:
        tables = {name: files.read_table(getattr(page, name)) for name in _TABLES}
        return cls(**tables, first_new_key=page.first_new_key)

    def write(self, files: Files, folder: str) -> Page:
        written = {
            name: files.write_table(f"{folder}/{name}.parquet", getattr(self, name))
            for name in _TABLES
        }
        return Page(**written, first_new_key=self.first_new_key)


def listed(clusters: pa.Table) -> pa.Table:
    """The clusters that a page lists, largest first."""
    return clusters.sort_by([("size", "descending"), ("cluster", "ascending")]).slice(0, CLUSTERS)


def shown_columns(layout: Layout) -> list[str]:
    """Only columns that feed the features: those left out may not be meant for other eyes."""
    return [column.name for column in layout.columns[:COLUMNS]] if layout.kind == "table" else []
