"""`KMeans`, and what it shares with any estimator whose model is a set of centroids."""

from collections.abc import Sequence
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self, get_args

import numpy as np
from numpy.typing import NDArray
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.utils import Tags, check_array
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from unsupervised_core.clustering.kernels.centroids import (
    Centroids,
    in_metric,
    robust_centre,
    winners,
)
from unsupervised_core.clustering.kernels.online import (
    absorb_batch,
)
from unsupervised_core.clustering.tasks import fit as clustering
from unsupervised_core.clustering.tasks.rows import ArrayRows
from unsupervised_core.engine.arrays import Array, map_reduce, map_rows
from unsupervised_core.engine.validation import as_input_error, checked_rows, on_device_for, seed_of
from unsupervised_core.errors import InputError
from unsupervised_core.numerics.distances import from_squared_euclidean
from unsupervised_core.types import DeviceName, Metric, Reals

COUNT = Interval(Integral, 1, None, closed="left")


class CentroidModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """An estimator whose model is a set of centroids. X is a NumPy or a Dask array."""

    _method: ClassVar[clustering.Method]
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "n_clusters": [COUNT],
        "metric": [StrOptions({"euclidean", "cosine"})],
        "init": [StrOptions({"auto", "k-means++"}), "array-like"],
        "n_init": [StrOptions({"auto"}), COUNT],
        "max_iter": [COUNT, None],
        "tol": [Interval(Real, 0, None, closed="left"), None],
        "random_state": ["random_state"],
        "device": [StrOptions(set(get_args(DeviceName)))],
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        metric: Metric = "euclidean",
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int | None = None,
        tol: float | None = None,
        random_state: Any = None,
        device: DeviceName = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the centres. For a Dask array, `labels_` is a lazy Dask array."""
        with as_input_error():
            self._validate_params()
        X = checked_rows(self, X, reset=True, metric=self.metric)
        with on_device_for(X, self.device) as self.device_:
            self._keep(self._fit(X))
            self.counts_ = self._label(X)
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Learn from one more batch, which `labels_` and `inertia_` then describe.

        The first batch needs `n_clusters` distinct rows. Each centre is then the mean of all rows
        that it has won, and two close clusters merge when new rows need a centre more.
        """
        if not hasattr(self, "cluster_centers_"):
            return self.fit(X)
        X = checked_rows(self, X, reset=False, metric=self.metric)
        with on_device_for(X, self.device) as self.device_:
            rows = ArrayRows(X, self.metric)
            centroids, self.counts_ = absorb_batch(rows, self._centroids(), self.counts_)
            self._keep(centroids)
            self._label(X)
        self.n_iter_ += 1
        return self

    def predict(self, X: Any) -> Array:
        """Each row's cluster."""
        X = self._checked(X)
        with on_device_for(X, self.device):
            return map_rows(X, partial(_labels, self._centroids()), np.empty(0, np.int32))

    def transform(self, X: Any) -> Array:
        """Each row's distance to every centre: Euclidean, or 1 - cosine."""
        X = self._checked(X)
        like = np.empty((0, len(self.cluster_centers_)), X.dtype)
        return map_rows(X, partial(_distances, self._centroids()), like)

    def score(self, X: Any, y: Any = None) -> float:
        """The inertia of X, negated so that more is better."""
        X = self._checked(X)
        with on_device_for(X, self.device):
            return -float(map_reduce(X, partial(_totals, self._centroids()), _add)[-1])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "cluster_centers_")

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _fit(self, X: Array) -> Centroids:
        def count_passes(step: str, done: int, total: int | None, unit: str = "rows") -> None:
            self.n_iter_ = done if unit == "passes" else 1

        return clustering.fit(
            X,
            int(self.n_clusters),
            method=self._method,
            metric=self.metric,
            seed=seed_of(self.random_state),
            start=self._start(X),
            progress=count_passes,
            restarts=None if isinstance(self.n_init, str) else self.n_init,
            tolerance=self.tol,
            max_passes=self.max_iter or clustering.MAX_PASSES,
        )

    def _start(self, X: Array) -> Centroids | None:
        if isinstance(self.init, str):
            return None
        with as_input_error():
            vectors = check_array(self.init, dtype=np.float64, input_name="init", copy=True)
        if vectors.shape != (self.n_clusters, X.shape[1]):
            raise InputError(
                f"init has the shape {vectors.shape}. It needs a row for each cluster and a column "
                f"for each of X: {(self.n_clusters, X.shape[1])}."
            )
        return Centroids(vectors, "euclidean")

    def _keep(self, centroids: Centroids) -> None:
        self.cluster_centers_ = np.array(centroids.vectors)
        self._bias = centroids.bias

    def _centroids(self) -> Centroids:
        return Centroids(self.cluster_centers_, self.metric, self._bias)

    def _checked(self, X: Any) -> Array:
        check_is_fitted(self)
        return checked_rows(self, X, reset=False, metric=self.metric)

    def _label(self, X: Array) -> NDArray[np.int64]:
        """Set `labels_` and `inertia_`, and return the clusters' sizes."""
        centroids = self._centroids()
        if isinstance(X, np.ndarray):
            self.labels_, squares = winners(X, centroids)
            self.inertia_ = float(squares.sum())
            return np.bincount(self.labels_, minlength=len(centroids.vectors))
        self.labels_ = map_rows(X, partial(_labels, centroids), np.empty(0, np.int32))
        totals = map_reduce(X, partial(_totals, centroids), _add)
        self.inertia_ = float(totals[-1])
        return totals[:-1].astype(np.int64)


def _labels(centroids: Centroids, rows: Reals) -> NDArray[np.int32]:
    return winners(rows, centroids)[0]


def _totals(centroids: Centroids, rows: Reals) -> Reals:
    """(k + 1,): the clusters' sizes, then the inertia."""
    labels, squares = winners(rows, centroids)
    return np.append(np.bincount(labels, minlength=len(centroids.vectors)), squares.sum())


def _add(totals: Sequence[Reals]) -> Reals:
    return np.sum(totals, axis=0)


def _distances(centroids: Centroids, rows: Reals) -> Reals:
    vectors = centroids.vectors.astype(np.float64)
    centre = robust_centre(vectors)
    points = in_metric(rows, centroids.metric) - centre
    squares = euclidean_distances(points, vectors - centre, squared=True)
    return from_squared_euclidean(squares, centroids.metric).astype(rows.dtype)


class KMeans(CentroidModel):
    """k-means for NumPy and Dask arrays of any size. No cluster ends empty.

    The early steps run on a sample, and passes over all chunks finish the fit. Every label is the
    exact nearest centre. On one kind of processor the result depends on the data, its chunks and
    the seed, and not on the workers or threads.

    - A Dask array is computed by Dask's current scheduler. `labels_`, `predict` and `transform` are
      then lazy Dask arrays.
    - A NumPy array uses every core. Limit that with `dask.config.set(num_workers=2)`.
    - float32, float16 and integers of up to 16 bits are computed in float32, all else in float64.
    - NaN, infinity, or a row of zeros under cosine raises an `InputError` that names the row.
    - There are no sample weights and no sparse matrices.

    ```python
    model = uc.KMeans(n_clusters=100, random_state=0).fit(X)
    model.cluster_centers_, model.labels_, model.inertia_
    ```

    Args:
        n_clusters: At most the number of distinct rows.
        metric: `"euclidean"` or `"cosine"`. Under cosine, rows count by their direction, the
            centres have unit length, and a distance is 1 minus the cosine.
        init: `"k-means++"`, or an array of shape (n_clusters, n_features). Given centres are
            continued from, and each keeps its number. If they still fit, they stay as they are.
        n_init: Starts to choose the best from. `"auto"` makes up to 8 where they cost little.
        max_iter: The most passes over all rows, after the steps on a sample. `None` allows 300.
        tol: Stop when a pass saves less than this share of the inertia. `None` is 1e-3, or 1e-5 for
            small data.
        random_state: A number, which means the same as `--seed`, a `RandomState` or `None`.
        device: As `--device`. `"auto"` takes a GPU where the extra `gpu` is installed and one is
            present. Under a Dask client, a Dask array goes to the workers that declare a `GPU`.

    Attributes:
        cluster_centers_ (ndarray): The centres, of shape (n_clusters, n_features).
        labels_ (ndarray): Each row's cluster.
        inertia_ (float): The sum of squared distances to the centres. Under cosine they are those
            between unit vectors, which makes twice the sum of the cosine distances.
        counts_ (ndarray): The rows that each cluster has won, over all calls of `partial_fit`.
        n_iter_ (int): The passes over all rows.
        device_ (str): The device of the fit.
    """

    _method = "kmeans"
