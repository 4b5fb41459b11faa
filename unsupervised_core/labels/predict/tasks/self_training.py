"""Fit the self-trained classifier in one task, on a sample of the items with a graph of its own."""

import numpy as np

from unsupervised_core.labels.predict.kernels.regression import LabelledSample, SoftmaxModel
from unsupervised_core.labels.predict.kernels.self_training import fit_class_means, pseudo_labels
from unsupervised_core.labels.predict.kernels.spreading import ClassCoding
from unsupervised_core.neighbors.index import knn_graph
from unsupervised_core.types import Floats

_GRAPH_NEIGHBORS, _GRAPH_RECALL = 20, 0.95


def self_train(
    labels: LabelledSample, items: Floats, coding: ClassCoding, seed: int
) -> SoftmaxModel:
    """Both samples have `normalized` rows, which the model then takes."""
    rows = np.vstack([labels.rows, items])
    distances, neighbors = knn_graph(rows, "euclidean", _GRAPH_NEIGHBORS, _GRAPH_RECALL, seed)
    probabilities = pseudo_labels(distances, neighbors, labels.targets, coding)
    return fit_class_means(rows, probabilities, len(coding))
