"""Recall with default settings on real data."""

import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

from benchmarks import datasets
from tests import needs
from unsupervised_core.neighbors.estimator import NeighborIndex

pytestmark = pytest.mark.slow

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def wordnet():
    """Every fourth gloss. All would take minutes to embed, so the benchmark measures those."""
    needs.model(MINILM)
    return datasets.wordnet(every=4)


@pytest.mark.parametrize(
    ("load", "metric"),
    [("banking_vectors", "cosine"), (datasets.fashion, "euclidean"), (wordnet, "cosine")],
)
def test_nineteen_in_twenty_true_neighbours_are_found(load, metric, request):
    try:
        X = load() if callable(load) else request.getfixturevalue(load)
    except FileNotFoundError as error:
        needs.missing(str(error))
    distances, _ = NeighborIndex(metric=metric).fit(X).kneighbors()
    rows = np.random.default_rng(0).permutation(len(X))[:2000]
    true, _ = NearestNeighbors(algorithm="brute", metric=metric).fit(X).kneighbors(X[rows], 11)
    assert (distances[rows] <= true[:, -1:] + 1e-5).mean() >= 0.95
