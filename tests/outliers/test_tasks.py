import numpy as np
import pytest
from scipy.spatial.distance import cdist

from tests.inspection import inspect
from tests.samples import blobs


def scores(tmp_path, *parts, **options):
    return inspect(tmp_path, np.concatenate(parts), 0, **options)[0]["outlier_score"].to_numpy()


def test_a_score_is_the_mean_distance_to_the_ten_nearest_items(tmp_path):
    X = np.random.default_rng(0).normal(size=(300, 40))
    expected = np.sort(cdist(X, X), axis=1)[:, 1:11].mean(axis=1)
    np.testing.assert_allclose(scores(tmp_path, X, segments=3, shards=2), expected, rtol=1e-5)


@pytest.mark.parametrize(("size", "spread"), [(8, 0.01), (15, 0), (30, 0.3), (50, 0.01)])
def test_a_micro_cluster_of_junk_scores_as_one_such_item_would(tmp_path, size, spread):
    X = blobs(900)[0]
    junk = 60 + np.random.default_rng(0).normal(0, spread, (size, 8))
    found = scores(tmp_path, X, junk, segments=2, shards=2)
    assert found[900:].min() > found[:900].max()
    np.testing.assert_allclose(found[900:], np.sort(cdist(junk[:1], X))[0, :10].mean(), rtol=0.02)


def test_copies_of_an_ordinary_item_stay_ordinary(tmp_path):
    X = blobs(900)[0]
    alone = scores(tmp_path, X)
    typical = np.argsort(alone)[450]
    found = scores(tmp_path, X, X[[typical] * 30])
    np.testing.assert_allclose(found[900:], alone[typical], rtol=1e-5)


@pytest.mark.parametrize("sizes", [[30] * 30, [300, 300, 300, 40]])
def test_small_clusters_of_ordinary_items_are_not_the_strangest(tmp_path, sizes):
    random = np.random.default_rng(0)
    centres = random.normal(0, 20, (len(sizes), 8))
    X = centres.repeat(sizes, axis=0) + random.normal(size=(sum(sizes), 8))
    assert scores(tmp_path, X, centres[:1] + 4).argmax() == len(X)
