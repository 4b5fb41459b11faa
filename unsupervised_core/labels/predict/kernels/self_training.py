"""Self-training: a nearest class mean classifier, fitted to the pseudo-labels of label propagation.

With one or two labels a class, propagation draws the borders between classes from the few links
around each label. The class means are estimated from all items, so their errors are different ones.
The two predictions are multiplied, and then smoothed over the graph again.
"""

import numpy as np
from scipy import sparse
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from unsupervised_core.labels.predict.kernels import spreading
from unsupervised_core.labels.predict.kernels.regression import SoftmaxModel
from unsupervised_core.labels.predict.kernels.spreading import ClassCoding, ClassScores
from unsupervised_core.types import Doubles, Floats, Integers

_MIN_PROBABILITY = 1e-3  # The classifier can weaken a class, but not rule it out.
_CALIBRATION_ROWS = 2048
_LOG_SCALES = -3, 5  # the range for the logits' standard deviation: from no opinion to certainty


def pseudo_labels(
    distances: Floats, neighbors: Integers, targets: Doubles, coding: ClassCoding
) -> ClassScores:
    """Propagate the labels of a k-NN graph's first rows, and return all rows' probabilities."""
    items, k = neighbors.shape
    ends = np.repeat(np.arange(items), k), neighbors.ravel()
    weights = np.tile(spreading.link_weights(distances).ravel(), 2)
    links = spreading.transition_matrix(np.r_[ends], np.r_[ends[::-1]], weights, (items, items))
    scores = ClassScores.blank(items)
    scores[: len(targets)] = coding.encode(targets)
    scores = spreading.sweep(links, np.arange(len(targets), items), scores, spreading.SWEEPS)
    return coding.probabilities(scores, scores.mass(len(coding)) / items)


def fit_class_means(rows: Floats, labels: ClassScores, classes: int) -> SoftmaxModel:
    """The softmax of the negative squared distances to the means of the classes.

    Its temperature is the one under which the pseudo-labels are likeliest (Guo et al., 2017). So
    where the means describe the classes badly, the model is unsure and changes little.
    """
    origin = rows.mean(axis=0, dtype=np.float64).astype(np.float32)
    rows, items = rows - origin, np.indices(labels.classes.shape)[0]
    entries = labels.values.ravel(), (labels.classes.ravel(), items.ravel())
    members = sparse.csr_array(entries, (classes, len(rows)))
    means = members @ rows / members.sum(axis=1).clip(min=1)[:, None]
    intercepts = -(means**2).sum(axis=1) / 2

    reached = np.flatnonzero(labels.values[:, 0])
    reached = reached[:: 1 + len(reached) // _CALIBRATION_ROWS]
    logits = rows[reached] @ means.T + intercepts
    unit = float((logits - logits.mean(axis=1, keepdims=True)).std(dtype=np.float64)) or 1
    given = np.arange(len(reached)), labels.classes[reached, 0]

    def loss(log_scale: float) -> float:
        return -float(log_softmax(logits * (np.exp(log_scale) / unit), axis=1)[given].sum())

    scale = float(np.exp(minimize_scalar(loss, bounds=_LOG_SCALES).x) / unit)
    numbers = np.arange(classes, dtype=np.float64)
    return SoftmaxModel(numbers, origin, means.T * scale, intercepts * scale)


def multiply(propagated: ClassScores, classified: ClassScores) -> ClassScores:
    """The product of two predictions, scaled so that each item keeps its total in the first."""
    is_same = propagated.classes[:, :, None] == classified.classes[:, None, :]
    factors = (is_same * classified.values[:, None, :]).sum(axis=2) + _MIN_PROBABILITY
    products = propagated.values * factors
    totals = products.sum(axis=1, keepdims=True)
    np.divide(products, totals, out=products, where=totals > 0)
    return ClassScores.ranked(
        propagated.classes, products * propagated.values.sum(axis=1, keepdims=True)
    )
