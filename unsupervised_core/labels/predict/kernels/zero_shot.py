"""Softmax regression that starts from the vectors of the classes' names.

Without labels it is a zero-shot classifier: the nearest name wins (Radford et al., 2021). Labels
then correct the coefficients under a Gaussian prior that is centred on the names, so a class keeps
its name's coefficients until its labels say otherwise. A class without a name starts at the mean.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from unsupervised_core.labels.predict.kernels.regression import LabelledSample, SoftmaxModel
from unsupervised_core.types import Doubles, Floats, Integers

# In standard deviations of the items' scores, since each encoder has its own range of cosines.
_TEMPERATURE = 0.6
_PRIOR_VARIANCE = 30  # for rows whose variances add up to 1; from 3 up, it hardly matters
_ITERATIONS = 50


def fit_from_names(
    names: Floats, named: Integers, classes: int, items: Floats, sample: LabelledSample | None
) -> SoftmaxModel:
    """`names` has the vectors of the classes `named`. `items` are any of the items to predict."""
    origin = items.mean(axis=0)
    coefficients, intercepts = np.zeros((len(origin), classes)), np.zeros(classes)
    # Up to a constant for each row, a score is minus half the squared distance to the name.
    coefficients[:, named] = (names - names.mean(axis=0)).T
    distances = ((names - origin) ** 2).sum(axis=1, dtype=np.float64)
    intercepts[named] = (distances.mean() - distances) / 2
    scale = _TEMPERATURE * float(((items - origin) @ coefficients[:, named]).std()) or 1
    coefficients, intercepts = coefficients / scale, intercepts / scale
    if sample:
        rows, spread = sample.rows - origin, float(items.var(axis=0).sum()) ** 0.5 or 1
        scores = rows @ coefficients + intercepts
        coefficients += _correction(rows / spread, scores, sample) / spread
    arrays = (it.astype(np.float32) for it in (origin, coefficients, intercepts))
    return SoftmaxModel(np.arange(classes, dtype=np.float64), *arrays)


def _correction(rows: Floats, scores: Doubles, sample: LabelledSample) -> Doubles:
    """The coefficients to add, which have the greatest posterior probability given the labels."""
    given, weights = (np.arange(len(rows)), sample.targets.astype(int)), sample.weights
    shape = rows.shape[1], scores.shape[1]

    def loss_and_gradient(flat: Doubles) -> tuple[float, Doubles]:
        logs = log_softmax(scores + rows @ flat.reshape(shape).astype(np.float32), axis=1)
        errors = np.exp(logs)
        errors[given] -= 1
        gradient = rows.T @ (errors * weights[:, None]).astype(np.float32)
        loss = flat @ flat / (2 * _PRIOR_VARIANCE) - weights @ logs[given]
        return loss, gradient.ravel() + flat / _PRIOR_VARIANCE

    start, options = np.zeros(np.prod(shape)), {"maxiter": _ITERATIONS}
    found = minimize(loss_and_gradient, start, method="L-BFGS-B", jac=True, options=options)
    return np.asarray(found.x.reshape(shape))
