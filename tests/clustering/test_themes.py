import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import unsupervised_core as uc
from tests.samples import by_id, write_vectors
from unsupervised_core.clustering.kernels.centroids import Centroids
from unsupervised_core.clustering.kernels.id_matching import NEW
from unsupervised_core.clustering.kernels.themes import ThemePlan, find_themes


def nested(rows, themes=6, topics=30):
    """Topics in themes that lie far apart, and each row's theme."""
    random = np.random.default_rng(0)
    far, near = random.normal(0, 40, (themes, 16)), random.normal(0, 4, (topics, 16))
    topic = np.arange(rows) % topics
    vectors = far[topic % themes] + near[topic] + random.normal(0, 0.3, (rows, 16))
    return np.float32(vectors), topic % themes


def themes_of(vectors, sizes, old, plan):
    overlaps = np.column_stack(np.broadcast_arrays(np.arange(len(vectors)), old, sizes))
    return find_themes(Centroids(np.float32(vectors), "euclidean"), overlaps, plan).tolist()


def check_tables_agree(results):
    items, clusters = (results.table(it).to_pandas() for it in ("items", "clusters"))
    assert (items.theme == items.cluster.map(clusters.set_index("cluster").theme)).all()
    themes = results.table("themes").to_pylist()
    assert {it["theme"]: it["size"] for it in themes} == items.theme.value_counts().to_dict()
    for it in themes:
        assert set(it["clusters"]) == set(clusters.cluster[clusters.theme == it["theme"]])


def test_themes_group_the_clusters_and_last_through_nights_a_refit_and_an_erasure(run, tmp_path):
    vectors, truth = nested(700)
    file = tmp_path / "in.parquet"
    first = run(write_vectors(file, vectors[:600]), clusters=30)
    known = by_id(first, "items", "theme")
    assert adjusted_rand_score(truth[:600], [known[f"v{it}"] for it in range(600)]) == 1
    for rows, job in [(603, {}), (700, {"refit": True, "seed": 3})]:
        results = run(write_vectors(file, vectors[:rows]), clusters=30, **job)
        assert by_id(results, "items", "theme").items() > known.items()
        check_tables_agree(results)

    uc.forget(tmp_path / "store", [f"v{it}" for it in range(700) if truth[it] == 0 or it == 1])
    check_tables_agree(erased := uc.open(tmp_path / "store"))
    assert len(erased.table("themes")) == 5


def test_another_number_of_themes_keeps_the_clusters_and_reuses_no_id(run, tmp_path):
    file = write_vectors(tmp_path / "in.parquet", nested(120, 3, 6)[0])
    runs = [run(file, clusters=6, themes=it) for it in (3, "auto", 2)]
    assert [it.table("themes")["theme"].to_pylist() for it in runs] == [[0, 1, 2], [], [3, 4]]
    assert runs[1].table("items")["theme"].null_count == 120
    assert by_id(runs[0], "items", "cluster") == by_id(runs[2], "items", "cluster")


def test_large_clusters_weigh_more_than_small_ones():
    vectors, plan = [[0], [4], [9], [15]], ThemePlan(2, seed=0)
    assert adjusted_rand_score(themes_of(vectors, 10, NEW, plan), [0, 0, 1, 1]) == 1
    assert adjusted_rand_score(themes_of(vectors, [1, 50, 50, 1], NEW, plan), [0, 0, 1, 1]) == 1
    assert adjusted_rand_score(themes_of(vectors, [1, 1, 50, 50], NEW, plan), [0, 0, 0, 1]) == 1


def test_a_cluster_keeps_its_theme_until_a_fresh_fit_is_clearly_better():
    plan = ThemePlan(2, seed=0, is_continued=True, next_id=9)
    assert themes_of([[0], [5.1], [10], [9.9], [0.1]], 9, [7, 7, 8, NEW, 7], plan) == [
        7,
        7,
        8,
        8,
        7,
    ]
    assert themes_of([[0], [1], [3], [99]], 9, [7, 7, 8, NEW], plan) == [7, 7, 7, 9]


def test_more_themes_than_clusters_are_refused():
    with pytest.raises(uc.InputError, match="--themes groups the clusters"):
        uc.Job(inputs="in", out="out", clusters=3, themes=4)
