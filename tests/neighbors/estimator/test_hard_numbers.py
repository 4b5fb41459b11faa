"""Numbers that defeat 8 bits, or float32 products, or k-means cells."""

import dask.array as da
import numpy as np
import pytest

from tests.brute_force import check_graph, mixture
from unsupervised_core.errors import InputError
from unsupervised_core.neighbors.estimator import NeighborIndex

ROWS = 7000  # too many to be searched exactly by default


def changed(X, where, value):
    X = X.copy()
    X[where] = value
    return X


def far_apart(X):
    centres = np.random.default_rng(2).normal(size=(100, X.shape[1])) * 1e3
    return (centres[np.arange(len(X)) % 100] + X / 1e3).astype(np.float32)


HARD = {
    "an offset of a million": lambda X: X + np.float32(1e6),
    "unix times": lambda X: changed(
        X.astype(np.float64), np.s_[:, 0], 1.8e9 + X[:, 0].astype("f8")
    ),
    "latitude and longitude": lambda X: X / 1e4 + np.float32(48.85),
    "one column a million times the others": lambda X: changed(X, np.s_[:, 0], X[:, 0] * 1e6),
    "one outlier": lambda X: changed(X, 0, 1e9),
    "tight clusters far apart": far_apart,
    "near copies": lambda X: np.repeat(X[::7], 7, axis=0) + X / 1e5,
    "huge values": lambda X: X * np.float32(1e25),
    "tiny values": lambda X: X * np.float32(1e-25),
    "sorted rows": lambda X: X[np.argsort(X[:, 0])],
    "a class in the last chunk": lambda X: changed(X, np.s_[-40:], X[-40:] + 100),
    "nine in ten identical": lambda X: changed(X, np.arange(len(X)) % 10 > 0, X.mean(axis=0)),
    "all identical": lambda X: changed(X, np.s_[:], X[0]),
}


@pytest.mark.parametrize("name", HARD)
def test_one_shard_meets_the_target(name):
    X = HARD[name](mixture(ROWS, 16))
    assert check_graph(X, *NeighborIndex().fit(X).kneighbors(), rows=1000) >= 0.95


@pytest.mark.parametrize(("dims", "recall"), [(2, 1), (16, 1), (16, 0.95)])
@pytest.mark.parametrize("name", HARD)
def test_several_shards_meet_the_target(name, dims, recall, set_sizes):
    set_sizes(shard_bytes=700_000)
    X = HARD[name](mixture(ROWS, dims))
    lists = NeighborIndex(recall=recall).fit(da.from_array(X, chunks=(3000, -1))).kneighbors()
    assert check_graph(X, *lists, rows=1000) >= recall


@pytest.mark.parametrize("name", ["an offset of a million", "huge values", "all identical"])
def test_cosine_distances_are_true(name):
    X = HARD[name](mixture(ROWS, 16))
    lists = NeighborIndex(metric="cosine").fit(X).kneighbors()
    assert check_graph(X, *lists, metric="cosine", rows=1000) >= 0.95


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X.astype(np.uint8),
        lambda X: X.astype(np.float64),
        lambda X: X.astype(">f4"),
        np.asfortranarray,
    ],
)
def test_other_types_give_the_same_as_float32(convert):
    X = np.clip(np.rint(mixture(ROWS, 16) * 5 + 128), 0, 255)
    expected = NeighborIndex().fit(X).kneighbors()
    np.testing.assert_array_equal(NeighborIndex().fit(convert(X)).kneighbors(), expected)


def test_float16_near_its_maximum_gives_the_same_as_float32():
    X = (60_000 + 100 * mixture(ROWS, 16)).clip(0, 65_000).astype(np.float16)
    expected = NeighborIndex().fit(X.astype(np.float32)).kneighbors()
    np.testing.assert_array_equal(NeighborIndex().fit(X).kneighbors(), expected)


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (np.inf, "infinity"), (0, "zeros")])
def test_an_unusable_row_is_named(value, cause):
    with pytest.raises(InputError, match=f"Row 7 .*{cause}"):
        NeighborIndex(metric="cosine").fit(changed(mixture(20, 4), 7, value))
