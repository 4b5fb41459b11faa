from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import KDTree

from unsupervised_core.duplicates import threshold
from unsupervised_core.modalities import modality_of
from unsupervised_core.store.manifest import Features, Reduction
from unsupervised_core.types import EncoderSpec, Layout, StoredFile


def default_threshold(features, spacing, last):
    matcher = modality_of(features.layout).matcher(None)
    return threshold.default_threshold(features, matcher, spacing, last)


def features(name, kind, metric, dims):
    return Features(Layout(kind, "content"), EncoderSpec(name, "", metric, "", dims), metric)


@pytest.mark.parametrize("dims", [1, 2, 3, 8])
def test_no_two_of_many_random_vectors_are_duplicates_by_default(dims):
    X = np.random.default_rng(0).normal(size=(5_000, dims))
    lengths = KDTree(X).query(X, 11)[0]
    unknown = features("none", "vector", "euclidean", dims)
    assert 0 < default_threshold(unknown, np.median(lengths[:, 10]), None) < lengths[:, 1].min()


def test_a_users_model_gets_the_threshold_of_a_built_in_one_however_dense_the_data():
    dinov2 = features("dinov2", "image", "cosine", 384)
    reduced = replace(dinov2, reduction=Reduction("pca", 32, "", StoredFile("", 0, 0)))
    for other in (reduced, features("someone/else", "image", "cosine", 384)):
        assert default_threshold(other, 0.1, None) == default_threshold(dinov2, 0.9, None)


def test_a_cosine_threshold_does_not_hold_under_another_metric():
    dinov2 = features("dinov2", "image", "cosine", 384)
    assert default_threshold(replace(dinov2, metric="euclidean"), 40, None) == 40


def test_the_last_threshold_stays_until_the_spacing_has_changed_much():
    unknown = features("none", "vector", "euclidean", 64)
    first = default_threshold(unknown, 1.0, None)
    assert default_threshold(unknown, 0.8, first) == first
    assert default_threshold(unknown, 0.1, first) == pytest.approx(first / 10)
