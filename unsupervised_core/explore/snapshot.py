"""One commit's items, read a segment at a time and kept in a least-recently-used cache."""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from unsupervised_core.explore.nearest import NearestCells
from unsupervised_core.explore.worker import Worker
from unsupervised_core.labels.current import CurrentLabels, is_left_out, keys_within
from unsupervised_core.labels.records import Work
from unsupervised_core.modalities import modality_of
from unsupervised_core.neighbors.item_search import ItemIndex
from unsupervised_core.pipeline.results import Results
from unsupervised_core.report.records import Page
from unsupervised_core.report.render import read_tables
from unsupervised_core.report.tables import ITEM_COLUMNS, ReportTables, row_cells
from unsupervised_core.sources.columns.cells import find_column
from unsupervised_core.store.cache import CachedFiles
from unsupervised_core.store.commits import is_newest
from unsupervised_core.store.files import Files
from unsupervised_core.types import Integers

TEXT_LENGTH = 16_000  # characters, as in a queue


class RunCache:
    """What is kept while the run stays the same, and no item is erased."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self.index = ItemIndex(CachedFiles.of(results.files), results.manifest, NearestCells)
        # Apart from the index's cache, which a scan of all segments would otherwise empty.
        self.get = CachedFiles.of(results.files).cached
        self.has_map = results.manifest.optional_section(Page) is not None
        self._drawing = threading.Lock()

    @cached_property
    def tables(self) -> ReportTables:
        """They have no rows in a run without a report, until its map is drawn."""
        read = read_tables if self.has_map else ReportTables.empty
        return read(self.results.files, self.results.manifest)

    def draw_map(self, worker: Worker) -> None:
        with self._drawing:
            if not self.has_map:
                self.tables = worker.run(read_tables, self.results.files, self.results.manifest)
                self.has_map = True


class Snapshot:
    """A method that takes a segment's number returns something for each of its items."""

    def __init__(self, results: Results, run: RunCache) -> None:
        self.files, self.commit, self.manifest = results.files, results.commit, results.manifest
        self.run, self.work = run, results.commit.section(Work)
        self.layout = self.manifest.features.layout
        self.modality = modality_of(self.layout)
        self.segments = range(len(self.manifest.segments))

    def items(self, segment: int) -> pa.Table:
        def read() -> pa.Table:
            # Asking for a column that a file lacks, such as `defects`, is harmless.
            file = self.manifest.tables["items"][segment]
            rows = self.files.read_table(file, [*ITEM_COLUMNS, "theme", "keep", "defects"])
            sources = rows["source"].combine_chunks().dictionary_encode()
            return rows.drop_columns("source").append_column("source", sources).combine_chunks()

        return self.run.get(("items", segment), read)

    def keys(self, segment: int) -> Integers:
        return np.asarray(self.items(segment)["key"])

    def is_new(self, segment: int) -> NDArray[np.bool_]:
        """Nothing is new in a first run."""
        return self.keys(segment) >= (self.run.tables.first_new_key or self.manifest.next_key)

    def content_names(self, segment: int) -> list[str]:
        def read() -> pa.Array:
            with self.files.parquet(self.manifest.segments[segment].content) as parquet:
                return pa.array(parquet.schema_arrow.names)

        return list(self.run.get(("names", segment), read).to_pylist())

    def content(self, segment: int, name: str) -> pa.Array:
        """A column of the content file, in any case of its name. It is null where there is none."""
        file = self.manifest.segments[segment].content

        def read() -> pa.Array:
            names = self.content_names(segment)
            [found] = find_column(pa.table({it: [it] for it in names}), [name])
            if found is None:
                return pa.nulls(file.rows, pa.string())
            return self.files.read_table(file, found.to_pylist())[0].combine_chunks()

        return self.run.get(("content", segment, name), read)

    def content_rows(self, segment: int, names: Sequence[str], positions: Integers) -> pa.Table:
        return pa.table({it: self.content(segment, it).take(positions) for it in names})

    @cached_property
    def current_labels(self) -> CurrentLabels:
        return CurrentLabels.as_shown(self.files, self.work)

    def labels_version(self, segment: int) -> Hashable:
        labels, predictions, splits = self.work.labels, self.work.predictions, self.work.splits
        tables = labels and labels.live, predictions and predictions.files, splits and splits.live
        return self.current_labels.task, *(it[segment] if it else None for it in tables)

    def labels(self, segment: int) -> pa.Table:
        """The columns of `CurrentLabels.for_display`."""
        return self.run.get(
            ("labels", segment),
            lambda: self.current_labels.for_display(segment, pa.array(self.keys(segment))),
            self.labels_version(segment),
        )

    def is_left_out(self, segment: int) -> NDArray[np.bool_]:
        return self.run.get(
            ("left out", segment),
            lambda: is_left_out(self.files, self.work, self.layout, self.items(segment)),
            self.work.left_out,
        )

    def locate(self, keys: Any) -> Iterator[tuple[int, Integers]]:
        """Each segment that has some of these keys, and their positions in it."""
        keys = np.asarray(keys, np.int64)
        for number, segment in enumerate(self.manifest.segments):
            if len(own := keys_within(segment, keys)):
                positions = np.flatnonzero(np.isin(self.keys(number), own))
                yield from [(number, positions)] if len(positions) else []

    def values(self, keys: Any, read: Callable[[int], Any]) -> dict[int, Any]:
        """Some items' values in a column, by key. An item that has left is missing."""
        found: dict[int, Any] = {}
        for segment, positions in self.locate(keys):
            values = pc.take(read(segment), positions).to_pylist()
            found |= zip(self.keys(segment)[positions].tolist(), values, strict=True)
        return found

    def describe(self, keys: Sequence[int]) -> list[dict[str, Any]]:
        """What the page shows of each of these items, in their order."""
        found = {it["key"]: it for place in self.locate(keys) for it in self._describe(*place)}
        return [found[key] for key in keys if key in found]

    def _describe(self, segment: int, positions: Integers) -> list[dict[str, Any]]:
        rows, modality = self.items(segment).take(positions), self.modality
        labels = self.labels(segment).take(positions).drop_columns("key")
        added = dict(zip(labels.column_names, labels.columns, strict=True))
        added["is_new"] = self.is_new(segment)[positions]
        added["is_left_out"] = self.is_left_out(segment)[positions]
        if not modality.is_visual:
            names = modality.preview_columns(self.content_names(segment))
            content = self.content_rows(segment, names, positions)
            if columns := modality.report_columns():
                added["cells"] = row_cells(content, columns)
            else:
                added["text"] = pc.utf8_slice_codeunits(
                    modality.full_texts(content), 0, TEXT_LENGTH
                )
        for name, column in added.items():
            rows = rows.append_column(name, [column] if isinstance(column, np.ndarray) else column)
        return list(rows.to_pylist())


class OpenStore:
    """Follows a store's commits, whoever makes them."""

    def __init__(self, files: Files) -> None:
        self.files, self._lock = files, threading.Lock()
        self.last = Snapshot(results := Results(files), RunCache(results))

    def newest(self) -> Snapshot:
        with self._lock:
            last = self.last
            if not is_newest(self.files, last.commit.number):
                now = (results := Results(self.files)).commit
                is_same = (now.run, now.forgotten) == (last.commit.run, last.commit.forgotten)
                self.last = Snapshot(results, last.run if is_same else RunCache(results))
            return self.last
