"""What every task of a search for duplicates receives, and how a step of tasks is run."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dask.delayed import Delayed
from numpy.typing import NDArray

from unsupervised_core.engine.shuffle import FileShuffle, ShuffledRows, ShuffleFile
from unsupervised_core.engine.sql import find_rows
from unsupervised_core.engine.tasks import Executor, call, share
from unsupervised_core.modalities import Matcher
from unsupervised_core.neighbors.records import StoredIndex
from unsupervised_core.neighbors.search import search as search_index
from unsupervised_core.neighbors.tables import ItemVectors, indexed_keys
from unsupervised_core.numerics.distances import to_euclidean, to_euclidean_space
from unsupervised_core.numerics.threads import spans
from unsupervised_core.outliers.tasks import NeighborMatrix
from unsupervised_core.store.arrays import to_matrix
from unsupervised_core.store.files import Files
from unsupervised_core.types import Doubles, Floats, Integers, Metric, StoredFile

Sent: TypeAlias = ShuffleFile | None  # None if a task had no rows to send

_ROUNDING = 1 + 1e-5  # The graph's distances are float32, and only propose a pair.
_MIN_TASKS, _MAX_CALLS = 32, 4  # A step with more calls than tasks makes several in each.


class EarlierFiles(NamedTuple):
    """A segment that was searched with the same rules and threshold, whose comparisons hold."""

    content: StoredFile
    items: StoredFile
    duplicates: StoredFile | None = None


@dataclass(frozen=True)
class SearchInput:
    """One segment's files, row for row."""

    number: int
    content: StoredFile
    features: StoredFile
    items: StoredFile  # with at least the columns that the stage `cluster` makes
    signatures: StoredFile | None
    earlier: tuple[EarlierFiles, ...] = ()  # the segments that may hold its rows

    @property
    def stored(self) -> EarlierFiles | None:
        """The segment itself, if it is among the earlier ones."""
        return next((it for it in self.earlier if it.content == self.content), None)

    @property
    def has_old_items(self) -> bool:
        return any(it.items == self.items for it in self.earlier)


class Scope(NamedTuple):
    """The items of a partial search. All others keep their groups and outlier scores."""

    first_new_key: int
    groups: Integers = np.empty(0, np.int64)  # see `last_groups`; their members take part too


@dataclass(frozen=True)
class OlderItems:
    """An index from before some recent items came or were edited, as the graph's old lists are."""

    vectors: ItemVectors
    index: StoredIndex
    delta: StoredIndex | None  # the run's own, which holds all those items

    def are_recent(self, keys: Integers) -> NDArray[np.bool_]:
        return np.isin(keys, indexed_keys(self.vectors.files, self.delta) if keys.size else [])

    def nearest(self, keys: Integers, count: int) -> NeighborMatrix:
        queries = self.vectors.read(np.sort(keys), self.index.dims)
        hits = search_index(self.vectors, self.index, np.asarray(queries.vectors), count)
        return NeighborMatrix(queries.keys, hits.keys, hits.distances)


@dataclass(frozen=True)
class DuplicateSearch:
    """The settings of one search. Rows pass between its steps through scratch files."""

    files: Files
    shuffle: FileShuffle
    matcher: Matcher  # the modality's hashes, blocking keys and test of a pair
    metric: Metric
    threshold: float  # in the metric
    segments: int
    buckets: int  # in which the rows of one key, or of one exact hash, meet
    partition_rows: int  # candidates that one task compares
    tiny_threshold: float | None = None  # A tiny image needs a neighbour this near to be compared.
    scope: Scope | None = None  # None for all items

    @property
    def finds_nothing(self) -> bool:
        return self.matcher.strict and self.matcher.all_distinct

    @property
    def radius(self) -> float:
        """The threshold as a Euclidean distance."""
        return float(to_euclidean(self.threshold, self.metric))

    def is_within(self, distances: Floats) -> NDArray[np.bool_]:
        return distances <= self.threshold * _ROUNDING

    def read_lists(self, file: StoredFile) -> NeighborMatrix:
        lists = NeighborMatrix.read(self.files, file)
        return lists.filter(lists.keys >= self.scope.first_new_key) if self.scope else lists

    def read_earlier(self, segment: SearchInput, column: str) -> pa.Table:
        """Each row's `key` and `column` in the earlier `items`; nulls if it is new or edited."""
        files, names = self.files, ["key", self.matcher.change_column]
        if segment.stored:
            return files.read_table(segment.stored.items, ["key", column])
        if not segment.earlier:
            nulls = pa.nulls(segment.content.rows, pa.int64())
            return pa.table({"key": nulls, column: nulls})
        rows, parts = files.read_table(segment.content, names), []
        for earlier in segment.earlier:
            old = files.read_table(earlier.content, names)
            now = rows[1].take(pc.index_in(old["key"], rows["key"].combine_chunks()))
            items = files.read_table(earlier.items, ["key", column])
            parts.append(items.filter(pc.equal(old[1], now)))
        items = pa.concat_tables(parts)
        at = find_rows(items, "key", rows["key"])
        return items.take(pa.array(at, mask=at < 0))

    def last_groups(self, segment: SearchInput) -> Integers:
        """The key of each row's earlier leader, or else its own. -1 if it is new or edited."""
        rows = self.read_earlier(segment, "duplicate_group")
        return np.asarray(pc.coalesce(rows["duplicate_group"], rows["key"]).fill_null(-1))

    def in_scope(self, segment: SearchInput) -> NDArray[np.bool_]:
        if self.scope is None:
            return np.ones(segment.content.rows, bool)
        return np.isin(self.last_groups(segment), np.append(self.scope.groups, -1))

    def points(self, vectors: pa.ChunkedArray) -> Doubles:
        return to_euclidean_space(to_matrix(vectors), self.metric)

    def scratch_path(self, name: str) -> str:
        return f"{self.shuffle.folder}/{name}"

    def send(self, name: str, table: pa.Table, to: Any, partitions: int) -> Sent:
        """Write each row for the partition that `to` names."""
        table = table.append_column("to", [np.asarray(to, np.int32)])
        return self.shuffle.write(name, table, partitions) if len(table) else None

    def receive(self, partition: ShuffledRows | None) -> pa.Table | None:
        """The rows that were sent to a partition, or None if there are none."""
        table = self.shuffle.read(partition)
        return None if table is None else table.drop_columns("to").combine_chunks()


@dataclass(frozen=True)
class SearchRunner:
    """Runs the steps of a search. It holds the lists of files, which no single task needs."""

    search: DuplicateSearch
    segments: Sequence[SearchInput]
    graph: Sequence[StoredFile]  # the files of the table `neighbors` that have neighbours
    executor: Executor
    older: OlderItems | None = None  # None if every list is as new as the items
    step: str = ""  # under which progress is reported

    def tasks(
        self, function: Callable[..., Any], *each: Iterable[Any], shared: Sequence[Any] = ()
    ) -> list[Delayed]:
        """A task `function(search, *own, *shared)` for each tuple `own` of `zip(*each)`."""
        search, last = share(self.search), [share(it) for it in shared]
        return [call(function, search, *own, *last) for own in zip(*each, strict=True)]

    def compute(self, tasks: Sequence[Delayed]) -> list[Any]:
        return self.executor.compute(tasks, self.step, unit="tasks")

    def map(
        self, function: Callable[..., Any], *each: Iterable[Any], shared: Sequence[Any] = ()
    ) -> list[Any]:
        """Run such calls, whose own arguments are values and not tasks, and return the results."""
        calls = list(zip(*each, strict=True))
        size = min(_MAX_CALLS, 1 + len(calls) // _MIN_TASKS)
        batches = [calls[it] for it in spans(len(calls), size)]
        tasks = self.tasks(partial(_call_each, function), batches, shared=shared)
        return [result for batch in self.compute(tasks) for result in batch]

    def route(self, sent: Sequence[Sent], partitions: int) -> list[ShuffledRows]:
        """Turn what one step's tasks have sent into what each task of the next step receives."""
        return self.search.shuffle.route(self.executor, sent, partitions)

    def route_to_segments(self, sent: Sequence[Sent]) -> list[ShuffledRows]:
        routed = self.route(sent, self.search.segments)
        return [routed[it.number] for it in self.segments]


def _call_each(
    function: Callable[..., Any], search: DuplicateSearch, calls: Sequence[Any], *shared: Any
) -> list[Any]:
    return [function(search, *own, *shared) for own in calls]
