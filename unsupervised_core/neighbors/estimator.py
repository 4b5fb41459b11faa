"""The neighbour index as a scikit-learn estimator."""

from __future__ import annotations

from numbers import Integral, Real
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from unsupervised_core.engine.validation import checked_rows, seed_of
from unsupervised_core.errors import InputError
from unsupervised_core.neighbors.tasks.in_memory import HeldIndex
from unsupervised_core.types import Floats, Integers, Metric


class NeighborIndex(BaseEstimator):
    """Nearest neighbours among the rows of a NumPy or Dask array.

    Under a Dask client, the shards of a Dask array stay on the workers.

    Parameters
    ----------
    n_neighbors : int
    metric : "euclidean" or "cosine"
        A cosine distance is 1 minus the cosine.
    recall : float
        The share of the true neighbours to find; 1 is exact. The index probes as far as a sample
        shows to be necessary, and is exact by itself where that costs no more.
    random_state : int, RandomState or None

    Attributes
    ----------
    recall_ : float
        The recall for `n_neighbors`, measured on a sample against an exhaustive search.
    n_samples_fit_ : int
    """

    _index: HeldIndex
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
        self._index = HeldIndex.of(X, self.metric, k, self.recall, seed_of(self.random_state))
        self.n_samples_fit_ = len(X)
        self.recall_ = self._index.reach(min(k, len(X) - 1)).recall
        return self

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> tuple[Floats, Integers] | Integers:
        """The distances and positions of each query's nearest fitted rows, as NumPy arrays.

        They come nearest first, and equally near ones by position. Without X, the queries are the
        fitted rows, and none is its own neighbour. Where fewer than `n_neighbors` rows exist, the
        arrays have fewer columns.
        """
        check_is_fitted(self)
        k = _checked_count(self.n_neighbors if n_neighbors is None else n_neighbors)
        if X is None:
            distances, positions = self._index.neighbors_of_rows(k)
        else:
            X = checked_rows(self, X, reset=False, metric=self._index.metric)
            distances, positions = self._index.neighbors_of(X, k)
        return (distances, positions) if return_distance else positions


def _checked_count(n_neighbors: Any) -> int:
    if not isinstance(n_neighbors, Integral) or n_neighbors < 1:
        raise InputError(f"n_neighbors is {n_neighbors!r}. Give a whole number of 1 or more.")
    return int(n_neighbors)
