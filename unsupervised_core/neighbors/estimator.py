"""The neighbour index as a scikit-learn estimator."""

from __future__ import annotations

from numbers import Integral, Real
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from unsupervised_core.engine.arrays import thread_count
from unsupervised_core.engine.devices.routing import placed
from unsupervised_core.engine.tasks import Executor
from unsupervised_core.engine.validation import checked_rows, on_device_for, seed_of
from unsupervised_core.errors import InputError
from unsupervised_core.neighbors.index import ShardedIndex, executor_for
from unsupervised_core.numerics.threads import threads
from unsupervised_core.types import DeviceName, Floats, Integers, Metric


class NeighborIndex(BaseEstimator):
    """Approximate nearest neighbours among the rows of a NumPy or Dask array.

    It is a sharded IVF index, whose graph is refined by NN-descent. It calibrates itself: it works
    as hard as a sample of the queries shows to be necessary for `recall`. Only the choice of
    neighbours is approximate. Distances are float32 sums of the differences themselves, so they
    hold for near copies and at large offsets.

    Whatever `recall` says, the search is exact:

    - for up to 6,000 rows, or 8 times `n_neighbors`;
    - in up to 8 dimensions;
    - where the rows fit one shard, and either there are at most 1,024 queries or the probes would
      cover over 30% of its cells;
    - where the sample is too small to show that the target is met, as for 0.999.

    Threads, workers and the array's chunks change no result. A NumPy array has larger shards than a
    Dask array, so beyond one shard the two miss different neighbours. Under a Dask client, the
    shards of a Dask array stay on the workers.

    ```python
    index = uc.NeighborIndex(n_neighbors=10, metric="cosine").fit(X)
    distances, positions = index.kneighbors()  # of every row, itself left out
    distances, positions = index.kneighbors(queries)  # of new rows
    ```

    Args:
        n_neighbors: How many neighbours to find for each query.
        metric: `"euclidean"`, or `"cosine"` for 1 minus the cosine.
        recall: The share of the true neighbours to find. 1 is exact.
        random_state: Seeds the samples and the cells: a number, a `RandomState` or `None`.
        device: As for `KMeans`.

    Attributes:
        n_samples_fit_ (int): The number of indexed rows.
        device_ (str): The device of the fit.
    """

    _index: ShardedIndex
    _executor: Executor
    _recalls: dict[int, float]  # of the graphs computed so far, by their number of neighbours
    n_samples_fit_: int

    def __init__(
        self,
        n_neighbors: int = 10,
        *,
        metric: Metric = "euclidean",
        recall: float = 0.95,
        random_state: Any = 0,
        device: DeviceName = "auto",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.recall = recall
        self.random_state = random_state
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows of X."""
        k = _checked_count(self.n_neighbors)
        if self.metric not in ("euclidean", "cosine"):
            raise InputError(f'metric is {self.metric!r}. Choose "euclidean" or "cosine".')
        if not (isinstance(self.recall, Real) and 0 < self.recall <= 1):
            raise InputError(f"recall is {self.recall!r}. Give a share above 0 and at most 1.")
        X = checked_rows(self, X, reset=True, metric=self.metric)
        seed, self._executor = seed_of(self.random_state), executor_for(X)
        with on_device_for(X, self.device) as self.device_:
            self._index = ShardedIndex.of_array(X, self.metric, k, self.recall, seed)
        self.n_samples_fit_, self._recalls = len(X), {}
        return self

    @property
    def recall_(self) -> float:
        """The recall of `kneighbors()`, measured on a sample against an exact search.

        It comes with that graph, which is computed now if it has not been yet.
        """
        check_is_fitted(self)
        if (k := self._index.spec.neighbors) not in self._recalls:
            self.kneighbors(n_neighbors=k)
        return self._recalls[k]

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> tuple[Floats, Integers] | Integers:
        """The distances and positions of each query's nearest fitted rows, as NumPy arrays.

        They come nearest first, and equally near ones by position. Without X, the queries are the
        fitted rows, and none is its own neighbour. Where fewer than `n_neighbors` rows exist, the
        arrays have fewer columns. Where copies of one vector outgrow a shard, each lists the copies
        in its own shard.
        """
        check_is_fitted(self)
        k = _checked_count(self.n_neighbors if n_neighbors is None else n_neighbors)
        with placed(self.device, self._executor.scheduler), threads(thread_count()):
            if X is None:
                distances, positions, self._recalls[k] = self._index.knn_graph(self._executor, k)
            else:
                X = checked_rows(self, X, reset=False, metric=self._index.spec.metric)
                found, distances = self._index.search(
                    self._executor, X, min(k, self.n_samples_fit_)
                )
                positions = found["key"].to_numpy().reshape(distances.shape).copy()
        return (distances, positions) if return_distance else positions


def _checked_count(n_neighbors: Any) -> int:
    if not isinstance(n_neighbors, Integral) or n_neighbors < 1:
        raise InputError(f"n_neighbors is {n_neighbors!r}. Give a whole number of 1 or more.")
    return int(n_neighbors)
