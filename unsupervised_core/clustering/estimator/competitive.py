"""`CompetitiveLearning`, with a conscience or by the classic rule."""

from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions

from unsupervised_core.clustering.estimator.kmeans import COUNT, CentroidModel
from unsupervised_core.clustering.kernels.centroids import (
    Centroids,
    closest_others,
)
from unsupervised_core.clustering.kernels.online import (
    CompetitiveLayer,
    as_centroids,
    learn,
)
from unsupervised_core.engine.arrays import Array, fold
from unsupervised_core.engine.validation import as_input_error, checked_rows, on_device_for
from unsupervised_core.types import DeviceName, Metric

_EPOCHS = 10  # of the classic rule
_CONSCIENCE_RATE = 0.001  # suits vectors of about unit length


class CompetitiveLearning(CentroidModel):
    """Clusters of even size: units compete for rows, and a conscience handicaps frequent winners.

    A row goes to the unit with the largest `w·x - ‖w‖²/2 + conscience`, in `predict` too. The units
    start from k-means. In each pass a unit moves towards the mean of its rows, and its conscience
    falls if it won too many and rises if it won too few. Learning ends once all sizes lie between
    0.63 and 1.22 times the mean, and no cluster ends empty. Sizes can stay outside that range,
    since equal rows always share a cluster, a few far outliers keep a small one of their own, and
    groups that lie far apart may not even out fully.

    `batch_size=1, similarity="dot"` is the classic rule. Weights start uniform in (-0.5, 0.5), and
    rows come in their order. The largest `w·x + conscience` wins, moves by
    `learning_rate * (x - w)`, and loses `conscience_rate`. This rule runs on one core, and can
    leave a unit without rows.

    The input, `n_clusters`, `metric`, `n_init`, `tol`, `random_state`, `device` and the fitted
    attributes are as for `KMeans`.

    ```python
    model = uc.CompetitiveLearning(n_clusters=100, metric="cosine").fit(X)
    model.labels_, model.counts_
    ```

    Args:
        init: `"auto"`, or an array of shape (n_clusters, n_features). `"auto"` starts from k-means,
            or from uniform weights under `similarity="dot"`.
        max_iter: Passes over the rows. `None` allows 300, and makes 10 under the classic rule.
        batch_size: A number selects the classic rule, with the winners of so many rows found at
            once. With `None`, a batch is every row.
        similarity: `"distance"` subtracts `‖w‖²/2` from `w·x`, which otherwise favours long
            vectors. `"dot"` selects the classic rule.
        learning_rate: Of the classic rule.
        conscience_rate: Of the classic rule. `None` is 0.001, which under `"distance"` is
            multiplied by the squared spacing of the units.
    """

    _method = "competitive"
    _layer: CompetitiveLayer | None = None
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **CentroidModel._parameter_constraints,
        "batch_size": [COUNT, None],
        "similarity": [StrOptions({"distance", "dot"})],
        "learning_rate": [Interval(Real, 0, 1, closed="right")],
        "conscience_rate": [Interval(Real, 0, None, closed="left"), None],
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        metric: Metric = "euclidean",
        init: Any = "auto",
        n_init: int | str = "auto",
        max_iter: int | None = None,
        tol: float | None = None,
        batch_size: int | None = None,
        similarity: str = "distance",
        learning_rate: float = 0.1,
        conscience_rate: float | None = None,
        random_state: Any = None,
        device: DeviceName = "auto",
    ) -> None:
        search: dict[str, Any] = {"init": init, "n_init": n_init, "max_iter": max_iter, "tol": tol}
        super().__init__(
            n_clusters, metric=metric, random_state=random_state, device=device, **search
        )
        self.batch_size = batch_size
        self.similarity = similarity
        self.learning_rate = learning_rate
        self.conscience_rate = conscience_rate

    @property
    def conscience_(self) -> NDArray[Any]:
        """What is added to each unit's similarity."""
        if self._layer is not None:
            return self._layer.conscience
        return np.zeros(len(self.cluster_centers_)) if self._bias is None else self._bias / 2

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Learn from one more batch. The classic rule sees each of its rows once."""
        if not self._is_classic():
            return super().partial_fit(X)
        with as_input_error():
            self._validate_params()
        first = self._layer is None
        X = checked_rows(self, X, reset=first, metric=self.metric)
        with on_device_for(X, self.device) as self.device_:
            if first:
                self._layer = self._first_layer(X)
                self.n_iter_, self.counts_ = 0, np.zeros(self.n_clusters, np.int64)
            self._keep(self._learn(X, 1))
            self.counts_ = self.counts_ + self._label(X)
        return self

    def _is_classic(self) -> bool:
        return self.batch_size is not None or self.similarity == "dot"

    def _fit(self, X: Array) -> Centroids:
        self._layer = None
        if not self._is_classic():
            return super()._fit(X)
        self._layer = self._first_layer(X)
        self.n_iter_ = 0
        return self._learn(X, self.max_iter or _EPOCHS)

    def _first_layer(self, X: Array) -> CompetitiveLayer:
        dot = self.similarity == "dot"
        if start := self._start(X):
            weights = start.vectors
        elif dot:
            shape = self.n_clusters, X.shape[1]
            weights = check_random_state(self.random_state).uniform(-0.5, 0.5, shape)
        else:
            weights = super()._fit(X).vectors.astype(np.float64)
        rate = self.conscience_rate
        if rate is None:
            plain = dot or len(weights) == 1
            rate = _CONSCIENCE_RATE * (1 if plain else float(np.median(closest_others(weights)[1])))
        size = int(self.batch_size or 1)
        return CompetitiveLayer(
            weights, np.zeros(len(weights)), self.metric, dot, size, self.learning_rate, rate
        )

    def _learn(self, X: Array, epochs: int) -> Centroids:
        assert self._layer is not None
        for _ in range(epochs):
            self._layer = fold(X, learn, self._layer)
        self.n_iter_ += epochs
        return as_centroids(self._layer)
