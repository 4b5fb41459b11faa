"""The neighbour index as a scikit-learn estimator."""

from __future__ import annotations

from numbers import Integral, Real
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from unsupervised_core.engine.arrays import thread_count
from unsupervised_core.engine.tasks import Executor
from unsupervised_core.engine.validation import checked_rows, seed_of
from unsupervised_core.errors import InputError
from unsupervised_core.neighbors.index import IVFIndex, executor_for
from unsupervised_core.numerics.threads import threads
from unsupervised_core.types import Floats, Integers, Metric


class NeighborIndex(BaseEstimator):
    """Approximate nearest neighbours among the rows of a NumPy or Dask array.

    It is a sharded IVF index that calibrates itself: it probes as far as a sample of the rows shows
    to be necessary for `recall`. Only the choice of neighbours is approximate. Distances are
    float32 sums of the differences themselves, so they hold for near copies and at large offsets.

    Whatever `recall` says, the search is exact:

    - for up to 6,000 rows, or 8 times `n_neighbors`;
    - in up to 8 dimensions, where it uses SciPy's k-d tree;
    - where the rows fit one shard and the probes would cover over 40% of its cells;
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

    Attributes:
        recall_ (float): The recall for `n_neighbors`, measured on a sample against an exact search.
        n_samples_fit_ (int): The number of indexed rows.
    """

    _index: IVFIndex
    _executor: Executor
    n_samples_fit_: int

    def __init__(
        self,
        n_neighbors: int = 10,
        *,
        metric: Metric = "euclidean",
        recall: float = 0.95,
        random_state: Any = 0,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.recall = recall
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows of X."""
        k = _checked_count(self.n_neighbors)
        if self.metric not in ("euclidean", "cosine"):
            raise InputError(f'metric is {self.metric!r}. Choose "euclidean" or "cosine".')
        if not (isinstance(self.recall, Real) and 0 < self.recall <= 1):
            raise InputError(f"recall is {self.recall!r}. Give a share above 0 and at most 1.")
        X = checked_rows(self, X, reset=True, metric=self.metric)
        seed, self._executor = seed_of(self.random_state), executor_for(X)
        with threads(thread_count()):
            self._index = IVFIndex.of_array(X, self.metric, k, self.recall, seed)
        self.n_samples_fit_ = len(X)
        self.recall_ = self._index.calibration(self._executor, self._index.spec.k).recall
        return self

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
        with threads(thread_count()):
            if X is None:
                distances, positions = self._index.knn_graph(self._executor, k)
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
