import os
import socket
import subprocess
import sys
import sysconfig
from pathlib import Path

import dask
import pytest
from distributed import LocalCluster

import unsupervised_core as uc
from tests.samples import blobs, write_vectors
from unsupervised_core.errors import WorkerError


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
