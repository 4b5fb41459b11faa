import logging
import os
import re
import socket
import subprocess
import sys
import sysconfig
from pathlib import Path

import dask
import httpx
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster, Security

import unsupervised_core as uc
from tests.samples import blobs, write_vectors
from unsupervised_core.engine.cluster import connection as workers
from unsupervised_core.engine.tasks import Executor, call, share
from unsupervised_core.errors import WorkerError

pytestmark = pytest.mark.slow


@pytest.fixture
def job(tmp_path):
    file = write_vectors(tmp_path / "in.parquet", blobs(9)[0])
    return {"inputs": file, "out": tmp_path / "store", "clusters": 2}


@pytest.mark.parametrize(
    ("version", "message"), [(None, "lacks the package"), ("0.0.1", "has unsupervised 0.0.1")]
)
def test_a_worker_without_this_version_is_refused_at_the_start(tmp_path, job, version, message):
    site = tmp_path / "site"
    site.mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "unsupervised" not in entry.name:
            (site / entry.name).symlink_to(entry)
    if version:
        (record := site / f"unsupervised-{version}.dist-info").mkdir()
        (record / "METADATA").write_text(f"Name: unsupervised\nVersion: {version}\n")

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with LocalCluster(n_workers=0, **loopback) as cluster:
        start = [
            sys.executable,
            "-S",
            "-m",
            "distributed.cli.dask_worker",
            cluster.scheduler_address,
        ]
        start += ["--no-nanny", "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
        with subprocess.Popen(start, cwd=tmp_path, env=os.environ | {"PYTHONPATH": site}) as worker:
            try:
                with pytest.raises(WorkerError, match=f"worker tcp.* {message}"):
                    uc.run(uc.Job(**job, scheduler=cluster.scheduler_address))
            finally:
                worker.kill()
    assert not job["out"].exists()


def test_a_scheduler_that_is_down_is_named(job):
    with socket.socket() as closed, dask.config.set({"distributed.comm.timeouts.connect": "1s"}):
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(WorkerError, match=f"No Dask scheduler answers at {address}"):
            uc.run(uc.Job(**job, scheduler=address))
    assert not job["out"].exists()


def test_a_scheduler_that_is_killed_is_named_and_nothing_is_logged(job, caplog, monkeypatch):
    logger = logging.getLogger("distributed.client")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])

    def kill_the_scheduler(step, *_):
        if step == "Storing vectors":
            psutil.Process(Client.current().run_on_scheduler(os.getpid)).kill()

    with pytest.raises(WorkerError, match=r"scheduler at .* was lost"):
        uc.run(uc.Job(**job, workers=1), kill_the_scheduler)
    assert [it.exc_info for it in caplog.records if it.levelno >= logging.WARNING] == []


@pytest.mark.filterwarnings("error:Sending large graph")
def test_a_graph_may_carry_thousands_of_wide_centroids_without_a_warning(scheduler):
    centroids = np.ones((4096, 1024), np.float32)
    with workers.connect(scheduler):
        assert Executor().compute([call(len, share(centroids))]) == [4096]


def test_the_dashboard_is_served_on_request_and_on_loopback_alone(job, capsys):
    pages, hosts = [], set()

    def look(*_):
        if found := re.search(r"dashboard: (\S+)", capsys.readouterr().err):
            pages.append(httpx.get(found[1], trust_env=False, timeout=60))
            scheduler = psutil.Process(Client.current().run_on_scheduler(os.getpid))
            for process in [scheduler, *scheduler.children(recursive=True)]:
                hosts.update(it.laddr.ip for it in process.net_connections())

    uc.run(uc.Job(**job, workers=1, dashboard=True, neighbors=0, report=False), look)
    assert [(it.status_code, "Bokeh" in it.text) for it in pages] == [(200, True)]
    assert hosts == {"127.0.0.1"}


def test_nobody_else_on_the_machine_can_use_the_local_cluster():
    with workers.start_local_cluster(uc.Job(inputs="-", out="-", workers=1)) as cluster:
        with workers.connect(cluster) as client:
            assert client.submit(abs, -1).result() == 1
            [worker] = client.scheduler_info()["workers"].values()
            family = psutil.Process(client.run_on_scheduler(os.getpid)).children(recursive=True)
        # With the public half alone, a stranger can tell who answers, but not who asks.
        own = Security.temporary()
        own.tls_ca_file = cluster.security.tls_ca_file
        for address, keys in (
            (cluster.address, own),
            (cluster.address.replace("tls", "tcp"), None),
        ):
            with pytest.raises(OSError, match=r"Timed out|closed"):
                Client(address, security=keys, timeout=0.5, set_as_default=False)
        assert worker["nanny"].startswith("tls://")
    assert not any(it.is_running() and it.status() != psutil.STATUS_ZOMBIE for it in family)
