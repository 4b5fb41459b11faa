import gc
import os
import tempfile
import uuid
from unittest import mock

import numpy as np
import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

import unsupervised_core as uc  # first, since it switches the other libraries' telemetry off
from tests import needs
from tests.command import unsupervised
from tests.sizes import set_sizes  # noqa: F401
from unsupervised_core.store.arrays import to_matrix

# No test may reach the developer's own Prefect server, database or cloud account.
_ACCOUNTS = ("PREFECT_API", "AWS_", "AZURE_", "GOOGLE_", "PG", "PYICEBERG_")
for name in [name for name in os.environ if name.startswith(_ACCOUNTS)]:
    del os.environ[name]
PREFECT_HOME = tempfile.TemporaryDirectory(prefix="prefect-")
os.environ |= {
    "PREFECT_HOME": PREFECT_HOME.name,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_DEFAULT_REGION": "us-east-1",
    # No test looks at Dask's dashboard, for which each of its processes keeps measuring.
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__GIL__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "10s",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "500ms",
}

# Python's default looks for cycles so often that it takes a quarter of the time of an import.
gc.set_threshold(50_000)

# A test that uses one of these, even through another fixture, is marked `slow` by itself.
SLOW_FIXTURES = {"scheduler", "s3_server", "once"}
# The tests' own cluster is idle most of the time, and has memory to spare.
SELDOM = {"DASK_DISTRIBUTED__WORKER__MEMORY__MONITOR_INTERVAL": "2s"}

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=30,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    # Files run side by side in this order. The slow ones go first, so that no core idles at the
    # end.
    slow_files = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow_files)


@pytest.fixture(scope="session")
def s3_server():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*server.get_host_and_port()))
        yield
    server.stop()


@pytest.fixture
def s3_requests(s3_server, monkeypatch):
    """The method and path of each request that the S3 server gets, from any process."""
    from moto.moto_server.werkzeug_app import DomainDispatcherApplication as Server

    requests, serve = [], Server.__call__

    def recording(server, environ, respond):
        requests.append((environ["REQUEST_METHOD"], environ["PATH_INFO"]))
        return serve(server, environ, respond)

    monkeypatch.setattr(Server, "__call__", recording)
    return requests


@pytest.fixture
def bucket(s3_server):
    """The URL of an empty bucket."""
    import boto3

    name = f"bucket-{uuid.uuid4().hex}"
    boto3.client("s3").create_bucket(Bucket=name)
    return f"s3://{name}"


@pytest.fixture(scope="session")
def scheduler(s3_server):
    """The address of a Dask cluster of two worker processes, which know the S3 server."""
    from unsupervised_core.engine.cluster.connection import start_local_cluster

    with mock.patch.dict(os.environ, SELDOM):
        cluster = start_local_cluster(
            uc.Job(inputs="-", out="-", clusters=1, workers=2, device="cpu"), locked=False
        )
    with cluster:
        yield cluster.address


@pytest.fixture
def run(scheduler, tmp_path):
    """Run a job into this test's store."""

    def run(inputs, **job):
        defaults = {"out": tmp_path / "store", "clusters": 2, "report": False}
        return uc.run(uc.Job(inputs=inputs, **defaults | {"scheduler": scheduler} | job))

    return run


@pytest.fixture(params=["local", "s3"])
def place(request, tmp_path):
    """An empty folder or prefix, to write to through fsspec."""
    return str(tmp_path) if request.param == "local" else request.getfixturevalue("bucket")


@pytest.fixture(scope="session")
def once(tmp_path_factory, worker_id):
    """Fill a folder once for all of pytest's processes. Tests copy what they change."""
    base = tmp_path_factory.getbasetemp()
    base = base if worker_id == "master" else base.parent

    def once(name, fill):
        with FileLock(base / f"{name}.lock"):
            if not (base / f"{name}.done").exists():
                (base / name).mkdir(exist_ok=True)
                fill(base / name)
                (base / f"{name}.done").touch()
        return base / name

    return once


@pytest.fixture(scope="session")
def banking(once):
    """The store of banking77, run from the command with nothing configured."""
    file = needs.dataset("banking77/train.csv")
    needs.model("sentence-transformers/all-MiniLM-L6-v2")
    job = ["run", file, "--out", "store", "--clusters", 77]
    return once("banking", lambda folder: unsupervised(*job, cwd=folder)) / "store"


@pytest.fixture(scope="session")
def banking_vectors(banking):
    """The features of banking77's rows, in their order."""
    results = uc.open(banking)
    return to_matrix(results.table("features")["vector"])[np.argsort(results.table("items")["row"])]


@pytest.fixture(scope="session")
def caltech(once, scheduler):
    """The store of caltech50."""
    job = {"inputs": needs.dataset("caltech50"), "clusters": 50, "scheduler": scheduler}
    needs.model("facebook/dinov2-small")
    return once("caltech", lambda folder: uc.run(uc.Job(out=folder / "store", **job))) / "store"
