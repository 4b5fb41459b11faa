"""The choice of k, and single nights, on the stored vectors of published data."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import normalized_mutual_info_score

import unsupervised_core as uc
from benchmarks import datasets
from benchmarks.drift import State
from tests import needs
from unsupervised_core.clustering.tasks.fit import choose_count
from unsupervised_core.store.arrays import to_matrix

pytestmark = pytest.mark.slow


def stored(store, column):
    """The vectors, ordered by a column of `items`, and that column."""
    results = uc.open(store)
    features, items = results.table("features"), results.table("items").to_pandas()
    values = items.set_index("id", drop=False)[column][features["id"].to_pylist()].to_numpy()
    return to_matrix(features["vector"])[values.argsort()], np.sort(values)


def nmi_lost_by_auto(X, truth):
    chosen, true = (
        normalized_mutual_info_score(truth, State.first(X, count, "cosine", restarts=1).labels)
        for count in (choose_count(X, "cosine", seed=0).count, len(set(truth)))
    )
    return true - chosen


@pytest.fixture(scope="module")
def questions(banking):
    return stored(banking, "row")[0]


@pytest.fixture(scope="module", params=["kmeans", "competitive"])
def first(questions, request):
    return State.first(questions, 77, "cosine", method=request.param, restarts=1)


def test_auto_does_as_well_on_banking_as_the_number_of_intents(questions):
    truth = pd.read_csv(needs.dataset("banking77/train.csv")).category
    assert abs(nmi_lost_by_auto(questions, truth)) <= 0.04


def test_auto_does_as_well_on_photos_as_the_number_of_objects(caltech):
    X, ids = stored(caltech, "id")
    assert abs(nmi_lost_by_auto(X, [id.split("/")[0] for id in ids])) <= 0.04


@pytest.mark.parametrize("shuffled", [True, False], ids=["more of the same", "new intents"])
def test_old_questions_keep_their_ids_when_a_tenth_arrives(questions, shuffled):
    X = np.random.default_rng(0).permutation(questions) if shuffled else questions
    before = State.first(X[:9003], 77, "cosine", restarts=1)
    after = before.then(X[9003:], free=shuffled)
    assert (after.clusters[:9003] == before.clusters).mean() >= 0.98
    # A free number moves towards the automatic choice, which is larger, but only step by step.
    assert 77 <= len(after.ids) <= (80 if shuffled else 77)


@pytest.mark.parametrize(
    "glosses", [slice(8000, 8200), slice(0, 117_000, 585)], ids=["one topic", "anything"]
)
def test_an_unrelated_topic_gets_new_ids(first, glosses):
    if not datasets.WORDNET.exists():
        needs.missing("the Debian package wordnet-base is not installed")
    after = first.then(datasets.embedded(datasets.glosses()[glosses]))
    assert len(after.ids) == 77
    assert (after.clusters[-200:] >= 77).mean() >= 0.8
    assert (after.clusters[:-200] == first.clusters).mean() >= 0.95
