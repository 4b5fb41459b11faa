import json
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from tests import stores
from tests.stores import Night
from unsupervised_core.errors import BadRunError
from unsupervised_core.store.commits import head
from unsupervised_core.store.files import Files
from unsupervised_core.store.history import history, last_good_age, message_of, record_failure
from unsupervised_core.store.prune import prune


@pytest.fixture
def first_run(once, scheduler):
    return stores.first_run(once, scheduler)


def test_runs_and_failures_are_listed_newest_first_pruned_or_not(first_run, place):
    files = stores.copy(first_run, f"{place}/store")
    first = head(files).run
    record_failure(files, BadRunError("The input has no rows."), datetime.now(UTC))
    night = Night(files)
    night.commit(counts=replace(night.last.counts, items=33, items_new=5, items_removed=2))
    record_failure(files, KeyboardInterrupt(), night.workspace.started, night.run)

    newest, failed, oldest = history(files)
    assert (newest.run, newest.items, newest.items_new, newest.items_removed, newest.clusters) == (
        (night.run, 33, 5, 2, 2)
    )
    assert (failed.status, failed.message, failed.items) == (
        "failed",
        "The input has no rows.",
        None,
    )
    assert (oldest.run, oldest.items_new, oldest.pruned) == (first, 30, False)
    assert history(files, limit=2) == [newest, failed]
    assert json.loads(json.dumps(newest.to_json()))["status"] == "committed"
    prune(files, 1)
    assert history(files)[-1] == replace(oldest, pruned=True)


def test_a_thousand_commits_take_few_reads_and_names_do_not_renew_a_run(
    first_run, tmp_path, monkeypatch
):
    files = stores.copy(first_run, tmp_path)
    commit, now = json.loads(files.read_bytes("commits/000001.json")), datetime.now(UTC)
    runs = [f"run-{n}" for n in range(500)] + ["named"] * 3 + ["last"] * 497
    for number, run in enumerate(runs, 1):
        created, finished = (
            str(now - timedelta(hours=1000 - it)) for it in (number - 1, runs.index(run))
        )
        changes = {"number": number, "run": run, "created": created, "finished": finished}
        stores.write_commit(files, commit | changes)
    reads, read = [], Files.read_bytes
    monkeypatch.setattr(Files, "read_bytes", lambda *it: reads.append(it) or read(*it))

    assert [it.run for it in history(files, 4)] == ["last", "named", "run-499", "run-498"]
    assert len(reads) < 40
    assert last_good_age(files) // timedelta(hours=1) == 497


def test_a_failure_founds_no_store(tmp_path, bucket):
    (tmp_path / "notes.txt").write_text("mine")
    for place in (tmp_path, tmp_path / "new", tmp_path / "notes.txt", bucket, f"{bucket}-absent"):
        record_failure(Files.at(place), BadRunError("No."), datetime.now(UTC))
    assert (stores.contents(tmp_path), stores.contents(bucket)) == ({"notes.txt"}, set())
    assert (history(Files.at(tmp_path)), last_good_age(Files.at(tmp_path))) == ([], None)


def test_a_message_is_short_and_holds_no_secret():
    error = KeyError(
        "https://me:secret@host/a?key=secret and s3://me:secret@b/c \udcff" + "x" * 9999
    )
    message = message_of(error)
    assert message.startswith("KeyError: 'https://host/a and s3://b/c")
    assert len(message.encode().decode()) == 2000


def test_the_history_needs_neither_dask_nor_prefect():
    code = "import sys, unsupervised_core.store.history; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"dask", "distributed", "prefect"}.isdisjoint(loaded)
