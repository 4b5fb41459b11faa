import math

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from tests.samples import blobs, by_id, write_vectors
from unsupervised_core.clustering.records import Clustering


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_clusters_table_agrees_with_the_items(run, tmp_path, set_sizes, metric):
    set_sizes(segment_rows=30)  # more than one level of merging
    vectors, _ = blobs(300)
    results = run(write_vectors(tmp_path / "in.parquet", vectors), clusters=3, metric=metric)

    if metric == "cosine":
        vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    items = results.table("items").to_pandas()
    clusters = results.table("clusters").to_pylist()
    for it in clusters:
        members = items[items.cluster == it["cluster"]]
        squares = np.square(vectors[members.row] - it["centroid"]).sum(1)
        assert it["size"] == len(members) == 100
        assert it["inertia"] == pytest.approx(squares.sum(), rel=1e-4)
        expected = squares / 2 if metric == "cosine" else np.sqrt(squares)
        assert members.distance.to_numpy() == pytest.approx(expected, rel=1e-3)
        assert it["exemplars"] == members.nsmallest(5, "distance").id.tolist()

        others = [other for other in clusters if other is not it]
        others.sort(key=lambda other: math.dist(other["centroid"], it["centroid"]))
        assert it["nearest"] == [other["cluster"] for other in others]
        to_others = cdist(vectors[members.row], [o["centroid"] for o in others], "sqeuclidean")
        calls = np.argsort(-squares / to_others.min(axis=1))[:5]
        assert it["borderline"] == members.id.iloc[calls].tolist()
        assert it["borderline_clusters"] == [it["nearest"][n] for n in to_others[calls].argmin(1)]


@pytest.mark.parametrize("change", [{}, {"refit": True, "seed": 5}, {"method": "competitive"}])
def test_cluster_ids_last_when_the_data_grows(run, tmp_path, change):
    vectors, _ = blobs(600, groups=6)
    first = run(write_vectors(tmp_path / "in.parquet", vectors[:540]), clusters=6)
    second = run(write_vectors(tmp_path / "in.parquet", vectors), clusters=6, **change)
    assert by_id(first, "items", "cluster").items() < by_id(second, "items", "cluster").items()


def test_a_retired_id_is_never_used_again(run, tmp_path):
    file = write_vectors(tmp_path / "in.parquet", blobs(400, groups=4)[0])
    ids = [set(run(file, clusters=k).table("clusters")["cluster"].to_pylist()) for k in (4, 3, 4)]
    assert ids[1] < ids[0] == {0, 1, 2, 3}
    assert ids[2] == ids[1] | {4}


def test_the_same_job_again_gives_the_same_tables(run, tmp_path):
    vectors = np.random.default_rng(0).normal(size=(500, 20))
    file = write_vectors(tmp_path / "in.parquet", vectors)
    first, second = run(file, clusters=9), run(file, clusters=9)
    assert second.table("items").equals(first.table("items"))
    assert second.files_of("neighbors") == first.files_of("neighbors")


@pytest.mark.parametrize("rows", [1, 2, 3])
def test_the_smallest_inputs_work(run, tmp_path, rows):
    results = run(write_vectors(tmp_path / "in.parquet", blobs(rows)[0]), clusters=rows)
    assert results.table("clusters")["size"].to_pylist() == [1] * rows
    lists = results.table("neighbors")["neighbor_ids"].to_pylist()
    assert [len(it) for it in lists] == [rows - 1] * rows


def test_auto_finds_the_groups_and_keeps_its_evidence_on_later_nights(run, tmp_path):
    vectors, _ = blobs(440, groups=4)
    first = run(write_vectors(tmp_path / "in.parquet", vectors[:400]), clusters="auto")
    second = run(write_vectors(tmp_path / "in.parquet", vectors), clusters="auto")
    record = first.manifest.section(Clustering)
    assert max(record.trials, key=lambda it: it.score).clusters == record.chosen == 4
    assert second.manifest.section(Clustering).trials == record.trials
    assert first.table("changes")["event"].to_pylist() == ["born"] * 4
    changes = second.table("changes", ["event", "items", "size_before", "size"]).to_pylist()
    assert changes == [{"event": "grew", "items": 10, "size_before": 100, "size": 110}] * 4
    sizes = second.table("sizes")
    assert sizes["run"].to_pylist() == [first.manifest.run] * 4 + [second.manifest.run] * 4
    assert sizes["size"].to_pylist() == [100] * 4 + [110] * 4


def test_a_new_group_is_born_and_its_distance_from_the_old_is_recorded(run, tmp_path):
    vectors, truth = blobs(200, groups=4)
    old, new = vectors[truth < 3], vectors[truth == 3]
    first = run(write_vectors(tmp_path / "in.parquet", old), clusters="auto")
    second = run(write_vectors(tmp_path / "in.parquet", [*old, *new]), clusters="auto")
    distances = cdist(new, first.table("clusters")["centroid"].to_pylist()).min(axis=1)
    [born] = second.table("changes").to_pylist()
    assert (born["cluster"], born["event"], born["items"], born["far_items"]) == (3, "born", 50, 50)
    assert born["new_distance"] == pytest.approx(distances.mean())
    novelty, usual = second.manifest.section(Clustering).novelty, first.table("items")["distance"]
    assert (novelty.items, novelty.far_share) == (50, 1)
    assert (novelty.median, novelty.usual_median, novelty.usual_limit) == pytest.approx(
        (np.median(distances), *np.quantile(usual, [0.5, 0.95])), rel=0.02
    )


def test_auto_chooses_again_once_the_data_has_outgrown_its_choice(run, tmp_path):
    vectors, _ = blobs(200, groups=5)
    runs = [
        run(write_vectors(tmp_path / "in.parquet", vectors[:rows]), clusters="auto")
        for rows in (1, 200)
    ]
    assert [it.manifest.section(Clustering).chosen for it in runs] == [1, 5]
    assert runs[1].table("clusters")["size"].to_pylist() == [40] * 5


def test_copies_are_one_exemplar(run, tmp_path):
    file = write_vectors(tmp_path / "in.parquet", np.float32([[0, 1]] * 8 + [[0, 3], [0, -2]]))
    [cluster] = run(file, clusters=1).table("clusters").to_pylist()
    assert cluster["exemplars"] == ["v0", "v8", "v9"]
    assert cluster["nearest"] == cluster["borderline"] == []
