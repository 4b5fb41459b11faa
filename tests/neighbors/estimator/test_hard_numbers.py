"""Numbers that defeat 8 bits, or float32 products, or k-means cells."""

import dask.array as da
import numpy as np
import pytest

from tests.brute_force import check_graph, mixture
from tests.neighbors.hard_numbers import HARD, changed
from unsupervised_core.errors import InputError
from unsupervised_core.neighbors.estimator import NeighborIndex

ROWS = 7000  # too many to be searched exactly by default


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
