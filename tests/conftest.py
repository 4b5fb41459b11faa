import os
import tempfile
import uuid

import pytest
from hypothesis import HealthCheck, settings

import unsupervised_core as uc  # first, since it switches the other libraries' telemetry off

# No test may reach the developer's own Prefect server, database or cloud account.
for name in [name for name in os.environ if name.startswith(("PREFECT_API", "AWS_"))]:
    del os.environ[name]
PREFECT_HOME = tempfile.TemporaryDirectory(prefix="prefect-")
os.environ |= {
    "PREFECT_HOME": PREFECT_HOME.name,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_DEFAULT_REGION": "us-east-1",
}

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=30,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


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
def bucket(s3_server):
    """The URL of an empty bucket."""
    import boto3

    name = f"bucket-{uuid.uuid4().hex}"
    boto3.client("s3").create_bucket(Bucket=name)
    return f"s3://{name}"


@pytest.fixture(scope="session")
def scheduler(s3_server):
    """The address of a Dask cluster of two worker processes, which know the S3 server."""
    from unsupervised_core.processes.workers import start_local_cluster

    with start_local_cluster(uc.Job(inputs="-", out="-", clusters=1, workers=2)) as cluster:
        yield cluster.address


@pytest.fixture
def run(scheduler, tmp_path):
    """Run a job into this test's store."""

    def run(inputs, **job):
        defaults = {"out": tmp_path / "store", "clusters": 2, "scheduler": scheduler}
        return uc.run(uc.Job(inputs=inputs, **defaults | job))

    return run
