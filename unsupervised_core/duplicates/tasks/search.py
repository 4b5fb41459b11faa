"""What every task of a search for duplicates receives, and how a step of tasks is run."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from unsupervised_core.engine.shuffle import FileShuffle, ShuffledRows, ShuffleFile
from unsupervised_core.engine.tasks import Executor, call, share
from unsupervised_core.modalities import Matcher
from unsupervised_core.numerics.distances import to_euclidean, to_euclidean_space
from unsupervised_core.store.arrays import to_matrix
from unsupervised_core.store.files import Files
from unsupervised_core.types import Doubles, Metric, StoredFile

# The `content` and `items` of earlier segments that may hold a segment's rows, and that were
# searched with the same rules and threshold. Their comparisons are not repeated.
EarlierFiles: TypeAlias = Sequence[tuple[StoredFile, StoredFile]]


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

    @property
    def radius(self) -> float:
        """The threshold as a Euclidean distance."""
        return float(to_euclidean(self.threshold, self.metric))

    def points(self, vectors: pa.ChunkedArray) -> Doubles:
        return to_euclidean_space(to_matrix(vectors), self.metric)

    def scratch_path(self, name: str) -> str:
        return f"{self.shuffle.folder}/{name}"

    def send(self, name: str, table: pa.Table, to: Any, partitions: int) -> ShuffleFile:
        """Write each row for the partition that `to` names."""
        table = table.append_column("to", [np.asarray(to, np.int32)])
        return self.shuffle.write(name, table, partitions)

    def receive(self, partition: ShuffledRows | None) -> pa.Table | None:
        """The rows that were sent to a partition, or None if there are none."""
        table = self.shuffle.read(partition)
        return None if table is None else table.drop_columns("to").combine_chunks()


@dataclass(frozen=True)
class SearchInput:
    """One segment's files, row for row."""

    number: int
    content: StoredFile
    features: StoredFile
    items: StoredFile  # the columns of `items` that earlier stages have made
    signatures: StoredFile | None
    earlier: EarlierFiles = ()


@dataclass(frozen=True)
class SearchRunner:
    """Runs the steps of a search. It holds the lists of files, which no single task needs."""

    search: DuplicateSearch
    segments: Sequence[SearchInput]
    graph: Sequence[StoredFile]  # the files of the table `neighbors` that have neighbours
    executor: Executor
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
        return self.compute(self.tasks(function, *each, shared=shared))

    def route(self, sent: Sequence[ShuffleFile | None], partitions: int) -> list[ShuffledRows]:
        """Turn what one step's tasks have sent into what each task of the next step receives."""
        return self.search.shuffle.route(self.executor, sent, partitions)
