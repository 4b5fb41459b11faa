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


def test_a_measured_threshold_holds_only_for_the_encoders_own_vectors_and_metric():
    dinov2 = features("dinov2", "image", "cosine", 384)
    measured = default_threshold(dinov2, 0.9, None)
    by_name = features("facebook/dinov2-small", "image", "cosine", 384)
    assert default_threshold(by_name, 0.1, None) == measured
    reduced = replace(dinov2, reduction=Reduction("pca", 32, "", StoredFile("", 0, 0)))
    for other in (reduced, features("someone/else", "image", "cosine", 384)):
        assert default_threshold(other, 0.9, None) < measured / 10
    assert default_threshold(replace(dinov2, metric="euclidean"), 40, None) == 10


def test_the_last_threshold_stays_until_the_spacing_has_changed_much():
    unknown = features("none", "vector", "euclidean", 64)
    first = default_threshold(unknown, 1.0, None)
    assert default_threshold(unknown, 0.8, first) == first
    assert default_threshold(unknown, 0.1, first) == pytest.approx(first / 10)
