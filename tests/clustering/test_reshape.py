import json

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.spatial.distance import cdist

import unsupervised_core as uc
from tests.samples import blobs, by_id, write_vectors
from unsupervised_core.clustering.records import Clustering
from unsupervised_core.errors import ConflictError
from unsupervised_core.store.arrays import read_arrays
from unsupervised_core.store.files import Files
from unsupervised_core.store.prune import prune
from unsupervised_core.store.workspace import Workspace
from unsupervised_flows.cli import cli

VECTORS, TRUTH = blobs(900, groups=6)


def clusters_of(store):
    """By row, after a check that the table `clusters` agrees with the items."""
    results = uc.open(store)
    items = results.table("items").to_pandas().sort_values("row")
    clusters = results.table("clusters").to_pandas().set_index("cluster")
    assert clusters["size"].to_dict() == items.cluster.value_counts().to_dict()
    gaps = VECTORS[items.row] - np.stack(clusters.centroid[items.cluster])
    assert items.distance.to_numpy() == pytest.approx(np.linalg.norm(gaps, axis=1), abs=1e-3)
    return items.cluster.to_numpy()


@pytest.mark.parametrize("job", [{"clusters": "auto"}, {"clusters": 6, "neighbors": 0}])
def test_a_merge_and_a_split_outlast_nights_a_refit_and_a_prune(run, tmp_path, set_sizes, job):
    set_sizes(segment_rows=400)
    store, file = tmp_path / "store", tmp_path / "in.parquet"
    run(write_vectors(file, VECTORS[:600]), **job)
    first = clusters_of(store)
    a, b = np.unravel_index(cdist(VECTORS[:6], VECTORS[:6]).argmax(), (6, 6))  # the farthest two
    c = min({0, 1, 2} - {a, b})
    uc.merge_clusters(store, first[[a, b]].tolist())
    parts = [it["cluster"] for it in uc.split_cluster(store, int(first[c]), into=3).clusters]
    edited = clusters_of(store)
    assert parts == [first[c], 6, 7] == sorted(set(edited[TRUTH[:600] == c]))
    assert (edited == np.where(first == first[b], first[a], first))[TRUTH[:600] != c].all()

    for rows, change in [(606, {}), (700, {}), (900, {"refit": True, "seed": 1})]:
        results = run(write_vectors(file, VECTORS[:rows]), keep=1, **job, **change)
        found = clusters_of(store)
        assert found[:600].tolist() == edited.tolist()
        assert (found == edited[TRUTH[:rows]])[TRUTH[:rows] != c].all()
        assert set(found[TRUTH[:rows] == c]) == set(parts)
    prune(results.files, keep=1)

    uc.undo_reshape(store)
    uc.undo_reshape(store)
    assert clusters_of(store).tolist() == first[TRUTH].tolist()
    run(file, refit=True, **job)
    assert clusters_of(store).tolist() == first[TRUTH].tolist()


def test_the_commands_change_every_table_at_once_and_undo_restores_them(run, tmp_path):
    store, file = tmp_path / "store", write_vectors(tmp_path / "in.parquet", VECTORS[:120])
    job = {"clusters": 9, "themes": 3, "vote": True, "report": True}
    first = run(file, **job).name(0, "Mine")
    theme = dict(enumerate(first.table("clusters")["theme"].to_pylist()))
    other = next(it for it in theme if theme[it] != theme[0])

    def command(*arguments):
        done = CliRunner().invoke(cli, ["cluster", *map(str, arguments)], catch_exceptions=False)
        return done.stdout

    assert '0  "Mine"' in command("merge", store, 0, other)
    merged = uc.open(store)
    assert merged.table("changes")["event"].to_pylist() == ["merged", "grew"]
    assert sum(merged.table("themes")["size"].to_pylist()) == 120
    assert "8 clusters" in merged.report().read_text(encoding="utf-8")
    assert run(file, **job).table("items").equals(merged.table("items"))
    assert json.loads(command("undo", store, "--json"))["undone"]
    for column in ("cluster", "theme", "outlier_score"):
        assert by_id(uc.open(store), "items", column) == by_id(first, "items", column)


@pytest.mark.parametrize("how", ["erased", "deleted"])
def test_no_anchor_outlasts_the_one_item_that_it_stood_for(run, tmp_path, how):
    store, file, lone = tmp_path / "store", tmp_path / "in.parquet", np.full((1, 8), 500)
    run(write_vectors(file, [*VECTORS[:300:6], *VECTORS[1:300:6], *lone]), clusters=3)
    ids = by_id(uc.open(store), "items", "cluster")
    uc.merge_clusters(store, [ids["v0"], ids["v100"]])

    def nearest_anchor():
        results = uc.open(store)
        arrays = read_arrays(results.files, results.manifest.section(Clustering).centroids)
        return cdist(arrays["anchors"], lone).min()

    assert nearest_anchor() < 0.01
    if how == "erased":
        uc.forget(store, ["v100"])
        members = uc.open(store).manifest.section(Clustering).edits[0].members
        assert members.rows == 50
    else:
        run(write_vectors(file, [*VECTORS[:300:6], *VECTORS[1:300:6]]), clusters=3)
    assert nearest_anchor() > 100
    assert [it["size"] for it in uc.undo_reshape(store).clusters] == [50]


def test_every_cluster_can_be_merged_and_wrong_requests_change_nothing(run, tmp_path):
    store, file = tmp_path / "store", tmp_path / "in.parquet"
    run(write_vectors(file, VECTORS[:30]), clusters=2)
    for wrong, message in [
        (lambda: uc.undo_reshape(store), "no merge or split to undo"),
        (lambda: uc.merge_clusters(store, [1, 1]), "two different clusters"),
        (lambda: uc.merge_clusters(store, [0, 7]), "has no cluster 7"),
        (lambda: uc.split_cluster(store, 0, into=1), "--into cannot be 1"),
        (lambda: uc.split_cluster(store, 0, into=40), "too few differ to make 40"),
    ]:
        with pytest.raises(uc.InputError, match=message):
            wrong()
    night = Workspace.begin(Files.at(store))
    with pytest.raises(ConflictError, match="is writing"):
        uc.merge_clusters(store, [1, 0])
    night.end(keep_segments=False)
    assert uc.open(store).commit.number == 1

    uc.merge_clusters(store, [1, 0])
    run(write_vectors(file, VECTORS[:40]), clusters=2)
    assert clusters_of(store).tolist() == [1] * 40
