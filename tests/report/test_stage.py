import json
import os
import re
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc
import pytest
from scipy.spatial.distance import cdist

import unsupervised_core as uc
from tests import labelled
from tests.labelled import give
from tests.samples import blobs, write_pictures, write_vectors
from unsupervised_core.errors import InputError
from unsupervised_core.report.records import Page
from unsupervised_core.report.tables import ReportTables
from unsupervised_core.report.tasks import gather_locally, with_items
from unsupervised_core.store.arrays import to_matrix


def coordinates(results):
    rows = results.table("map").drop_columns("key").to_pylist()
    return {row.pop("id"): tuple(row.values()) for row in rows}


def shown(path):
    return json.loads(re.search(r'application/json">(.*?)</script>', path.read_text())[1])


def test_the_map_stays_put_until_most_of_it_is_new(run, tmp_path):
    vectors, file = blobs(200)[0], tmp_path / "v.parquet"

    def night(start, stop, **job):
        write_vectors(file, vectors[start:stop], [f"v{it}" for it in range(start, stop)])
        return coordinates(run(file, report=True, **job))

    first = night(0, 60)
    vectors[5] = vectors[6] + 0.01  # an edit, into another group
    second = night(2, 80)
    assert set(second) == {f"v{it}" for it in range(2, 80)}
    assert [id for id in second if id in first and second[id] != first[id]] == ["v5"]
    assert cdist([second["v5"]], [second["v6"], first["v5"]]).argmin() == 0
    third = night(2, 200)
    assert third["v10"] != first["v10"]
    assert len(night(2, 200, map_dims=3)["v10"]) == 3


def test_a_refit_draws_the_map_that_a_first_run_would(run, tmp_path):
    vectors, file = blobs(70)[0], tmp_path / "v.parquet"
    run(write_vectors(file, vectors[:60]), report=True)
    refitted = run(write_vectors(file, vectors), report=True, refit=True)
    assert coordinates(refitted) == coordinates(run(file, report=True, out=tmp_path / "fresh"))


def test_the_page_names_a_cluster_that_ended_and_an_unchanged_night_gets_its_own(run, tmp_path):
    file = write_vectors(tmp_path / "v.parquet", blobs(30)[0])
    os.utime(file, (1e9, 1e9))  # A file that was just written is read again.
    results = run(file, report=True, clusters=3)
    for cluster in range(3):
        results.name(cluster, f"Group {cluster}")
    results = run(file, report=True, clusters=2)
    [ended] = {0, 1, 2} - set(results.table("clusters")["cluster"].to_pylist())
    assert shown(results.report())["ended"] == [[ended, f"Group {ended}"]]

    quiet = run(file, report=True, clusters=2)
    assert quiet.report() == (tmp_path / "store" / "latest" / "report.html").resolve()
    assert len(shown(quiet.report())["history"]["times"]) == 3
    assert shown(quiet.report())["changes"]["cluster"] == []


def test_a_small_night_reuses_shown_items_and_shows_what_a_fresh_report_would(
    run, tmp_path, set_sizes
):
    set_sizes(segment_rows=500, file_settle_seconds=0, exact_search_rows=100)
    vectors = blobs(1505)[0]
    vectors[-1] = vectors[7]  # A copy changes the row of an old item.
    (folder := tmp_path / "in").mkdir()

    def night(name, rows):
        write_vectors(folder / f"{name}.parquet", vectors[rows], [f"v{it}" for it in rows])
        results = run(folder, report=True, clusters=3, recall=0.8)
        stored = ReportTables.read(results.files, results.manifest.section(Page))
        assert stored.items == gather_locally(results.files, results.manifest).items
        return set(results.files_of("items"))

    first = night("a", range(1500))
    assert first < night("b", range(1500, 1503))
    assert len(first & night("c", range(1503, 1505))) == 2


def test_thumbnails_outlast_their_images_and_a_lost_image_fails_nothing(run, tmp_path):
    folder = write_pictures(tmp_path / "pictures", 7)
    job = {"features": "pixels", "append": True}
    last = (folder / "6.png").rename(tmp_path / "6.png")
    run(folder, **job)
    (folder / "0.png").unlink()
    first = shown(run(folder, report=True, **job).report())["items"]
    assert (len(first["id"]), len(first["pictures"])) == (6, 5)

    for file in folder.iterdir():
        file.unlink()
    last.rename(folder / "6.png")
    second = shown(run(folder, report=True, **job).report())["items"]
    assert len(second["pictures"]) == 6
    assert set(first["pictures"]) < set(second["pictures"])


def test_a_run_without_a_report_gets_one_on_request_and_stays_as_it_is(run, tmp_path):
    results = run(write_vectors(tmp_path / "v.parquet", blobs(30)[0]), neighbors=0)
    before = sorted((tmp_path / "store").rglob("*"))
    assert "map" not in results.status()["tables"]
    assert len(shown(results.report(tmp_path / "page.html"))["items"]["id"]) == 30
    assert sorted((tmp_path / "store").rglob("*")) == before

    for wrong in ("v.parquet", "store/latest/report.html", "store/runs/page.html"):
        with pytest.raises(InputError, match="--to"):
            results.report(tmp_path / wrong)


def test_texts_are_cut_until_the_page_fits(banking, tmp_path, set_sizes):
    results = uc.open(banking)
    most = results.report().stat().st_size - 400_000
    set_sizes(report_bytes=most)
    items = shown(results.report(tmp_path / "page.html"))["items"]
    assert (tmp_path / "page.html").stat().st_size < most + 100_000  # the styles and scripts
    assert len(items["text"]) == 10_003
    assert "I am still w" in {text[:12] for text in items["text"]}


def test_the_map_of_banking77_is_trustworthy(banking):
    results = uc.open(banking)
    features, points = results.table("features"), results.table("map")
    X = to_matrix(features["vector"].take(pc.index_in(points["id"], features["id"])))
    Y = np.stack([points["x"], points["y"]], axis=1)
    rows, n, k = np.arange(0, len(X), 25), len(X), 10
    ranks = (-X[rows] @ X.T).argsort().argsort()  # 0 is the row itself
    nearest = cdist(Y[rows], Y).argsort()[:, 1 : k + 1]
    intrusion = np.maximum(np.take_along_axis(ranks, nearest, axis=1) - k, 0).sum(axis=1).mean()
    assert n == 10_003
    assert 1 - 2 * intrusion / (k * (2 * n - 3 * k - 1)) >= 0.98


def test_an_item_is_added_to_a_page_as_the_run_would_have_gathered_it(once, scheduler, tmp_path):
    give(store := labelled.unlabelled(once, scheduler, tmp_path), labelled.GIVEN)
    uc.predict(store)
    results = uc.open(store)
    whole = ReportTables.read(results.files, results.manifest.section(Page))
    [key] = results.table("second_look")["key"].to_pylist()
    sample = replace(whole, items=whole.items.filter(pc.field("key") != key))
    assert with_items(results.files, results.manifest, sample, np.array([key])) == whole
