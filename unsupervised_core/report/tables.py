"""The rows that a report shows. However large the data, there are some tens of thousands."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.modalities import modality_of
from unsupervised_core.report.records import Page
from unsupervised_core.sources.columns.cells import as_text
from unsupervised_core.sources.records import INPUT
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest

MAX_CLUSTERS = 20_000  # the largest
MAX_MEMBERS = 5  # typical members of each cluster, and as many borderline ones
MAX_OUTLIERS = 60
MAX_NOVEL = 24  # the new items that lie farthest from their centroids
MAX_DEFECTIVE = 24  # images with each defect, the newest
MAX_GROUPS, MAX_GROUP_MEMBERS = 200, 6  # of duplicates
MAX_REASONS, MAX_REASON_ROWS = 50, 20  # of rejects
MAX_COLUMNS = 16  # of a table's rows
TEXT_LENGTH, CELL_LENGTH = 400, 60

ITEM_COLUMNS = (  # of the table `items`
    *("key", "id", "source", "row"),
    *("cluster", "distance", "outlier_score", "duplicate_group"),
)
THUMBNAILS = pa.schema({"hash": pa.binary(16), "thumbnail": pa.binary()})
_NAMES = ("points", "items", "thumbnails", "duplicates", "rejects", "ended")


@dataclass(frozen=True)
class ReportTables:
    """The contents of the files that a `Page` lists."""

    # key, id, hash, x, y, perhaps z, drawn (false if placed later), neighbor_keys, distances
    points: pa.Table
    # key, id, hash, source, row, cluster, distance, outlier_score, duplicate_group, and
    # text, cells or defects
    items: pa.Table
    thumbnails: pa.Table
    duplicates: pa.Table  # duplicate_group, size, key, kind, distance
    rejects: pa.Table  # reason, rows (the count of all with that reason), source, row, id
    ended: pa.Table  # cluster, name: the last run's clusters that this one lacks
    first_new_key: int

    @classmethod
    def read(cls, files: Files, page: Page) -> Self:
        tables = {name: files.read_table(getattr(page, name)) for name in _NAMES}
        return cls(**tables, first_new_key=page.first_new_key)

    @classmethod
    def empty(cls, files: Files, manifest: Manifest) -> Self:
        """No rows, in the columns that rendering needs. A page can show while `tasks` gathers."""

        def table(*names: str, **types: pa.DataType) -> pa.Table:
            return pa.schema(dict.fromkeys(names, pa.int64()) | types).empty_table()

        modality, text = modality_of(manifest.features.layout), pa.string()
        content = {"cells": pa.list_(text)} if modality.report_columns() else {"text": text}
        content = {} if modality.is_visual else content
        lists = {"neighbor_keys": pa.list_(pa.int64()), "distances": pa.list_(pa.float32())}
        return cls(
            points=table("key", "x", "y", **lists),
            items=table(*ITEM_COLUMNS, id=text, source=text, hash=pa.binary(16), **content),
            thumbnails=THUMBNAILS.empty_table(),
            duplicates=table("key"),
            rejects=table(reason=text, source=text, id=text),
            ended=table("cluster", name=text),
            first_new_key=find_first_new_key(files, manifest),
        )

    def write(self, files: Files, folder: str) -> Page:
        written = {
            name: files.write_table(f"{folder}/{name}.parquet", getattr(self, name))
            for name in _NAMES
        }
        return Page(**written, first_new_key=self.first_new_key)


def find_first_new_key(files: Files, manifest: Manifest) -> int:
    """The new items are those with the greatest keys."""
    counts = manifest.counts
    if counts.items_new in (0, counts.items):
        return 0 if counts.items_new else manifest.next_key
    newest = np.empty(0, np.int64)
    for file in manifest.tables["items"]:
        keys = files.read_table(file, ["key"])["key"].to_numpy()
        newest = np.sort(np.concatenate([newest, keys]))[-counts.items_new :]
    return int(newest[0])


def largest_clusters(clusters: pa.Table) -> pa.Table:
    """The rows of `clusters` that a report lists, largest first."""
    order = [("size", "descending"), ("cluster", "ascending")]
    return clusters.sort_by(order).slice(0, MAX_CLUSTERS)


def row_cells(content: pa.Table, names: Sequence[str]) -> pa.ListArray:
    """Each row's cells in the first of these input columns, as a list of texts."""
    columns = [
        cut(as_text(content[INPUT + name].combine_chunks()), CELL_LENGTH)
        if INPUT + name in content.column_names
        else pa.nulls(len(content), pa.string())
        for name in names[:MAX_COLUMNS]
    ]
    by_row = np.arange(len(columns) * len(content)).reshape(len(columns), -1).T.reshape(-1)
    offsets = pa.array(np.arange(len(content) + 1) * len(columns), pa.int32())
    return pa.ListArray.from_arrays(offsets, pa.concat_arrays(columns).take(by_row))


def cut(texts: pa.Array, length: int) -> pa.Array:
    """Keep one character more than is shown, which tells the page that the text goes on."""
    return pc.utf8_slice_codeunits(texts, 0, length + 1).cast(pa.string())
