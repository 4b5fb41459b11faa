"""k-nearest-neighbour classification and regression as scikit-learn estimators."""

from __future__ import annotations

from typing import Any, Literal, Self

import dask
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from unsupervised_core.engine.validation import as_input_error
from unsupervised_core.errors import InputError
from unsupervised_core.labels.predict.kernels import knn
from unsupervised_core.neighbors.estimator import NeighborIndex
from unsupervised_core.types import Integers, Metric


class _KNeighborsBase(NeighborIndex):
    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Literal["uniform", "distance"] = "uniform",
        metric: Metric = "euclidean",
        recall: float = 0.95,
        random_state: Any = 0,
    ) -> None:
        super().__init__(n_neighbors, metric=metric, recall=recall, random_state=random_state)
        self.weights = weights

    def _fit(self, X: Any, y: Any, dtype: Any) -> NDArray[Any]:
        """Index X, and return y as a NumPy array."""
        if self.weights not in ("uniform", "distance"):
            raise InputError(f'weights is {self.weights!r}. Choose "uniform" or "distance".')
        if y is None:
            name = type(self).__name__
            raise InputError(f"{name} requires y to be passed, but the target y is None.")
        super().fit(X)
        y = y.compute() if dask.is_dask_collection(y) else y
        with as_input_error():
            y = check_array(y, ensure_2d=False, dtype=dtype, input_name="y", estimator=self)
        if len(y) != self.n_samples_fit_:
            raise InputError(
                f"X has {self.n_samples_fit_:,} rows and y has {len(y):,}. Give one target a row."
            )
        return np.asarray(y)

    def _weighted_neighbors(self, X: Any) -> tuple[Integers, NDArray[np.float64]]:
        """The (n, k) positions of each row's neighbours, and the weights of their votes."""
        distances, positions = self.kneighbors(X)
        return positions, knn.vote_weights(distances, self.weights == "distance")


class KNeighborsClassifier(ClassifierMixin, _KNeighborsBase):
    """Each row gets the class that its nearest fitted rows vote for; on a tie, the first.

    X and y are NumPy or Dask arrays. The index stays on the workers, while y and the results are
    held in memory. With `recall=1` and no ties, the results equal scikit-learn's, to the float32
    precision of the distances.

    Args:
        n_neighbors: How many rows vote.
        weights: With "distance" a vote counts 1 / distance, and a row's copies alone decide for it.
        metric: As in `NeighborIndex`, like `recall` and `random_state`.

    Attributes:
        classes_: The classes, sorted.
        recall_: As in `NeighborIndex`, like `n_samples_fit_`.
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        y = self._fit(X, y, dtype=None)
        with as_input_error():
            y = column_or_1d(y, warn=True)
            check_classification_targets(y)
        self.classes_, self._classes = np.unique(y, return_inverse=True)
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Each row's class. With `X=None`, each fitted row's, by the other rows."""
        winners = knn.winners(self._shares(X))
        return np.asarray(self.classes_[winners])

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Each class's share of the vote, in the order of `classes_`."""
        return np.asarray(self._shares(X).toarray())

    def _shares(self, X: Any) -> sparse.csr_array:
        positions, weights = self._weighted_neighbors(X)
        return knn.vote_shares(self._classes[positions], weights, len(self.classes_))


class KNeighborsRegressor(MultiOutputMixin, RegressorMixin, _KNeighborsBase):
    """Each row gets the mean target of its nearest fitted rows. y may have several columns.

    The parameters and inputs are those of `KNeighborsClassifier`.
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        self._targets = self._fit(X, y, dtype=np.float64)
        return self

    def predict(self, X: Any) -> NDArray[np.float64]:
        """Each row's target. With `X=None`, each fitted row's, by the other rows."""
        positions, weights = self._weighted_neighbors(X)
        return knn.weighted_mean(self._targets[positions], weights)
