import json
import sys
import webbrowser
from collections import Counter
from pathlib import Path

import pytest
from click.testing import CliRunner

import unsupervised_core as uc
from tests import labelled
from tests.labelled import GIVEN, give
from tests.samples import blobs, by_id, write_vectors
from unsupervised_flows.cli import cli


@pytest.fixture
def opened(monkeypatch, tmp_path):
    """The pages that a browser was asked to open."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    monkeypatch.setenv("DISPLAY", ":0")
    monkeypatch.setattr(webbrowser, "open", (pages := []).append)
    return pages


def report(*arguments):
    done = CliRunner().invoke(cli, ["report", *map(str, arguments)], catch_exceptions=False)
    return done.stdout.strip()


def test_report_opens_the_stored_page_until_a_cluster_is_named(run, tmp_path, opened, monkeypatch):
    results = run(write_vectors(tmp_path / "v.parquet", blobs(20)[0]), report=True)
    store = tmp_path / "store"
    stored = Path(report(store))
    assert stored == (store / "latest" / "report.html").resolve()
    assert opened == [stored.as_uri()]

    results.name(0, "Rose gardens")
    monkeypatch.delenv("DISPLAY")
    assert "Rose gardens" in Path(report(store)).read_text()
    report(store, "--to", tmp_path / "new" / "page.html", "--run", results.commit.run)
    assert "Rose gardens" in (tmp_path / "new" / "page.html").read_text()
    assert "Rose gardens" not in stored.read_text()
    assert len(opened) == 1


def test_the_page_of_a_store_on_s3_opens_from_a_private_folder(run, tmp_path, bucket, opened):
    run(write_vectors(tmp_path / "v.parquet", blobs(20)[0]), report=True, out=f"{bucket}/store")
    page = Path(report(f"{bucket}/store"))
    assert "20 vectors in 2 clusters" in page.read_text()
    assert page.parent.stat().st_mode & 0o077 == 0
    assert opened == [page.as_uri()]


def status(store, *options):
    return CliRunner().invoke(cli, ["status", str(store), *options], catch_exceptions=False).stdout


def test_a_store_without_labels_only_hints_at_them(once, scheduler, tmp_path):
    store = labelled.unlabelled(once, scheduler, tmp_path)
    lines = [it for it in status(store).splitlines() if "label" in it.replace(str(store), "")]
    assert lines == [
        f"Start labelling:  unsupervised label pick {store} --budget 100 --to queue.xlsx"
    ]
    found = json.loads(status(store, "--json"))
    assert [found[it] for it in ("labels", "labels_gone", "predictions", "splits")] == [
        0,
        0,
        None,
        None,
    ]


def test_status_counts_labels_and_splits_and_tells_stale_predictions(once, scheduler, tmp_path):
    store = labelled.labelled(once, scheduler, tmp_path)
    splits = by_id(uc.open(store), "splits", "split")
    sizes, found = Counter(splits.values()), json.loads(status(store, "--json"))
    assert found["labels"] == 60
    assert {name: found["splits"][name] for name in sizes} == sizes
    assert found["predictions"]["learned"] == sum(splits[id] == "train" for id in GIVEN)
    assert not found["predictions"]["stale"]
    assert f"{sizes['train']} train, {sizes['validation']} validation" in status(store)

    give(store, {"t2": "garden"})
    assert json.loads(status(store, "--json"))["predictions"]["stale"]
    assert "61 given" in status(store)
    assert "stale, until" in status(store)
