import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import normalized_mutual_info_score

from benchmarks import datasets
from tests import needs
from unsupervised_core.clustering.estimator import CompetitiveLearning, KMeans

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("seed", range(3))
def test_banking_intents_are_found_and_even_clusters_lose_little(banking_vectors, seed):
    X, intents = banking_vectors, pd.read_csv(needs.dataset("banking77/train.csv")).category
    plain = KMeans(77, metric="cosine", random_state=seed).fit_predict(X)
    even = CompetitiveLearning(77, metric="cosine", random_state=seed).fit_predict(X)
    score = normalized_mutual_info_score(intents, plain)
    assert score >= 0.76
    assert normalized_mutual_info_score(intents, even) == pytest.approx(score, abs=0.02)
    sizes = np.bincount(even, minlength=77)
    assert 0 < sizes.min() <= sizes.max() <= 1.25 * sizes.mean()


def test_fashion_reaches_the_inertia_of_faiss():
    if not datasets.FASHION.exists():
        needs.missing("the Debian package dataset-fashion-mnist is not installed")
    X = datasets.fashion()
    # faiss.Kmeans(784, 100) with its defaults has given 20.430 to 20.565, by machine.
    assert KMeans(100, random_state=0).fit(X).inertia_ / len(X) <= 1.002 * 20.430
