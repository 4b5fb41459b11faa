"""Hard inputs whose right result shows only in a whole run."""

import os

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from tests.samples import blobs, by_id, write_csv, write_pictures, write_vectors
from unsupervised_core.pipeline.summary import summarise


@pytest.mark.parametrize(
    ("offset", "scale", "features"),
    [
        pytest.param(1e6, 1, "none", id="a million"),
        pytest.param(1.7e9, 10, "none", id="Unix times"),
        pytest.param(1.7e9, 10, "table", id="Unix times in a table"),
        pytest.param((37.77, -122.42), 1e-3, "none", id="latitude and longitude"),
    ],
)
def test_numbers_far_from_zero_cluster_as_centred_ones(run, tmp_path, offset, scale, features):
    truth = np.arange(80) % 4
    centred = np.stack(np.divmod(truth, 2), 1) + np.random.default_rng(0).normal(0, 0.05, (80, 2))
    given = centred * scale + offset
    file = write_csv(tmp_path / "in.csv", a=given[:, 0], b=given[:, 1])
    results = run(file, features=features, clusters=4, neighbors=0)
    items = results.table("items").sort_by("row")
    assert adjusted_rand_score(truth, items["cluster"].to_numpy()) == 1
    if features == "none":
        [hit] = results.search(vector=given[5], top=1).to_pylist()
        assert (hit["distance"], hit["cluster"]) == (0, items["cluster"][5].as_py())


@pytest.mark.parametrize("others", [0, 20], ids=["all", "nine in ten"])
def test_identical_rows_leave_no_empty_cluster_and_no_nan(run, tmp_path, others):
    vectors = np.ones((200, 12), np.float32)
    vectors[:others] = np.random.default_rng(0).normal(size=(others, 12))
    results = run(write_vectors(tmp_path / "in.parquet", vectors), clusters="auto")
    items, clusters = results.table("items"), results.table("clusters")
    assert set(items["cluster"].to_pylist()) == set(clusters["cluster"].to_pylist())
    assert np.isfinite([items[name].to_numpy() for name in ("distance", "outlier_score")]).all()
    assert np.isfinite(clusters["centroid"].to_pylist()).all()


def test_filled_gaps_are_counted_in_the_summary(run, tmp_path):
    file = write_csv(tmp_path / "in.csv", x=[1.5, "", "NA", 4.5, 9], y=[1, 2, 8, 9, "NA"])
    results = run(file, neighbors=0)
    assert len(results.table("items")) == 5
    assert "3 gaps filled" in str(summarise(results))


def test_odd_names_a_loop_and_the_store_in_the_input_give_each_image_once(run, tmp_path):
    folder = write_pictures(tmp_path / "in", 6)
    names = ["a b", "c[1]", "d#1", "e%20", "f😀", os.fsdecode(b"g\xff")]
    for number, name in enumerate(names):
        (folder / f"{number}.png").rename(folder / f"{name}.png")
    (folder / "loop").symlink_to(folder)
    for seed in (0, 1):
        results = run(folder, out=folder / "store", features="pixels", neighbors=0, seed=seed)
    vectors = by_id(results, "features", "vector")
    assert sorted(vectors) == [f"{name}.png" for name in [*names[:-1], "g\\xff"]]
    assert (len(set(map(tuple, vectors.values()))), results.status()["rows_in"]) == (6, 6)


def test_under_a_new_model_clusters_keep_their_ids_through_their_members(run, tmp_path):
    class Mirrored:
        def encode(self, batch):
            return -np.array(batch)[:, :5]

    file = write_vectors(tmp_path / "in.parquet", blobs(120, groups=6)[0])
    first = run(file, clusters=6, neighbors=0)
    second = run(file, clusters=6, neighbors=0, features=Mirrored(), seed=1)
    assert (second.status()["rows_embedded"], second.status()["dims"]) == (120, 5)
    assert by_id(second, "items", "cluster") == by_id(first, "items", "cluster")
