"""An index of several shards, which later nights update instead of building it again."""

import numpy as np
import pytest

import unsupervised_core as uc
from tests.brute_force import check_graph
from tests.forgetting.evidence import holders, runs_of
from tests.samples import blobs, by_id, write_vectors
from unsupervised_core.neighbors.records import StoredIndex
from unsupervised_core.store.arrays import to_matrix


def recall(results):
    """It fails on a list that is short, out of order or names an item that the run lacks."""
    features, lists = (results.table(it).sort_by("key") for it in ("features", "neighbors"))
    keys = features["key"].to_numpy()
    listed, distances = (np.array(lists[it].to_pylist()) for it in ("neighbor_keys", "distances"))
    positions = np.searchsorted(keys, listed)
    assert lists["key"].to_pylist() == keys.tolist()
    assert (keys[positions] == listed).all()
    X, distances = to_matrix(features["vector"]), distances.astype(np.float32)
    return check_graph(X, distances, positions, metric="euclidean", k=10, rows=300)


@pytest.fixture
def night(run, tmp_path, set_sizes):
    set_sizes(shard_bytes=600_000)
    X, _ = blobs(6400, groups=4)

    def night(rows):
        file = write_vectors(tmp_path / "in.parquet", X[rows], [f"v{it}." for it in rows])
        return run(file, id_column="id", clusters=4)

    return night


def test_lists_are_filled_up_in_every_run_and_the_next_night_updates_them(night, tmp_path):
    store = tmp_path / "store"
    night(range(6399))
    assert len(night(range(6400)).manifest.section(StoredIndex).shards) > 2
    ids = [f"v{it}." for it in range(100, 108)]

    uc.forget(store, ids)

    assert min(recall(uc.open(store, it)) for it in runs_of(store)) > 0.95
    after = night(range(1, 6400))
    assert after.manifest.section(StoredIndex).updates == 2
    assert recall(after) > 0.95

    keys = after.files.read_table(after.manifest.section(StoredIndex).shards[0].rows)["key"]
    items = after.table("items")
    shard = items.filter(np.isin(items["key"], keys))["id"].to_pylist()
    uc.forget(store, shard)

    assert min(recall(uc.open(store, it)) for it in runs_of(store)) > 0.95
    assert len(uc.open(store).search(vector=np.zeros(8))) == 10
    assert holders([*ids, *shard[:3]], store) == []


def test_a_store_without_lists_goes_on_after_it_has_lost_a_cluster(run, tmp_path):
    X, store = blobs(60, groups=2)[0], tmp_path / "store"
    X[0] = 1000
    job = {"id_column": "id", "clusters": 3, "neighbors": 0}
    before = by_id(run(write_vectors(tmp_path / "in.parquet", X[:50]), **job), "items", "cluster")

    uc.forget(store, "v0")

    assert uc.open(store).status()["clusters"] == 2
    after = run(write_vectors(tmp_path / "in.parquet", X), **job)
    del before["v0"]
    assert by_id(after, "items", "cluster").items() >= before.items()
    assert holders([X[0].tobytes()], store) == []
