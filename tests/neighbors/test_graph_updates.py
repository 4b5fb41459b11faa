import tempfile
from dataclasses import replace

import numpy as np
import pytest
from distributed import Client
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.brute_force import distances_to, mixture
from tests.neighbors.changing_items import ChangingItems
from unsupervised_core.engine.tasks import Executor
from unsupervised_core.neighbors.search import search
from unsupervised_core.neighbors.tables import ItemVectors, read_quantizer
from unsupervised_core.sizes import SIZES
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import listed_files


@pytest.fixture(autouse=True, scope="module")
def small_shards():
    with SIZES.override(shard_bytes=900_000):
        yield


def churn(nights, pool, rng, rows):
    """Add, edit, delete and rename so many rows each."""
    edited, renamed, deleted = rng.permutation(len(nights.X))[: 3 * rows].reshape(3, -1)
    nights.edit(edited, pool[:rows])
    nights.rename(renamed)
    nights.delete(deleted)
    nights.add(pool[rows : 2 * rows])


def search_recall(nights, queries):
    hits = search(ItemVectors(nights.files, nights.segments), nights.graph.index, queries, 10)
    positions = np.searchsorted(nights.keys, hits.keys)
    assert hits.ids.tolist() == nights.ids[positions].tolist()
    true = distances_to(nights.X, queries, nights.settings["metric"])
    found = np.take_along_axis(true, positions, axis=1)
    return (found <= np.sort(true, axis=1)[:, [9]] * (1 + 1e-6)).mean()


def test_recall_holds_through_thirty_nights_of_churn_and_drift(files):
    X, rng = mixture(11_000, 24), np.random.default_rng(0)
    nights, updates = ChangingItems(files, X[:9000], metric="cosine"), 0
    heading = rng.normal(size=24).astype(np.float32)
    for night, pool in enumerate(np.split(X[9000:10_200], 30)):
        churn(nights, pool, rng, 5)
        nights.add(pool[10:25])
        nights.add(pool[25:] / 3 + night * heading / 2)
        graph, true = nights.run(), nights.check(rows=1000)
        assert min(graph.recall, true) >= 0.95
        assert graph.recall == pytest.approx(true, abs=0.012)
        updates += graph.index.updates > 0
    assert 24 <= updates < 30
    assert search_recall(nights, X[-400:]) >= 0.95
    assert search_recall(nights, nights.X[-12:] + np.float32(0.1)) >= 0.95


STEPS = st.tuples(
    st.sampled_from(["add", "add far", "add copies", "edit", "delete", "rename", "run"]),
    st.integers(1, 25),
)


@settings(max_examples=8)
@given(st.sampled_from([2, 16]), st.lists(STEPS, min_size=3, max_size=8), st.integers(0, 99))
def test_an_exact_index_has_the_distances_of_a_fresh_one_after_any_history(dims, steps, seed):
    pool, rng = mixture(3000, dims, seed), np.random.default_rng(seed)
    tiny_shards = SIZES.override(exact_search_rows=100, shard_bytes=1)
    with tempfile.TemporaryDirectory() as folder, tiny_shards:
        nights = ChangingItems(Files.at(folder), pool[:2500], recall=1)
        for step, count in [*steps, ("run", 0)]:
            rows, new = rng.permutation(len(nights.X))[:count], rng.permutation(pool)[:count] + 0.5
            match step:
                case "add" | "add far":
                    nights.add(new + 100 * (step == "add far"))
                case "add copies":
                    nights.add(nights.X[[rows[0]] * count])
                case "edit":
                    nights.edit(rows, new)
                case "delete" | "rename":
                    getattr(nights, step)(rows)
                case "run":
                    nights.run()
                    assert nights.check(rows=50) == 1
        assert nights.table()["distances"].equals(nights.table(nights.fresh())["distances"])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_an_exact_update_gives_the_table_of_a_fresh_build(files, metric):
    X = mixture(7100, 16)
    nights = ChangingItems(files, X[:7000], metric=metric, recall=1)
    churn(nights, X[7000:], np.random.default_rng(0), 50)
    nights.run()
    assert nights.table().equals(nights.table(nights.fresh()))


def test_small_data_is_built_anew_and_so_stays_exact(files):
    X = mixture(6100, 16)
    nights = ChangingItems(files, X)
    assert nights.graph.recall < 1
    nights.delete(np.arange(100))
    assert nights.run().recall == nights.check() == 1


def test_new_items_get_lists_at_once_and_no_old_file_is_written_again(files):
    X = mixture(7060, 16)
    nights = ChangingItems(files, X[:7000])
    built = nights.graph
    for new in np.split(X[7000:], 3):
        nights.add(new)
        graph = nights.run()
        assert graph.tables[:-1] == built.tables
        assert graph.index.shards == built.index.shards
    assert graph.tables[-1].rows == 60
    listed = np.array(nights.table()["distances"].to_pylist())[-20:]
    true = np.sort(distances_to(X, X[-20:]), axis=1)[:, [10]]
    assert (listed <= true * (1 + 1e-6)).mean() >= 0.95


def test_old_lists_take_in_new_items_before_their_recall_falls_below_the_target(files):
    """A few items in the middle of structureless data are near neighbours of nearly all others."""
    rng = np.random.default_rng(0)
    nights = ChangingItems(files, rng.normal(size=(7000, 32)).astype(np.float32))
    nights.add(rng.normal(size=(5, 32)).astype(np.float32) / 10)
    assert nights.run().index.updates == 0
    assert nights.check() >= 0.95


def test_the_reported_recall_counts_the_stale_lists_of_a_growing_topic(files):
    X = mixture(20_900, 16)
    nights = ChangingItems(files, X[:20_000])
    for new in np.split(X[20_000:] + 100, 6):
        nights.add(new)
        graph = nights.run()
    assert graph.index.updates > 0
    assert 0.95 <= nights.check(rows=3000) == pytest.approx(graph.recall, abs=0.008)


def test_the_delta_forgets_items_that_leave_and_keeps_no_vector_of_its_own(files):
    X = mixture(7011, 16)
    nights = ChangingItems(files, X[:7000], metric="cosine")
    nights.add(X[7000:7010])
    assert nights.run().index.delta
    nights.delete(np.arange(7000, 7010))
    assert nights.run().index.delta is None
    nights.add(X[7010:])
    index = nights.run().index
    origins = [read_quantizer(files, it)[0].origin for it in (index, index.delta)]
    np.testing.assert_array_equal(*origins)
    assert nights.check() >= 0.95


def test_copies_stay_each_others_neighbours_when_the_first_of_them_leave(files):
    X = mixture(20_000, 16)
    X[100:160] = X[100]
    nights = ChangingItems(files, X)
    nights.delete(np.arange(100, 120))
    assert nights.run().index.updates == 1
    assert not np.any(nights.table()["distances"][100:140].to_pylist())


def test_an_edited_item_is_found_where_it_now_lies_and_only_once(files):
    X = mixture(7000, 16)
    nights = ChangingItems(files, X.copy())
    nights.edit([7, 8], [X[7] + 1e-3, X[8] + 100])
    assert nights.run().index.updates == 1
    items = ItemVectors(files, nights.segments)
    keys = search(items, nights.graph.index, np.array([X[7], X[8] + 100, X[8]]), 10).keys
    assert keys[:2, 0].tolist() == nights.keys[[7, 8]].tolist()
    assert len(set(keys[0])) == 10
    assert nights.keys[8] not in keys[2]


def test_files_far_from_any_change_are_listed_again(files):
    X = mixture(8050, 16)
    X[:4000] += 1000
    nights = ChangingItems(files, X[:8000])
    before = nights.graph
    nights.add(X[8000:])
    nights.rename([5000])
    nights.delete([6000])
    after = nights.run()
    far = [max(files.read_table(file)["key"].to_pylist()) < 12_005 for file in before.tables]
    assert any(far)
    for at in np.flatnonzero(far):
        assert before.tables[at] in after.tables
    assert after.index.shards == before.index.shards
    assert nights.check() >= 0.95


def test_a_renamed_item_has_its_new_id_wherever_it_is_listed(files):
    nights = ChangingItems(files, mixture(7000, 16))
    nights.rename(np.arange(0, 7000, 500))
    assert nights.run().index.updates == 1
    assert nights.check() >= 0.95


def test_other_segments_of_the_same_items_change_nothing(files):
    nights = ChangingItems(files, mixture(500, 16), segment_rows=100)
    before, nights.segment_rows = nights.graph, 170
    assert nights.run() is before


def test_an_index_without_lists_is_updated_for_search(files):
    X = mixture(7400, 24)
    nights = ChangingItems(files, X[:7000], neighbors=0)
    churn(nights, X[7000:], np.random.default_rng(0), 50)
    graph = nights.run()
    assert (graph.index.updates, graph.tables) == (1, ())
    assert search_recall(nights, X[7000:]) >= 0.95


def test_a_recall_that_falls_short_is_noticed_and_mended(files):
    X = mixture(7010, 24)
    nights = ChangingItems(files, X[:7000], recall=0.2)
    assert nights.check() < 0.95
    nights.settings["recall"] = 0.95
    nights.graph = replace(nights.graph, index=replace(nights.graph.index, recall=0.95))
    nights.add(X[7000:])
    graph = nights.run()
    assert graph.index.updates == 0
    assert nights.check(rows=1000) >= 0.95
    written = [f"night-2/index/{name}" for name in files.names("night-2/index")]
    assert written == sorted(it.path for it in listed_files(graph.index))


def test_rows_that_pile_up_in_one_place_do_not_overfill_a_shard(files):
    X = mixture(11_000, 16)
    nights = ChangingItems(files, X[:8000])
    for pile in np.split(X[8000:] / 10 + 50, 3):
        nights.add(pile)
        shards = nights.run().index.shards
        assert max(shard.rows.rows for shard in shards) <= 1.5 * 900_000 / (4 * 16 + 24 * 10 + 64)
    assert nights.check() >= 0.95


def test_a_shard_may_lose_all_its_rows(files, set_sizes):
    set_sizes(shard_bytes=1)
    nights = ChangingItems(files, mixture(8000, 16), neighbors=1)
    keys = files.read_table(nights.graph.index.shards[0].rows)["key"]
    nights.delete(np.searchsorted(nights.keys, keys))
    nights.run()
    assert nights.check() >= 0.95


def test_workers_buckets_and_shuffle_rounds_change_nothing(files, scheduler, set_sizes):
    X = mixture(7100, 24)
    nights = ChangingItems(files, X[:7000])
    graph, segments = nights.graph, nights.segments
    churn(nights, X[7000:], np.random.default_rng(0), 10)
    expected = nights.table(nights.run())

    nights.graph, nights.segments = graph, segments
    with Client(scheduler, set_as_default=False) as client, SIZES.override(bucket_rows=5000):
        nights.executor = Executor(scheduler=client)
        assert nights.table(nights.run()).equals(expected)

    nights.graph, nights.segments = graph, segments
    nights.executor = Executor(scheduler="sync")
    set_sizes(file_shuffle_fan_out=2)
    assert nights.table(nights.run()).equals(expected)
    assert nights.graph.index.updates == 1
