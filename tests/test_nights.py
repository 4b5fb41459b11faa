"""Bad nights, on a local store and on S3: the last good run stays, and the next one succeeds."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import unsupervised_core as uc
from tests import needs, stores
from tests.faults import faulty_s3, serve
from tests.samples import Words, by_id, texts, write_csv
from unsupervised_core.errors import BadRunError, ConflictError, StoreError
from unsupervised_core.pipeline.run import Run
from unsupervised_core.store import leases
from unsupervised_core.store.commits import head
from unsupervised_core.store.history import history
from unsupervised_core.store.prune import prune

pytestmark = pytest.mark.slow

SETTINGS = {"clusters": 2, "neighbors": 0, "report": False, "id_column": "id"}
KILLED_RUN = """
import ast, os, signal, sys
import unsupervised_core as uc
from tests.samples import Words
from unsupervised_core.pipeline.run import Run

def call_stage(stage, context, state):
    if stage.__name__ == "commit":
        os.kill(os.getpid(), signal.SIGKILL)
    return stage(context, state)

Run(uc.Job(features=Words(), **ast.literal_eval(sys.argv[1]))).execute(call_stage)
"""


def export(folder, count):
    folder.mkdir(exist_ok=True)
    return write_csv(
        folder / "rows.csv", id=[f"t{n}" for n in range(count)], text=texts(range(count))
    )


class Nights:
    """One job, whose store has had a first night of 40 texts."""

    def __init__(self, first_night, folder, out, scheduler):
        self.input, self.files = folder / "in", stores.copy(first_night, out)
        self.first = head(self.files)
        self.job = SETTINGS | {"inputs": str(self.input), "out": str(out), "scheduler": scheduler}

    def run(self, count=None, before=lambda stage: None, **settings):
        def call_stage(stage, context, state):
            before(stage.__name__)
            return stage(context, state)

        if count:
            export(self.input, count)
        with Run(uc.Job(features=Words(), **self.job | settings)) as run:
            return run.execute(call_stage)

    def check(self, count):
        """The current run has every file that it lists, and these texts' vectors."""
        results = uc.open(self.files.root)
        assert stores.listed(self.files.root, results.commit.run) <= stores.bulk(self.files.root)
        vectors = by_id(results, "features", "vector")
        assert len(vectors) == len(results.table("items")) == count
        found = np.array([vectors[f"t{n}"] for n in range(count)])
        expected = Words().encode(texts(range(count)))
        assert np.allclose(*(it / np.linalg.norm(it, axis=1)[:, None] for it in (found, expected)))


@pytest.fixture(scope="module")
def first_night(once, scheduler):
    def fill(folder):
        job = {"inputs": export(folder / "in", 40).parent, "out": folder / "store", **SETTINGS}
        uc.run(uc.Job(features=Words(), scheduler=scheduler, **job))

    return once("first-night", fill) / "store"


@pytest.fixture
def nights_at(first_night, tmp_path, scheduler):
    return lambda out: Nights(first_night, tmp_path, out, scheduler)


@pytest.fixture
def nights(place, nights_at):
    return nights_at(f"{place}/store")


def test_an_input_that_is_unmounted_empty_or_half_copied_fails(nights):
    def fails(message):
        with pytest.raises((uc.InputError, BadRunError), match=message):
            nights.run()
        assert head(nights.files) == nights.first

    fails("does not exist")
    nights.input.mkdir()
    fails("the disk is mounted")
    file = export(nights.input, 0)
    fails("no data rows")
    whole = export(nights.input, 40).read_bytes()
    file.write_bytes(whole[: len(whole) // 2])
    fails("no longer has")
    nights.check(40)


def test_a_killed_run_commits_nothing_and_the_next_reuses_its_segments(nights):
    export(nights.input, 50)
    command = [sys.executable, "-c", KILLED_RUN, repr(nights.job)]
    assert subprocess.run(command, cwd=Path(__file__).parents[1]).returncode == -signal.SIGKILL
    assert head(nights.files) == nights.first
    nights.check(40)

    prune(nights.files, 1)
    results = nights.run()
    assert (results.status()["items_new"], results.status()["rows_embedded"]) == (10, 0)
    prune(nights.files, 1)
    nights.check(50)
    left = stores.bulk(nights.files.root) - stores.listed(nights.files.root, results.commit.run)
    assert {path for path in left if results.commit.run not in path} == set()


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk]
    if not shutil.which("mount") or subprocess.run(mount).returncode:
        needs.missing("a small disk needs the right to mount a tmpfs")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_fails_the_run_and_the_next_reuses_its_segments(small_disk, nights_at):
    nights, ballast = nights_at(small_disk / "store"), small_disk / "ballast"

    def fill(stage):
        if stage == "cluster":
            ballast.write_bytes(bytes(shutil.disk_usage(small_disk).free))

    with pytest.raises(StoreError, match=r"No space left.*make room"):
        nights.run(50, before=fill)
    assert head(nights.files) == nights.first
    ballast.unlink()
    assert nights.run().status()["rows_embedded"] == 0
    nights.check(50)


def test_a_full_bucket_or_an_outage_fails_the_run_and_passing_faults_do_not(
    nights_at, bucket, scheduler
):
    nights, endpoint = nights_at(f"{bucket}/store"), os.environ["AWS_ENDPOINT_URL"]
    with faulty_s3(endpoint, attempts=2, scheduler=scheduler) as s3:

        def fill(stage):
            if stage == "cluster":
                s3.fault = lambda it: 507 if it.method == "PUT" else None

        def go_down(stage):
            if stage == "match":
                s3.fault = lambda it: 500

        for mishap, remedy in ((fill, "make room"), (go_down, "once the storage answers")):
            with pytest.raises(StoreError, match=remedy):
                nights.run(50, before=mishap)
            s3.fault = lambda it: None
            assert head(nights.files) == nights.first

        # Each of these fails once. The commit arrives, but the answer to it is lost.
        faults = {
            ("PUT", "/commits/"): "lose",
            ("PUT", "/manifest.json"): 503,
            ("PUT", "/items/"): "drop",
            ("GET", "/vectors-"): "cut",
            ("GET", "/read-"): 500,
        }
        s3.fault = lambda it: next(
            (faults.pop(k) for k in list(faults) if k[0] == it.method and k[1] in it.path), None
        )
        results = nights.run()
        assert not faults
    assert (results.commit.number, results.status()["rows_embedded"]) == (2, 0)
    nights.check(50)


def test_of_two_runs_at_once_one_commits_whole_and_the_other_is_told(nights, tmp_path):
    winners = []

    def overtake(stage):
        if stage == "cluster":
            winners.append(nights.run(inputs=export(tmp_path / "other", 45), keep=1))

    with pytest.raises(ConflictError) as caught:
        nights.run(50, before=overtake)
    assert winners[0].commit.run in str(caught.value)
    assert head(nights.files) == winners[0].commit
    prune(nights.files, 1)
    nights.check(45)


def test_a_prune_before_each_stage_harms_nothing(nights):
    nights.run(35)
    prunes = []
    nights.run(40, before=lambda stage: prunes.append(prune(nights.files, 1)))
    assert len(prunes[0].runs) == 1
    assert all(len(it.at_work) == 1 for it in prunes)
    nights.check(40)
    prune(nights.files, 1)
    nights.check(40)


def test_a_run_lists_nothing_that_a_prune_is_removing(nights_at, tmp_path):
    nights, settings = nights_at(tmp_path / "store"), {"reduce": "pca", "dims": 4}
    files, before = nights.files, stores.bulk(nights.files.root)

    def fail(stage):
        if stage == "cluster":
            raise BadRunError("It leaves a segment, and codes beside the old one.")

    with pytest.raises(BadRunError):
        nights.run(50, before=fail, **settings)
    left = stores.bulk(files.root) - before
    assert {Path(path).name.partition("-")[0] for path in left} == {"content", "vectors", "codes"}
    with leases.prune_notice(files, "20240101T000000Z-abcdef", left):
        results = nights.run(**settings)
    assert left.isdisjoint(stores.listed(files.root, results.commit.run))


def test_a_run_has_a_heartbeat_and_commits_nothing_once_taken_for_dead(
    nights_at, tmp_path, set_sizes
):
    nights = nights_at(tmp_path / "store")
    set_sizes(lease_renewal_seconds=0.02)
    set_sizes(lease_expiry_seconds=-60)

    def take_for_dead(stage):
        if stage == "commit":
            assert list(tmp_path.glob("store/scratch/*/heartbeat"))
            prune(nights.files, 1)

    with pytest.raises(StoreError, match="no sign of life"):
        nights.run(50, before=take_for_dead)
    assert head(nights.files) == nights.first


def test_each_night_reaches_the_webhook_and_the_history(nights_at, tmp_path):
    nights = nights_at(tmp_path / "store")
    with serve(lambda request: (200, {}, b"")) as hook:
        settings = {"webhook": f"{hook.url}/secret", "keep": 1}
        nights.run(50, **settings)
        shutil.rmtree(nights.input)
        with pytest.raises(uc.InputError):
            nights.run(**settings)

    good, bad = (json.loads(post.body) for post in hook.seen)
    assert (good["status"], good["counts"]["items_new"]) == ("committed", 10)
    assert sum(change["items"] for change in good["changes"]) >= 10
    assert (bad["status"], "does not exist" in bad["error"]) == ("failed", True)
    past = [(it.status, it.pruned) for it in history(nights.files)]
    assert past == [("failed", False), ("committed", False), ("committed", True)]
    with pytest.raises(uc.InputError, match="was pruned"):
        uc.open(nights.files.root, run=nights.first.run)
    assert not any(b"secret" in path.read_bytes() for path in tmp_path.rglob("*.json"))
