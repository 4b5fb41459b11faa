"""Real workers that are paused, blocked, frozen, killed or gone."""

import asyncio
import os
import signal
import sys
import threading
import time

import cloudpickle
import dask
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster

import unsupervised_core as uc
from tests.samples import blobs, write_vectors
from unsupervised_core.engine.cluster import connection as workers
from unsupervised_core.engine.cluster import watchdog
from unsupervised_core.engine.tasks import Executor
from unsupervised_core.errors import WorkerError

pytestmark = pytest.mark.slow

cloudpickle.register_pickle_by_value(sys.modules[__name__])
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
LIMIT = 400 << 20


@pytest.fixture(autouse=True)
def impatient(set_sizes):
    set_sizes(watchdog_poll_seconds=0.1, worker_paused_seconds=1.5, worker_stuck_seconds=3)
    with dask.config.set({"distributed.scheduler.worker-ttl": None}):
        yield


def one_worker(**settings):
    settings = {"n_workers": 1, "threads_per_worker": 1, "memory_limit": LIMIT} | settings
    return LocalCluster(silence_logs=50, **LOOPBACK, **settings)


def outcome(cluster, *steps, **options):
    """The last step's result, and what the run said."""
    said = []
    with workers.connect(cluster.scheduler_address, said.append, **options):
        results = [Executor().compute([dask.delayed(it)()], "Step") for it in steps]
    return results[-1][0], said


def fill_memory(share=0.85, limit=LIMIT):
    """Hold memory that Dask cannot spill, for as long as the process lives."""
    if (missing := int(share * limit) - psutil.Process().memory_info().rss) > 0:
        vars(sys).setdefault("held", []).append(np.ones(missing, np.uint8))
    time.sleep(0.5)  # for Dask's memory monitor


def only_once(marker, fault):
    def step():
        if not marker.exists():
            marker.touch()
            fault()
        return "done"

    return step


def test_a_paused_worker_is_restarted_and_the_run_goes_on(tmp_path):
    with one_worker() as cluster:
        result, said = outcome(cluster, only_once(tmp_path / "filled", fill_memory), lambda: 7)
    assert result == 7
    assert "is paused, because its memory" in said[0]


def test_a_worker_that_pauses_again_is_named_as_the_cause():
    with one_worker() as cluster, pytest.raises(WorkerError, match=r"paused.*memory.*did not help"):
        outcome(cluster, *[fill_memory] * 3)


def test_a_paused_worker_without_a_nanny_is_named_as_the_cause():
    with (
        one_worker(processes=False, memory_limit=1 << 20) as cluster,
        pytest.raises(WorkerError, match=r"paused.*memory.*no nanny"),
    ):
        outcome(cluster, *[lambda: time.sleep(0.5)] * 20)


def test_memory_that_was_freed_does_not_keep_a_worker_paused():
    def free_all_but_the_last_block():
        watchdog.release_memory()  # which imports its libraries
        missing = int(0.85 * LIMIT) - psutil.Process().memory_info().rss
        vars(sys)["held"] = [np.ones(32_768, np.uint8) for _ in range(missing // 32_768)][-1]
        return psutil.Process().memory_info().rss / LIMIT

    with one_worker() as cluster, Client(cluster, set_as_default=False) as client:
        assert client.submit(free_all_but_the_last_block).result() > 0.8
        time.sleep(0.5)
        assert outcome(cluster, lambda: 7) == (7, [])


def test_a_run_on_the_local_cluster_finishes_above_the_pause_mark(tmp_path):
    class Hungry:
        fingerprint = "hungry"

        def encode(self, batch):
            if os.getpid() != client:
                fill_memory(limit=1 << 30)
                (tmp_path / "filled").touch()
            return np.array(batch)

    client, file = os.getpid(), write_vectors(tmp_path / "in.parquet", blobs(60)[0])
    job = {"clusters": 2, "neighbors": 0, "report": False, "workers": 1, "memory_limit": "1GiB"}
    results = uc.run(uc.Job(inputs=file, out=tmp_path / "store", features=Hungry(), **job))
    assert (tmp_path / "filled").exists()
    assert len(results.table("items")) == 60


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda: time.sleep(1e6), "has used no CPU time"),
        (lambda: os.kill(os.getpid(), signal.SIGSTOP), "has not answered"),
    ],
    ids=["blocked", "frozen"],
)
def test_a_stuck_worker_is_restarted_and_the_run_goes_on(tmp_path, fault, cause):
    with one_worker() as cluster:
        result, said = outcome(cluster, only_once(tmp_path / "stuck", fault))
    assert result == "done"
    assert cause in said[0]


def test_a_task_that_blocks_again_is_named_as_the_cause():
    def fetch():
        time.sleep(1e6)

    with one_worker() as cluster, pytest.raises(WorkerError, match=r"task fetch .* did not help"):
        outcome(cluster, fetch)


def test_a_slow_task_and_another_persons_blocked_one_are_left_alone():
    def slow():
        return sum(time.sleep(0.25) is None for _ in range(20))

    with (
        one_worker(threads_per_worker=2) as cluster,
        Client(cluster, set_as_default=False) as other,
    ):
        theirs = other.submit(time.sleep, 6)
        assert outcome(cluster, slow) == (20, [])
        assert theirs.result() is None


def test_a_task_that_never_ends_fails_a_plain_run():
    def spin():
        for _ in range(300):
            time.sleep(0.01)

    with (
        one_worker(processes=False, memory_limit=0) as cluster,
        pytest.raises(WorkerError, match=r"task spin is stuck.*max_stalled_hours"),
    ):
        outcome(cluster, spin, task_hours=0.5 / 3600)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "evicted or killed from outside"),
        (lambda: (fill_memory(1.1), time.sleep(2)), "past their memory limit"),
    ],
    ids=["killed", "out of memory"],
)
def test_workers_that_keep_dying_are_named_with_the_true_cause(fault, cause):
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        one_worker() as cluster,
        pytest.raises(WorkerError, match=cause),
    ):
        outcome(cluster, fault)


def test_a_run_does_not_wait_for_ever_when_its_workers_are_gone(set_sizes):
    set_sizes(no_worker_seconds=0.2)

    def lose_the_worker(cluster):
        with workers.connect(cluster.scheduler_address):
            cluster.sync(cluster.workers[0].close)
            Executor().compute([dask.delayed(time.time)()], "Waiting")

    with (
        one_worker(processes=False, memory_limit=0) as cluster,
        pytest.raises(WorkerError, match="lost all its workers"),
    ):
        lose_the_worker(cluster)


def test_a_scheduler_that_never_gets_a_worker_is_named(set_sizes):
    set_sizes(no_worker_seconds=0.2)
    with one_worker(n_workers=0) as cluster, pytest.raises(WorkerError, match="dask worker tcp"):
        outcome(cluster, time.time)


@pytest.mark.parametrize("step", ["", "Named"])
def test_a_task_that_is_submitted_while_the_watchdog_closes_the_client_is_not_waited_for(step):
    failures, closing = [], threading.Event()

    def submit_too_late(cluster):
        with workers.connect(cluster.scheduler_address, task_hours=0) as client:
            close_pool = client.rpc.close

            async def linger():  # By now the client has cancelled the futures that it knows of.
                closing.set()
                while not client.futures:
                    await asyncio.sleep(0.01)
                await asyncio.sleep(0.2)
                await close_pool()

            client.rpc.close = linger
            _stuck = client.submit(time.sleep, 1)
            closing.wait()
            Executor().compute([dask.delayed(time.time)()], step)

    def run(cluster):
        try:
            submit_too_late(cluster)
        except WorkerError as error:
            failures.append(str(error))

    with one_worker(processes=False, memory_limit=0) as cluster:
        thread = threading.Thread(target=run, args=[cluster], daemon=True)
        thread.start()
        thread.join(60)
    assert closing.is_set()
    assert ["task sleep is stuck" in it for it in failures] == [True]


def test_a_users_client_and_its_stuck_worker_outlast_the_watchdog():
    def fetch():
        time.sleep(1e6)

    with one_worker(threads_per_worker=2) as cluster, Client(cluster) as client:
        theirs, pids = client.scatter("cannot be computed again"), client.run(os.getpid)
        with pytest.raises(WorkerError, match="restarts no worker"), workers.connect(client):
            Executor().compute([dask.delayed(fetch)()], "Step")
        assert client.submit(str.upper, theirs).result() == "CANNOT BE COMPUTED AGAIN"
        assert client.run(os.getpid) == pids
        client.run(lambda dask_worker: dask_worker.close_gracefully(), nanny=True)
        psutil.Process(*pids.values()).kill()  # An orderly close would wait for the task.


def test_a_frozen_scheduler_is_named_as_the_cause(monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL", "5s")

    def freeze(cluster):
        with workers.connect(cluster) as client:
            scheduler = psutil.Process(client.run_on_scheduler(os.getpid))
            scheduler.suspend()
            try:
                Executor().compute([dask.delayed(time.time)()], "Waiting")
            finally:
                scheduler.resume()

    with (
        workers.start_local_cluster(uc.Job(inputs="-", out="-", workers=1)) as cluster,
        pytest.raises(WorkerError, match=r"scheduler .* is stuck"),
    ):
        freeze(cluster)
