import pickle
import subprocess
import sys

import numpy as np
import pytest

from tests.brute_force import distances_to, mixture
from tests.neighbors.hard_numbers import HARD
from unsupervised_core.errors import InputError, StoreError
from unsupervised_core.neighbors.search import search

FEW_AND_MANY = pytest.mark.parametrize("count", [12, 400])


def recall_of(hits, X, queries, metric="euclidean"):
    positions = (hits.keys - 5) // 3
    assert hits.ids.tolist() == [[f"item-{row}" for row in rows] for rows in positions]
    assert (np.diff(np.sort(positions, axis=1), axis=1) > 0).all()
    assert (np.diff(hits.distances, axis=1) >= 0).all()
    true = distances_to(X, queries, metric)
    found = np.take_along_axis(true, positions, axis=1)
    np.testing.assert_allclose(hits.distances, found, rtol=1e-4)
    return (found <= np.sort(true, axis=1)[:, [found.shape[1] - 1]] * (1 + 1e-6)).mean()


@FEW_AND_MANY
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_queries_find_their_nearest_items(index_rows, metric, count):
    X, queries = np.split(mixture(8000 + count, 24), [8000])
    index = index_rows(X, metric=metric, neighbors=0).index
    for top in (1, 10, 300):
        hits = search(index_rows.items, index, queries, top)
        assert hits.keys.shape == (count, top)
        assert recall_of(hits, X, queries, metric) >= 0.95


@FEW_AND_MANY
@pytest.mark.parametrize("dims", [2, 24])
def test_an_exact_index_is_searched_exactly(index_rows, dims, count):
    X, queries = mixture(5000, dims), mixture(count, dims, seed=1)
    index = index_rows(X, neighbors=0, recall=1).index
    assert recall_of(search(index_rows.items, index, queries, 25), X, queries) == 1


@FEW_AND_MANY
@pytest.mark.parametrize("rows", [1, 3, 2500])
def test_asking_for_more_than_exist_gives_all(index_rows, rows, count):
    X, queries = mixture(rows, 16), mixture(count, 16, seed=1)
    index = index_rows(X, neighbors=0).index
    hits = search(index_rows.items, index, queries, 10**9)
    assert hits.keys.shape == (count, rows)
    assert recall_of(hits, X, queries) == 1


@FEW_AND_MANY
def test_more_copies_are_found_than_the_graph_lists(index_rows, count):
    X = mixture(7000, 16)
    X[100:200] = X[100]
    index = index_rows(X, neighbors=0).index
    hits = search(index_rows.items, index, np.tile(X[100], (count, 1)), 60)
    assert hits.ids[-1].tolist() == [f"item-{row}" for row in range(100, 160)]


@FEW_AND_MANY
def test_only_the_probed_shards_are_read(files, index_rows, count):
    X = mixture(8000, 16)
    X[4000:] += 1000
    index = index_rows(X, neighbors=0).index
    far = [s for s in index.shards if min(files.read_table(s.rows)["key"].to_pylist()) > 12_002]
    assert far
    for shard in far:
        files.remove(shard.rows.path)
        files.remove(shard.cells.path)
    assert recall_of(search(index_rows.items, index, X[:count], 10), X, X[:count]) >= 0.95
    with pytest.raises(StoreError, match="missing"):
        search(index_rows.items, index, X[-count:], 10)


def test_a_lone_query_loads_no_heavy_library(index_rows):
    index = index_rows(mixture(50, 16), neighbors=0).index
    script = f"""
import pickle, sys, numpy
from unsupervised_core.neighbors.search import search
items, index = pickle.loads({pickle.dumps((index_rows.items, index))!r})
print(len(search(items, index, numpy.ones((1, 16), "f4"), 3).ids[0]))
print(*{{"dask", "numba", "onnxruntime", "scipy", "sklearn"}} & set(sys.modules))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.split() == ["3"]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ([1, 2], "2 dimensions.*have 3"),
        ([1, 2, np.nan], "Query 1 holds NaN"),
        ([0, 0, 0], "all zeros"),
    ],
)
def test_an_unusable_query_is_explained(index_rows, query, message):
    index = index_rows(mixture(20, 3), metric="cosine").index
    with pytest.raises(InputError, match=message):
        search(index_rows.items, index, np.array([query], np.float32), 5)


@pytest.mark.parametrize("name", HARD)
def test_hard_numbers_are_searched_as_well(index_rows, name):
    X, queries = np.split(HARD[name](mixture(7140, 16)).astype(np.float32), [7000])
    index = index_rows(X, neighbors=0).index
    assert recall_of(search(index_rows.items, index, queries, 10), X, queries) >= 0.95


def test_queries_that_are_unlike_the_items_find_their_nearest_too(index_rows):
    X, queries = np.split(mixture(20_300, 24), [20_000])
    queries += 10 * np.random.default_rng(0).normal(size=queries.shape)
    index = index_rows(X, neighbors=0).index
    assert recall_of(search(index_rows.items, index, queries, 10), X, queries) >= 0.95
