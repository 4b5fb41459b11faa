"""A transaction beside runs and prunes. tests/campaign has the same with real processes."""

import errno
import os
import threading
import time
from contextlib import nullcontext
from dataclasses import replace

import dask
import pytest

import unsupervised_core as uc
from tests import stores
from tests.samples import blobs, by_id, write_csv, write_vectors
from tests.stores import ROW, Night
from unsupervised_core.engine.cluster import on_demand
from unsupervised_core.errors import ConflictError, StoreError
from unsupervised_core.labels import stage as nightly
from unsupervised_core.labels.importing.command import give_labels
from unsupervised_core.labels.predict.stage import predict_as_requested, update_predictions
from unsupervised_core.labels.records import Labels, PredictionRequest, Work
from unsupervised_core.labels.transaction import MAX_RUNS, transact
from unsupervised_core.pipeline.commit import publish_run
from unsupervised_core.store.commits import head
from unsupervised_core.store.manifest import verify_files
from unsupervised_core.store.prune import prune


@pytest.fixture
def files(once, scheduler, tmp_path):
    return stores.copy(stores.first_run(once, scheduler), tmp_path / "store")


def add_a_label(workspace, work):
    given = workspace.files.write_table(f"{workspace.new_work_folder('labels')}/0.parquet", ROW)
    live = workspace.files.write_table(f"{workspace.new_derived_folder('labels')}/0.parquet", ROW)
    history = work.labels.history if work.labels else ()
    return replace(work, labels=Labels((*history, given), (live,), items=""))


def transact_with(files, *events):
    """Add a label. Each attempt meets the next event between its writing and its commit."""
    attempts, events = [], iter(events)

    def step(context, work):
        attempts.append(context.manifest.run)
        work = add_a_label(context.workspace, work)
        next(events, lambda: None)()
        return work, attempts

    return transact(files.root, step)


def kept_for_good(files):
    return {path for path in stores.contents(files.root) if path.startswith("work/")}


def test_it_builds_on_whoever_came_first_and_no_prune_takes_its_files(files):
    def night():
        Night(files).commit()
        prune(files, 1)

    attempts = transact_with(files, night, lambda: transact_with(files), lambda: prune(files, 1))
    assert attempts[0] != attempts[1] == attempts[2] == head(files).run
    Night(files).commit()
    prune(files, 1)
    verify_files(files, labels := head(files).section(Work).labels)
    assert len(labels.history) == 2
    assert kept_for_good(files) == {file.path for file in labels.history}


def test_it_gives_up_if_runs_keep_overtaking_it(files):
    with pytest.raises(ConflictError, match="saved nothing"):
        transact_with(files, *[lambda: Night(files).commit()] * (MAX_RUNS + 1))
    assert (head(files).number, kept_for_good(files)) == (1 + MAX_RUNS, set())


def test_it_commits_nothing_once_a_prune_has_taken_it_for_dead(files, set_sizes):
    set_sizes(lease_expiry_seconds=-60)
    with pytest.raises(StoreError, match="no sign of life"):
        transact_with(files, lambda: prune(files, 1))
    assert (head(files).number, kept_for_good(files)) == (1, set())


def test_a_store_that_cannot_be_written_is_named_before_any_work(files, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr(os, "fsync", refuse)
    with pytest.raises(StoreError, match=r"Read-only file system.*grant access"):
        transact(files.root, None)


@pytest.mark.parametrize("wins", [False, True])
def test_a_run_that_is_overtaken_keeps_its_files_only_if_it_has_committed(files, wins):
    night = Night(files)
    workspace, base = night.workspace, night.last.run

    def carried(work):
        if not wins:
            Night(files).commit()
        return add_a_label(workspace, work)

    workspace.prepare_commit(base)
    with nullcontext() if wins else pytest.raises(ConflictError):
        publish_run(files, replace(night.last, run=night.run), base, carried)
    Night(files).commit()
    workspace.end(keep_segments=True)
    assert bool(kept_for_good(files)) == files.exists(night.own.path) == wins


def test_imports_that_come_faster_than_predictions_do_not_starve_a_run(
    files, run, tmp_path, monkeypatch
):
    given = {}

    def label(number):
        given[f"v{number}"] = "abc"[number % 3]
        file = write_csv(tmp_path / "labels.csv", id=list(given), label=list(given.values()))
        uc.import_labels(files.root, file)

    def overtaken(context, work):
        """An import commits whenever the run is predicting."""
        if work.predictions:
            assert len(given) < 9, "the run is starved"
            label(len(given))
        return update_predictions(context, work)

    for number in range(3):
        label(number)
    uc.predict(files.root, model="knn")
    monkeypatch.setattr(nightly, "update_predictions", overtaken)
    results = run(write_vectors(tmp_path / "in.parquet", blobs(33)[0]), neighbors=0)
    assert by_id(results, "labels", "label") == given
    assert (len(given), len(results.table("predictions"))) == (5, 33)
    assert not results.commit.section(Work).is_settled


def test_labels_that_are_given_meanwhile_leave_a_prediction_stale_and_do_not_repeat_it(files):
    keys, attempts = by_id(uc.open(files.root), "items", "key"), []
    give_labels(files.root, lambda: {keys["v0"]: "a"}, "a person")

    def step(context, work):
        attempts.append(work.label_count)
        work = predict_as_requested(context, work, PredictionRequest("knn"))
        give_labels(files.root, lambda: {keys["v1"]: "b"}, "a person")
        return work, None

    transact(files.root, step)
    results = uc.open(files.root)
    assert (attempts, by_id(results, "labels", "label")) == ([1], {"v0": "a", "v1": "b"})
    assert set(by_id(results, "predictions", "label").values()) == {"a"}
    assert results.status()["predictions"]["stale"]


def test_labels_are_chosen_anew_after_another_writers_commit(files):
    key, seen = by_id(uc.open(files.root), "items", "key")["v0"], []

    def choose():
        seen.append(uc.open(files.root).status()["labels"])
        if seen[-1]:
            return {}
        give_labels(files.root, lambda: {key: "theirs"}, "another")
        return {key: "mine"}

    assert (give_labels(files.root, choose, "a person"), seen) == ({}, [0, 1])
    assert by_id(uc.open(files.root), "labels", "label") == {"v0": "theirs"}


def test_dasks_threaded_scheduler_keeps_a_large_store_off_a_cluster(files, monkeypatch):
    monkeypatch.setattr(on_demand, "_THREADED_ITEMS", 0)

    def step(context, work):
        return work, context.executor.compute([dask.delayed(os.getpid)()])

    with dask.config.set(scheduler="threads"):
        assert transact(files.root, step) == [os.getpid()]


def test_no_task_outlives_a_step_that_failed(files):
    begun, ended = threading.Event(), threading.Event()

    def slow():
        begun.set()
        time.sleep(0.5)
        ended.set()

    def failing():
        assert begun.wait(30)
        raise StoreError("A file is missing.")

    def step(context, work):
        dask.compute(dask.delayed(slow)(), dask.delayed(failing)())

    with dask.config.set(num_workers=2), pytest.raises(StoreError, match="missing"):
        transact(files.root, step)
    assert ended.is_set()
