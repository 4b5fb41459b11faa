import dask
import duckdb
import numpy as np
import pyarrow as pa
import pytest
from distributed import Client
from pydantic import TypeAdapter

from tests.brute_force import check_graph, mixture
from unsupervised_core.neighbors.records import StoredIndex
from unsupervised_core.store.manifest import listed_files


def table_of(files, graph):
    return pa.concat_tables(files.read_table(file) for file in graph.tables)


def lists_of(files, graph):
    """The distances and positions, in the order of the array's rows."""
    columns = table_of(files, graph).to_pydict()
    order = np.argsort([int(name[5:]) for name in columns["id"]])
    positions = [[int(name[5:]) for name in names] for names in columns["neighbor_ids"]]
    return np.array(columns["distances"], np.float32)[order], np.array(positions, int)[order]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_every_item_gets_its_neighbours_across_shards(files, index_rows, metric):
    X = mixture(9000, 24)
    graph = index_rows(X, metric=metric)
    assert len(graph.index.shards) > 3
    true = check_graph(X, *lists_of(files, graph), metric=metric, rows=2000)
    assert 0.95 <= true < 1
    assert graph.recall == pytest.approx(true, abs=0.01)


@pytest.mark.parametrize(("dims", "recall"), [(24, 1), (3, 0.95)])
def test_exact_when_asked_and_in_few_dimensions(files, index_rows, dims, recall):
    X = mixture(7000, dims)
    graph = index_rows(X, recall=recall)
    assert check_graph(X, *lists_of(files, graph), rows=2000) == graph.recall == 1


@pytest.mark.parametrize("rows", [1, 2, 3])
def test_few_items_have_short_lists(files, index_rows, rows):
    X = mixture(rows, 16)
    assert check_graph(X, *lists_of(files, index_rows(X))) == 1


def test_lists_are_full_when_they_outgrow_cells_and_shards(files, index_rows):
    X = mixture(2500, 16)
    graph = index_rows(X, neighbors=1000)
    assert min(shard.rows.rows for shard in graph.index.shards) < 1000
    assert check_graph(X, *lists_of(files, graph), k=1000) >= 0.95


def test_copies_of_one_row_are_spread_over_shards(files, index_rows):
    X = mixture(12_000, 16)
    X[1200:] = X[0]
    graph = index_rows(X)
    assert max(shard.rows.rows for shard in graph.index.shards) < 3000
    assert check_graph(X, *lists_of(files, graph), rows=3000) >= 0.95


def test_workers_and_schedulers_change_nothing(files, index_rows):
    X = mixture(8000, 24)
    with dask.config.set(scheduler="sync"):
        expected = table_of(files, index_rows(X, "sync"))
    assert table_of(files, index_rows(X, "threads")).equals(expected)
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        assert table_of(files, index_rows(X, "processes")).equals(expected)


def test_small_files_and_a_shuffle_in_several_rounds_change_nothing(files, index_rows, set_sizes):
    X = mixture(8000, 24)
    expected = table_of(files, index_rows(X, "direct"))
    set_sizes(file_shuffle_fan_out=2, index_task_bytes=200_000)
    assert table_of(files, index_rows(X, "in-rounds", file_rows=333)).equals(expected)


def test_duckdb_reads_the_table(files, index_rows):
    graph = index_rows(np.array([[1], [2], [9]], np.float32))
    found = duckdb.read_parquet([files.url(file.path) for file in graph.tables]).order("id")
    kinds = ["VARCHAR", "VARCHAR[]", "FLOAT[]", "BIGINT", "BIGINT[]"]
    assert [str(kind) for kind in found.types] == kinds
    assert found.fetchall()[0] == ("item-0", ["item-1", "item-2"], [1, 8], 5, [8, 11])


def test_the_record_lists_its_files_and_survives_json(files, index_rows):
    index = index_rows(mixture(7000, 16), neighbors=0).index
    adapter = TypeAdapter(StoredIndex)  # as in a manifest
    assert adapter.validate_json(adapter.dump_json(index)) == index
    assert sorted(it.path for it in listed_files(index)) == [
        f"run/index/{n}" for n in files.names("run/index")
    ]
    assert not files.exists("run/table")


def test_the_index_is_a_quarter_of_the_vectors_and_leaves_no_scratch(files, index_rows):
    X = mixture(7000, 128)
    index = index_rows(X, neighbors=0).index
    assert sum(shard.rows.size for shard in index.shards) < 0.28 * X.nbytes
    assert not files.walk("run/scratch")


def test_every_step_reports_its_end(index_rows):
    last = {}
    index_rows(mixture(7000, 16), progress=lambda step, *count: last.update({step: count}))
    assert len(last) > 3
    assert all(done == total > 0 for done, total, _ in last.values())
