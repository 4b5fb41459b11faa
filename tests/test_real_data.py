"""Whole runs on published data, scored against its publishers' labels."""

import json
import shutil

import duckdb
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

import unsupervised_core as uc
from tests import needs
from tests.command import unsupervised
from tests.samples import by_id, write_vectors
from unsupervised_core.store.arrays import to_matrix

pytestmark = pytest.mark.slow


def banking_nmi(results):
    rows = duckdb.read_parquet(results.status()["tables"]["items"]).df()
    truth = pd.read_csv(needs.dataset("banking77/train.csv")).category
    assert sorted(rows.row) == list(range(10_003))
    return normalized_mutual_info_score(truth[rows.row], rows.cluster)


def test_banking_questions_cluster_by_intent_from_their_text_alone(banking):
    results = uc.open(banking)
    assert results.status()["columns"] == ["text"]
    assert banking_nmi(results) >= 0.76


def test_banking_neighbours_are_those_of_brute_force(banking):
    results = uc.open(banking)
    features = results.table("features")
    vectors, ids = to_matrix(features["vector"]), np.array(features["id"].to_pylist())
    similar = vectors @ vectors.T
    np.fill_diagonal(similar, -1)
    found = by_id(results, "neighbors", "neighbor_ids")
    truth = ids[np.argpartition(-similar, 10, axis=1)[:, :10]]
    shared = [len(set(found[id]) & set(row)) for id, row in zip(ids, truth, strict=True)]
    assert np.mean(shared) / 10 >= 0.95


def test_search_finds_questions_about_a_card_that_has_not_arrived(banking):
    query = ["--text", "my card has not arrived", "--json"]
    hits = json.loads(unsupervised("search", banking, *query, cwd=banking).stdout)
    rows = by_id(uc.open(banking), "items", "row")
    truth = pd.read_csv(needs.dataset("banking77/train.csv")).category
    assert len(hits) == 10
    assert {truth[rows[hit["id"]]] for hit in hits} <= {"card_arrival", "card_delivery_estimate"}


def test_competitive_learning_evens_out_the_banking_clusters(banking, run, tmp_path):
    shutil.copytree(banking, tmp_path / "store", symlinks=True)  # to reuse its vectors
    results = run(needs.dataset("banking77/train.csv"), clusters=77, method="competitive")
    sizes = results.table("clusters")["size"].to_numpy()
    assert len(sizes) == 77
    assert 0 < sizes.min() <= sizes.max() <= 1.25 * sizes.mean()
    assert banking_nmi(results) == pytest.approx(banking_nmi(uc.open(banking)), abs=0.02)


def test_one_worker_gives_the_tables_of_two(run, tmp_path):
    random = np.random.default_rng(0)
    vectors = random.normal(size=(140_000, 6)) @ random.normal(size=(6, 40))  # three segments
    file = write_vectors(tmp_path / "in.parquet", vectors.astype(np.float32), row_group_size=20_000)
    two = run(file, clusters=50)
    one = run(file, clusters=50, scheduler=None, workers=1, out=tmp_path / "one")
    for name in ("items", "neighbors", "clusters"):
        assert one.table(name).equals(two.table(name))


def test_photos_cluster_by_object_and_an_image_finds_its_kind(caltech):
    folder = needs.dataset("caltech50")
    results = uc.open(caltech)

    clusters = by_id(results, "items", "cluster")
    kinds = [id.split("/")[0] for id in clusters]
    assert len(kinds) == 1500
    assert normalized_mutual_info_score(kinds, list(clusters.values())) >= 0.93
    hits = results.search(image=min((folder / "panda").iterdir()))["id"].to_pylist()
    assert {id.split("/")[0] for id in hits} == {"panda"}


def test_penguin_measurements_cluster_by_species(run):
    file = needs.dataset("penguins/penguins.csv")
    columns = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]
    items = run(file, clusters=3, columns=columns).table("items").to_pandas()
    assert len(items) == 344
    assert adjusted_rand_score(pd.read_csv(file).species[items.row], items.cluster) >= 0.75


def test_auto_gives_no_cluster_to_each_combination_of_the_penguins_categories(run):
    assert run(needs.dataset("penguins/penguins.csv"), clusters="auto").status()["clusters"] <= 6


def test_the_raw_penguin_export_runs_with_no_options(run):
    status = run(needs.dataset("penguins/penguins_raw.csv"), clusters=3).status()
    assert (status["features"], status["rows_out"]) == ("table", 344)
    assert "Sample Number" not in status["columns"]
